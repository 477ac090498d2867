//! How runs ended, and how rolls stand, as text.

use std::{collections::BTreeMap, time::Duration};

use careen_executor::{
    Abort, DetachedPod, DrainStatus, NodeStatus, OPERATOR_PREFIX, PostDrainStatus, RollState,
    RollStatus, Status, SuccessorStatus,
};
use careen_model::{Ending, Phase, SuccessorPhase, between, describe_holder, format_duration};
use careen_planner::{Blocker, Cause, NodeReport, NodeResult, Report, some_of};
use console::{StyledObject, style};
use jiff::Timestamp;

use super::text::{counted, who, wrapped};
use crate::timeline::Timeline;

const BLOCKERS_PER_NODE: usize = 10;

pub(crate) fn timeline(timeline: &Timeline) -> Vec<String> {
    const MOST: usize = 20;
    let (degraded, unharmed): (Vec<_>, Vec<_>) =
        timeline.apps.iter().partition(|app| app.lowest < app.ready);
    let mut lines = Vec::new();
    for it in degraded.iter().take(MOST) {
        let mut line = format!(
            "  {} {} fell to {} of {} ready",
            it.app.kind, it.app.key, it.lowest, it.ready
        );
        if it.lowest == 0 {
            line += &format!(", and was down for {:.1}s", it.down_seconds);
        }
        lines.push(line);
    }
    if degraded.len() > MOST {
        lines.push(format!("  and {} more", degraded.len() - MOST));
    }
    lines.push(format!(
        "  {} never had fewer ready pods than before",
        counted(unharmed.len(), "app")
    ));
    for wait in timeline.blockers.iter().take(MOST) {
        let at = format_duration(Duration::from_secs_f64(wait.seconds));
        let who = wait.node.as_deref().unwrap_or("the roll");
        lines.push(format!("  at {at}, {who} waited: {}", wait.message));
    }
    lines
}

pub(super) fn styled_result(result: NodeResult) -> StyledObject<&'static str> {
    match result {
        NodeResult::Done => style("done").green(),
        NodeResult::Gone => style("gone"),
        NodeResult::NotNeeded => style("needs nothing"),
        NodeResult::Skipped => style("skipped").yellow(),
        NodeResult::LeftOver => style("left over").yellow(),
        NodeResult::Failed => style("failed").red(),
    }
}

/// The nodes that did not succeed, each with its blockers and their remedies. Nodes that say the same are listed together.
pub(super) fn unfinished<'a>(
    nodes: impl Iterator<Item = (&'a String, NodeResult, &'a Vec<Blocker>)>,
) -> Vec<String> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (name, result, blockers) in nodes {
        if !matches!(result, NodeResult::Done | NodeResult::NotNeeded) {
            let description = (styled_result(result).to_string(), blocker_lines(blockers));
            groups.entry(description).or_default().push(name.as_str());
        }
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|((_, blockers), names)| (blockers.is_empty(), names.first().copied()));
    let mut lines = Vec::new();
    for ((result, blockers), names) in groups {
        lines.push(format!("  {}: {result}", names.join(", ")));
        lines.extend(blockers);
    }
    lines
}

pub(super) fn cause_and_remedy(cause: &Cause, width: usize) -> Vec<String> {
    let mut lines = wrapped(&cause.for_the_terminal(), "    ", "      ", width);
    lines.extend(wrapped(
        &cause.remedy().to_string(),
        "      → ",
        "        ",
        width,
    ));
    lines
}

fn blocker_lines(blockers: &[Blocker]) -> Vec<String> {
    let mut lines = Vec::new();
    for Blocker { cause, .. } in blockers.iter().take(BLOCKERS_PER_NODE) {
        lines.extend(cause_and_remedy(cause, usize::MAX));
    }
    if blockers.len() > BLOCKERS_PER_NODE {
        lines.push(format!(
            "    and {} more",
            blockers.len() - BLOCKERS_PER_NODE
        ));
    }
    lines
}

pub(crate) fn pending_post_drains(blockers: &[Blocker]) -> Vec<String> {
    blockers
        .iter()
        .map(|blocker| format!("  {}\n    → {}", blocker.cause, blocker.cause.remedy()))
        .collect()
}

fn unfinished_in(report: &Report) -> Vec<String> {
    let nodes = unfinished(
        report
            .nodes
            .iter()
            .map(|node| (&node.name, node.result, &node.blockers)),
    );
    [nodes, pending_post_drains(&report.pending_post_drains)].concat()
}

pub(crate) fn rehearsal(report: &Report, seconds: f64) -> Vec<String> {
    let done = report.count(NodeResult::Done);
    let all = counted(report.nodes.len(), "node");
    let heading = format!(
        "The rehearsal got through {done} of {all} in {}.",
        format_duration(Duration::from_secs_f64(seconds))
    );
    [vec![heading], unfinished_in(report)].concat()
}

