//! The pod that reboots a node. Its name follows from the node's record, so any process finds it.

use std::sync::Arc;

use careen_model::{Key, Node, NodeRecord, PodPhase, Reboot, Trouble, after};

use crate::{
    Cause, Step,
    inputs::Inputs,
    outbox::Outbox,
    requests::{Requests, Subject},
};

/// The exit code that a container runtime reports for a command that it cannot start.
const START_ERROR: i32 = 128;

pub(super) enum RebootState {
    Waiting(Cause),
    Failed(&'static str),
}

fn pod_key(node: &Node, record: &NodeRecord) -> Key {
    let prefix = |id: &str| {
        let plain = id.chars().filter(char::is_ascii_alphanumeric);
        plain.take(12).collect::<String>().to_lowercase()
    };
    let name = format!(
        "careen-reboot-{}{}",
        prefix(&node.uid),
        prefix(&record.boot_id)
    );
    Key::new(&record.roll.namespace, name)
}

/// Creates the pod if there is none, and says how it is doing.
pub(super) fn pursue(
    inputs: &Inputs,
    out: &mut Outbox,
    node: &Arc<Node>,
    record: &NodeRecord,
    reboot: &Reboot,
) -> RebootState {
    let name = node.name.clone();
    let key = pod_key(node, record);
    let Some(pod) = inputs
        .cluster
        .pod(&key)
        .filter(|pod| pod.deletion.is_none())
    else {
        send(
            out,
            Step::StartReboot {
                node: Arc::clone(node),
                pod: key.clone(),
                reboot: reboot.clone(),
            },
        );
        let refusal = refusal(out.requests(), node, &key);
        return RebootState::Waiting(refusal.unwrap_or(Cause::NotRebooted { node: name }));
    };
    match pod.exit_code {
        Some(Reboot::FAILED) => return RebootState::Failed("its reboot command failed"),
        Some(START_ERROR) => {
            return RebootState::Failed("the pod that was to reboot it could not start sh");
        }
        _ => {}
    }
    if pod.phase == PodPhase::Failed {
        // A pod whose time has run out makes way for another.
        let expires = after(pod.created, Reboot::LIFETIME);
        out.wake_at(expires);
        if inputs.is_past(expires) {
            send(
                out,
                Step::EndReboot {
                    node: name.clone(),
                    pod: key,
                },
            );
            return RebootState::Waiting(Cause::NotRebooted { node: name });
        }
    }
    RebootState::Waiting(match &pod.trouble {
        Some(Trouble::Container(detail)) => Cause::RebootPod {
            node: name,
            pod: key,
            detail: detail.clone(),
        },
        _ => Cause::NotRebooted { node: name },
    })
}

/// Creating the pod and deleting it share a subject, but one need not wait out the other's backoff.
fn send(out: &mut Outbox, step: Step) {
    let subject = Subject::of(&step);
    let last = out.requests().answered(subject);
    if last.is_some_and(|last| last.has_succeeded() && is_start(&last.step) != is_start(&step)) {
        out.requests_mut().forget(subject);
    }
    out.send(step, None);
}

fn is_start(step: &Step) -> bool {
    matches!(step, Step::StartReboot { .. })
}

/// Only the server can say that the pod is gone. The cache may not have seen it yet.
pub(super) fn is_pod_removed(
    inputs: &Inputs,
    requests: &Requests,
    node: &Node,
    record: &NodeRecord,
) -> bool {
    let last = requests.answered(Subject::reboot_pod(&node.name));
    let Some(deletion) = last.filter(|last| !is_start(&last.step)) else {
        return false;
    };
    // A server that keeps refusing must not keep the roll from ending. The pod can do no more harm,
    // because the node has either rebooted or stays cordoned.
    if deletion.keeps_being_refused() {
        return true;
    }
    let cached = inputs.cluster.pod(&pod_key(node, record));
    deletion.has_succeeded() && cached.is_none_or(|pod| pod.deletion.is_some())
}

pub(super) fn remove_pod(out: &mut Outbox, node: &Node, record: &NodeRecord) {
    let subject = Subject::reboot_pod(&node.name);
    let key = pod_key(node, record);
    // A refusal to create the pod must not pass for a refusal to delete it.
    if out
        .requests()
        .answered(subject)
        .is_some_and(|last| is_start(&last.step))
    {
        out.requests_mut().forget(subject);
    }
    out.send(
        Step::EndReboot {
            node: node.name.clone(),
            pod: key.clone(),
        },
        None,
    );
    out.block_run_on(refusal(out.requests(), node, &key));
}

fn refusal(requests: &Requests, node: &Node, pod: &Key) -> Option<Cause> {
    requests.refusal(Subject::reboot_pod(&node.name), format_args!("pod {pod}"))
}
