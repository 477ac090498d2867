//! Which pods may get a replacement before they are evicted.

use std::{fmt, sync::Arc};

use careen_model::{ClusterState, HASH_LABEL, HardSpread, Key, Pod, PodPolicy, Share, Workload};
use serde::Serialize;

/// Why a pod is evicted the plain way.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "camelCase")]
pub enum NoSurge {
    TurnedOff,
    NotServing,
    NotADeployment,
    OptedOut,
    Recreate,
    NoMaxSurge,
    ExclusiveVolume,
    SelectsOnHash {
        object: String,
    },
    Budget {
        budget: Key,
    },
    RollingOut,
    /// The scheduler would count the old pod when it spreads the new one.
    Spread,
    /// It was tried, and the replacement found no room or never became ready.
    GivenUp,
    /// The replacement waits for the Lease that this pod holds.
    Leader,
    /// The pod is not evicted at all, and goes down with its node.
    InPlace,
}

impl fmt::Display for NoSurge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TurnedOff => f.write_str("surge is off"),
            Self::NotServing => f.write_str("it is not ready"),
            Self::NotADeployment => f.write_str("only Deployments can be surged"),
            Self::OptedOut => f.write_str("it says careen.dev/surge=false"),
            Self::Recreate => f.write_str("its strategy is Recreate"),
            Self::NoMaxSurge => f.write_str("its maxSurge is 0"),
            Self::ExclusiveVolume => f.write_str("its volume can be on one node only"),
            Self::SelectsOnHash { object } => write!(f, "{object} selects on pod-template-hash"),
            Self::Budget { budget } => write!(
                f,
                "PDB {} would not let it go even with a replacement",
                budget.name
            ),
            Self::RollingOut => f.write_str("it is in mid-rollout"),
            Self::Spread => f.write_str("a second pod could break its topology spread"),
            Self::GivenUp => f.write_str("a replacement cannot run beside it"),
            Self::Leader => f.write_str("its replacement waits to become the leader"),
            Self::InPlace => f.write_str("it stays on its node"),
        }
    }
}

/// The pod's Deployment, if that Deployment's own rollout would also run a second pod beside this one.
pub fn may_surge<'a>(
    cluster: &'a ClusterState,
    policy: &PodPolicy,
    pod: &Pod,
) -> Result<&'a Arc<Workload>, NoSurge> {
    if !pod.is_serving() {
        return Err(NoSurge::NotServing);
    }
    let app = deployment_of(cluster, pod).ok_or(NoSurge::NotADeployment)?;
    if pod.surge_choice == Some(false) || app.surge_choice == Some(false) {
        return Err(NoSurge::OptedOut);
    }
    match app.max_surge_pods() {
        None => return Err(NoSurge::Recreate),
        Some(0) => return Err(NoSurge::NoMaxSurge),
        Some(_) => {}
    }
    if !policy.surge {
        return Err(NoSurge::TurnedOff);
    }
    if has_exclusive_volume(cluster, pod) {
        return Err(NoSurge::ExclusiveVolume);
    }
    if let Some(object) = selector_on_hash(cluster, policy, pod) {
        return Err(NoSurge::SelectsOnHash { object });
    }
    if !policy.disable_eviction
        && let Some(budget) = forbidding_pdb(cluster, app, pod)
    {
        return Err(NoSurge::Budget { budget });
    }
    if is_rolling_out(cluster, app, pod) {
        return Err(NoSurge::RollingOut);
    }
    let mut spreads = HardSpread::counting_when_detached(cluster, pod);
    if spreads.any(|spread| spread.is_unsettled(app) || spread.could_be_broken_by_surge()) {
        return Err(NoSurge::Spread);
    }
    Ok(app)
}

/// Detaching a pod takes its hash label and its owners away, so it must have the usual ones.
fn deployment_of<'a>(cluster: &'a ClusterState, pod: &Pod) -> Option<&'a Arc<Workload>> {
    if pod.owners.len() != 1 || !pod.labels.contains_key(HASH_LABEL) {
        return None;
    }
    cluster
        .app_of(pod)
        .filter(|app| app.is_deployment() && !app.deleting)
}

fn has_exclusive_volume(cluster: &ClusterState, pod: &Pod) -> bool {
    let is_shareable = |name| {
        let claim = cluster.claim(&Key::new(&pod.key.namespace, name));
        claim.is_some_and(|claim| claim.shareable)
    };
    pod.volumes.inline_disk || !pod.volumes.shared_claims.iter().all(is_shareable)
}

/// Names something that would treat the pod differently without its hash label.
fn selector_on_hash(cluster: &ClusterState, policy: &PodPolicy, pod: &Pod) -> Option<String> {
    if policy.pod_selector.depends_on(HASH_LABEL, &pod.labels) {
        return Some("--pod-selector".to_owned());
    }
    cluster
        .selector_on_hash(pod)
        .map(|object| object.to_string())
}

/// A PDB under which the pod is not to be evicted even once it has a replacement.
fn forbidding_pdb(cluster: &ClusterState, app: &Workload, pod: &Pod) -> Option<Key> {
    let pdb = match cluster.pdbs_of(pod)[..] {
        [] => return None,
        [pdb] => pdb,
        // The Eviction API refuses every pod that has more than one PDB.
        [first, ..] => return Some(first.key.clone()),
    };
    let needs_more_than_there_are = pdb.observed
        && matches!(pdb.min_available, Some(Share::Count(needed)) if needed > pdb.expected);
    let has_opted_in = pod.surge_choice.or(app.surge_choice) == Some(true);
    let forbids = needs_more_than_there_are || (pdb.says_never() && !has_opted_in);
    forbids.then(|| pdb.key.clone())
}

/// Whether the Deployment wants pods from any ReplicaSet but this pod's, or none from this pod's.
pub(crate) fn is_rolling_out(cluster: &ClusterState, app: &Workload, pod: &Pod) -> bool {
    let own = pod.original_controller().map(|owner| &owner.uid);
    cluster.replica_sets_of(app).any(|set| {
        let is_own = Some(&set.uid) == own;
        if is_own {
            set.replicas == 0
        } else {
            set.replicas > 0
        }
    })
}