pub(crate) fn drain(report: &Report) -> Vec<String> {
    let heading = match report.count(NodeResult::LeftOver) {
        0 => "Not finished:".to_owned(),
        left => format!("{} not drained:", counted(left, "node")),
    };
    if report.outcome == Ending::Finished {
        Vec::new()
    } else {
        [vec![heading], unfinished_in(report)].concat()
    }
}

pub(super) fn describe_ending(ending: Ending) -> &'static str {
    match ending {
        Ending::Finished => "finished",
        Ending::Incomplete => "ended with work left over",
        Ending::Halted => "halted",
        Ending::Interrupted => "was interrupted",
        Ending::Aborted => "was aborted",
    }
}

pub(crate) fn roll(name: &str, report: &Report, took: Duration) -> Vec<String> {
    let done = report.count(NodeResult::Done);
    let total = counted(
        report.nodes.len() - report.count(NodeResult::NotNeeded),
        "node",
    );
    let mut lines = vec![format!(
        "Roll {name} {} after {}: {done} of {total} done.",
        describe_ending(report.outcome),
        format_duration(took)
    )];
    lines.extend(unfinished_in(report));
    if !matches!(report.outcome, Ending::Finished | Ending::Aborted) {
        lines.push(format!(
            "The same command goes on with the rest; `careen abort {name}` ends the roll."
        ));
    }
    lines
}

pub(crate) fn abort(abort: &Abort, now: Timestamp) -> Vec<String> {
    let failed = abort
        .report
        .nodes
        .iter()
        .filter(|node| node.result == NodeResult::Failed);
    let mut blockers = failed.clone().flat_map(|node| &node.blockers);
    let has_failed_successor = blockers.any(|it| matches!(it.cause, Cause::UnknownMachine { .. }));
    let heading = match &abort.roll {
        _ if abort.report.outcome == Ending::Interrupted => {
            "Interrupted; `careen status` shows how far the abort got.".into()
        }
        Some(name) if !abort.not_restored.is_empty() || has_failed_successor => {
            format!("Roll {name} was aborted, but:")
        }
        Some(name) if failed.clone().count() > 0 => {
            format!("Roll {name} was aborted. These nodes stay cordoned:")
        }
        Some(name) if !abort.report.pending_post_drains.is_empty() => {
            format!("Roll {name} was aborted, but:")
        }
        Some(name) => format!("Roll {name} was aborted, and everything is put back."),
        None if abort.still_held.is_empty() && abort.report.pending_post_drains.is_empty() => {
            "There is no roll. What earlier runs had left is cleaned up.".into()
        }
        None => "There is no roll.".into(),
    };
    let mut lines = vec![heading];
    lines.extend(failed.flat_map(failed_in_aborted_roll));
    lines.extend(pending_post_drains(&abort.report.pending_post_drains));
    if !abort.not_restored.is_empty() {
        lines.push(format!(
            "Still on record, for another `careen abort`: {}.",
            abort.not_restored.join(", ")
        ));
    }
    if !abort.still_held.is_empty() {
        lines.push("Other runs' detached pods are left alone until their holder expires:".into());
        lines.extend(abort.still_held.iter().map(|pod| detached_pod(pod, now)));
    }
    lines
}

/// The usual remedies say how to continue the roll, which is now over.
fn failed_in_aborted_roll(node: &NodeReport) -> Vec<String> {
    let mut lines = vec![format!("  {}: {}", node.name, styled_result(node.result))];
    for Blocker { cause, .. } in &node.blockers {
        if matches!(cause, Cause::ActionFailed { .. }) {
            lines.push(format!("    {}", cause.for_the_terminal()));
            lines.push(format!(
                "      → check the machine, and then return it to service with `careen uncordon {}`",
                node.name
            ));
        } else {
            lines.extend(cause_and_remedy(cause, usize::MAX));
        }
    }
    lines
}

fn ago(time: Timestamp, now: Timestamp) -> String {
    format_duration(between(time, now))
}

pub(crate) fn roll_status(roll: &RollStatus, now: Timestamp) -> Vec<String> {
    let state = match roll.state {
        RollState::Running if roll.paused => "is paused",
        RollState::Running => "is running",
        RollState::Aborting => "is being aborted",
        RollState::Stopped => "has a stopped process",
        RollState::Orphaned => "has lost its process",
        RollState::Ended(ending) => describe_ending(ending),
    };
    let is_idle = !matches!(roll.state, RollState::Running | RollState::Aborting);
    let paused = if roll.paused && is_idle {
        ", and is paused"
    } else {
        ""
    };
    // A selection is either flags, or the names of nodes.
    let selection = if roll.selection.starts_with('-') {
        roll.selection.clone()
    } else {
        some_of(roll.selection.split(' '))
    };
    let mut lines = vec![
        format!(
            "Roll {} {state}{paused}: {} of {} done.",
            style(&roll.name).bold(),
            roll.done,
            counted(roll.total, "node")
        ),
        format!(
            "  {selection}; at most {} out; begun {} ago",
            roll.max_unavailable,
            ago(roll.started, now)
        ),
    ];
    lines.extend(
        roll.holder
            .iter()
            .map(|holder| format!("  run by {}", describe_holder(holder))),
    );
    lines.extend(roll.nodes.iter().map(|node| node_status(node, now)));
    lines.extend(roll.successors.iter().map(|it| successor_status(it, now)));
    let has_failed = |name| {
        roll.nodes
            .iter()
            .any(|node| Some(&node.name) == name && node.failure.is_some())
    };
    for waiting in roll
        .waiting
        .iter()
        .filter(|waiting| !has_failed(waiting.node.as_ref()))
    {
        let node = waiting
            .node
            .iter()
            .map(|node| format!("{node}: "))
            .collect::<String>();
        lines.push(format!(
            "  {node}{}\n    → {}",
            waiting.message, waiting.remedy
        ));
    }
    if let Some(pid) = roll.stopped_pid {
        lines.push(format!(
            "  Continue it with `fg` in its shell, or with `kill -CONT {pid}`."
        ));
    } else if is_idle && roll.name.starts_with(OPERATOR_PREFIX) {
        lines.push(
            "  It is the operator's. A Roll goes on once its `attempt` is raised.".to_owned(),
        );
    } else if is_idle {
        lines.push(format!(
            "  Run the same command to go on, or `careen abort {}` to end it.",
            roll.name
        ));
    }
    lines
}

