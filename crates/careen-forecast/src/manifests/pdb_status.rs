//! Computes the status of PodDisruptionBudgets as the disruption controller does.
//!
//! <https://github.com/kubernetes/kubernetes/blob/master/pkg/controller/disruption/disruption.go>

use std::collections::{BTreeMap, BTreeSet};

use careen_model::{ClusterState, Key, Name, Pdb, Pod, Share};

pub(super) fn update(cluster: &mut ClusterState, namespaces: &BTreeSet<&Name>) {
    let mut covered: BTreeMap<&Key, Vec<&Pod>> = BTreeMap::new();
    for pod in cluster
        .pods()
        .filter(|pod| namespaces.contains(&pod.key.namespace))
    {
        for pdb in cluster.pdbs_selecting(pod) {
            covered.entry(&pdb.key).or_default().push(pod);
        }
    }
    let pdbs = cluster
        .pdbs()
        .filter(|pdb| namespaces.contains(&pdb.key.namespace));
    let updated =
        pdbs.map(|pdb| computed(cluster, pdb, &covered.remove(&pdb.key).unwrap_or_default()));
    for pdb in Vec::from_iter(updated) {
        cluster.insert(pdb);
    }
}

fn computed(cluster: &ClusterState, pdb: &Pdb, pods: &[&Pod]) -> Pdb {
    let needs_scale = !matches!(pdb.min_available, Some(Share::Count(_)));
    let mut kinds = pods.iter().filter_map(|pod| pod.controller_kind());
    let unscalable =
        kinds.find(|kind| needs_scale && matches!(*kind, "Job" | "CronJob" | "DaemonSet"));
    let healthy = pods.iter().filter(|pod| pod.is_serving()).count() as u32;
    let expected = match pdb.min_available {
        Some(Share::Count(_)) => pods.len() as u32,
        _ => scale_of_controllers(cluster, pods),
    };
    let needed = match (&pdb.min_available, &pdb.max_unavailable) {
        (Some(least), _) => least.of(expected),
        (None, Some(most)) => expected.saturating_sub(most.of(expected)),
        // With no limit, the controller expects no pods, and so allows nothing.
        (None, None) => expected,
    };
    Pdb {
        observed: true,
        sync_failure: unscalable
            .map(|kind| format!("it selects the pods of a {kind}, which has no scale")),
        healthy,
        expected,
        needed,
        allowed: if expected == 0 {
            0
        } else {
            healthy.saturating_sub(needed)
        },
        ..pdb.clone()
    }
}

/// A controller that careen does not know is taken to want the pods that it has.
fn scale_of_controllers(cluster: &ClusterState, pods: &[&Pod]) -> u32 {
    let mut scales = BTreeMap::new();
    for pod in pods {
        match (cluster.app_of(pod), pod.original_controller()) {
            (Some(app), _) => drop(scales.insert(&app.uid, app.replicas)),
            (None, Some(controller)) => *scales.entry(&controller.uid).or_default() += 1,
            (None, None) => {}
        }
    }
    scales.into_values().fold(0, u32::saturating_add)
}
