//! Which of a node's pods must get a replacement for its drain to finish.

use std::{collections::BTreeMap, sync::Arc};

use careen_model::{
    HardSpread, Key, Node, Pdb, Pod, Role, Scheduler, Share, Uid, WhatIf, Workload,
};

use crate::{Cause, Disposition, NoSurge, inputs::Inputs, may_surge};

pub(super) enum Need<'c> {
    /// At least `count` of these pods must get a replacement on another node.
    Replacements {
        pods: Vec<&'c Arc<Pod>>,
        count: usize,
        /// The replacement must run beside the old pod, which cannot go first.
        before_eviction: bool,
    },
    /// No replacement would let this pod go.
    Unmeetable {
        pod: &'c Arc<Pod>,
        cause: Cause,
        /// It could go if the app's pending pods had a node.
        awaits_pending_pods: bool,
    },
}

/// The serving pods that are to leave the node, and that a controller would replace.
pub(super) fn pods_to_replace<'c>(inputs: &Inputs<'c>, node: &Node) -> Vec<&'c Arc<Pod>> {
    let is_replaced = |pod: &&Arc<Pod>| {
        pod.is_serving()
            && pod.original_controller().is_some()
            && inputs.disposition_of(pod) == Disposition::Leaves
    };
    inputs
        .cluster
        .pods_on(&node.name)
        .filter(is_replaced)
        .collect()
}

pub(super) fn needs_of<'c>(
    inputs: &Inputs<'c>,
    node: &Node,
    pods: &[&'c Arc<Pod>],
) -> Vec<Need<'c>> {
    let cluster = inputs.cluster;
    let mut needs = Vec::new();
    let mut by_app: BTreeMap<&Uid, (&Workload, Vec<&Arc<Pod>>)> = BTreeMap::new();
    let mut by_pdb: BTreeMap<&Key, (&Pdb, Vec<&Arc<Pod>>)> = BTreeMap::new();
    for &pod in pods {
        if let Some(app) = cluster.app_of(pod) {
            by_app
                .entry(&app.uid)
                .or_insert((app, Vec::new()))
                .1
                .push(pod);
        }
        if inputs.policy.disable_eviction {
            continue;
        }
        match &cluster.pdbs_of(pod)[..] {
            [] => {}
            [pdb] => by_pdb
                .entry(&pdb.key)
                .or_insert((pdb, Vec::new()))
                .1
                .push(pod),
            several => needs.extend(under_several_pdbs(inputs, pod, several)),
        }
    }
    for (app, pods) in by_app.into_values() {
        needs.extend(to_keep_the_last_pod(inputs, app, &pods));
        needs.extend(under_the_implied_pdb(inputs, node, app, pods));
    }
    for (pdb, pods) in by_pdb.into_values() {
        needs.extend(under_pdb(inputs, pdb, pods));
    }
    needs
}

pub(super) fn is_surged(inputs: &Inputs, pod: &Pod) -> bool {
    pod.is_detached() || may_surge(inputs.cluster, inputs.policy, pod).is_ok()
}

/// A Deployment that can be surged never loses its last serving pod.
fn to_keep_the_last_pod<'c>(
    inputs: &Inputs,
    app: &Workload,
    pods: &[&'c Arc<Pod>],
) -> Option<Need<'c>> {
    let has_pods_elsewhere = app.replicas as usize > pods.len();
    if inputs.policy.allow_downtime || has_pods_elsewhere {
        return None;
    }
    if !pods.iter().all(|pod| is_surged(inputs, pod)) {
        return None;
    }
    Some(Need::Replacements {
        pods: pods.to_vec(),
        count: 1,
        before_eviction: true,
    })
}

/// Even an app with no PDB may lack only so many pods.
fn under_the_implied_pdb<'c>(
    inputs: &Inputs,
    node: &Node,
    app: &Workload,
    mut pods: Vec<&'c Arc<Pod>>,
) -> Option<Need<'c>> {
    let most_missing = inputs.policy.implied_max_unavailable(app.replicas)? as usize;
    if pods.len() <= most_missing {
        return None;
    }
    // The drain does not wait for replacements that wait for this node.
    let cluster = inputs.cluster;
    pods.retain(|pod| {
        cluster.pdbs_of(pod).is_empty()
            && !pod.has_hard_spread()
            && !cluster.can_run_only_on(pod, node)
            && !is_changing(inputs, pod)
    });
    let count = pods
        .len()
        .checked_sub(most_missing)
        .filter(|count| *count > 0)?;
    Some(Need::Replacements {
        pods,
        count,
        before_eviction: false,
    })
}

