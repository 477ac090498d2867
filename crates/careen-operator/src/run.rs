//! One drain or roll of the engine, on behalf of an object: its logs, metrics, notifications and status.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Instant,
};

use careen_plan::{Ending, NodeResult, Note, Progress, Report, Stage, between, some_of};
use careen_roll::{Session, Update};
use jiff::Timestamp;

use crate::{
    Result,
    controllers::Controller,
    operator::TICK,
    resources::{Obstacle, Reason},
    telemetry::{Metrics, Occasion},
};

/// Enough to act on, and far from an object's size limit.
pub(crate) const MOST_BLOCKERS: usize = 20;

/// What a run has said so far.
#[derive(Default)]
pub(crate) struct Heard {
    pub(crate) progress: Progress,
    pub(crate) done: Vec<String>,
    stages: BTreeMap<String, (Stage, Instant)>,
}

impl Heard {
    fn hear(&mut self, update: &Update, object: &str, metrics: &Metrics) {
        let mut enter = |node: &String, stage: Option<Stage>| {
            self.stages
                .remove(node)
                .into_iter()
                .for_each(|(left, since)| metrics.note_stage(left, since.elapsed()));
            self.stages
                .extend(stage.map(|stage| (node.clone(), (stage, Instant::now()))));
        };
        match update {
            Update::Progress(progress) => self.progress = Progress::clone(progress),
            Update::Notice(text) => tracing::warn!(object, "{text}"),
            Update::Output { node, line } => tracing::info!(object, node, "{line}"),
            Update::Note(Note::Entered { node, stage }) => {
                enter(node, Some(*stage));
                tracing::info!(object, node, "{stage}");
            }
            Update::Note(Note::Ended(node)) => {
                enter(&node.name, None);
                self.done
                    .extend((node.result == NodeResult::Done).then(|| node.name.clone()));
                tracing::info!(object, node = node.name, result = ?node.result, "ended");
            }
            Update::Note(Note::Blocked { node, blocker }) => {
                tracing::info!(object, node, "waiting: {}", blocker.cause)
            }
            Update::Note(Note::Stranded { pod, cause }) => {
                tracing::warn!(object, %pod, "it stays detached: {cause}")
            }
            Update::Note(Note::Detached { .. }) => drop(metrics.surges.inc()),
            Update::Note(Note::PodGone { .. }) => drop(metrics.evictions.inc()),
            _ => {}
        }
    }

    /// What is part of every healthy drain counts only once it lasts.
    fn obstacles(&self, now: Timestamp) -> Vec<Obstacle> {
        let of_nodes = self
            .progress
            .under_way
            .iter()
            .flat_map(|row| row.blockers.iter().map(|it| (Some(&row.node), it)));
        let all = self
            .progress
            .blockers
            .iter()
            .map(|it| (None, it))
            .chain(of_nodes);
        let lasting =
            all.filter(|(_, it)| !it.cause.is_routine() || between(it.since, now).as_secs() > 45);
        lasting
            .take(MOST_BLOCKERS)
            .map(|(node, blocker)| Obstacle::of(node, blocker))
            .collect()
    }
}

/// The first of each node that the run did not get through.
fn obstacles_of(report: &Report) -> Vec<Obstacle> {
    let of_nodes = report
        .nodes
        .iter()
        .filter_map(|node| Some(Obstacle::of(Some(&node.name), node.blockers.first()?)));
    of_nodes
        .chain(report.owed.iter().map(|it| Obstacle::of(None, it)))
        .take(MOST_BLOCKERS)
        .collect()
}

fn aged(mut obstacles: Vec<Obstacle>, earlier: &[Obstacle]) -> Vec<Obstacle> {
    for it in &mut obstacles {
        it.since = earlier
            .iter()
            .filter(|old| old.is_like(it))
            .map(|old| old.since)
            .fold(it.since, Timestamp::min);
    }
    obstacles
}

