//! Follows one run, and keeps its part of the roll's history up to date.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use careen_model::{App, ClusterState, HashMap, Node, PodPolicy, RollSpec, between};
use careen_planner::{Cause, NodeReport, NodeResult, Note, Report};
use jiff::Timestamp;
use tokio::sync::Notify;

use super::{
    options,
    record::{AppDowntime, Attempt, RollHistory, Run, Software},
    store::{HistoryError, Writer},
};
use crate::{Result, Session, Update, holder};

/// A run that is killed loses this much of its history, and a millisecond more for each node.
const BETWEEN_WRITES: Duration = Duration::from_secs(2);
const TIME_FOR_THE_LAST_WRITE: Duration = Duration::from_secs(10);
const LONGEST_FAILURE: usize = 500;
const MOST_APPS: usize = 500;

#[derive(Debug, Clone, Default)]
pub struct HistoryOptions {
    pub reason: Option<String>,
    /// Nothing is written to the cluster, and the history has only this run.
    pub is_turned_off: bool,
    /// The user is not told of a missing right.
    pub is_optional: bool,
}

#[derive(Clone)]
pub struct Recorder(Arc<Shared>);

struct Shared {
    session: Session,
    options: HistoryOptions,
    state: Mutex<State>,
    changed: Notify,
}

struct State {
    roll: String,
    /// It is known once this process holds the roll. In the end it has all the runs.
    history: Option<RollHistory>,
    run: Run,
    /// The index of each node's attempt in the run.
    attempts: HashMap<String, usize>,
    apps: BTreeMap<App, Availability>,
}

#[derive(Default)]
struct Availability {
    serving: u32,
    down_since: Option<Timestamp>,
    downtime: Duration,
}

