//! Puts together the calls to a node's group, and reads their answers.

use std::sync::Arc;

use careen_model::{Node, Slot, Successor};
use jiff::Timestamp;

use super::matching::profile_of;
use crate::{
    Cause, GroupCall, MachineRequest, Outcome, Step,
    outbox::Outbox,
    requests::{Request, Subject},
    roll::view::RollView,
};

/// It is unique, and short enough for a client token of AWS and for an annotation's name.
pub(super) fn token(node_uid: &str, since: Timestamp) -> String {
    let node: String = node_uid.chars().take(8).collect();
    format!("{node}-{:x}", since.as_microsecond())
}

/// `is_other` says which Nodes cannot be the successor.
fn request_of(
    view: &RollView,
    successor: &Successor,
    is_other: impl Fn(&Node) -> bool,
) -> MachineRequest {
    let mut other_machines = successor.other_machines.clone();
    if successor.group.is_some() {
        let nodes = view.inputs.cluster.nodes().filter(|node| is_other(node));
        other_machines.extend(nodes.map(|node| node.machine_name().to_owned()));
        let siblings = view.slots.successors.values();
        let siblings = siblings.filter(|it| it.token != successor.token);
        other_machines.extend(siblings.filter_map(|it| it.machine.clone()));
    }
    MachineRequest {
        token: successor.token.clone(),
        since: successor.since,
        profile: successor.profile.clone(),
        group: successor.group.clone(),
        machine: successor.machine.clone(),
        other_machines,
    }
}

/// After a crash, the machine may have joined before it is on record.
pub(super) fn request_to_start(view: &RollView, successor: &Successor) -> MachineRequest {
    request_of(view, successor, |node| {
        node.created < successor.newest_node || view.is_done(node)
    })
}

/// No machine that has a Node is ever ended on a guess.
pub(super) fn request_to_take_back(view: &RollView, successor: &Successor) -> MachineRequest {
    request_of(view, successor, |_| true)
}

/// For a node whose successor comes after it.
pub(in crate::roll) fn request_of_slot(slot: &Slot) -> MachineRequest {
    MachineRequest {
        token: token(&slot.uid, slot.since),
        since: slot.since,
        profile: slot.profile.clone().unwrap_or_default(),
        ..MachineRequest::default()
    }
}

pub(in crate::roll) fn request_to_end(view: &RollView, node: &Node) -> MachineRequest {
    if let Some(successor) = view.successor_of(&node.name) {
        return request_of(view, successor, |_| false);
    }
    match view.own_slot(view.slots, &node.name) {
        Some(slot) => request_of_slot(slot),
        // Someone has deleted the slot table.
        None => MachineRequest {
            token: token(&node.uid, node.created),
            profile: profile_of(view.inputs.cluster, node),
            ..MachineRequest::default()
        },
    }
}

/// The answered request about this subject, if it was made with this key.
pub(super) fn answered<'o>(out: &'o Outbox, subject: Subject, key: &str) -> Option<&'o Request> {
    let request = out.requests().answered(subject)?;
    request.was_decided_on(key).then_some(request)
}

pub(super) fn ask(out: &mut Outbox, node: &str, call: GroupCall, key: &str) {
    let step = Step::AskGroup {
        node: node.to_owned(),
        call: Box::new(call),
    };
    out.send(step, Some(key));
}

pub(in crate::roll) enum Check {
    Passed,
    /// With the reason why the group could not be asked last time.
    Pending(Option<String>),
    Failed(Cause),
}

/// With `--outdated`, a successor that is outdated itself shows that the roll can achieve nothing.
pub(in crate::roll) fn check_if_outdated(
    view: &RollView,
    out: &mut Outbox,
    name: &str,
    successor: &Arc<Node>,
) -> Check {
    if !view.spec.replace.outdated {
        return Check::Passed;
    }
    let answer = answered(out, Subject::outdated(name), &successor.uid);
    let refusal = match answer.and_then(Request::outcome) {
        Some(Outcome::Answer(false)) => return Check::Passed,
        Some(Outcome::Answer(true)) => {
            return Check::Failed(Cause::OutdatedSuccessor {
                node: name.to_owned(),
                successor: successor.name.clone(),
            });
        }
        other => other.map(ToString::to_string),
    };
    let call = GroupCall::IsOutdated(Arc::clone(successor));
    ask(out, name, call, &successor.uid);
    Check::Pending(refusal)
}