fn under_several_pdbs<'c>(
    inputs: &Inputs,
    pod: &'c Arc<Pod>,
    pdbs: &[&Arc<Pdb>],
) -> Option<Need<'c>> {
    if pdbs.iter().any(|pdb| may_be_relaxed(inputs, pdb, pod)) {
        return None;
    }
    let cause = Cause::TwoBudgets {
        pod: pod.key.clone(),
        budgets: pdbs.iter().map(|pdb| pdb.key.clone()).collect(),
    };
    Some(Need::Unmeetable {
        pod,
        cause,
        awaits_pending_pods: false,
    })
}

/// Each eviction uses up one of the PDB's disruptions, and each replacement gives one back.
fn under_pdb<'c>(inputs: &Inputs, pdb: &Pdb, pods: Vec<&'c Arc<Pod>>) -> Option<Need<'c>> {
    // Usually the PDB allows all that is needed right now.
    if pdb.allowed as usize >= pods.len() {
        return None;
    }
    let is_unreliable = !pdb.observed || pdb.sync_failure.is_some() || pdb.has_owner;
    if is_unreliable || pods.iter().any(|pod| is_changing(inputs, pod)) {
        return None;
    }

    // Pods that are starting or failing are expected to become healthy.
    let (detached, stranded) = detached_and_stranded_pods(inputs, pdb);
    let counts_every_pod = matches!(pdb.min_available, Some(Share::Count(_)));
    let expected = pdb
        .expected
        .saturating_sub(if counts_every_pod { detached } else { 0 });
    let healthy = expected.saturating_sub(stranded.saturating_sub(detached));
    let disruptions = healthy.saturating_sub(pdb.needed) as usize;

    let count = pods
        .len()
        .checked_sub(disruptions)
        .filter(|count| *count > 0)?;
    if disruptions > 0 {
        return Some(Need::Replacements {
            pods,
            count,
            before_eviction: false,
        });
    }
    if pods.iter().any(|pod| may_be_relaxed(inputs, pdb, pod)) {
        return None;
    }
    let Some(pod) = pods.iter().find(|pod| !is_surged(inputs, pod)) else {
        return Some(Need::Replacements {
            pods,
            count,
            before_eviction: true,
        });
    };
    Some(Need::Unmeetable {
        pod,
        cause: Cause::of_pdb(inputs.cluster, pdb, pod),
        awaits_pending_pods: stranded > 0,
    })
}

/// How many of the PDB's pods are detached, and how many are pending with no node that would take them.
fn detached_and_stranded_pods(inputs: &Inputs, pdb: &Pdb) -> (u32, u32) {
    let cluster = inputs.cluster;
    let detached = cluster
        .surged_pods()
        .filter(|pod| pod.is_detached() && pdb.covers(pod));
    let is_stranded = |pod: &Pod| {
        pod.is_unschedulable()
            && pdb.covers(pod)
            && !pod.placement.has_unknown_rules
            && Scheduler::first_fit(cluster, &WhatIf::hopeful(), pod).is_err()
    };
    let unready = cluster.unready_pods_in(&pdb.key.namespace);
    let stranded = unready.filter(|pod| is_stranded(pod));
    (detached.count() as u32, stranded.count() as u32)
}

/// Whether something may change the PDB or move the pod once the node is cordoned. CloudNativePG,
/// Zalando's operator, Rook, Strimzi, KubeVirt and Longhorn all do, and a plugin's PreDrain may.
fn may_be_relaxed(inputs: &Inputs, pdb: &Pdb, pod: &Pod) -> bool {
    let has_operator = inputs.cluster.app_of(pod).is_none_or(|app| app.has_owner);
    pdb.has_owner
        || has_operator
        || pod.role == Role::DatabasePrimary
        || !inputs.policy.plugins.is_empty()
}

/// Whether the pod's app is in mid-rollout or still being scheduled, so that the present state says
/// little about its move.
fn is_changing(inputs: &Inputs, pod: &Pod) -> bool {
    let cluster = inputs.cluster;
    match (may_surge(cluster, inputs.policy, pod), cluster.app_of(pod)) {
        (Err(NoSurge::RollingOut), _) => true,
        (Err(NoSurge::Spread), Some(app)) => {
            HardSpread::counting_when_detached(cluster, pod).any(|spread| spread.is_unsettled(app))
        }
        _ => false,
    }
}
