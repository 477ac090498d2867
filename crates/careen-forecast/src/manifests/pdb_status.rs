//! Computes the status of PodDisruptionBudgets as the disruption controller does.
//!
//! <https://github.com/kubernetes/kubernetes/blob/master/pkg/controller/disruption/disruption.go>

use std::collections::{BTreeMap, BTreeSet};

use careen_model::{ClusterState, Name, Pdb, Pod, Share};

pub(super) fn update(cluster: &mut ClusterState, namespaces: &BTreeSet<&Name>) {
    let pdbs = cluster
        .pdbs()
        .filter(|pdb| namespaces.contains(&pdb.key.namespace));
    for pdb in Vec::from_iter(pdbs.map(|pdb| computed(cluster, pdb))) {
        cluster.insert(pdb);
    }
}

fn computed(cluster: &ClusterState, pdb: &Pdb) -> Pdb {
    let selects = |labels: &_| pdb.selector.as_ref().is_some_and(|it| it.matches(labels));
    let pods: Vec<&Pod> = cluster
        .pods_with_labels(&pdb.key.namespace, selects)
        .map(|pod| &**pod)
        .collect();
    let healthy = pods.iter().filter(|pod| pod.is_serving()).count() as u32;
    let expected = match pdb.min_available {
        Some(Share::Count(_)) => pods.len() as u32,
        _ => scale_of_controllers(cluster, &pods),
    };
    let needed = match (&pdb.min_available, &pdb.max_unavailable) {
        (Some(least), _) => least.of(expected),
        (None, Some(most)) => expected.saturating_sub(most.of(expected)),
        // With no limit, the controller expects no pods, and so allows nothing.
        (None, None) => expected,
    };
    Pdb {
        observed: true,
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
