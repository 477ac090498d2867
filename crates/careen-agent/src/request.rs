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
        // Only here: the Go client says Distinct in every later request, whatever is stored.
        let strategy = ManagementStrategyType::try_from(self.management_strategy);
        let strategy =
            strategy.map_err(|_| invalid("managementStrategy", "expected Pivoted or Distinct"))?;
        let (Key { group, name }, strategy) = (self.key(), strategy.as_str_name());
        let spec = json!({ "provider": provider, "group": group, "managementStrategy": strategy });
        Ok(
            json!({ "apiVersion": "careen.dev/v1alpha1", "kind": "Cluster", "metadata": { "name": name }, "spec": spec }),
        )
    }

    pub(crate) fn draft(
        &self,
        mut document: Value,
        stored: Option<&Cluster>,
    ) -> Result<Draft, Error> {
        let spec = &mut document["spec"];
        let (network, compute) = (
            self.network.clone().unwrap_or_default(),
            self.compute.clone().unwrap_or_default(),
        );
        let (capi, registry) = (
            self.capi_config.clone().unwrap_or_default(),
            self.container_registry.clone().unwrap_or_default(),
        );
        let manifest = str::from_utf8(&self.deployment_manifest)
            .map_err(|_| invalid("deploymentManifest", "it is not UTF-8"))?;

        let is_moved =
            is_given(&registry.name) && spec["containerRegistry"]["name"] != registry.name;
        if is_moved || self.container_registry == Some(Default::default()) {
            // A stored password is never offered to another registry.
            spec["containerRegistry"] = Value::Null;
        }
        let fields: [(&[&str], &str); 20] = [
            (
                &["version"],
                &self.cluster.clone().unwrap_or_default().version,
            ),
            (&["location"], &self.location_name),
            (&["network", "cni"], &network.cni),
            (&["network", "podCidr"], &network.pod_cidr),
            (&["network", "clusterCidr"], &network.cluster_cidr),
            (
                &["network", "controlPlaneCidr"],
                &network.control_plane_cidr,
            ),
            (&["network", "virtualNetwork"], &network.virtualnetwork),
            (&["network", "loadBalancerVip"], &network.load_balancer_vip),
            (&["network", "loadBalancerMac"], &network.load_balancer_mac),
            (&["csi"], &self.storage.clone().unwrap_or_default().csi),
            (&["cri"], &compute.cri),
            (
                &["sshPublicKey"],
                &compute.public_key.clone().unwrap_or_default().key_data,
            ),
            (&["containerRegistry", "name"], &registry.name),
            (&["containerRegistry", "username"], &registry.username),
            (&["containerRegistry", "password"], &registry.password),
            (
                &["capiConfig", "configurationEndpoint"],
                &capi.configuration_endpoint,
            ),
            (
                &["capiConfig", "coreProviderVersion"],
                &capi.core_provider_version,
            ),
            (
                &["capiConfig", "bootstrapProviderVersion"],
                &capi.bootstrap_provider_version,
            ),
            (
                &["capiConfig", "controlPlaneProviderVersion"],
                &capi.control_plane_provider_version,
            ),
            (
                &["capiConfig", "infrastructureProviderVersion"],
                &capi.infrastructure_provider_version,
            ),
        ];
        for (path, text) in fields
            .into_iter()
            .chain([(&["deploymentManifest"][..], manifest)])
            .filter(|(_, text)| is_given(text))
        {
            *path.iter().fold(&mut *spec, |value, key| &mut value[key]) = text.into();
        }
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
    const MOST: usize = 100;
    if sent.len() > MOST {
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
        let known = pair(
            &of_role,
            stored.iter().filter(|pool| pool.role == *role).collect(),
        );
        indexes
            .into_iter()
            .zip(known)
            .for_each(|(index, known)| matches[index] = known.cloned());
    }
    let mut taken = stored.to_vec();
    let documents = sent
        .iter()
        .zip(roles)
        .zip(matches)
        .map(|((pool, role), known)| {
            let known = known.unwrap_or_else(|| NodePool {
                name: NodePool::free_name(role, &taken),
                role,
                ..NodePool::default()
            });
            let mut document = json!(known);
            taken.push(known);
            document["replicas"] = pool.replicas.into();
            for (key, text) in [("image", &pool.imagereference), ("size", &pool.vm_size)]
                .into_iter()
                .filter(|(_, text)| is_given(text))
            {
                document[key] = text.as_str().into();
            }
            document
        });
    Ok(documents.collect())
}

/// Pools have no names on the wire, so those of one type go by their position. Where some have come or gone, or they have
/// only changed places, each is the stored one that is most like it.
fn pair<'s>(
    sent: &[&NodePoolConfiguration],
    stored: Vec<&'s NodePool>,
) -> Vec<Option<&'s NodePool>> {
    let likeness = |pool: &NodePoolConfiguration, known: &NodePool| {
        let has_same_machines = known.image == pool.imagereference
            && known.size.to_string().eq_ignore_ascii_case(&pool.vm_size);
        u8::from(has_same_machines)
            + u8::from(has_same_machines && i64::from(known.replicas) == i64::from(pool.replicas))
    };
    let (mut unmatched, mut matches) = (stored.clone(), vec![None; sent.len()]);
    for least in [2, 1, 0] {
        if least == 1 && sent.len() == stored.len() && !unmatched.is_empty() {
            return stored.into_iter().map(Some).collect();
        }
        for (pool, found) in sent
            .iter()
            .zip(&mut matches)
            .filter(|(_, found)| found.is_none())
        {
            *found = unmatched
                .iter()
                .position(|known| likeness(pool, known) >= least)
                .map(|index| unmatched.remove(index));
        }
    }
    matches
}
