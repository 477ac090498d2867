//! The pod that reboots a node. Its name follows from the node's record, so any process finds it.

use std::sync::Arc;

use crate::{
    Cause, Key, Node, NodeRecord, Outcome, Reboot, Step,
    fleet::{PodPhase, Trouble},
    planner::{requests::Subject, turn::Turn},
};

/// What the container runtime reports for a command that it cannot start.
const START_ERROR: i32 = 128;

/// A server that keeps refusing to delete the pod must not keep the roll from ending.
const MOST_REFUSALS: u32 = 2;

fn pod_of(node: &Node, record: &NodeRecord) -> Key {
    let start = |id: &str| {
        String::from_iter(id.chars().filter(char::is_ascii_alphanumeric).take(12)).to_lowercase()
    };
    Key::new(
        &record.roll.namespace,
        format!(
            "careen-reboot-{}{}",
            start(&node.uid),
            start(&record.boot_id)
        ),
    )
}

/// Says what the reboot waits for, or why it has failed.
pub(super) fn pursue(
    turn: &mut Turn,
    node: &Arc<Node>,
    record: &NodeRecord,
    reboot: &Reboot,
) -> Result<Cause, String> {
    let (name, key) = (node.name.clone(), pod_of(node, record));
    let Some(pod) = turn
        .fleet
        .pods
        .get(&key)
        .filter(|pod| pod.deletion.is_none())
    else {
        turn.send(
            Step::StartReboot {
                node: Arc::clone(node),
                pod: key.clone(),
                reboot: reboot.clone(),
            },
            "start",
        );
        return Ok(turn
            .refusal(Subject::Reboot(&name), || format!("pod {key}"))
            .unwrap_or(Cause::NotRebooted { node: name }));
    };
    match (pod.exit_code, &pod.trouble) {
        (Some(Reboot::FAILED), _) => Err("its reboot command failed".into()),
        (Some(START_ERROR), _) => Err("the pod that was to reboot it could not start sh".into()),
        // Its time ran out, so it makes way for another.
        _ if pod.phase == PodPhase::Failed && turn.elapsed(pod.created, Reboot::LIFETIME) => {
            turn.send(
                Step::EndReboot {
                    node: name.clone(),
                    pod: key,
                },
                "end",
            );
            Ok(Cause::NotRebooted { node: name })
        }
        (_, Some(Trouble::Container(detail))) => Ok(Cause::RebootPod {
            node: name,
            pod: key,
            detail: detail.clone(),
        }),
        _ => Ok(Cause::NotRebooted { node: name }),
    }
}

/// True once the server has said that it is gone. The cache cannot tell: it may not have seen the pod yet.
pub(super) fn remove_pod(turn: &mut Turn, node: &Node, record: &NodeRecord) -> bool {
    let (subject, pod) = (Subject::Reboot(&node.name), pod_of(node, record));
    let request = turn
        .requests
        .get(subject)
        .filter(|request| !request.in_flight);
    match request.map(|request| (&request.step, request.outcome())) {
        Some((Step::EndReboot { .. }, Some(Outcome::Done)))
            if turn
                .fleet
                .pods
                .get(&pod)
                .is_none_or(|it| it.deletion.is_some()) =>
        {
            return true;
        }
        // The pod can do no more harm: the node has either rebooted or stays closed.
        Some((Step::EndReboot { .. }, Some(Outcome::Failed(_) | Outcome::Webhook(_))))
            if request.is_some_and(|it| it.repeats >= MOST_REFUSALS) =>
        {
            return true;
        }
        Some((Step::StartReboot { .. }, _)) => turn.requests.forget(subject),
        _ => {}
    }
    turn.send(
        Step::EndReboot {
            node: node.name.clone(),
            pod: pod.clone(),
        },
        "end",
    );
    let refusal = turn.refusal(subject, || format!("pod {pod}"));
    turn.holds.extend(refusal);
    false
}
