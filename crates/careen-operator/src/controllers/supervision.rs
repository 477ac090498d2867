//! One drain or roll on behalf of an object: its logs, metrics, notifications and status.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Instant,
};

use careen_executor::{Session, Update};
use careen_model::{Ending, between};
use careen_planner::{Blocker, NodeReport, NodeResult, Note, Progress, Report, Stage, some_of};
use jiff::Timestamp;

use super::controller::Controller;
use crate::{
    Result,
    resources::{BlockerKind, BlockerStatus, Kind, MAX_BLOCKERS, Reason},
    settings::TICK,
    telemetry::{Event, Metrics},
};

/// A blocker that is part of every healthy drain is shown only once it has lasted longer than this.
const ROUTINE_SECONDS: u64 = 45;

/// What a run has reported so far.
#[derive(Default, Clone)]
pub(super) struct RunState {
    pub(super) progress: Progress,
    pub(super) done: Vec<String>,
    pub(super) ended: Vec<NodeReport>,
    /// The stage of each node that is under way, and when it began.
    stages: BTreeMap<String, (Stage, Instant)>,
}

impl RunState {
    fn observe(&mut self, update: &Update, object: &str, metrics: &Metrics) {
        match update {
            Update::Progress(progress) => self.progress = Progress::clone(progress),
            Update::Notice(text) => tracing::warn!(object, "{text}"),
            Update::Output { node, line } => tracing::info!(object, node, "{line}"),
            Update::Note(Note::Entered { node, stage }) => {
                self.end_stage(node, metrics);
                self.stages.insert(node.clone(), (*stage, Instant::now()));
                tracing::info!(object, node, "{stage}");
            }
            Update::Note(Note::Ended(node)) => {
                self.end_stage(&node.name, metrics);
                self.ended.push(node.clone());
                if node.result == NodeResult::Done {
                    self.done.push(node.name.clone());
                }
                tracing::info!(object, node = node.name, result = ?node.result, "ended");
            }
            Update::Note(Note::Blocked { node, blocker }) => {
                tracing::info!(object, node, "waiting: {}", blocker.cause);
            }
            Update::Note(Note::Stranded { pod, cause }) => {
                tracing::warn!(object, %pod, "it stays detached: {cause}");
            }
            Update::Note(Note::Detached { .. }) => {
                metrics.surges.inc();
            }
            Update::Note(Note::PodGone { .. }) => {
                metrics.evictions.inc();
            }
            _ => {}
        }
    }

    fn end_stage(&mut self, node: &str, metrics: &Metrics) {
        if let Some((stage, since)) = self.stages.remove(node) {
            metrics.observe_stage(stage, since.elapsed());
        }
    }

    fn blockers(&self, owner: Kind, now: Timestamp) -> Vec<BlockerStatus> {
        let is_shown = |blocker: &Blocker| {
            !blocker.cause.is_routine() || between(blocker.since, now).as_secs() > ROUTINE_SECONDS
        };
        let of_run = self.progress.blockers.iter().map(|it| (None, it));
        let rows = self.progress.under_way.iter();
        let of_nodes = rows.flat_map(|row| row.blockers.iter().map(|it| (Some(&row.node), it)));
        of_run
            .chain(of_nodes)
            .filter(|(_, blocker)| is_shown(blocker))
            .take(MAX_BLOCKERS)
            .map(|(node, blocker)| BlockerStatus::of(owner, node, blocker))
            .collect()
    }

    fn describe_nodes_under_way(&self) -> String {
        let rows = self.progress.under_way.iter();
        some_of(rows.map(|row| format!("{} is {}", row.node, row.stage)))
    }
}

/// Turns a run's state into the object's status, and into notifications that are each sent once.
struct Reporter<'c> {
    controller: &'c Controller<'c>,
    /// The blockers that the status had before this run.
    earlier: Vec<BlockerStatus>,
    notified: Vec<BlockerStatus>,
    has_started: bool,
}

impl<'c> Reporter<'c> {
    fn new(controller: &'c Controller<'c>) -> Self {
        let earlier = controller.status.borrow().blockers.clone();
        // A run that has ended has notified of its blockers. One that was cut off may not have.
        let notified = if controller.reason() == Some(Reason::InProgress) {
            Vec::new()
        } else {
            earlier.clone()
        };
        Self {
            controller,
            earlier,
            notified,
            has_started: false,
        }
    }

    fn report_progress(&mut self, state: &RunState) {
        let controller = self.controller;
        let now = controller.operator.client.now();
        let blockers = self.backdate(state.blockers(controller.kind, now));
        if !self.has_started && !state.progress.under_way.is_empty() {
            self.has_started = true;
            let nodes = state.describe_nodes_under_way();
            self.notify(Event::Start, &format!("started: {nodes}"));
        }
        for blocker in &blockers {
            if between(blocker.since, now) >= controller.operator.settings.notify_after {
                self.notify_of_blocker(blocker);
            }
        }
        if state.progress.total == 0 {
            return;
        }
        let reason = if blockers.iter().any(|it| it.kind == BlockerKind::Paused) {
            Reason::Paused
        } else {
            Reason::InProgress
        };
        let message = match blockers.first() {
            Some(first) => first.message.clone(),
            None => state.describe_nodes_under_way(),
        };
        controller.set_condition(reason, &message);
        controller.status.borrow_mut().blockers = blockers;
    }

