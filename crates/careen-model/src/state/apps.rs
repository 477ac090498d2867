//! Finds a pod's controllers, and a controller's pods.

use std::{collections::BTreeMap, sync::Arc};

use serde::Serialize;

use super::cluster::ClusterState;
use crate::{BatchJob, HashMap, Key, Pod, Uid, Workload};

/// An app as people know it, such as the Deployment `shop/web`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct App {
    pub kind: String,
    #[serde(rename = "app")]
    pub key: Key,
}

/// Some pods, of which the steady ones are only counted.
pub struct SplitPods<'a> {
    pub steady: usize,
    pub others: Vec<&'a Arc<Pod>>,
}

impl SplitPods<'_> {
    /// How many of them their controller counts towards its replicas.
    pub fn attached(&self) -> usize {
        let others = self.others.iter();
        self.steady
            + others
                .filter(|pod| pod.is_live() && !pod.is_detached())
                .count()
    }
}

impl ClusterState {
    /// In no order.
    pub fn workloads(&self) -> impl Iterator<Item = &Arc<Workload>> {
        self.workloads.values()
    }

    pub fn workload(&self, uid: &Uid) -> Option<&Arc<Workload>> {
        self.workloads.get(uid)
    }

    /// The workloads that cannot create pods.
    pub fn failing_workloads(&self) -> impl Iterator<Item = &Arc<Workload>> {
        self.failing_workloads.values()
    }

    /// The workload that keeps this pod running. For a ReplicaSet's pod that is the Deployment, if
    /// there is one.
    pub fn app_of(&self, pod: &Pod) -> Option<&Arc<Workload>> {
        let controller = self.workload(&pod.original_controller()?.uid)?;
        let deployment = controller.deployment().and_then(|uid| self.workload(uid));
        deployment.or(Some(controller))
    }

    pub fn replica_sets_of(
        &self,
        app: &Workload,
    ) -> impl Iterator<Item = &Arc<Workload>> + use<'_> {
        let sets = self.replica_sets_by_deployment.get(&app.uid);
        sets.into_iter().flat_map(BTreeMap::values)
    }

    /// The pods whose [`Pod::original_controller`] this is, in the order of their keys.
    pub fn pods_of_controller(&self, uid: &Uid) -> impl Iterator<Item = &Arc<Pod>> + use<'_> {
        self.pods_by_controller.get(uid).iter()
    }

    /// All pods of an app, the detached ones too.
    pub fn pods_of(&self, app: &Workload) -> impl Iterator<Item = &Arc<Pod>> + use<'_> {
        let of_replica_sets = self
            .replica_sets_of(app)
            .flat_map(|set| self.pods_of_controller(&set.uid));
        self.pods_of_controller(&app.uid).chain(of_replica_sets)
    }

    /// The same pods, split by [`Pod::is_steady`].
    pub fn split_pods_of(&self, app: &Workload) -> SplitPods<'_> {
        let mut pods = self.split_pods_of_controller(&app.uid);
        for set in self.replica_sets_of(app) {
            let of_set = self.split_pods_of_controller(&set.uid);
            pods.steady += of_set.steady;
            pods.others.extend(of_set.others);
        }
        pods
    }

    pub fn split_pods_of_controller(&self, uid: &Uid) -> SplitPods<'_> {
        let others = self.unsteady_pods_by_controller.get(uid);
        SplitPods {
            steady: self.pods_by_controller.get(uid).len() - others.len(),
            others: others.iter().collect(),
        }
    }

    /// In no order.
    pub fn jobs(&self) -> impl Iterator<Item = &Arc<BatchJob>> {
        self.jobs.values()
    }

    pub fn job_of(&self, pod: &Pod) -> Option<&Arc<BatchJob>> {
        self.jobs.get(&pod.controller()?.uid)
    }

    /// `None` for the pods of DaemonSets and Jobs and for static pods, which are not apps that
    /// could be down.
    pub fn app_name_of(&self, pod: &Pod) -> Option<App> {
        if pod.daemon().is_some() {
            return None;
        }
        let deployment = self.app_of(pod).filter(|app| app.is_deployment());
        let (kind, key) = match (deployment, pod.original_controller()) {
            (Some(deployment), _) => ("Deployment", deployment.key.clone()),
            (None, Some(owner)) if owner.kind == "Job" => return None,
            (None, Some(owner)) => (&*owner.kind, Key::new(&pod.key.namespace, &owner.name)),
            (None, None) => ("Pod", pod.key.clone()),
        };
        Some(App {
            kind: kind.into(),
            key,
        })
    }

    /// How many pods of each app serve.
    pub fn serving_apps(&self) -> BTreeMap<App, u32> {
        let mut apps = HashMap::default();
        for pod in self.pods().filter(|pod| pod.is_serving()) {
            if let Some(app) = self.app_name_of(pod) {
                *apps.entry(app).or_default() += 1;
            }
        }
        apps.into_iter().collect()
    }

    /// From now on, [`Self::take_serving_changes`] tells how those counts change.
    pub fn follow_apps(&mut self) {
        self.serving_changes.get_or_insert_default();
    }

    /// The app of each pod that has begun (true) or ceased (false) to serve since the last call.
    pub fn take_serving_changes(&mut self) -> Vec<(App, bool)> {
        let changes = self.serving_changes.as_mut().map(std::mem::take);
        let changes = changes.into_iter().flatten();
        changes
            .filter_map(|(pod, serves)| Some((self.app_name_of(&pod)?, serves)))
            .collect()
    }
}
