//! Tells the story of a node, or of a pod that the guard holds, in Kubernetes Events.

use std::{sync::Arc, time::Duration};

use careen_kube::{Client, Resource};
use careen_model::{Key, Uid};
use careen_planner::{GuardNote, NodeResult, Note, Stage};
use futures::{FutureExt, future::join};
use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::{
    sync::Semaphore,
    task::JoinSet,
    time::{sleep, timeout},
};

/// The API server's limit for a message.
const LONGEST_MESSAGE: usize = 1024;
/// No more than these are ever ahead of an eviction in the rate limit's queue.
const LANES: u8 = 8;
/// Past these, an Event is dropped. Blockers come by the hundred, and must not bury the stages.
const MOST_STAGES: usize = 2000;
const MOST_BLOCKERS: usize = 100;
const TIME_FOR_THE_LAST: Duration = Duration::from_secs(2);

/// An Event is not worth failing or waiting for. Together they take half of the rate limit at most.
pub(crate) struct Publisher {
    client: Client,
    run: String,
    lanes: Arc<Semaphore>,
    stages: JoinSet<()>,
    blockers: JoinSet<()>,
}

impl Publisher {
    /// `run` is "drain", or the roll by its name.
    pub(crate) fn new(client: Client, run: String) -> Self {
        let lanes = Arc::new(Semaphore::new(LANES.into()));
        Self {
            client,
            run,
            lanes,
            stages: JoinSet::new(),
            blockers: JoinSet::new(),
        }
    }

    pub(crate) fn publish(&mut self, note: &Note, now: Timestamp) {
        let (unsent, most) = match note {
            Note::Blocked { .. } => (&mut self.blockers, MOST_BLOCKERS),
            _ => (&mut self.stages, MOST_STAGES),
        };
        while unsent.try_join_next().is_some() {}
        if unsent.len() < most
            && let Some(event) = event_for(note, &self.run, now)
        {
            unsent.spawn(send(self.client.clone(), Arc::clone(&self.lanes), event));
        }
    }

    /// No eviction is left to wait behind them, so the rest go at once.
    pub(crate) async fn finish(self) {
        self.lanes.close();
        let _ = timeout(
            TIME_FOR_THE_LAST,
            join(self.stages.join_all(), self.blockers.join_all()),
        )
        .await;
    }
}

async fn send(client: Client, lanes: Arc<Semaphore>, event: Value) {
    let lane = lanes.acquire_owned().await;
    let rested = sleep(Duration::from_secs_f64(
        2.0 * f64::from(LANES) / client.rate_limit().qps(),
    ));
    let namespace = event["involvedObject"]["namespace"].as_str();
    let events = Resource::EVENTS.in_namespace(namespace.unwrap_or("default"));
    if let Err(error) = client.create::<IgnoredAny>(&events, &event).await {
        tracing::debug!(%error, "cannot publish an Event");
    }
    // Apart from this task, so that the end of a run does not wait for it.
    tokio::spawn(rested.map(|()| drop(lane)));
}

/// The object, whether the Event is of the type Normal, its reason, and its message.
type Topic = (Value, bool, &'static str, String);

fn topic_of_pod(pod: &Key, uid: &Uid, what: &GuardNote) -> Option<Topic> {
    let (is_normal, reason) = match what {
        GuardNote::Held { .. } => (true, "EvictionHeld"),
        GuardNote::WouldHold => (true, "EvictionWouldBeHeld"),
        GuardNote::Ended { end, .. } if end.is_given_up() => (false, "HoldGivenUp"),
        GuardNote::WouldHaveSaved { .. } => (false, "AvoidableDowntime"),
        GuardNote::Ended { .. } => return None,
    };
    let object = json!({ "apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace.as_str(), "name": pod.name, "uid": uid.as_str() });
    Some((object, is_normal, reason, what.to_string()))
}

fn topic_of_node(note: &Note) -> Option<Topic> {
    let (node, is_normal, reason, detail) = match note {
        Note::Entered {
            node,
            stage: Stage::Draining,
        } => (node, true, "Draining", "cordoned; moving its pods".into()),
        Note::Entered {
            node,
            stage: Stage::Acting,
        } => (
            node,
            true,
            "ActionStarted",
            "empty; running the action".into(),
        ),
        Note::Entered {
            node,
            stage: Stage::Recovering,
        } => (
            node,
            true,
            "ActionFinished",
            "waiting for it to be healthy".into(),
        ),
        Note::Blocked {
            node: Some(node),
            blocker,
        } => (node, false, "Blocked", blocker.cause.to_string()),
        Note::Ended(report) => {
            let why = report
                .blockers
                .first()
                .map(|blocker| blocker.cause.to_string());
            match report.result {
                NodeResult::Done => (&report.name, true, "Done", "done".into()),
                NodeResult::LeftOver => (
                    &report.name,
                    false,
                    "GivenUp",
                    why.unwrap_or("stopped".into()),
                ),
                NodeResult::Failed => (
                    &report.name,
                    false,
                    "Failed",
                    why.unwrap_or("failed".into()),
                ),
                NodeResult::Gone | NodeResult::Skipped | NodeResult::NotNeeded => return None,
            }
        }
        _ => return None,
    };
    // kubelets use the name as the UID, and so that is what every kubectl looks for.
    let object = json!({ "kind": "Node", "name": node, "uid": node });
    Some((object, is_normal, reason, detail))
}

fn event_for(note: &Note, run: &str, now: Timestamp) -> Option<Value> {
    let (object, is_normal, reason, detail) = match note {
        Note::Guard { pod, uid, what } => topic_of_pod(pod, uid, what)?,
        _ => topic_of_node(note)?,
    };
    Some(event_about(
        &object,
        is_normal,
        reason,
        &format!("{run}: {detail}"),
        now,
    ))
}

/// `object` is a reference to what the Event is about.
pub fn event_about(
    object: &Value,
    is_normal: bool,
    reason: &str,
    message: &str,
    now: Timestamp,
) -> Value {
    let time = format!("{now:.0}");
    json!({
        "metadata": { "generateName": "careen." },
        "involvedObject": object,
        "type": if is_normal { "Normal" } else { "Warning" },
        "reason": reason,
        "message": message[..message.floor_char_boundary(LONGEST_MESSAGE)],
        "source": { "component": "careen" },
        "firstTimestamp": time,
        "lastTimestamp": time,
        "count": 1,
    })
}
