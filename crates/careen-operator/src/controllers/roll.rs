//! `Roll`: one roll, once.

use std::{cell::Cell, collections::BTreeSet};

use careen_plan::{
    Command, Ending, Expect, Limit, NodeResult, Outcome, Progress, Reboot, RollSpec, Selection,
};
use careen_roll::{Actor, Adjustment, Session};

use super::Controller;
use crate::{
    Error, Result,
    job::Jobs,
    resources::{Expectation, Object, Reason, RollResourceSpec, duration},
};

impl Controller<'_> {
    pub(super) async fn reconcile_roll(&self, object: &Object) -> Result<()> {
        let (wanted, roll): (RollResourceSpec, _) = (object.spec()?, object.roll_name());
        self.stand(|standing| (standing.why, standing.planned) = (self.title(), BTreeSet::new()));
        let status = self.status.borrow().clone();
        let is_under_way = status.attempt > status.ended_attempt;
        let is_final = matches!(
            status.reason_at(status.observed_generation),
            Some(Reason::Finished | Reason::Aborted)
        );
        if status
            .ended_attempt
            .is_some_and(|ended| !is_under_way && (ended >= wanted.attempt || is_final))
        {
            self.status
                .borrow_mut()
                .carry_to(object.metadata.generation);
            return Ok(());
        }
        // A roll that is over leaves no Lease, and must not be taken for one that is still to come.
        let has_begun = status.start_time.is_some() || status.progress.is_some();
        if has_begun && !self.operator.session().roll_names().await?.contains(&roll) {
            let is_complete = status
                .progress
                .as_ref()
                .and_then(|it| it.split_once('/'))
                .is_some_and(|(done, all)| done == all);
            self.rest(
                if is_complete {
                    Reason::Finished
                } else {
                    Reason::Aborted
                },
                "it ended while the operator was not at it",
            );
            self.status.borrow_mut().ended_attempt = Some(wanted.attempt).max(status.attempt);
            return Ok(());
        }
        let spec = RollSpec {
            continues_only: has_begun,
            keeps_failures: is_under_way,
            ..self.spec_for(&wanted)?
        };
        let exists = has_begun || self.operator.world.roll(&roll).is_some();
        if wanted.paused && !exists {
            self.rest(Reason::Paused, "it has not begun");
            return Ok(());
        }
        let attempt = status
            .attempt
            .filter(|_| is_under_way)
            .unwrap_or(wanted.attempt);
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
        let selection = match wanted.node_names.is_empty() {
            true => wanted.node_selector.selection(),
            false => Selection::Names(wanted.node_names.iter().cloned().collect()),
        };
        let expect = match wanted.expect {
            _ if wanted.replace => Some(Expect::Replacement),
            Some(Expectation::Replacement) => Some(Expect::Replacement),
            other => (other.is_some() || wanted.reboot.is_some()).then_some(Expect::Reboot),
        };
        let reboot = wanted.reboot.as_ref().map(|it| Reboot {
            image: it.image.clone().or(settings.reboot.image.clone()),
            command: it
                .command
                .clone()
                .unwrap_or(settings.reboot.command.clone()),
        });
        Ok(RollSpec {
            has_action: wanted.job.is_some() || wanted.replace,
            deletes_machines: wanted.replace,
            destroys_machines: expect == Some(Expect::Replacement),
            delete_local_volumes: wanted.delete_local_volumes,
            // The gate before a node also puts on record that the roll has begun.
            has_gate: true,
            if_required: wanted.reboot.as_ref().is_some_and(|it| it.if_required),
            timeout: duration(wanted.timeout).filter(|limit| !limit.is_zero()),
            expect,
            reboot,
            ..wanted.options.apply_to(self.roll_spec(selection))
        })
    }

    async fn run_roll(
        &self,
        wanted: &RollResourceSpec,
        spec: RollSpec,
        attempt: u16,
    ) -> Result<()> {
        let (operator, roll) = (self.operator, spec.roll.name.clone());
        let (policy, gate) = (
            wanted.options.pods.policy()?,
            self.gate(wanted.options.gate.as_ref())?,
        );
        let (client, namespace) = (&operator.client, &operator.settings.namespace);
        let jobs = wanted.job.as_ref().map(|action| Jobs {
            client,
            namespace,
            roll: &roll,
            attempt,
            action,
        });
        if let Some(jobs) = &jobs {
            jobs.rehearse().await?;
        }
        let (covering, limit) = (spec.clone(), Cell::new(wanted.options.max_unavailable));
        let follow = async |this: &Self, progress: Progress, _| {
            if let Err(error) = this.follow_roll(&covering, &progress, &limit).await {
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
            let prepared = session.prepare_roll(spec, policy).await?;
            self.status.borrow_mut().roll = Some(roll.clone());
            self.status.borrow_mut().attempt = Some(attempt);
            self.store_status().await?;
            Ok(prepared.run_with(&actor).await?)
        };
        let report = self.supervise(work, follow).await?;
        let mut status = self.status.borrow_mut();
        let unfinished: usize = [
            NodeResult::LeftOver,
            NodeResult::Failed,
            NodeResult::Skipped,
        ]
        .map(|it| report.count(it))
        .iter()
        .sum();
        status.progress = Some(format!(
            "{}/{}",
            report.nodes.len() - unfinished,
            report.nodes.len()
        ));
        status.ended_attempt = (report.outcome != Ending::Interrupted)
            .then_some(attempt)
            .or(status.ended_attempt);
        Ok(())
    }

    /// Keeps the status in step with the roll, and the roll with the fields that take effect at once.
    async fn follow_roll(
        &self,
        spec: &RollSpec,
        progress: &Progress,
        limit: &Cell<Option<Limit>>,
    ) -> Result<()> {
        let (world, roll) = (&self.operator.world, &spec.roll.name);
        let (Some(record), Some(object)) = (world.roll(roll), self.current()) else {
            return Ok(());
        };
        let is_left = |node: &careen_plan::Node| {
            let is_out = node.record.get().is_some_and(|it| it.roll == spec.roll);
            record.outcome != Some(Ending::Finished)
                && (is_out || spec.wants(node))
                && !node.is_done_in(roll, &record)
        };
        let left = BTreeSet::from_iter(
            world
                .nodes
                .list()
                .into_iter()
                .filter(|node| is_left(&node.core))
                .map(|node| node.core.name.clone()),
        );
        if progress.total > 0 {
            self.status.borrow_mut().progress = Some(format!(
                "{}/{}",
                progress.total.saturating_sub(left.len()),
                progress.total
            ));
        }
        self.stand(|standing| standing.planned = left);

        let wanted: RollResourceSpec = object.spec()?;
        self.pass_on_pause(roll, wanted.paused).await?;
        if wanted.options.max_unavailable != limit.get() {
            self.operator
                .session()
                .adjust(
                    Some(roll),
                    Adjustment::Limit(wanted.options.max_unavailable.unwrap_or_default()),
                )
                .await?;
            limit.set(wanted.options.max_unavailable);
        }
        self.object.replace(object);
        Ok(())
    }

    /// Only when the field has changed, so `careen pause` and `resume` work in between.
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
        if command == Command::GateBefore {
            self.controller
                .status
                .borrow_mut()
                .start_time
                .get_or_insert(self.controller.operator.client.now());
            if let Err(error) = self.controller.store_status().await {
                return Outcome::Failed(format!("cannot write the Roll's status: {error}"));
            }
        }
        match (command, &self.jobs, &self.gate) {
            (Command::Action, Some(jobs), _) => jobs
                .run(node, || self.controller.operator.world.node(node).is_none())
                .await
                .map_or_else(Outcome::Failed, |()| Outcome::Done),
            (Command::GateBefore | Command::GateAfter, _, Some(gate)) => {
                gate.act(command, node).await
            }
            _ => Outcome::Done,
        }
    }
}
