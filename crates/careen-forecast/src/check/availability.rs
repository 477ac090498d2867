//! Findings about whether an app stays up: how many pods it has, where they are, and where they can go.

use std::{sync::Arc, time::Duration};

use careen_model::{HashMap, HashSet, Misfit, Misfits, Name, Pod, PodPolicy, Uid};
use careen_planner::{
    Cause, NoSurge, Obstacle, RoomHint, Unready, no_room_after_eviction, obstacles_on,
};

use super::{
    app_view::{AppView, Context},
    pdbs::{never_created, opening_operator},
    report::{
        Downtime,
        Effect::{self, Blocks, NoGap},
        Finding, FindingKind,
    },
};
use crate::Assumptions;

const MAKE_ROOM: &str = "Lower its requests, loosen its placement rules, or add a node.";

/// The pods that keep their node from being drained for lack of room, by the look-ahead.
pub(super) struct Shortages {
    careen: HashMap<Uid, Obstacle>,
    plain_drain: HashMap<Uid, Obstacle>,
    /// As the user's, but with nothing refused, so that no other finding hides a lack of room.
    policy: PodPolicy,
}

impl Shortages {
    pub(super) fn on(context: &Context, nodes: HashSet<&Name>) -> Self {
        let policy = PodPolicy {
            force: true,
            delete_emptydir_data: true,
            ignore_holds: true,
            ..context.policy.clone()
        };
        let as_kubectl = PodPolicy {
            surge: false,
            allow_downtime: true,
            ..policy.clone()
        };
        let under = |policy: &PodPolicy| {
            let nodes = nodes.iter().filter_map(|name| context.cluster.node(name));
            nodes
                .flat_map(|node| obstacles_on(context.cluster, policy, node, context.now))
                .filter(|obstacle| matches!(obstacle.cause, Cause::NoRoom { .. }))
                .map(|obstacle| (obstacle.pod.uid.clone(), obstacle))
                .collect()
        };
        Self {
            careen: under(&policy),
            plain_drain: under(&as_kubectl),
            policy,
        }
    }
}

pub(super) fn findings(view: &AppView, shortages: &Shortages) -> Vec<Finding> {
    let context = view.context;
    let pod = view.pod();
    // A Job is never down, and an operator's pods are parts of something larger.
    if !pod.is_serving()
        || pod.runs_to_completion
        || pod.controller().is_none()
        || opening_operator(view).is_some()
    {
        return Vec::new();
    }
    let is_on_one_node = has_one_node(view);
    // What would be so once its PDBs are fixed.
    let without_pdbs = PodPolicy {
        disable_eviction: true,
        ..shortages.policy.clone()
    };
    let not_surged = view.why_not_surged(pod, &without_pdbs);
    let pending = is_on_one_node
        .then(|| no_room_after_eviction(context.cluster, &shortages.policy, pod, context.now))
        .flatten();

    let first_in = |obstacles| first_obstacle(view, obstacles);
    let for_careen = first_in(&shortages.careen).or(pending
        .as_ref()
        .filter(|_| not_surged.is_none() && !context.policy.allow_downtime));
    let for_plain_drain = first_in(&shortages.plain_drain);
    let mut findings = Vec::from_iter(no_room(view, for_careen, for_plain_drain));
    if is_on_one_node {
        let pending = pending.filter(|obstacle| !may_get_a_node(view, obstacle));
        findings.extend(goes_down(view, not_surged, pending.as_ref()));
    }
    findings
}

fn first_obstacle<'s>(
    view: &AppView,
    obstacles: &'s HashMap<Uid, Obstacle>,
) -> Option<&'s Obstacle> {
    view.pods.iter().find_map(|pod| obstacles.get(&pod.uid))
}

/// Whether all that serves of the app is on one node.
fn has_one_node(view: &AppView) -> bool {
    let node = &view.pod().node;
    let is_elsewhere = |pod: &Arc<Pod>| pod.is_serving() && pod.node != *node;
    let cluster = view.context.cluster;
    let has_pods_elsewhere = match view.workload() {
        Some(workload) => cluster.pods_of(workload).any(is_elsewhere),
        None => view.pods.iter().copied().any(is_elsewhere),
    };
    !has_pods_elsewhere && !has_siblings_behind_its_services(view)
}

