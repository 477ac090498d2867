//! What the API server makes of an eviction under one PodDisruptionBudget (PDB).
//!
//! <https://github.com/kubernetes/kubernetes/blob/master/pkg/registry/core/pod/storage/eviction.go>

use careen_model::{ClusterState, Pdb, Pod};

use crate::Cause;

/// Why the server would refuse to evict the pod now, if this were its only PDB.
pub fn refusal_by_pdb(cluster: &ClusterState, pdb: &Pdb, pod: &Pod) -> Option<Cause> {
    if is_free_to_go(pdb, pod) {
        return None;
    }
    if !pdb.observed || pdb.sync_failure.is_some() {
        return Some(Cause::BudgetNotComputed {
            pod: pod.key.clone(),
            budget: pdb.key.clone(),
            detail: pdb.sync_failure.clone(),
        });
    }
    if pdb.allowed > 0 {
        return None;
    }
    Some(Cause::of_pdb(cluster, pdb, pod))
}

/// Whether the server evicts the pod without a write to its PDB.
pub(crate) fn is_free_to_go(pdb: &Pdb, pod: &Pod) -> bool {
    pod.ready_since.is_none() && pdb.lets_unready_go()
}
