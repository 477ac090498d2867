//! Tells a node's story in Kubernetes Events, for `kubectl describe node`.

use careen_kube::{Client, Resource};
use careen_plan::{NodeResult, Note, Stage};
use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

/// The API server's limit for a message.
const LONGEST_MESSAGE: usize = 1024;

/// `run` is "drain", or the roll by its name.
pub(crate) fn event_for(note: &Note, run: &str, now: Timestamp) -> Option<Value> {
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

/// An Event is not worth failing or waiting for.
pub(crate) async fn publish(client: Client, event: Value) {
    if let Err(error) = client.create::<IgnoredAny>(&Resource::EVENTS.in_namespace("default"), &event).await {
        tracing::debug!(%error, "cannot publish an Event");
    }
}
