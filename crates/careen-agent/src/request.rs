//! A request's entry to a spec.
//!
//! The Go client leaves some fields out, drops others from what it reads, and sends back the
//! placeholders that it was given. So a field that is empty, or a placeholder, keeps its stored value.

use std::collections::BTreeSet;

use careen_cluster::{
    Cluster, Draft, Error, Key, NodePool, Problem, Problems, ProviderName, Role, Secret,
};
use serde_json::{Value, json};

use crate::wire::{Kubernetes, ManagementStrategyType, NodePoolConfiguration, NodeType, UNSET};

pub(crate) fn invalid(path: &str, message: &str) -> Error {
    Problems(vec![Problem::at(path, message)]).into()
}

fn is_given(text: &str) -> bool {
    !["", UNSET, Secret::REDACTED].contains(&text)
}

/// `path` has its keys joined by dots. Objects that are missing along it are created.
fn set_if_given(document: &mut Value, path: &str, text: &str) {
    if !is_given(text) {
        return;
    }
    let mut field = document;
    for key in path.split('.') {
        field = &mut field[key];
    }
    *field = text.into();
}

impl Kubernetes {
    pub(crate) fn key(&self) -> Key {
        let group = if self.group_name.is_empty() {
            Key::DEFAULT_GROUP
        } else {
            &self.group_name
        };
        Key {
            group: group.to_owned(),
            name: self.name.clone(),
        }
    }

    /// The version of the cluster that the client last read. One that this server never gave out is stale too.
    pub(crate) fn revision(&self) -> Option<u64> {
        let number = &self.status.as_ref()?.version.as_ref()?.number;
        (!number.is_empty()).then(|| number.parse().unwrap_or(0))
    }

    /// The document of a cluster that does not exist yet, before this entry's fields are put in.
    pub(crate) fn blank(&self, provider: ProviderName) -> Result<Value, Error> {
        // The strategy is read only for a new cluster: the Go client says Distinct in every later request, whatever is stored.
        let strategy = ManagementStrategyType::try_from(self.management_strategy);
        let strategy =
            strategy.map_err(|_| invalid("managementStrategy", "expected Pivoted or Distinct"))?;
        let Key { group, name } = self.key();
        Ok(json!({
            "apiVersion": "careen.dev/v1alpha1",
            "kind": "Cluster",
            "metadata": { "name": name },
            "spec": {
                "provider": provider,
                "group": group,
                "managementStrategy": strategy.as_str_name(),
            },
        }))
    }

    pub(crate) fn draft(
        &self,
        mut document: Value,
        stored: Option<&Cluster>,
    ) -> Result<Draft, Error> {
        let spec = &mut document["spec"];
        let version = self.cluster.clone().unwrap_or_default().version;
        let network = self.network.clone().unwrap_or_default();
        let storage = self.storage.clone().unwrap_or_default();
        let compute = self.compute.clone().unwrap_or_default();
        let public_key = compute.public_key.clone().unwrap_or_default();
        let capi = self.capi_config.clone().unwrap_or_default();
        let registry = self.container_registry.clone().unwrap_or_default();
        let manifest = str::from_utf8(&self.deployment_manifest)
            .map_err(|_| invalid("deploymentManifest", "it is not UTF-8"))?;

        let is_moved =
            is_given(&registry.name) && spec["containerRegistry"]["name"] != registry.name;
        if is_moved || self.container_registry == Some(Default::default()) {
            // A stored password is never offered to another registry.
            spec["containerRegistry"] = Value::Null;
        }
        let mut set = |path: &str, text: &str| set_if_given(spec, path, text);
        set("version", &version);
        set("location", &self.location_name);
        set("network.cni", &network.cni);
        set("network.podCidr", &network.pod_cidr);
        set("network.clusterCidr", &network.cluster_cidr);
        set("network.controlPlaneCidr", &network.control_plane_cidr);
        set("network.virtualNetwork", &network.virtualnetwork);
        set("network.loadBalancerVip", &network.load_balancer_vip);
        set("network.loadBalancerMac", &network.load_balancer_mac);
        set("csi", &storage.csi);
        set("cri", &compute.cri);
        set("sshPublicKey", &public_key.key_data);
        set("containerRegistry.name", &registry.name);
        set("containerRegistry.username", &registry.username);
        set("containerRegistry.password", &registry.password);
        set(
            "capiConfig.configurationEndpoint",
            &capi.configuration_endpoint,
        );
        set(
            "capiConfig.coreProviderVersion",
            &capi.core_provider_version,
        );
        set(
            "capiConfig.bootstrapProviderVersion",
            &capi.bootstrap_provider_version,
        );
        set(
            "capiConfig.controlPlaneProviderVersion",
            &capi.control_plane_provider_version,
        );
        set(
            "capiConfig.infrastructureProviderVersion",
            &capi.infrastructure_provider_version,
        );
        set("deploymentManifest", manifest);
        if let Some(tags) = &self.tags {
            spec["tags"] = tags
                .tags
                .iter()
                .map(|tag| (tag.key.clone(), Value::from(&*tag.value)))
                .collect();
        }
        if !compute.node_pools.is_empty() {
            spec["nodePools"] = pools(
                &compute.node_pools,
                stored.map_or(&[], |stored| &stored.spec.node_pools),
            )?;
        }
        Ok(Draft::from_value(document))
    }
}