/// A canary, or one Deployment for each zone, has the same Service as the app's other workloads.
fn has_siblings_behind_its_services(view: &AppView) -> bool {
    let cluster = view.context.cluster;
    let pod = view.pod();
    let services = cluster.services_of(pod);
    let has_backend_elsewhere = |service: &&Arc<careen_model::Service>| {
        view.context
            .selects_any(&pod.key.namespace, &service.selector, |other| {
                other.is_serving() && other.node != pod.node && is_same_program(pod, other)
            })
    };
    !services.is_empty() && services.iter().all(has_backend_elsewhere)
}

/// A headless or metrics Service may select different components of one chart.
fn is_same_program(pod: &Pod, other: &Pod) -> bool {
    [
        "app",
        "app.kubernetes.io/name",
        "app.kubernetes.io/component",
        "component",
    ]
    .into_iter()
    .all(|key| pod.labels.get(key) == other.labels.get(key))
}

fn may_get_a_node(view: &AppView, obstacle: &Obstacle) -> bool {
    let cluster = view.context.cluster;
    obstacle.is_cleared_by_new_node
        && cluster
            .node_of(&obstacle.pod)
            .is_some_and(|node| cluster.may_autoscale(node))
}

fn detail_and_hint(obstacle: &Obstacle) -> (&str, RoomHint) {
    match &obstacle.cause {
        Cause::NoRoom {
            detail,
            forecast: Some(forecast),
            ..
        } => (detail, forecast.hint),
        _ => ("", RoomHint::MakeRoom),
    }
}

fn no_room(
    view: &AppView,
    careen: Option<&Obstacle>,
    plain_drain: Option<&Obstacle>,
) -> Option<Finding> {
    let obstacle = careen.or(plain_drain)?;
    let (detail, hint) = detail_and_hint(obstacle);
    let node = obstacle.pod.node.as_deref().unwrap_or_default();
    if may_get_a_node(view, obstacle) {
        let message = format!("It can leave {node} only if an autoscaler adds a node: {detail}.");
        return Some(Finding::new(FindingKind::NoRoom, NoGap, NoGap, message).into_note());
    }
    let effect = |obstacle: Option<&Obstacle>| if obstacle.is_some() { Blocks } else { NoGap };
    let message = format!("A replacement for its pod on {node} finds no room: {detail}.");
    let finding = Finding::new(
        FindingKind::NoRoom,
        effect(careen),
        effect(plain_drain),
        message,
    );
    Some(match hint {
        RoomHint::MakeRoom => finding.fixed_by(MAKE_ROOM, []),
        RoomHint::RaiseQuota => finding.fixed_by("Raise the quota by one pod's share.", []),
        RoomHint::HonorTaints => finding.fixed_by(
            "Set nodeTaintsPolicy: Honor in its topology spread constraint.",
            [],
        ),
        RoomHint::StayInPlace if view.context.cluster.nodes().len() == 1 => {
            finding.fixed_by("Add a node, or roll with --in-place.", [])
        }
        RoomHint::StayInPlace if plain_drain.is_some() => finding.fixed_by(
            "Spread its pods over more nodes, or let its PDB allow them to go together.",
            [],
        ),
        RoomHint::StayInPlace => finding.fixed_by(
            "Let it run on other nodes, or let careen evict it with no replacement.",
            [view.annotate_app("careen.dev/surge", "false".into())],
        ),
    })
}

/// For a manifest of which some replica would be pending from the start, and so use up its PDB.
pub(super) fn unplaced(view: &AppView, misfits: &Misfits) -> Finding {
    let cluster = view.context.cluster;
    let message = format!(
        "Not all its replicas would find a node: {}.",
        Misfit::describe(misfits)
    );
    if view.pdbs.is_empty() || cluster.nodes().any(|node| cluster.may_autoscale(node)) {
        return Finding::new(FindingKind::NoRoom, NoGap, NoGap, message).into_note();
    }
    Finding::new(FindingKind::NoRoom, Blocks, Blocks, message).fixed_by(MAKE_ROOM, [])
}

