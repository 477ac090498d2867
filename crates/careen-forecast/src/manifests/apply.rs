//! Puts manifests into a cluster's state, as it would be once their rollouts have ended.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use careen_model::{App, ClusterState, Key, Kind, Misfits, Pod, Scheduler, WatchedKind, WhatIf};

use super::{MAX_PODS, Manifest, ManifestError, Manifests, pdb_status, workload::NewWorkload};
use crate::{MetadataIndex, files::group_and_version, metadata::Autoscaler};

/// What the manifests define. A check of them leaves the cluster's other apps out.
#[derive(Debug, Default)]
pub struct Applied {
    pub(crate) apps: BTreeSet<App>,
    pub(crate) pdbs: BTreeSet<Key>,
    /// Why some replica of an app would find no node in the cluster.
    pub(crate) unplaced: BTreeMap<App, Misfits>,
    /// A pod of each DaemonSet, and of each workload with no replicas. They are not in the cluster.
    pub(crate) unmoved_pods: Vec<Pod>,
}

impl Applied {
    /// Whether the manifests have apps or PDBs, but none in this namespace.
    pub fn is_all_outside(&self, namespace: &str) -> bool {
        let mut keys = self
            .pdbs
            .iter()
            .chain(self.apps.iter().map(|app| &app.key))
            .peekable();
        keys.peek().is_some() && keys.all(|key| key.namespace != namespace)
    }
}

impl Manifests {
    pub fn apply(
        &self,
        cluster: &mut ClusterState,
        metadata: &mut MetadataIndex,
    ) -> Result<Applied, ManifestError> {
        let mut applied = Applied::default();
        let mut workloads = BTreeMap::new();

        for manifest in &self.objects {
            let key = manifest.key();
            match manifest.kind() {
                "Namespace" | Autoscaler::KIND => metadata.insert((&manifest.object).into()),
                // The claim in the cluster knows its volume.
                "PersistentVolumeClaim" if cluster.claim(&key).is_some() => {}
                "PodDisruptionBudget" => {
                    insert_pdb(cluster, manifest)?;
                    metadata.insert((&manifest.object).into());
                    applied.pdbs.insert(key);
                }
                "PersistentVolumeClaim" | "Service" | "NetworkPolicy" | "ResourceQuota" => {
                    insert(cluster, manifest)?
                }
                kind => {
                    let kind = kind.to_owned();
                    workloads.insert(App { kind, key }, manifest);
                }
            }
        }

        let mut running = running_pods(cluster, &workloads);
        let mut pods_in_all = 0;
        for (app, manifest) in workloads {
            let old_pods = running.remove(&app).unwrap_or_default();
            let old_replicas = old_pods.first().and_then(|pod| cluster.app_of(pod));
            let fewest = metadata.autoscaler_of(&app).map(|it| it.min_replicas);
            let usual_replicas = old_replicas.map(|it| it.replicas).max(fewest);
            let workload = NewWorkload::of(manifest, usual_replicas, fewest.is_some())?;
            if workload.replicas == 0 {
                applied.unmoved_pods.push(workload.pod(0));
            }
            if app.kind == "DaemonSet" {
                continue;
            }
            pods_in_all += u64::from(workload.replicas);
            if pods_in_all > MAX_PODS {
                return Err(ManifestError::TooManyPods);
            }
            for pod in &old_pods {
                Arc::clone(pod).store(cluster, false);
            }
            workload.insert_controllers(cluster)?;
            if let Some(misfits) = place_pods(cluster, &workload, &old_pods) {
                applied.unplaced.insert(app.clone(), misfits);
            }
            metadata.insert((&manifest.object).into());
            applied.apps.insert(app);
        }

        let keys = applied
            .pdbs
            .iter()
            .chain(applied.apps.iter().map(|app| &app.key));
        pdb_status::update(cluster, &keys.map(|key| &key.namespace).collect());
        Ok(applied)
    }
}

fn insert(cluster: &mut ClusterState, manifest: &Manifest) -> Result<(), ManifestError> {
    let (group, version) =
        group_and_version(manifest.object["apiVersion"].as_str().unwrap_or_default());
    if let Some(kind) = WatchedKind::find(group, manifest.kind()) {
        let decoded = kind.decode(version, &manifest.object);
        decoded
            .map_err(|error| manifest.invalid(error))?
            .insert_into(cluster);
    }
    Ok(())
}

fn insert_pdb(cluster: &mut ClusterState, manifest: &Manifest) -> Result<(), ManifestError> {
    let spec = &manifest.object["spec"];
    let limits = ["minAvailable", "maxUnavailable"].map(|field| &spec[field]);
    if limits.iter().all(|limit| !limit.is_null()) {
        return Err(manifest.invalid("it has both minAvailable and maxUnavailable"));
    }
    for limit in limits.into_iter().filter(|limit| !limit.is_null()) {
        let percentage = limit.as_str().and_then(|text| text.strip_suffix('%'));
        if !limit.is_u64() && percentage.is_none_or(|number| number.parse::<u8>().is_err()) {
            return Err(manifest.invalid(format!(
                "{limit} is neither a number without quotes nor a percentage"
            )));
        }
    }
    if spec["selector"].is_null() {
        return Err(
            manifest.invalid("it has no spec.selector, so it is cut off or protects nothing")
        );
    }
    insert(cluster, manifest)
}

/// The pods that the cluster has of these apps, in the order of their names.
fn running_pods<T>(
    cluster: &ClusterState,
    apps: &BTreeMap<App, T>,
) -> BTreeMap<App, Vec<Arc<Pod>>> {
    let mut found: BTreeMap<App, Vec<Arc<Pod>>> = BTreeMap::new();
    for pod in cluster.pods() {
        let app = crate::check::app_of(cluster, pod);
        if apps.contains_key(&app) {
            found.entry(app).or_default().push(Arc::clone(pod));
        }
    }
    for pods in found.values_mut() {
        pods.sort_by(|a, b| a.key.cmp(&b.key));
    }
    found
}

/// A pod takes the place of an old one where it fits. One that fits nowhere, as with no cluster,
/// is put on a node of its own that does not exist. Returns why the cluster's nodes did not take it.
fn place_pods(
    cluster: &mut ClusterState,
    workload: &NewWorkload,
    old_pods: &[Arc<Pod>],
) -> Option<Misfits> {
    let mut scheduler = Scheduler::default();
    let mut unplaced = None;
    for index in 0..workload.replicas {
        let mut pod = workload.pod(index);
        let old = old_pods.get(index as usize);
        let node = match old.and_then(|old| old.node.as_ref()) {
            // The next replica would find no node either.
            _ if unplaced.is_some() => Err(Misfits::new()),
            Some(node) => Scheduler::starting_at(node).next_fit(cluster, &WhatIf::hopeful(), &pod),
            None => scheduler.choose(cluster, &pod),
        };
        pod.node = Some(node.unwrap_or_else(|misfits| {
            unplaced.get_or_insert(misfits);
            format!("<node {index}>").into()
        }));
        pod.startup = old.and_then(|old| old.startup);
        cluster.insert(pod);
    }
    unplaced.filter(|misfits| !misfits.is_empty())
}
