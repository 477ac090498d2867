//! Findings about an app's PodDisruptionBudgets (PDBs).

use std::{cmp::Reverse, sync::Arc};

use careen_model::{ClusterState, Pdb, PdbOperator, Pod};
use careen_planner::{Cause, PdbLimit, Unready, refusal_by_pdb, some_of};
use serde_json::json;

use super::{
    app_view::AppView,
    changes::{delete_pdb, one_at_a_time, patch_pdb},
    report::{
        Effect::{Blocks, NoGap},
        Finding, FindingKind,
    },
};

pub(super) fn findings(view: &AppView) -> Vec<Finding> {
    let cluster = view.context.cluster;
    let mut findings = Vec::new();
    let mut pdbs_of_pods = view.live_pods().map(|pod| cluster.pdbs_of(pod));
    let overlap = pdbs_of_pods.find(|pdbs| pdbs.len() > 1);
    let operator = opening_operator(view);
    if let Some(pdbs) = overlap
        && !operator.is_some_and(|operator| pdbs.iter().all(|pdb| operator.has_made(pdb)))
    {
        findings.push(overlapping(view, pdbs));
    }
    for pdb in &view.pdbs {
        let mut covered = view
            .live_pods()
            .filter(|pod| cluster.pdbs_of(pod).iter().any(|it| it.key == pdb.key));
        let refused = covered.find_map(|pod| Some((pod, refusal_by_pdb(cluster, pdb, pod)?)));
        findings.extend(refused.and_then(|(pod, cause)| match operator {
            Some(operator) if pdb.needs_every_pod() && operator.has_made(pdb) => {
                Some(opened_by(operator.name, pdb))
            }
            _ => refusing(view, pdb, pod, cause),
        }));
    }
    findings
}

/// The operator that lets the app's pods go once it sees the drain.
pub(super) fn opening_operator(view: &AppView) -> Option<PdbOperator> {
    let pod = view.pod();
    let operator = pod.pdb_operator()?;
    if operator.name == PdbOperator::DRAIN_CLEANER && !view.context.has_drain_cleaner {
        return None;
    }
    let Some(label) = operator.cluster_label else {
        return Some(operator);
    };
    let is_instance = |labels: &careen_model::Labels| labels.get(label) == pod.labels.get(label);
    let instances = view
        .context
        .cluster
        .pods_with_labels(&pod.key.namespace, is_instance);
    let mut serving =
        instances.filter(|it| it.is_serving() && it.controller_kind() == pod.controller_kind());
    serving.nth(1).map(|_| operator)
}

fn opened_by(operator: &str, pdb: &Pdb) -> Finding {
    let message = format!(
        "PDB {} allows no disruption now. {operator} lets the pod go once its node is being drained.",
        pdb.key.name
    );
    Finding::new(FindingKind::Budget, NoGap, NoGap, message).into_note()
}

fn overlapping(view: &AppView, mut pdbs: Vec<&Arc<Pdb>>) -> Finding {
    let message = format!(
        "Its pods are under more than one PDB ({}), and Kubernetes refuses to evict such pods.",
        some_of(pdbs.iter().map(|pdb| &pdb.key.name))
    );
    let finding = Finding::new(FindingKind::TwoBudgets, Blocks, Blocks, message);
    // The one to keep is one that other apps need or that an operator would make again. Failing
    // that, it is the strictest of those that both protect the app and allow a disruption.
    pdbs.sort_by_cached_key(|pdb| {
        (
            !view.shares(pdb),
            !pdb.has_owner,
            pdb.needed == 0,
            pdb.needs_every_pod(),
            Reverse(pdb.needed),
        )
    });
    let extra = &pdbs[1..];
    if extra.iter().any(|pdb| view.shares(pdb)) {
        return finding.fixed_by(
            "Narrow their selectors, so that only one matches these pods.",
            [],
        );
    }
    let fix = format!("Keep only {}.", pdbs[0].key.name);
    finding.fixed_by(fix, extra.iter().map(|pdb| delete_pdb(pdb)))
}

/// Returns `None` if the refusal will pass by itself.
fn refusing(view: &AppView, pdb: &Pdb, pod: &Pod, cause: Cause) -> Option<Finding> {
    let name = &pdb.key.name;
    let is_surged = view.why_not_surged(pod, view.context.policy).is_none();
    // A surge adds one healthy pod before the eviction.
    let careen = if is_surged && pdb.healthy >= pdb.needed {
        NoGap
    } else {
        Blocks
    };
    let finding = match cause {
        Cause::BudgetNotComputed { detail, .. } => {
            let message = format!("Kubernetes cannot compute PDB {name}: {}", detail?);
            allow_one(
                view,
                pdb,
                Finding::new(FindingKind::BudgetNotComputed, Blocks, Blocks, message),
            )
        }
        Cause::Budget {
            limit: PdbLimit::UsedUp,
            ..
        } => return used_up(view, pdb, pod, careen),
        Cause::Budget {
            limit: PdbLimit::TooFewPods { .. },
            ..
        } if pdb.expected > 0 => {
            let pods = if pdb.needed == 1 { "pod" } else { "pods" };
            let message = format!(
                "PDB {name} allows no disruption, because it needs {} healthy {pods} of {}.",
                pdb.needed, pdb.expected
            );
            allow_one(
                view,
                pdb,
                Finding::new(FindingKind::Budget, careen, Blocks, message),
            )
        }
        _ => allow_one(
            view,
            pdb,
            Finding::new(FindingKind::Budget, careen, Blocks, never_message(pdb)),
        ),
    };
    Some(finding)
}

