//! One app as the rules of a check see it.

use std::sync::Arc;

use careen_model::{App, ClusterState, HashMap, Name, Pdb, Pod, PodPolicy, Selector, Workload};
use careen_planner::{NoSurge, may_surge};
use jiff::Timestamp;

use crate::{MetadataIndex, ObjectMetadata, Startups, metadata::Autoscaler};

pub(super) struct Context<'c> {
    pub(super) cluster: &'c ClusterState,
    pub(super) policy: &'c PodPolicy,
    pub(super) now: Timestamp,
    pub(super) startups: Startups,
    pub(super) has_drain_cleaner: bool,
    /// The live pods by their namespace and each of their labels.
    by_label: HashMap<(&'c Name, &'c String, &'c String), Vec<&'c Arc<Pod>>>,
}

impl<'c> Context<'c> {
    pub(super) fn new(cluster: &'c ClusterState, policy: &'c PodPolicy, now: Timestamp) -> Self {
        let mut by_label: HashMap<_, Vec<_>> = HashMap::default();
        for pod in cluster.pods().filter(|pod| pod.is_live()) {
            for (key, value) in pod.labels.iter() {
                by_label
                    .entry((&pod.key.namespace, key, value))
                    .or_default()
                    .push(pod);
            }
        }
        Self {
            cluster,
            policy,
            now,
            startups: Startups::of(cluster),
            has_drain_cleaner: cluster.pods().any(|pod| pod.is_drain_cleaner()),
            by_label,
        }
    }

    /// Whether any live pod that the selector matches passes the test. Going through the whole
    /// namespace for each of its apps would take too long.
    pub(super) fn selects_any(
        &self,
        namespace: &Name,
        selector: &Option<Selector>,
        test: impl Fn(&Pod) -> bool,
    ) -> bool {
        let Some(selector) = selector else {
            return false;
        };
        let with_label = |(key, value)| {
            self.by_label
                .get(&(namespace, key, value))
                .map_or(&[][..], Vec::as_slice)
        };
        match selector
            .required_labels()
            .map(with_label)
            .min_by_key(|pods| pods.len())
        {
            Some(pods) => pods
                .iter()
                .any(|pod| selector.matches(&pod.labels) && test(pod)),
            None => {
                let mut pods = self
                    .cluster
                    .pods_with_labels(namespace, |labels| selector.matches(labels));
                pods.any(|pod| pod.is_live() && test(pod))
            }
        }
    }
}

pub(super) struct AppView<'c> {
    pub(super) context: &'c Context<'c>,
    pub(super) app: App,
    pub(super) metadata: Option<&'c ObjectMetadata>,
    pub(super) autoscaler: Option<&'c Autoscaler>,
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
            autoscaler: index.autoscaler_of(&app),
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
        let is_of_other_app = |pod: &Pod| super::app_of(cluster, pod) != self.app;
        self.context
            .selects_any(&pdb.key.namespace, &pdb.selector, is_of_other_app)
    }

    /// How many pods its controller has not even created, as when a quota refuses them.
    pub(super) fn missing_pods(&self) -> usize {
        let Some(workload) = self.workload() else {
            return 0;
        };
        let pods = self
            .context
            .cluster
            .pods_of(workload)
            .filter(|pod| !pod.is_finished());
        let (count, are_all_serving) = pods.fold((0, true), |(count, all), pod| {
            (count + 1, all && pod.is_serving())
        });
        // While a pod starts or stops, the next may simply be waiting for it.
        if are_all_serving {
            (workload.replicas as usize).saturating_sub(count)
        } else {
            0
        }
    }
}
