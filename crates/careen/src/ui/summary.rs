//! How runs ended, and how rolls stand, as text.

use std::{collections::BTreeMap, time::Duration};

use careen_plan::{Blocker, Ending, NodeResult, Phase, Report, between, format_duration, some_of};
use careen_roll::{Abort, DetachedPod, NodeStatus, Owed, RollState, RollStatus, Status};
use console::{StyledObject, style};
use jiff::Timestamp;

use super::counted;
use crate::timeline::Timeline;

const BLOCKERS_PER_NODE: usize = 10;

pub(crate) fn timeline(timeline: &Timeline) -> Vec<String> {
    const MOST: usize = 20;
    let (short, whole): (Vec<_>, Vec<_>) =
        timeline.apps.iter().partition(|app| app.lowest < app.ready);
    let mut lines = Vec::from_iter(short.iter().take(MOST).map(|it| {
        let down = if it.lowest == 0 {
            format!(", and was down for {:.1}s", it.down_seconds)
        } else {
            String::new()
        };
        format!(
            "  {} {} fell to {} of {} ready{down}",
            it.app.kind, it.app.key, it.lowest, it.ready
        )
    }));
    lines.extend((short.len() > MOST).then(|| format!("  and {} more", short.len() - MOST)));
    lines.push(format!(
        "  {} never had fewer ready pods than before",
        counted(whole.len(), "app")
    ));
    let waits = timeline.blockers.iter().take(MOST).map(|it| {
        format!(
            "  at {}, {} waited: {}",
            format_duration(Duration::from_secs_f64(it.seconds)),
            it.node.as_deref().unwrap_or("the roll"),
            it.message
        )
    });
    lines.extend(waits);
    lines
}

pub(super) fn styled_result(result: NodeResult) -> StyledObject<&'static str> {
    match result {
        NodeResult::Done => style("done").green(),
        NodeResult::Gone => style("gone"),
        NodeResult::NotNeeded => style("needs no reboot"),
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
    for (name, result, blockers) in
        nodes.filter(|(_, result, _)| !matches!(result, NodeResult::Done | NodeResult::NotNeeded))
    {
        let shown = blockers.iter().take(BLOCKERS_PER_NODE);
        let mut lines: Vec<_> = shown
            .map(|b| format!("    {}\n      → {}", b.cause, b.cause.remedy()))
            .collect();
        lines.extend(
            blockers
                .len()
                .checked_sub(BLOCKERS_PER_NODE + 1)
                .map(|more| format!("    and {} more", more + 1)),
        );
        groups
            .entry((styled_result(result).to_string(), lines))
            .or_default()
            .push(name.as_str());
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|((_, lines), names)| (lines.is_empty(), names.first().copied()));
    let describe = |((result, lines), names): ((_, Vec<_>), Vec<_>)| {
        [format!("  {}: {result}", names.join(", "))]
            .into_iter()
            .chain(lines)
    };
    groups.into_iter().flat_map(describe).collect()
}

pub(crate) fn owed(debts: &[Blocker]) -> Vec<String> {
    debts
        .iter()
        .map(|debt| format!("  {}\n    → {}", debt.cause, debt.cause.remedy()))
        .collect()
}

fn unfinished_in(report: &Report) -> Vec<String> {
    let nodes = unfinished(
        report
            .nodes
            .iter()
            .map(|node| (&node.name, node.result, &node.blockers)),
    );
    [nodes, owed(&report.owed)].concat()
}

pub(crate) fn rehearsal(report: &Report, seconds: f64) -> Vec<String> {
    let (done, all) = (
        report.count(NodeResult::Done),
        counted(report.nodes.len(), "node"),
    );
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

fn describe_ending(ending: Ending) -> &'static str {
    match ending {
        Ending::Finished => "finished",
        Ending::Incomplete => "ended with work left over",
        Ending::Halted => "halted",
        Ending::Interrupted => "was interrupted",
        Ending::Aborted => "was aborted",
    }
}

