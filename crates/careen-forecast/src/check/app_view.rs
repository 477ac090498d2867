//! One app as the rules of a check see it.

use std::sync::Arc;

use careen_model::{App, ClusterState, Pdb, Pod, PodPolicy, Workload};
use careen_planner::{NoSurge, may_surge};
use jiff::Timestamp;

use crate::{MetadataIndex, ObjectMetadata, Startups};

pub(super) struct Context<'c> {
    pub(super) cluster: &'c ClusterState,
    pub(super) policy: &'c PodPolicy,
    pub(super) now: Timestamp,
    pub(super) startups: Startups,
}

pub(super) struct AppView<'c> {
    pub(super) context: &'c Context<'c>,
    pub(super) app: App,
    pub(super) metadata: Option<&'c ObjectMetadata>,
    /// Those that are on a node. There is at least one, and those that serve come first.
    pub(super) pods: Vec<&'c Arc<Pod>>,
    /// Those that cover any of its pods.
    pub(super) pdbs: Vec<&'c Arc<Pdb>>,
}

impl<'c> AppView<'c> {
    pub(super) fn new(
        context: &'c Context<'c>,
        index: &'c MetadataIndex,
        app: App,
        mut pods: Vec<&'c Arc<Pod>>,
    ) -> Self {
        pods.sort_by(|a, b| (!a.is_serving(), &a.key).cmp(&(!b.is_serving(), &b.key)));
        let mut pdbs: Vec<_> = pods
            .iter()
            .flat_map(|pod| context.cluster.pdbs_of(pod))
            .collect();
        pdbs.sort_by(|a, b| a.key.cmp(&b.key));
        pdbs.dedup_by(|a, b| a.key == b.key);
        Self {
            context,
            metadata: index.of_app(&app),
            app,
            pods,
            pdbs,
        }
    }

    /// A pod that stands for them all.
    pub(super) fn pod(&self) -> &'c Arc<Pod> {
        self.pods[0]
    }

    /// `None` for a Job, an operator's own kind, or a pod with no controller.
    pub(super) fn workload(&self) -> Option<&'c Arc<Workload>> {
        self.context.cluster.app_of(self.pod())
    }

    pub(super) fn live_pods(&self) -> impl Iterator<Item = &'c Arc<Pod>> {
        self.pods.iter().copied().filter(|pod| pod.is_live())
    }

    /// A rollout will pass, so it is no reason against a surge.
    pub(super) fn why_not_surged(&self, pod: &Pod, policy: &PodPolicy) -> Option<NoSurge> {
        let reason = may_surge(self.context.cluster, policy, pod).err()?;
        (reason != NoSurge::RollingOut).then_some(reason)
    }

    /// Whether the PDB covers other apps' pods too.
    pub(super) fn shares(&self, pdb: &Pdb) -> bool {
        let cluster = self.context.cluster;
        let selects = |labels: &_| pdb.selector.as_ref().is_some_and(|it| it.matches(labels));
        let mut covered = cluster.pods_with_labels(&pdb.key.namespace, selects);
        covered.any(|pod| pod.is_live() && super::app_of(cluster, pod) != self.app)
    }
}
