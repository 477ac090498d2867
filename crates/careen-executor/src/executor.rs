//! The loop round the planner: ask, do, feed back.

use std::{pin::pin, time::Duration};

use careen_model::{PodPolicy, between};
use careen_planner::{EvictionRequest, LeaseState, Operation, Planner, Report, Verdict};
use futures::{StreamExt, stream::FuturesUnordered};
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, timeout},
};

use crate::{
    Actor, Error, Result, Update, events::Publisher, history::Recorder, holder, perform::Performer,
    view::View, watchdog::Watchdog,
};

/// Timers do not run while a laptop sleeps, but the planner's clock does.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
/// Changes come in bursts, and one reconcile pass serves all that arrive within this.
const SHORTEST_SLEEP: Duration = Duration::from_millis(5);
/// No reconcile pass runs meanwhile, and a pod's mark may have only 45 s left.
const TIME_TO_WIDEN: Duration = Duration::from_secs(40);

/// The action may be what is to bring the API server back, and then only the user can go on.
const KEPT_STOPPED: &str = "any running action stays stopped until the API server confirms that careen still holds the roll; \
    if the server is away because of that action, continue its processes with `kill -CONT`";

/// An operation with no nodes. Like every run, it reattaches abandoned pods and sends the PostDrain calls that are due.
pub(crate) fn clean_up_only() -> Operation {
    Operation::Drain {
        nodes: Vec::new(),
        timeout: None,
    }
}

/// Someone else's eviction, and where a guard's answer goes.
pub struct Review {
    pub request: EvictionRequest,
    pub verdict: oneshot::Sender<Verdict>,
}

pub(crate) struct Executor {
    pub(crate) view: View,
    pub(crate) performer: Performer,
    pub(crate) policy: PodPolicy,
    pub(crate) publishes_events: bool,
}

impl Executor {
    /// The first reconcile pass sees the cluster state as it is now, which is what the user was shown.
    pub(crate) async fn run(self, operation: Operation, actor: &impl Actor) -> Result<Report> {
        let (_, no_reviews) = mpsc::channel(1);
        self.run_with_reviews(operation, actor, no_reviews).await
    }

    pub(crate) async fn run_with_reviews(
        self,
        operation: Operation,
        actor: &impl Actor,
        reviews: mpsc::Receiver<Review>,
    ) -> Result<Report> {
        self.drive(operation, actor, reviews, None).await
    }

    pub(crate) async fn run_recorded(
        self,
        operation: Operation,
        actor: &impl Actor,
        recorder: &Recorder,
    ) -> Result<Report> {
        let (_, no_reviews) = mpsc::channel(1);
        self.drive(operation, actor, no_reviews, Some(recorder))
            .await
    }

    async fn drive(
        mut self,
        operation: Operation,
        actor: &impl Actor,
        mut reviews: mpsc::Receiver<Review>,
        recorder: Option<&Recorder>,
    ) -> Result<Report> {
        let performer = &self.performer;
        let session = &self.performer.session;
        let run = match &operation {
            Operation::Drain { .. } => "drain".to_owned(),
            Operation::Roll(spec) => format!("roll {}", spec.roll),
            Operation::Abort(roll) => format!("abort of roll {roll}"),
            Operation::Guard(_) => "guard".to_owned(),
        };
        let _steady = session.client.keep_clock_steady();
        let identity = holder::identity();
        let mut planner = Planner::new(
            operation,
            self.policy.clone(),
            identity.clone(),
            session.client.now(),
        );
        let mut events = Publisher::new(session.client.clone(), run);
        let client = session.client.clone();
        let watchdog = &Watchdog::new(move || client.now());
        let mut under_way = FuturesUnordered::new();
        let mut stopping = false;
        // An object that cannot be read ends the run as a signal does, and then as an error.
        let mut failure = None;
        let mut was_kept_stopped = false;
        let end = loop {
            if !stopping && failure.is_none() {
                let mut widening = pin!(timeout(
                    TIME_TO_WIDEN,
                    self.view.widen(session, &self.policy)
                ));
                let widened = loop {
                    tokio::select! {
                        biased;
                        widened = &mut widening => break widened.unwrap_or(Err(Error::LatePod)),
                        // They may hold the client's credentials, which the new watches need.
                        Some((step, outcome)) = under_way.next() => planner.feed(&step, outcome, session.client.now()),
                    }
                };
                if let Err(error) = widened {
                    stopping = true;
                    if !matches!(error, Error::Interrupted) {
                        failure = Some(error);
                    }
                    planner.stop();
                }
            }
            let were_stopped = watchdog.has_stopped_commands();
            let now = session.client.now();
            let serving_changes = self.view.cluster.take_serving_changes();
            for (app, serves) in &serving_changes {
                (session.observer)(Update::Serving {
                    app,
                    serves: *serves,
                });
            }
            let effects = planner.reconcile(&self.view.cluster, now);
            if let Some(recorder) = recorder {
                recorder.observe(
                    &self.view.cluster,
                    &identity,
                    &effects.notes,
                    &serving_changes,
                    now,
                );
            }
            watchdog.follow(effects.lease, were_stopped);
            let is_kept_stopped =
                were_stopped && effects.lease == LeaseState::Unconfirmed && !under_way.is_empty();
            if is_kept_stopped && !was_kept_stopped {
                (session.observer)(Update::Notice(KEPT_STOPPED));
            }
            was_kept_stopped = is_kept_stopped;
            for note in &effects.notes {
                (session.observer)(Update::Note(note));
                if self.publishes_events {
                    events.publish(note, now);
                }
            }
            (session.observer)(Update::Progress(&planner.progress()));
            if let Some(end) = effects.end {
                break end;
            }
            for step in effects.steps {
                let grace_period = planner.grace_period_for(&step);
                under_way.push(async move {
                    let outcome = watchdog
                        .oversee(performer.perform(&step, actor, grace_period))
                        .await;
                    tracing::debug!(%step, %outcome);
                    (step, outcome)
                });
            }

            let sleep = effects.wake_at.map_or(LONGEST_SLEEP, |wake| {
                between(now, wake).clamp(SHORTEST_SLEEP, LONGEST_SLEEP)
            });
            let mut wake = Instant::now() + sleep;
            let rested = Instant::now() + SHORTEST_SLEEP;
            loop {
                tokio::select! {
                    biased;
                    () = tokio::time::sleep_until(wake) => break,
                    () = session.stop.cancelled(), if !stopping => stopping = true,
                    Some((step, outcome)) = under_way.next() => planner.feed(&step, outcome, session.client.now()),
                    Some(review) = reviews.recv() => {
                        // The cordon may have come only a moment before.
                        failure = failure.or(self.view.catch_up().err());
                        // An eviction that was not answered in time has passed.
                        if !review.verdict.is_closed() {
                            let verdict = planner.review(&self.view.cluster, &review.request, session.client.now());
                            let _ = review.verdict.send(verdict);
                        }
                    }
                    changed = self.view.next_change() => failure = failure.or(changed.err()),
                }
                wake = wake.min(rested);
            }
            failure = failure.or(self.view.catch_up().err());
            if stopping || failure.is_some() {
                planner.stop();
            }
        };
        drop(under_way);
        events.finish().await;
        failure.map_or(Ok(end?), Err)
    }
}