pub(crate) fn roll(name: &str, report: &Report, took: Duration) -> Vec<String> {
    let (done, total) = (
        report.count(NodeResult::Done),
        counted(
            report.nodes.len() - report.count(NodeResult::NotNeeded),
            "node",
        ),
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
    let closed = abort
        .report
        .nodes
        .iter()
        .filter(|node| node.result == NodeResult::Failed);
    let heading = match &abort.roll {
        _ if abort.report.outcome == Ending::Interrupted => {
            "Interrupted; `careen status` shows how far the abort got.".into()
        }
        Some(name) if closed.clone().count() > 0 => {
            format!("Roll {name} was aborted. These nodes stay closed:")
        }
        Some(name) if !abort.report.owed.is_empty() => format!("Roll {name} was aborted, but:"),
        Some(name) => format!("Roll {name} was aborted, and everything is put back."),
        None if abort.still_held.is_empty() && abort.report.owed.is_empty() => {
            "There is no roll. What earlier runs had left is settled.".into()
        }
        None => "There is no roll.".into(),
    };
    let nodes = unfinished(closed.map(|node| (&node.name, node.result, &node.blockers)));
    let held = abort
        .still_held
        .first()
        .map(|_| "Other runs' detached pods are left alone until their holder expires:".into());
    [heading]
        .into_iter()
        .chain(nodes)
        .chain(owed(&abort.report.owed))
        .chain(held)
        .chain(abort.still_held.iter().map(|pod| detached_pod(pod, now)))
        .collect()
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
    let selection = match roll.selection.starts_with('-') {
        true => roll.selection.clone(),
        false => some_of(roll.selection.split(' ')),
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
            .map(|holder| format!("  held by {holder}")),
    );
    lines.extend(roll.nodes.iter().map(|node| node_status(node, now)));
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
    } else if is_idle {
        lines.push(format!(
            "  Run the same command to go on, or `careen abort {}` to end it.",
            roll.name
        ));
    }
    lines
}

fn node_status(node: &NodeStatus, now: Timestamp) -> String {
    let phase = match node.phase {
        Phase::Closed => "emptying",
        Phase::Emptied => "leaving load balancers",
        Phase::Acting => "acting",
        Phase::Acted => "recovering",
        Phase::Opened => "at the gate",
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
        "who is gone; the next run or `careen abort` settles it"
    } else {
        "who may still be at work"
    };
    format!(
        "  {}: for {}, by {}, {state}",
        pod.pod,
        ago(pod.since, now),
        pod.holder
    )
}

fn debt(debt: &Owed, now: Timestamp) -> String {
    let state = match &debt.failure {
        Some(failure) => format!("failed: {failure}"),
        None if debt.due => "due".into(),
        None => "due once the node is uncordoned".into(),
    };
    format!(
        "  {}: to plugin {}, for {}; {state}",
        debt.node,
        debt.plugin,
        ago(debt.since, now)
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
    if !status.closed_nodes.is_empty() {
        lines.push(
            "Left closed by a roll that is over (`careen uncordon` gives a node back):".into(),
        );
        lines.extend(
            status
                .closed_nodes
                .iter()
                .map(|node| node_status(node, now)),
        );
    }
    if !status.detached_pods.is_empty() {
        lines.push("Pods detached from their ReplicaSet:".into());
        lines.extend(
            status
                .detached_pods
                .iter()
                .map(|pod| detached_pod(pod, now)),
        );
    }
    // What a roll owes for a node that is under way is no news.
    let notable: Vec<_> = status
        .owed
        .iter()
        .filter(|debt| debt.due || debt.roll.is_none())
        .map(|owed| debt(owed, now))
        .collect();
    if !notable.is_empty() {
        lines.push(
            "PostDrain calls that are owed (any run that has the plugin sends those that are due):"
                .into(),
        );
        lines.extend(notable);
    }
    lines
}