    fn report_end(&mut self, report: &Report, state: &RunState) {
        let blockers = self.backdate(final_blockers(self.controller.kind, report));
        let mut message = describe_results(report);
        if let Some(first) = blockers.first() {
            message += &format!(": {}", first.message);
            if report.outcome == Ending::Incomplete {
                self.notify_of_blocker(first);
            }
        }
        let (event, verb) = match report.outcome {
            Ending::Halted => (Event::Halt, "halted"),
            Ending::Finished => (Event::Finish, "finished"),
            Ending::Aborted => (Event::Finish, "aborted"),
            Ending::Incomplete | Ending::Interrupted => (Event::Finish, "stopped"),
        };
        if self.has_started || !state.done.is_empty() || report.outcome == Ending::Halted {
            self.notify(event, &format!("{verb}, with {message}"));
        }
        let controller = self.controller;
        controller.set_condition(report.outcome.into(), &message);
        controller.status.borrow_mut().blockers = blockers;
    }

    /// A blocker that also stopped an earlier run keeps its age.
    fn backdate(&self, mut blockers: Vec<BlockerStatus>) -> Vec<BlockerStatus> {
        for blocker in &mut blockers {
            for earlier in &self.earlier {
                if earlier.is_like(blocker) {
                    blocker.since = blocker.since.min(earlier.since);
                }
            }
        }
        blockers
    }

    fn notify_of_blocker(&mut self, blocker: &BlockerStatus) {
        let is_intended = matches!(blocker.kind, BlockerKind::Paused | BlockerKind::Window);
        if is_intended || self.notified.iter().any(|it| it.is_like(blocker)) {
            return;
        }
        self.notify(Event::Block, &format!("blocked: {}", blocker.message));
        self.notified.push(blocker.clone());
    }

    fn notify(&self, event: Event, message: &str) {
        let (is_normal, reason) = match event {
            Event::Start => (true, "Started"),
            Event::Block => (false, "Blocked"),
            Event::Halt => (false, "Halted"),
            Event::Finish => (true, "Ended"),
        };
        self.controller.publish_event(is_normal, reason, message);
        let notifier = &self.controller.operator.notifier;
        notifier.notify(event, &self.controller.title(), message);
    }
}

/// The first blocker of each node that the run did not get through, and then those of plugins.
fn final_blockers(owner: Kind, report: &Report) -> Vec<BlockerStatus> {
    let mut blockers = Vec::new();
    for node in &report.nodes {
        if let Some(first) = node.blockers.first() {
            blockers.push(BlockerStatus::of(owner, Some(&node.name), first));
        }
    }
    for blocker in &report.pending_post_drains {
        blockers.push(BlockerStatus::of(owner, None, blocker));
    }
    blockers.truncate(MAX_BLOCKERS);
    blockers
}

fn describe_results(report: &Report) -> String {
    let mut text = format!("{} done", report.count(NodeResult::Done));
    for (result, word) in [
        (NodeResult::Failed, "failed"),
        (NodeResult::LeftOver, "left over"),
        (NodeResult::Skipped, "skipped"),
        (NodeResult::Gone, "gone"),
    ] {
        let count = report.count(result);
        if count > 0 {
            text += &format!(", {count} {word}");
        }
    }
    text
}

fn lock(state: &Mutex<RunState>) -> MutexGuard<'_, RunState> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Controller<'_> {
    /// Runs `work`, and keeps the status current meanwhile.
    ///
    /// `on_tick` stops the run by returning false. The object's deletion stops it too.
    pub(super) async fn supervise(
        &self,
        work: impl AsyncFnOnce(&Session) -> Result<Report>,
        on_tick: impl AsyncFn(RunState) -> bool,
    ) -> Result<Report> {
        let started = Instant::now();
        let state = Arc::new(Mutex::new(RunState::default()));
        let session = self.session_reporting_to(Arc::clone(&state));
        let stop = session.stop.clone();
        let mut reporter = Reporter::new(self);
        let ticks = async {
            loop {
                tokio::time::sleep(TICK).await;
                let state = lock(&state).clone();
                reporter.report_progress(&state);
                if self.current().is_none() || !on_tick(state).await {
                    stop.cancel();
                }
                self.publish().await;
            }
        };
        let report = tokio::select! {
            report = self.operator.with_plugins(session, work) => report?,
            never = ticks => never,
        };
        let metrics = &self.operator.probes.metrics;
        metrics.observe_run(report.outcome, started.elapsed());
        reporter.report_end(&report, &lock(&state));
        Ok(report)
    }

    fn session_reporting_to(&self, state: Arc<Mutex<RunState>>) -> Session {
        let title = self.title();
        let metrics = self.operator.probes.metrics.clone();
        Session {
            observer: Arc::new(move |update| lock(&state).observe(&update, &title, &metrics)),
            ..self.operator.session()
        }
    }
}