fn pools(sent: &[NodePoolConfiguration], stored: &[NodePool]) -> Result<Value, Error> {
    const MAX_POOLS: usize = 100;
    if sent.len() > MAX_POOLS {
        return Err(invalid("NodePools", "there are more than 100"));
    }
    let roles = sent
        .iter()
        .map(|pool| match NodeType::try_from(pool.node_type) {
            Ok(NodeType::ControlPlane) => Ok(Role::ControlPlane),
            Ok(NodeType::LinuxWorker) => Ok(Role::LinuxWorker),
            Ok(NodeType::WindowsWorker) => Ok(Role::WindowsWorker),
            Ok(NodeType::LoadBalancer) => Ok(Role::LoadBalancer),
            Err(_) => Err(invalid("NodePools", "one has an unknown NodeType")),
        });
    let roles: Vec<_> = roles.collect::<Result<_, _>>()?;
    let mut matches = vec![None; sent.len()];
    for role in BTreeSet::from_iter(&roles) {
        let indexes: Vec<_> = (0..sent.len())
            .filter(|index| roles[*index] == *role)
            .collect();
        let of_role: Vec<_> = indexes.iter().map(|index| &sent[*index]).collect();
        let candidates = stored.iter().filter(|pool| pool.role == *role).collect();
        for (index, known) in indexes.into_iter().zip(pair(&of_role, candidates)) {
            matches[index] = known.cloned();
        }
    }
    let mut taken = stored.to_vec();
    let mut documents = Vec::new();
    for ((pool, role), known) in sent.iter().zip(roles).zip(matches) {
        let known = known.unwrap_or_else(|| NodePool {
            name: NodePool::free_name(role, &taken),
            role,
            ..NodePool::default()
        });
        let mut document = json!(known);
        document["replicas"] = pool.replicas.into();
        set_if_given(&mut document, "image", &pool.imagereference);
        set_if_given(&mut document, "size", &pool.vm_size);
        documents.push(document);
        taken.push(known);
    }
    Ok(documents.into())
}

/// Pools have no names on the wire, so those of one type go by their position. Where some have come or gone, or they have
/// only changed places, each is the stored one that is most like it.
fn pair<'s>(
    sent: &[&NodePoolConfiguration],
    stored: Vec<&'s NodePool>,
) -> Vec<Option<&'s NodePool>> {
    let mut unmatched = stored.clone();
    let mut matches = vec![None; sent.len()];
    let mut match_by =
        |unmatched: &mut Vec<&'s NodePool>,
         is_like: fn(&NodePoolConfiguration, &NodePool) -> bool| {
            for (pool, found) in sent.iter().zip(&mut matches) {
                if found.is_none()
                    && let Some(index) = unmatched.iter().position(|known| is_like(pool, known))
                {
                    *found = Some(unmatched.remove(index));
                }
            }
        };
    match_by(&mut unmatched, is_unchanged);
    if sent.len() == stored.len() && !unmatched.is_empty() {
        return stored.into_iter().map(Some).collect();
    }
    match_by(&mut unmatched, has_same_machines);
    match_by(&mut unmatched, |_, _| true);
    matches
}

fn has_same_machines(sent: &NodePoolConfiguration, stored: &NodePool) -> bool {
    stored.image == sent.imagereference
        && stored.size.to_string().eq_ignore_ascii_case(&sent.vm_size)
}

fn is_unchanged(sent: &NodePoolConfiguration, stored: &NodePool) -> bool {
    has_same_machines(sent, stored) && i64::from(stored.replicas) == i64::from(sent.replicas)
}