fn lock(heard: &Mutex<Heard>) -> MutexGuard<'_, Heard> {
    heard.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Controller<'_> {
    /// `follow` is called at each tick, and stops the run by returning false. So does the object's deletion.
    pub(crate) async fn supervise(
        &self,
        work: impl AsyncFnOnce(&Session) -> Result<Report>,
        follow: impl AsyncFn(&Self, Progress, Vec<String>) -> bool,
    ) -> Result<Report> {
        let (operator, heard, started) = (
            self.operator,
            Arc::new(Mutex::new(Heard::default())),
            Instant::now(),
        );
        let (listener, title, metrics) = (
            Arc::clone(&heard),
            self.title(),
            operator.probes.metrics.clone(),
        );
        let session = Session {
            observer: Arc::new(move |update| lock(&listener).hear(&update, &title, &metrics)),
            ..operator.session()
        };
        let stop = session.stop.clone();
        let mut has_begun = false;
        // A blocker that has stopped an earlier run is as old as that.
        let earlier = self.status.borrow().blockers.clone();
        let mut told: Vec<_> = earlier
            .iter()
            .filter(|_| self.reason() != Some(Reason::InProgress))
            .cloned()
            .collect();
        let mut tell = |it: &Obstacle| {
            if !["paused", "window"].contains(&&*it.kind)
                && !told.iter().any(|other| other.is_like(it))
            {
                operator.notifier.tell(
                    Occasion::Block,
                    &self.title(),
                    &format!("blocked: {}", it.message),
                );
                told.push(it.clone());
            }
        };
        let watch = async {
            loop {
                tokio::time::sleep(TICK).await;
                let now = operator.client.now();
                let (progress, done, obstacles) = {
                    let heard = lock(&heard);
                    (
                        heard.progress.clone(),
                        heard.done.clone(),
                        aged(heard.obstacles(now), &earlier),
                    )
                };
                let rows: Vec<_> = progress
                    .under_way
                    .iter()
                    .map(|row| format!("{} is {}", row.node, row.stage))
                    .collect();
                if !rows.is_empty() && !std::mem::replace(&mut has_begun, true) {
                    operator.notifier.tell(
                        Occasion::Start,
                        &self.title(),
                        &format!("started: {}", some_of(&rows)),
                    );
                }
                obstacles
                    .iter()
                    .filter(|it| between(it.since, now) >= operator.settings.notify_after)
                    .for_each(&mut tell);
                if progress.total > 0 {
                    let is_paused = obstacles.iter().any(|it| it.kind == "paused");
                    let message = obstacles
                        .first()
                        .map_or_else(|| some_of(&rows), |first| first.message.clone());
                    self.say(
                        if is_paused {
                            Reason::Paused
                        } else {
                            Reason::InProgress
                        },
                        &message,
                    );
                    self.status.borrow_mut().blockers = obstacles;
                }
                if self.current().is_none() || !follow(self, progress, done).await {
                    stop.cancel();
                }
                self.publish().await;
            }
        };
        let report = tokio::select! {
            report = operator.with_plugins(session, work) => report?,
            never = watch => never,
        };
        operator
            .probes
            .metrics
            .note_run(report.outcome, started.elapsed());
        let blockers = aged(obstacles_of(&report), &earlier);
        blockers
            .iter()
            .filter(|_| report.outcome == Ending::Incomplete)
            .take(1)
            .for_each(tell);
        self.conclude(
            &report,
            blockers,
            has_begun || !lock(&heard).done.is_empty(),
        );
        Ok(report)
    }

    fn conclude(&self, report: &Report, blockers: Vec<Obstacle>, has_begun: bool) {
        let counts = [
            (NodeResult::Done, "done"),
            (NodeResult::Failed, "failed"),
            (NodeResult::LeftOver, "left over"),
            (NodeResult::Skipped, "skipped"),
            (NodeResult::Gone, "gone"),
        ];
        let counts = counts
            .into_iter()
            .filter(|(result, _)| *result == NodeResult::Done || report.count(*result) > 0);
        let mut message =
            Vec::from_iter(counts.map(|(result, word)| format!("{} {word}", report.count(result))))
                .join(", ");
        message.extend(blockers.first().map(|first| format!(": {}", first.message)));
        let (occasion, verb) = match report.outcome {
            Ending::Halted => (Occasion::Halt, "halted"),
            Ending::Finished => (Occasion::Finish, "finished"),
            Ending::Aborted => (Occasion::Finish, "aborted"),
            Ending::Incomplete | Ending::Interrupted => (Occasion::Finish, "stopped"),
        };
        if has_begun || report.outcome == Ending::Halted {
            self.operator.notifier.tell(
                occasion,
                &self.title(),
                &format!("{verb}, with {message}"),
            );
        }
        self.say(report.outcome.into(), &message);
        self.status.borrow_mut().blockers = blockers;
    }
}
