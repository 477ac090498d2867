//! Puts the successors of the next nodes on record, as far as `--max-surge` allows.

use std::{collections::BTreeSet, sync::Arc};

use careen_model::{
    Action, ChangedGroup, MaxSurge, Node, Provisioner, SlotTable, Successor, SuccessorPhase,
};

use super::{
    driver::{Activity, SuccessorMemory},
    matching::profile_of,
    requests::{ask, token},
};
use crate::{
    Cause, GroupCall, GroupReport, NodeResult, Outcome,
    outbox::Outbox,
    requests::{Request, Subject},
    roll::{admission::Admission, feasibility::Feasibility, view::RollView},
};

pub(in crate::roll) fn request_successors(
    view: &RollView,
    out: &mut Outbox,
    admission: &mut Admission,
    feasibility: &mut Feasibility,
    memory: &mut SuccessorMemory,
) -> Activity {
    while has_room_for_another(view, admission.slots()) {
        let Some(node) = admission.next_to_get_a_successor(out, feasibility) else {
            break;
        };
        if view.spec.action == Action::Replace(Provisioner::Commands) {
            memory.unrequested.insert(token(&node.uid, view.inputs.now));
            put_on_record(view, admission.slots_mut(), node, None);
            continue;
        }
        let answer = out.requests().answered(Subject::group(&node.name));
        match answer.and_then(Request::outcome).cloned() {
            Some(Outcome::Group(report)) => {
                memory.unrequested.insert(token(&node.uid, view.inputs.now));
                put_on_record(view, admission.slots_mut(), node, Some(*report));
            }
            Some(failure) => {
                let cause = Cause::NoSuccessor {
                    node: node.name.clone(),
                    detail: failure.to_string(),
                };
                out.fail_node(&node.name, cause);
            }
            None => ask(
                out,
                &node.name,
                GroupCall::Inspect(Arc::clone(node)),
                &node.uid,
            ),
        }
        return Activity::UnderWay;
    }
    note_held_surge(view, out, admission);
    Activity::None
}

/// The successor of a failed node stays, and goes on counting as an extra machine.
fn note_held_surge(view: &RollView, out: &Outbox, admission: &mut Admission) {
    let has_failed = |name: &String| out.board().result(name) == Some(NodeResult::Failed);
    let successors = || view.slots.successors_of(view.name());
    let is_held = successors().next().is_some()
        && !has_room_for_another(view, view.slots)
        && successors().all(|(name, _)| has_failed(name) && view.slots.out.contains_key(name));
    if is_held {
        let nodes = successors().map(|(name, _)| name.clone()).collect();
        admission.refuse_all(out.board(), &Cause::SurgeUsedUp { nodes });
    }
}

fn has_room_for_another(view: &RollView, table: &SlotTable) -> bool {
    let Some(limit) = view.spec.surge_limit() else {
        return false;
    };
    let most = limit
        .of(view.record.nodes)
        .min(MaxSurge::MOST)
        .min(view.canaries_left().unwrap_or(usize::MAX));
    // One that is about to leave the table counts until it has.
    let own = || {
        let stored = view.slots.successors_of(view.name());
        stored.chain(table.successors_of(view.name()))
    };
    let names: BTreeSet<_> = own().map(|(name, _)| name).collect();
    // A group that is only told to grow does not say which machine it makes for that. So the next
    // request waits until the last one's machine is known.
    let awaits_a_name = own().any(|(_, it)| {
        it.group.is_some() && it.machine.is_none() && it.phase == SuccessorPhase::Starting
    });
    names.len() < most && !awaits_a_name && !own().any(|(_, it)| it.is_control_plane)
}

fn put_on_record(view: &RollView, table: &mut SlotTable, node: &Node, group: Option<GroupReport>) {
    let inputs = view.inputs;
    let cluster = inputs.cluster;
    let youngest = cluster.youngest_nodes_first().next();
    let newest_node = youngest.map(|node| node.created).unwrap_or_default();
    let nodes = cluster.youngest_nodes_first();
    let of_same_second = nodes.take_while(|node| node.created == newest_node);
    let mut successor = Successor {
        roll: view.name().clone(),
        since: inputs.now,
        token: token(&node.uid, inputs.now),
        phase: SuccessorPhase::Starting,
        replaces: node.uid.clone(),
        is_control_plane: node.is_control_plane(),
        profile: profile_of(cluster, node),
        newest_node,
        group: None,
        other_machines: BTreeSet::new(),
        is_launched: false,
        machine: None,
        node: None,
        disables_scale_down: false,
        delete_emptydir_data: inputs.policy.delete_emptydir_data,
        emptydir_ok: inputs.policy.emptydir_ok.clone(),
    };
    if let Some(GroupReport {
        settings,
        mut machines,
    }) = group
    {
        for node in cluster.nodes() {
            machines.remove(node.machine_name());
        }
        machines.extend(of_same_second.map(|node| node.machine_name().to_owned()));
        successor.other_machines = machines;
        successor.group = Some(settings.group.clone());

        // The settings that are on record already are from before careen changed any.
        let roll = view.name().clone();
        let mut groups = table.groups.iter_mut();
        match groups.find(|it| it.before.group == settings.group) {
            Some(changed) => {
                changed.roll = roll;
                changed.before.update(&settings);
            }
            None => table.groups.push(ChangedGroup {
                roll,
                before: settings,
            }),
        }
    } else {
        successor.other_machines = of_same_second.map(|node| node.name.clone()).collect();
    }
    table.successors.insert(node.name.clone(), successor);
}
