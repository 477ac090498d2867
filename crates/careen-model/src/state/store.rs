//! Puts objects into the cluster's state, and keeps its indexes in step.

use std::sync::Arc;

use super::{cluster::ClusterState, namespace::Namespace, pod_list::ByKey};
use crate::{
    Attachment, BatchJob, Claim, Deployment, Lease, Name, NetworkPolicy, Node, Pdb, Pod,
    ReplicaSet, ResourceQuota, Role, Service, StatefulSet, Volume, Webhooks, Workload,
};

/// A kind of object that a [`ClusterState`] holds.
pub trait Kind: serde::de::DeserializeOwned + Send + Sync + 'static {
    /// Adds or replaces the object. If `exists` is false, removes it.
    fn store(self: Arc<Self>, cluster: &mut ClusterState, exists: bool);
}

impl ClusterState {
    pub fn insert(&mut self, object: impl Kind) {
        Arc::new(object).store(self, true);
    }

    fn next_revision(&mut self) -> u64 {
        self.revision += 1;
        self.revision
    }

    /// Every change to an object that a pod's move depends on must come through here. Otherwise
    /// the planner does not look at the pod again.
    fn change_namespace(&mut self, name: &Name, change: impl FnOnce(&mut Namespace)) {
        let revision = self.next_revision();
        let namespace = self.namespaces.entry(name.clone()).or_default();
        namespace.revision = revision;
        change(namespace);
        if namespace.is_empty() {
            self.namespaces.remove(name);
        }
    }

    fn note_change_in(&mut self, namespace: &Name) {
        self.change_namespace(namespace, |_| {});
    }

    fn store_workload(&mut self, workload: &Arc<Workload>, exists: bool) {
        let uid = &workload.uid;
        self.note_change_in(&workload.key.namespace);
        self.failing_workloads.remove(uid);
        if let Some(old) = self.workloads.remove(uid)
            && let Some(deployment) = old.deployment()
            && let Some(sets) = self.replica_sets_by_deployment.get_mut(deployment)
        {
            sets.remove(uid);
            if sets.is_empty() {
                self.replica_sets_by_deployment.remove(deployment);
            }
        }
        if !exists {
            return;
        }
        self.workloads.insert(uid.clone(), Arc::clone(workload));
        if workload.failure.is_some() {
            self.failing_workloads
                .insert(uid.clone(), Arc::clone(workload));
        }
        if let Some(deployment) = workload.deployment() {
            let sets = self.replica_sets_by_deployment.entry(deployment.clone());
            sets.or_default().insert(uid.clone(), Arc::clone(workload));
        }
    }
}

impl Kind for Node {
    fn store(self: Arc<Self>, cluster: &mut ClusterState, exists: bool) {
        let revision = cluster.next_revision();
        cluster
            .nodes
            .update(&self.name, exists.then_some(&self), revision);
    }
}

impl Kind for Pod {
    fn store(self: Arc<Self>, cluster: &mut ClusterState, exists: bool) {
        let key = &self.key;
        let new = exists.then_some(&self);
        let old = match new {
            Some(pod) => cluster.pods.replace(ByKey(Arc::clone(pod))),
            None => cluster.pods.take(key),
        };
        let old = old.as_ref().map(|it| &it.0);

        cluster.change_namespace(&key.namespace, |namespace| namespace.update_pod(old, new));
        cluster
            .pods_by_node
            .update(old, new, |pod| pod.node.as_ref());
        cluster
            .pods_by_controller
            .update(old, new, |pod| Some(&pod.original_controller()?.uid));

        cluster.unsteady_pods_by_controller.update(old, new, |pod| {
            if pod.is_steady() {
                return None;
            }
            Some(&pod.original_controller()?.uid)
        });

        cluster.primaries_by_node.update(old, new, |pod| {
            let is_primary = pod.role == Role::DatabasePrimary && pod.is_live();
            if is_primary { pod.node.as_ref() } else { None }
        });
        cluster.occupancy.update(old, new);

        let is_autoscaler = |pod: &Arc<Pod>| pod.role == Role::NodeAutoscaler;
        cluster.node_autoscalers += usize::from(new.is_some_and(is_autoscaler));
        cluster.node_autoscalers -= usize::from(old.is_some_and(is_autoscaler));

        let is_surged = |pod: &Arc<Pod>| pod.surge_record().is_some() && pod.deletion.is_none();
        if new.is_some_and(is_surged) {
            cluster.surged_pods.insert(key.clone(), Arc::clone(&self));
        } else if old.is_some_and(is_surged) {
            cluster.surged_pods.remove(key);
        }

        let is_unready = |pod: &Arc<Pod>| pod.is_live() && !pod.is_serving();
        if new.is_some_and(is_unready) {
            cluster.unready_pods.insert(key.clone(), Arc::clone(&self));
        } else if old.is_some_and(is_unready) {
            cluster.unready_pods.remove(key);
        }

        let serves = new.is_some_and(|pod| pod.is_serving());
        if old.is_some_and(|pod| pod.is_serving()) != serves
            && let Some(changes) = &mut cluster.serving_changes
        {
            changes.push((Arc::clone(&self), serves));
        }
    }
}

