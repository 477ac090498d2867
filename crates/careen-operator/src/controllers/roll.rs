//! `Roll`: one roll, once.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
};

use careen_executor::{Actor, Adjustment, Session};
use careen_model::{
    Action, ActionOptions, Ending, Expect, Limit, Provisioner, Reboot, RollSpec, Selection,
};
use careen_planner::{Command, NodeResult, Outcome, Progress};

use super::{controller::Controller, supervision::RunState};
use crate::{
    Error, Result,
    job::Jobs,
    resources::{Expectation, NodeCount, Object, Reason, RollResourceSpec, duration},
};

impl Controller<'_> {
    pub(super) async fn reconcile_roll(&self, object: &Object) -> Result<()> {
        let wanted: RollResourceSpec = object.spec()?;
        let roll = object.roll_name();
        self.update_activity(|activity| {
            activity.message = self.title();
            activity.planned.clear();
        });
        let status = self.status.borrow().clone();
        let is_under_way = status.attempt > status.ended_attempt;
        let is_final = matches!(
            status.reason_at(status.observed_generation),
            Some(Reason::Finished | Reason::Aborted)
        );
        let has_ended = status
            .ended_attempt
            .is_some_and(|ended| ended >= wanted.attempt || is_final);
        if has_ended && !is_under_way {
            self.status
                .borrow_mut()
                .carry_to(object.metadata.generation);
            return Ok(());
        }
        // A roll that is over leaves no Lease, and must not be taken for one that is still to come.
        let has_begun = status.start_time.is_some() || status.progress.is_some();
        if has_begun && !self.operator.session().roll_names().await?.contains(&roll) {
            let reason = if status.progress.is_some_and(NodeCount::is_complete) {
                Reason::Finished
            } else {
                Reason::Aborted
            };
            self.set_unblocked(reason, "it ended while the operator was not at it");
            self.status.borrow_mut().ended_attempt = Some(wanted.attempt).max(status.attempt);
            return Ok(());
        }
        let spec = RollSpec {
            continues_only: has_begun,
            keeps_failures: is_under_way,
            ..self.spec_for(&wanted)?
        };
        let exists = has_begun || self.operator.caches.roll(&roll).is_some();
        if wanted.paused && !exists {
            self.set_unblocked(Reason::Paused, "it has not begun");
            return Ok(());
        }
        let attempt = match status.attempt {
            Some(attempt) if is_under_way => attempt,
            _ => wanted.attempt,
        };
        if exists {
            self.pass_on_pause(&roll, wanted.paused).await?;
        }
        self.run_roll(&wanted, spec, attempt).await
    }

    fn spec_for(&self, wanted: &RollResourceSpec) -> Result<RollSpec> {
        let settings = &self.operator.settings;
        let is_root = wanted.job.is_some()
            || wanted
                .reboot
                .as_ref()
                .is_some_and(|it| it.image.is_some() || it.command.is_some());
        if is_root && !settings.allows_jobs {
            return Err(Error::TurnedOff(
                "running a spec's own programs on nodes",
                "jobs.enabled",
            ));
        }
        let selection = if wanted.node_names.is_empty() {
            wanted.node_selector.selection()
        } else {
            Selection::Names(wanted.node_names.iter().cloned().collect())
        };
        let expect = wanted.expect.map(|expectation| match expectation {
            Expectation::Reboot => Expect::Reboot,
            Expectation::Replacement => Expect::Replacement,
        });
        let reboot = wanted.reboot.as_ref().map(|it| Reboot {
            image: it.image.clone().or(settings.reboot.image.clone()),
            command: it
                .command
                .clone()
                .unwrap_or(settings.reboot.command.clone()),
        });
        let action = Action::from_options(ActionOptions {
            has_command: wanted.job.is_some(),
            reboot,
            if_required: wanted.reboot.as_ref().is_some_and(|it| it.if_required),
            replace: wanted.replace.then_some(Provisioner::NodeGroup),
            expect,
        });
        // A server that does not check the CRD's rules lets a Roll with no action in. That only drains.
        let action = action.unwrap_or_default();
        let mut options = wanted.options.to_options();
        options.replace = wanted.replacement.to_options();
        options.delete_local_volumes = wanted.delete_local_volumes;
        options.timeout = duration(wanted.timeout).unwrap_or(options.timeout);
        Ok(self.roll_spec(selection, action, options))
    }

    async fn run_roll(
        &self,
        wanted: &RollResourceSpec,
        spec: RollSpec,
        attempt: u16,
    ) -> Result<()> {
        let roll = spec.roll.name.clone();
        let policy = wanted.options.policy()?;
        let gate = self.gate(wanted.options.gate.as_ref())?;
        let jobs = wanted.job.as_ref().map(|action| Jobs {
            client: &self.operator.client,
            namespace: &self.operator.settings.namespace,
            roll: &roll,
            attempt,
            action,
        });
        if let Some(jobs) = &jobs {
            jobs.dry_run().await?;
        }
        let followed = RefCell::new(spec.clone());
        let limit = Cell::new(wanted.options.max_unavailable);
        let on_tick = async |state: RunState| {
            let followed = followed.borrow().clone();
            self.status.borrow_mut().put_results(&state.ended);
            if let Err(error) = self.follow_roll(&followed, &state.progress, &limit).await {
                tracing::warn!("cannot adjust roll {roll}: {error}");
            }
            true
        };
        let work = async |session: &Session| {
            let actor = Worker {
                controller: self,
                jobs,
                gate: gate.gate.is_some().then(|| session.shell(gate)),
            };
            let mut prepared = session.prepare_roll(spec, policy).await?;
            prepared.keep_history(self.history_options());
            followed.replace(prepared.spec().clone());
            self.status.borrow_mut().roll = Some(roll.clone());
            self.status.borrow_mut().attempt = Some(attempt);
            self.store_status().await?;
            Ok(prepared.run_with(&actor).await?)
        };
        let report = self.supervise(work, on_tick).await?;
        let total = report.nodes.len();
        let unfinished = report.count(NodeResult::LeftOver)
            + report.count(NodeResult::Failed)
            + report.count(NodeResult::Skipped);
        let mut status = self.status.borrow_mut();
        status.put_results(&report.nodes);
        status.progress = Some(NodeCount {
            done: total - unfinished,
            total,
        });
        if report.outcome != Ending::Interrupted {
            status.ended_attempt = Some(attempt);
        }
        Ok(())
    }

    /// Keeps the status in step with the roll, and the roll with the fields that take effect at once.
    async fn follow_roll(
        &self,
        spec: &RollSpec,
        progress: &Progress,
        limit: &Cell<Option<Limit>>,
    ) -> Result<()> {
        let caches = &self.operator.caches;
        let roll = &spec.roll.name;
        let (Some(record), Some(object)) = (caches.roll(roll), self.current()) else {
            return Ok(());
        };
        let is_left = |node: &careen_model::Node| {
            let is_out = node.record.get().is_some_and(|it| it.roll == spec.roll);
            record.outcome != Some(Ending::Finished)
                && (is_out || (spec.wants(node) && node.created <= record.newest_node))
                && !node.is_done_in(roll, &record)
        };
        let mut left = BTreeSet::new();
        for node in caches.nodes.list() {
            if is_left(&node.core) {
                left.insert(node.core.name.clone());
            }
        }
        if progress.total > 0 {
            self.status.borrow_mut().progress = Some(NodeCount {
                done: progress.total.saturating_sub(left.len()),
                total: progress.total,
            });
        }
        self.update_activity(|activity| activity.planned = left);

        let wanted: RollResourceSpec = object.spec()?;
        self.pass_on_pause(roll, wanted.paused).await?;
        if wanted.options.max_unavailable != limit.get() {
            let adjustment = Adjustment::Limit(wanted.options.max_unavailable.unwrap_or_default());
            self.operator
                .session()
                .adjust(Some(roll), adjustment)
                .await?;
            limit.set(wanted.options.max_unavailable);
        }
        self.object.replace(object);
        Ok(())
    }

    /// This acts only when the field has changed, so `careen pause` and `resume` work in between.
    async fn pass_on_pause(&self, roll: &str, paused: bool) -> Result<()> {
        if self.status.borrow().paused.unwrap_or(false) != paused {
            let adjustment = if paused {
                Adjustment::Pause
            } else {
                Adjustment::Resume {
                    max_unavailable: None,
                }
            };
            self.operator
                .session()
                .adjust(Some(roll), adjustment)
                .await?;
            self.status.borrow_mut().paused = Some(paused);
        }
        Ok(())
    }
}

struct Worker<'w, G> {
    controller: &'w Controller<'w>,
    jobs: Option<Jobs<'w>>,
    gate: Option<G>,
}

impl<G: Actor> Actor for Worker<'_, G> {
    async fn act(&self, command: Command, node: &str) -> Outcome {
        match (command, &self.jobs, &self.gate) {
            (Command::Action, Some(jobs), _) => jobs
                .run(node, || {
                    self.controller.operator.caches.node(node).is_none()
                })
                .await
                .map_or_else(Outcome::Failed, |()| Outcome::Done),
            (Command::GateBefore | Command::GateAfter, _, Some(gate)) => {
                gate.act(command, node).await
            }
            _ => Outcome::Done,
        }
    }

    /// Records that the roll has begun, so that a restarted operator does not begin it again.
    async fn before_cordon(&self, _: &str) -> Result<(), String> {
        let controller = self.controller;
        let now = controller.operator.client.now();
        controller.status.borrow_mut().start_time.get_or_insert(now);
        let stored = controller.store_status().await;
        stored.map_err(|error| format!("cannot write the Roll's status: {error}"))
    }
}