/// For an app whose serving pods are all on one node. `pending` is why a replacement finds no other.
fn goes_down(
    view: &AppView,
    not_surged: Option<NoSurge>,
    pending: Option<&Obstacle>,
) -> Option<Finding> {
    let serving = view.pods.iter().filter(|pod| pod.is_serving()).count();
    let replicas = view
        .workload()
        .map_or(view.live_pods().count(), |it| it.replicas as usize);
    let is_paced = view.pdbs.iter().any(|pdb| pdb.needed > 0);
    let mut finding = if serving > 1 && !is_paced {
        // careen moves the pods of an app with no PDB one by one, if they have somewhere to go.
        let is_down = pending.is_some() || (not_surged.is_some() && !view.pdbs.is_empty());
        same_node(
            view,
            serving,
            if is_down { Effect::Downtime } else { NoGap },
        )
    } else if serving == 1 && replicas <= 1 {
        one_replica(view, not_surged.as_ref())
    } else if serving == 1 && !is_paced {
        last_healthy_pod(view, replicas, not_surged.is_some())?
    } else {
        return None;
    };
    finding.downtime = Some(Downtime {
        duration: pending.is_none().then(|| time_to_move(view)),
    });
    if let Some((detail, hint)) = pending.map(detail_and_hint) {
        finding.message += &format!(" No other node takes it: {detail}.");
        if hint == RoomHint::StayInPlace {
            finding = finding.fixed_by("If it cannot run on a second node, accept the gap.", []);
            finding.is_to_be_accepted = true;
        }
    }
    Some(finding)
}

fn same_node(view: &AppView, serving: usize, careen: Effect) -> Finding {
    let node = view.pod().node.as_deref().unwrap_or_default();
    let message = format!(
        "All its {serving} ready pods are on {node}, and a plain drain evicts them at once."
    );
    Finding::new(FindingKind::SameNode, careen, Effect::Downtime, message).fixed_by(
        "Have a PDB let them go one at a time.",
        view.protect_with_pdb(),
    )
}

fn one_replica(view: &AppView, not_surged: Option<&NoSurge>) -> Finding {
    let Some(reason) = not_surged else {
        return with_second_replica(
            view,
            Finding::new(
                FindingKind::OneReplica,
                NoGap,
                Effect::Downtime,
                "It has one replica.",
            ),
        );
    };
    let message =
        format!("It has one replica, and careen cannot start a replacement first: {reason}.");
    let finding = Finding::new(
        FindingKind::OneReplica,
        Effect::Downtime,
        Effect::Downtime,
        message,
    );
    if matches!(
        reason,
        NoSurge::TurnedOff | NoSurge::Spread | NoSurge::SelectsOnHash { .. }
    ) {
        return with_second_replica(view, finding);
    }
    // Such an app is set up never to run twice, and a second replica could corrupt its data.
    Finding {
        is_to_be_accepted: true,
        ..finding.fixed_by(
            "If it cannot run twice, accept the gap. Otherwise run two replicas under a PDB.",
            [],
        )
    }
}

fn with_second_replica(view: &AppView, finding: Finding) -> Finding {
    let volumes = &view.pod().volumes;
    if volumes.has_host_path
        || !volumes.empty_dirs.is_empty()
        || !volumes.safe_empty_dirs.is_empty()
    {
        let fix = "A second replica would not share the data on its node. If that is only scratch space, \
                   run two replicas under a PDB. Otherwise accept the gap.";
        return Finding {
            is_to_be_accepted: true,
            ..finding.fixed_by(fix, [])
        };
    }
    let changes = [view.run_two_replicas()]
        .into_iter()
        .chain(view.protect_with_pdb());
    finding.fixed_by(
        "Run two replicas under a PDB. If the app cannot run twice, annotate it careen.dev/accept: oneReplica instead.",
        changes,
    )
}

/// Returns `None` while the app's other pods are merely starting.
fn last_healthy_pod(
    view: &AppView,
    replicas: usize,
    is_down_under_careen: bool,
) -> Option<Finding> {
    let cluster = view.context.cluster;
    let mut unready = cluster.unready_pods_in(&view.app.key.namespace);
    let failing = unready
        .find(|pod| pod.is_failing(view.context.now) && super::app_of(cluster, pod) == view.app);
    let careen = if is_down_under_careen {
        Effect::Downtime
    } else {
        NoGap
    };
    let Some(failing) = failing.map(|pod| Unready::of(pod)) else {
        return never_created(view, "It has only one pod", careen, Effect::Downtime);
    };
    let message = format!("Only one of its {replicas} pods is ready: {failing}.");
    let finding = Finding::new(FindingKind::Unhealthy, careen, Effect::Downtime, message);
    Some(finding.fixed_by(format!("Get {} ready.", failing.pod.name), []))
}

/// From a plain eviction until the replacement is ready, by a plan's usual assumptions.
fn time_to_move(view: &AppView) -> Duration {
    let Assumptions { stop, detach, .. } = Assumptions::default();
    let pod = view.pod();
    let startup = view.context.startups.of_pod(pod);
    if pod.claims().next().is_some() {
        stop + detach + startup
    } else if view.app.kind == "StatefulSet" {
        stop + startup
    } else {
        startup
    }
}