impl Kind for Pdb {
    fn store(self: Arc<Self>, cluster: &mut ClusterState, exists: bool) {
        cluster.change_namespace(&self.key.namespace, |namespace| {
            let old = if exists {
                namespace
                    .pdbs
                    .insert(self.key.name.clone(), Arc::clone(&self))
            } else {
                namespace.pdbs.remove(&self.key.name)
            };
            // Most changes are to the status.
            let selects_as_before = exists && old.is_some_and(|old| old.selector == self.selector);
            if !selects_as_before {
                namespace.forget_matches();
            }
        });
    }
}

impl Kind for Service {
    fn store(self: Arc<Self>, cluster: &mut ClusterState, exists: bool) {
        cluster.change_namespace(&self.key.namespace, |namespace| {
            if exists {
                namespace
                    .services
                    .insert(self.key.name.clone(), Arc::clone(&self));
            } else {
                namespace.services.remove(&self.key.name);
            }
            namespace.forget_matches();
        });
    }
}

impl Kind for ResourceQuota {
    fn store(self: Arc<Self>, cluster: &mut ClusterState, exists: bool) {
        cluster.change_namespace(&self.key.namespace, |namespace| {
            if exists {
                namespace
                    .quotas
                    .insert(self.key.name.clone(), Arc::clone(&self));
            } else {
                namespace.quotas.remove(&self.key.name);
            }
        });
    }
}

impl Kind for NetworkPolicy {
    fn store(self: Arc<Self>, cluster: &mut ClusterState, exists: bool) {
        let mattered = cluster.network_policies.remove(&self.key).is_some();
        let matters = exists && self.mentions_hash();
        if matters {
            cluster.network_policies.insert(self.key.clone(), self);
        }
        // A policy's peers may be in any namespace.
        if mattered || matters {
            let revision = cluster.next_revision();
            for namespace in cluster.namespaces.values_mut() {
                namespace.revision = revision;
                namespace.forget_matches();
            }
        }
    }
}

impl Kind for Deployment {
    fn store(self: Arc<Self>, cluster: &mut ClusterState, exists: bool) {
        cluster.store_workload(&self.0, exists);
    }
}

impl Kind for ReplicaSet {
    fn store(self: Arc<Self>, cluster: &mut ClusterState, exists: bool) {
        cluster.store_workload(&self.0, exists);
    }
}

impl Kind for StatefulSet {
    fn store(self: Arc<Self>, cluster: &mut ClusterState, exists: bool) {
        cluster.store_workload(&self.0, exists);
    }
}

impl Kind for BatchJob {
    fn store(self: Arc<Self>, cluster: &mut ClusterState, exists: bool) {
        cluster.note_change_in(&self.key.namespace);
        if exists {
            cluster.jobs.insert(self.uid.clone(), self);
        } else {
            cluster.jobs.remove(&self.uid);
        }
    }
}

impl Kind for Claim {
    fn store(self: Arc<Self>, cluster: &mut ClusterState, exists: bool) {
        cluster.note_change_in(&self.key.namespace);
        cluster.storage.store_claim(self, exists);
    }
}

impl Kind for Volume {
    fn store(self: Arc<Self>, cluster: &mut ClusterState, exists: bool) {
        cluster.storage.store_volume(self, exists);
    }
}

impl Kind for Attachment {
    fn store(self: Arc<Self>, cluster: &mut ClusterState, exists: bool) {
        cluster.storage.store_attachment(self, exists);
    }
}

impl Kind for Webhooks {
    fn store(self: Arc<Self>, cluster: &mut ClusterState, exists: bool) {
        if exists {
            cluster.webhooks.insert(self.uid.clone(), self);
        } else {
            cluster.webhooks.remove(&self.uid);
        }
    }
}

impl Kind for Lease {
    fn store(self: Arc<Self>, cluster: &mut ClusterState, exists: bool) {
        if exists {
            cluster.leases.insert(self.name.clone(), self);
        } else {
            cluster.leases.remove(&self.name);
        }
    }
}