fn never_message(pdb: &Pdb) -> String {
    format!(
        "PDB {} allows no disruption, however many pods there are.",
        pdb.key.name
    )
}

const ALLOW_ONE: &str = "Let the PDB allow one disruption.";

fn allow_one(view: &AppView, pdb: &Pdb, finding: Finding) -> Finding {
    let cluster = view.context.cluster;
    let has_no_scale = |pod: &Pod| {
        cluster.app_of(pod).is_none()
            && !matches!(pod.controller_kind(), Some("ReplicaSet" | "StatefulSet"))
    };
    if !view
        .context
        .selects_any(&pdb.key.namespace, &pdb.selector, has_no_scale)
        && pdb.sync_failure.is_none()
    {
        return finding.fixed_by(ALLOW_ONE, [one_at_a_time(pdb)]);
    }
    if view.shares(pdb) {
        return finding.fixed_by(
            "Narrow its selector to the pods of one workload, and let it allow one disruption.",
            [],
        );
    }
    // For pods whose controller has no scale, Kubernetes computes only this form.
    let spec = json!({ "minAvailable": pdb.healthy.saturating_sub(1), "maxUnavailable": null });
    finding.fixed_by(ALLOW_ONE, [patch_pdb(pdb, spec)])
}

fn used_up(view: &AppView, pdb: &Pdb, pod: &Pod, careen: super::Effect) -> Option<Finding> {
    let unready = view.context.cluster.unready_pods_in(&pdb.key.namespace);
    let mut failing = unready.filter(|it| pdb.covers(it) && it.is_failing(view.context.now));
    let Some(failing) = failing.next().map(|pod| Unready::of(pod)) else {
        let cause = format!("PDB {} allows no disruption", pdb.key.name);
        return never_created(view, &cause, Blocks, Blocks);
    };
    let message = format!("PDB {} allows no disruption while {failing}.", pdb.key.name);
    let finding = Finding::new(FindingKind::Unhealthy, careen, Blocks, message);
    if pod.is_serving() {
        return Some(finding.fixed_by(format!("Get {} ready.", failing.pod.name), []));
    }
    let spec = json!({ "unhealthyPodEvictionPolicy": "AlwaysAllow" });
    Some(finding.fixed_by(
        "Get its pods ready, or let unhealthy pods be evicted.",
        [patch_pdb(pdb, spec)],
    ))
}

/// Returns `None` unless the app lacks pods that its controller cannot create.
pub(super) fn never_created(
    view: &AppView,
    consequence: &str,
    careen: super::Effect,
    plain_drain: super::Effect,
) -> Option<Finding> {
    let missing = Some(view.missing_pods()).filter(|count| *count > 0)?;
    let message =
        format!("{consequence}, because {missing} of the app's pods could not be created.");
    let finding = Finding::new(FindingKind::Unhealthy, careen, plain_drain, message);
    Some(finding.fixed_by(
        "See its Events for what refuses them, such as a quota or a webhook.",
        [],
    ))
}

/// What can be told of a PDB from its spec and its neighbours alone.
pub(super) fn findings_without_pods(cluster: &ClusterState, pdb: &Pdb) -> Vec<Finding> {
    let mut findings = Vec::new();
    if pdb.says_never() {
        let finding = Finding::new(FindingKind::Budget, Blocks, Blocks, never_message(pdb));
        findings.push(finding.fixed_by(ALLOW_ONE, [one_at_a_time(pdb)]));
    }
    let twins = cluster.pdbs().filter(|other| {
        other.key.namespace == pdb.key.namespace
            && other.key != pdb.key
            && other.selector == pdb.selector
    });
    if let Some(twin) = twins.map(|it| &it.key.name).min() {
        let message = format!(
            "PDB {twin} has the same selector, and Kubernetes refuses to evict pods that are under two."
        );
        let finding = Finding::new(FindingKind::TwoBudgets, Blocks, Blocks, message);
        findings.push(finding.fixed_by("Keep only one of them.", []));
    }
    if findings.is_empty() {
        let message = "It selects no pod of a kind that careen reads in manifests, so it was not checked against its app.";
        findings.push(Finding::new(FindingKind::Budget, NoGap, NoGap, message).into_note());
    }
    findings
}
