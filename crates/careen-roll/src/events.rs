//! Tells a node's story in Kubernetes Events, for `kubectl describe node`.

use std::time::Duration;

use careen_kube::{Client, Resource};
use careen_plan::{NodeResult, Note, Stage};
use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::{sync::mpsc, task::JoinSet};

/// The API server's limit for a message.
const LONGEST_MESSAGE: usize = 1024;
/// Past these, an Event is dropped. Blockers come by the hundred, and must not bury the stages.
const LONGEST_QUEUE: usize = 2000;
const LONGEST_QUEUE_FOR_BLOCKERS: usize = 50;
const TIME_FOR_THE_LAST: Duration = Duration::from_secs(2);

/// An Event is not worth failing or waiting for. They go one at a time, so that no eviction queues behind them.
pub(crate) struct Publisher {
    run: String,
    queue: mpsc::Sender<Value>,
    sending: JoinSet<()>,
}

impl Publisher {
    /// `run` is "drain", or the roll by its name.
    pub(crate) fn start(client: Client, run: String) -> Self {
        let ((queue, mut waiting), mut sending) = (mpsc::channel(LONGEST_QUEUE), JoinSet::new());
        sending.spawn(async move {
            let at_half_the_rate = Duration::from_secs_f64(2.0 / client.rate_limit().qps());
            while let Some(event) = waiting.recv().await {
                let next = tokio::time::sleep(at_half_the_rate);
                if let Err(error) = client.create::<IgnoredAny>(&Resource::EVENTS.in_namespace("default"), &event).await
                {
                    tracing::debug!(%error, "cannot publish an Event");
                }
                if !waiting.is_closed() {
                    next.await;
                }
            }
        });
        Self { run, queue, sending }
    }

    pub(crate) fn publish(&self, note: &Note, now: Timestamp) {
        let longest = if matches!(note, Note::Blocked { .. }) { LONGEST_QUEUE_FOR_BLOCKERS } else { LONGEST_QUEUE };
        let has_room = LONGEST_QUEUE - self.queue.capacity() < longest;
        if let Some(event) = event_for(note, &self.run, now).filter(|_| has_room) {
            let _ = self.queue.try_send(event);
        }
    }

    pub(crate) async fn finish(self) {
        drop(self.queue);
        let _ = tokio::time::timeout(TIME_FOR_THE_LAST, self.sending.join_all()).await;
    }
}

fn event_for(note: &Note, run: &str, now: Timestamp) -> Option<Value> {
    let (node, is_normal, reason, detail) = match note {
        Note::Entered { node, stage: Stage::Emptying } => (node, true, "Draining", "cordoned; moving its pods".into()),
        Note::Entered { node, stage: Stage::Acting } => {
            (node, true, "ActionStarted", "empty; running the action".into())
        }
        Note::Entered { node, stage: Stage::Recovering } => {
            (node, true, "ActionFinished", "waiting for it to be healthy".into())
        }
        Note::Blocked { node: Some(node), blocker } => (node, false, "Blocked", blocker.cause.to_string()),
        Note::Ended(report) => {
            let why = report.blockers.first().map(|blocker| blocker.cause.to_string());
            match report.result {
                NodeResult::Done => (&report.name, true, "Done", "done".into()),
                NodeResult::LeftOver => (&report.name, false, "GivenUp", why.unwrap_or("stopped".into())),
                NodeResult::Failed => (&report.name, false, "Failed", why.unwrap_or("failed".into())),
                NodeResult::Gone | NodeResult::Skipped | NodeResult::NotNeeded => return None,
            }
        }
        _ => return None,
    };
    let message = format!("{run}: {detail}");
    let time = format!("{now:.0}");
    Some(json!({
        "metadata": { "generateName": "careen." },
        // kubelets use the name as the UID, and so that is what every kubectl looks for.
        "involvedObject": { "kind": "Node", "name": node, "uid": node },
        "type": if is_normal { "Normal" } else { "Warning" },
        "reason": reason,
        "message": message[..message.floor_char_boundary(LONGEST_MESSAGE)],
        "source": { "component": "careen" },
        "firstTimestamp": time,
        "lastTimestamp": time,
        "count": 1,
    }))
}