fn successor_status(successor: &SuccessorStatus, now: Timestamp) -> String {
    let phase = match successor.phase {
        SuccessorPhase::Starting => "is starting",
        SuccessorPhase::Ready => "is ready",
        SuccessorPhase::Cancelled | SuccessorPhase::Ending => "is being taken back",
    };
    let name = successor.node.as_ref().or(successor.machine.as_ref());
    let name = name.map(|name| format!("{name}, ")).unwrap_or_default();
    let age = ago(successor.since, now);
    format!(
        "  the successor of {} {phase} ({name}asked for {age} ago)",
        successor.replaces
    )
}

fn node_status(node: &NodeStatus, now: Timestamp) -> String {
    let phase = match node.phase {
        Phase::Cordoned => "draining",
        Phase::Drained => "leaving load balancers",
        Phase::Acting => "acting",
        Phase::Acted => "recovering",
        Phase::Uncordoned => "at the gate",
        Phase::Failed | Phase::Abandoned => "failed",
    };
    let why = node
        .failure
        .iter()
        .map(|failure| format!(": {failure}"))
        .collect::<String>();
    format!("  {}: {phase} for {}{why}", node.name, ago(node.since, now))
}

fn detached_pod(pod: &DetachedPod, now: Timestamp) -> String {
    let state = if pod.expired {
        ", which has ended; the next run or `careen abort` reattaches it"
    } else {
        ""
    };
    format!(
        "  {}: for {}, by {}{state}",
        pod.pod,
        ago(pod.since, now),
        describe_holder(&pod.holder)
    )
}

fn drain_status(drain: &DrainStatus, now: Timestamp) -> String {
    let who = who(drain.user.as_ref(), &drain.host);
    let reason = String::from_iter(drain.reason.iter().map(|reason| format!(": {reason}")));
    format!(
        "  {}: {} ago, by {who}{reason}",
        drain.node,
        ago(drain.since, now)
    )
}

fn pending_post_drain(call: &PostDrainStatus, now: Timestamp) -> String {
    let state = match &call.failure {
        Some(failure) => format!("failed: {failure}"),
        None if call.due => "due".into(),
        None => "due once the node is uncordoned".into(),
    };
    format!(
        "  {}: to plugin {}, for {}; {state}",
        call.node,
        call.plugin,
        ago(call.since, now)
    )
}

pub(crate) fn status(status: &Status, now: Timestamp) -> Vec<String> {
    let mut lines: Vec<_> = status
        .rolls
        .iter()
        .flat_map(|roll| roll_status(roll, now))
        .collect();
    if lines.is_empty() {
        lines.push("No roll is under way.".into());
    }
    if !status.cordoned_nodes.is_empty() {
        lines.push(
            "Left cordoned by a roll that is over (`careen uncordon` returns a node to service):"
                .into(),
        );
        lines.extend(
            status
                .cordoned_nodes
                .iter()
                .map(|node| node_status(node, now)),
        );
    }
    if !status.drains.is_empty() {
        lines.push("Cordoned by `careen drain`:".into());
        lines.extend(status.drains.iter().map(|drain| drain_status(drain, now)));
    }
    if !status.detached_pods.is_empty() {
        lines.push(
            "Pods detached from their ReplicaSet, so that a replacement starts first:".into(),
        );
        lines.extend(
            status
                .detached_pods
                .iter()
                .map(|pod| detached_pod(pod, now)),
        );
    }
    // Every node that a roll has under way has a pending PostDrain, so those are left out.
    let notable: Vec<_> = status
        .pending_post_drains
        .iter()
        .filter(|call| call.due || call.roll.is_none())
        .map(|call| pending_post_drain(call, now))
        .collect();
    if !notable.is_empty() {
        lines.push(
            "Pending PostDrain calls (any run that has the plugin sends those that are due):"
                .into(),
        );
        lines.extend(notable);
    }
    lines
}