impl Recorder {
    pub(crate) fn new(
        session: &Session,
        spec: &RollSpec,
        policy: &PodPolicy,
        cluster: &ClusterState,
        options: HistoryOptions,
    ) -> Self {
        let run = Run {
            reason: options.reason.clone(),
            options: options::describe(spec, policy),
            ..Run::beginning_at(session.client.now())
        };
        let apps = cluster.serving_apps().into_iter();
        let state = State {
            roll: spec.roll.name.clone(),
            history: None,
            run,
            attempts: HashMap::default(),
            apps: apps
                .map(|(app, serving)| {
                    (
                        app,
                        Availability {
                            serving,
                            ..Availability::default()
                        },
                    )
                })
                .collect(),
        };
        Self(Arc::new(Shared {
            session: session.clone(),
            options,
            state: Mutex::new(state),
            changed: Notify::new(),
        }))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` if this run never came to hold the roll.
    pub fn history(&self) -> Option<RollHistory> {
        self.state().history.clone()
    }

    /// Takes in one reconcile pass of the process that is named `holder`.
    pub(crate) fn observe(
        &self,
        cluster: &ClusterState,
        holder: &str,
        notes: &[Note],
        serving_changes: &[(App, bool)],
        now: Timestamp,
    ) {
        let mut state = self.state();
        let mut has_changed = state.history.is_none() && state.find_roll(cluster, holder);
        for note in notes {
            has_changed |= state.note(cluster, note, now);
        }
        for (app, serves) in serving_changes {
            state.note_serving(app, *serves, now);
        }
        if has_changed {
            self.0.changed.notify_one();
        }
    }

    /// Stores the history while `run` goes on, and once more when it has ended.
    pub(crate) async fn store_during(
        &self,
        run: impl Future<Output = Result<Report>>,
    ) -> Result<Report> {
        let session = &self.0.session;
        let mut writer = (!self.0.options.is_turned_off).then(|| Writer::new(session));
        let writes = async {
            let user = session.user_name().await;
            self.state().run.user = user;
            loop {
                self.0.changed.notified().await;
                // One that fails is made up for by the next.
                let _ = self.write(&mut writer).await;
                let nodes = self.state().attempts.len() as u64;
                tokio::time::sleep(BETWEEN_WRITES + Duration::from_millis(nodes)).await;
            }
        };
        let result = tokio::select! {
            result = run => result,
            never = writes => never,
        };
        if let Ok(report) = &result {
            self.state().note_report(report);
        }
        let written = tokio::time::timeout(TIME_FOR_THE_LAST_WRITE, self.write(&mut writer)).await;
        if let Err(error) = written.unwrap_or(Err(HistoryError::Timeout)) {
            self.tell(&format!("the history lacks the end of this run: {error}"));
        }
        result
    }

    /// Puts the run into the history. `writer` is taken away once it is clear that it cannot write.
    async fn write(&self, writer: &mut Option<Writer>) -> Result<(), HistoryError> {
        let Some((history, run)) = self.state().update_history(self.0.session.client.now()) else {
            return Ok(());
        };
        let Some(store) = writer else {
            return Ok(());
        };
        match store.put_run(&history, run).await {
            Ok(stored) => self.state().history = Some(stored),
            Err(error) if error.is_forbidden() => {
                *writer = None;
                if !self.0.options.is_optional {
                    self.tell("for lack of rights, careen keeps no history of this roll");
                }
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn tell(&self, text: &str) {
        (self.0.session.observer)(Update::Notice(text));
    }
}

impl Run {
    pub(super) fn beginning_at(now: Timestamp) -> Self {
        Self {
            user: None,
            host: holder::user_and_host(),
            reason: None,
            options: Vec::new(),
            started: now,
            until: now,
            outcome: None,
            attempts: Vec::new(),
            downtime: Vec::new(),
        }
    }
}

impl State {
    fn find_roll(&mut self, cluster: &ClusterState, holder: &str) -> bool {
        let lease = cluster.roll_lease(&self.roll);
        let record = lease
            .filter(|it| it.holder.as_deref() == Some(holder))
            .and_then(|it| it.roll.get());
        self.history = record.map(|record| RollHistory::new(&self.roll, record));
        self.history.is_some()
    }

    fn attempt_at(&mut self, node: &str) -> &mut Attempt {
        let attempts = &mut self.run.attempts;
        let index = *self.attempts.entry(node.to_owned()).or_insert_with(|| {
            attempts.push(Attempt::at(node));
            attempts.len() - 1
        });
        &mut attempts[index]
    }

    /// Returns whether the note bears on the history.
    fn note(&mut self, cluster: &ClusterState, note: &Note, now: Timestamp) -> bool {
        // Finer times would only make a large history larger.
        let time = Timestamp::from_millisecond(now.as_millisecond() / 100 * 100).unwrap_or(now);
        match note {
            Note::Entered { node, stage } => {
                let attempt = self.attempt_at(node);
                attempt.stages.push((time, *stage));
                if attempt.before.is_none() {
                    attempt.before = cluster.node(node).map(|node| Software::of(node));
                }
            }
            Note::Ended(report) => {
                let successor = successor_of(cluster, &self.roll, &report.name);
                let attempt = self.attempt_at(&report.name);
                attempt.ended = Some(time);
                attempt.result = Some(report.result);
                attempt.failure = failure_in(report);
                attempt.successor = successor.map(|node| node.name.clone());
                attempt.after = successor
                    .or(cluster.node(&report.name))
                    .map(|node| Software::of(node));
            }
            _ => return false,
        }
        true
    }

    fn note_serving(&mut self, app: &App, serves: bool, now: Timestamp) {
        let Some(app) = self.apps.get_mut(app) else {
            return;
        };
        app.serving = app
            .serving
            .saturating_add_signed(if serves { 1 } else { -1 });
        if app.serving == 0 {
            app.down_since.get_or_insert(now);
        } else if let Some(since) = app.down_since.take() {
            app.downtime += between(since, now);
        }
    }

    /// The report also has the nodes that the run did not begin.
    fn note_report(&mut self, report: &Report) {
        self.run.outcome = Some(report.outcome);
        for node in report
            .nodes
            .iter()
            .filter(|it| it.result != NodeResult::NotNeeded)
        {
            let attempt = self.attempt_at(&node.name);
            attempt.result = Some(node.result);
            attempt.failure = failure_in(node);
        }
    }

    /// Returns the history with the run in it, and the run.
    fn update_history(&mut self, now: Timestamp) -> Option<(RollHistory, Run)> {
        let down = self.apps.iter().filter_map(|(app, it)| {
            let time = it.downtime
                + it.down_since
                    .map_or(Duration::ZERO, |since| between(since, now));
            (!time.is_zero()).then(|| AppDowntime {
                kind: app.kind.clone(),
                app: app.key.clone(),
                seconds: (time.as_secs_f64() * 10.0).round() / 10.0,
            })
        });
        self.run.downtime = down.collect();
        self.run
            .downtime
            .sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        self.run.downtime.truncate(MOST_APPS);
        self.run.until = now;
        let history = self.history.as_mut()?;
        history.put_run(self.run.clone());
        Some((history.clone(), self.run.clone()))
    }
}

fn successor_of<'c>(cluster: &'c ClusterState, roll: &str, node: &str) -> Option<&'c Arc<Node>> {
    cluster.youngest_nodes_first().find(|candidate| {
        let done = candidate.done.get(roll).and_then(|it| it.get());
        done.is_some_and(|it| it.replaces.as_deref() == Some(node))
    })
}

fn failure_in(report: &NodeReport) -> Option<String> {
    let message = match &report.blockers.first()?.cause {
        // A plugin may pass on what a command has printed.
        Cause::PluginVeto { plugin, .. } => format!("plugin {plugin} did not let it go"),
        Cause::PluginFailed { plugin, call, .. } => format!("plugin {plugin} failed in {call:?}"),
        cause => cause.to_string(),
    };
    Some(message.chars().take(LONGEST_FAILURE).collect())
}
