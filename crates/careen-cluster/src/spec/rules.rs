//! What the schema cannot say: rules that span fields, and those for a change.

use ipnet::Ipv4Net;

use super::{
    Cluster, NodePool, ProviderName, Role, Spec, Strategy, problem::Problem, values::Secret,
};
use crate::{constants::LARGEST_SECRET, manifest};

/// Kubernetes supports no more.
const MOST_NODES: u32 = 5000;
const MOST_POOLS: usize = 100;
const NODE_PREFIX: u8 = 24;
/// A reply with the manifest must fit the 4 MiB that gRPC clients take.
const LARGEST_MANIFEST: usize = 3 << 20;

pub(super) fn check(cluster: &Cluster) -> Vec<Problem> {
    let spec = &cluster.spec;
    let mut problems = Vec::new();
    for (path, name) in [
        ("metadata.name", &cluster.metadata.name),
        ("spec.group", &spec.group),
    ] {
        if !is_valid_name(name) {
            let rule = "expected up to 63 letters, digits, dots, hyphens and underscores, the first a letter or a digit";
            problems.push(Problem::at(path, rule));
        }
    }
    check_contents(spec, &mut problems);
    if let Some(key) = &spec.ssh_public_key
        && key.expose().contains("PRIVATE KEY")
    {
        problems.push(Problem::at(
            "spec.sshPublicKey",
            "this is a private key; give the public one",
        ));
    }
    // An imported cluster's pools and ranges only describe what exists.
    if spec.provider != ProviderName::Imported {
        check_pools(&spec.node_pools, &mut problems);
        check_ranges(spec, &mut problems);
    }
    for (index, pool) in spec.node_pools.iter().enumerate() {
        if !pool.hosts.is_empty() && spec.provider != ProviderName::Ssh {
            problems.push(Problem::at(
                format!("spec.nodePools[{index}].hosts"),
                "only `provider: ssh` takes hosts",
            ));
        }
    }
    if spec.network.cni_manifest.is_some() && matches!(&*spec.network.cni, "bridge" | "none") {
        problems.push(Problem::at(
            "spec.network.cniManifest",
            "give it a name of its own in spec.network.cni",
        ));
    }
    if spec.csi_manifest.is_some() && spec.csi == "none" {
        problems.push(Problem::at(
            "spec.csiManifest",
            "give it a name of its own in spec.csi",
        ));
    }
    problems
}

fn is_valid_name(name: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_');
    name.len() <= 63
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(is_allowed)
}

fn check_contents(spec: &Spec, problems: &mut Vec<Problem>) {
    let mut refuse =
        |field: &str, message: String| problems.push(Problem::at(format!("spec.{field}"), message));
    match spec.deployment_manifest.as_ref().map(Secret::expose) {
        Some(text) if text.len() > LARGEST_MANIFEST => refuse(
            "deploymentManifest",
            format!("it is larger than {} MiB", LARGEST_MANIFEST >> 20),
        ),
        Some(text) if let Err(why) = manifest::parse(text) => refuse("deploymentManifest", why),
        _ => {}
    }
    for (field, manifest) in [
        ("network.cniManifest", &spec.network.cni_manifest),
        ("csiManifest", &spec.csi_manifest),
    ] {
        if spec.management_strategy == Strategy::Pivoted
            && manifest
                .as_ref()
                .is_some_and(|it| it.expose().len() > LARGEST_SECRET)
        {
            refuse(
                field,
                format!("in a Pivoted cluster it must fit a Secret, of {LARGEST_SECRET} bytes"),
            );
        }
    }
    let Some(config) = &spec.capi_config else {
        return;
    };
    let authority = config
        .configuration_endpoint
        .as_ref()
        .and_then(|url| url.split_once("://")?.1.split('/').next());
    if authority.is_some_and(|authority| authority.contains('@')) {
        refuse(
            "capiConfig.configurationEndpoint",
            "it is shown to anyone, so it may not hold a login".into(),
        );
    }
    if !config
        .variables
        .keys()
        .all(|name| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'))
    {
        refuse(
            "capiConfig.variables",
            "a name has only letters, digits and underscores".into(),
        );
    }
}

fn node_count(pools: &[NodePool]) -> u32 {
    pools
        .iter()
        .filter(|pool| pool.role.is_node())
        .fold(0, |sum, pool| sum.saturating_add(pool.replicas))
}

fn check_pools(pools: &[NodePool], problems: &mut Vec<Problem>) {
    for (index, pool) in pools.iter().enumerate().take(MOST_POOLS) {
        let mut refuse = |field: &str, message: &str| {
            problems.push(Problem::at(
                format!("spec.nodePools[{index}].{field}"),
                message,
            ))
        };
        let name = &pool.name;
        let earlier = &pools[..index];
        let is_plain = name
            .chars()
            .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
        if matches!(pool.role, Role::ControlPlane | Role::LoadBalancer)
            && earlier.iter().any(|other| other.role == pool.role)
        {
            refuse(
                "type",
                &format!("a cluster has only one {:?} pool", pool.role),
            );
        } else if !is_plain || name.len() > 40 || name.starts_with('-') || name.ends_with('-') {
            refuse(
                "name",
                "expected up to 40 lower-case letters and digits, with hyphens between them",
            );
        } else if earlier.iter().any(|other| other.name == *name) {
            refuse("name", &format!("there is a pool named {name} already"));
        }
        if pool.role == Role::ControlPlane && ![1, 3, 5].contains(&pool.replicas) {
            refuse(
                "replicas",
                "a control plane has 1, 3 or 5 members: an even number survives no more failures than one fewer",
            );
        }
    }
    let mut refuse = |message: String| problems.push(Problem::at("spec.nodePools", message));
    if pools.len() > MOST_POOLS {
        refuse(format!("there are more than {MOST_POOLS} pools"));
    } else if !pools.iter().any(|pool| pool.role == Role::ControlPlane) {
        refuse("one pool must have the type ControlPlane; add `- {type: ControlPlane}`".into());
    } else if node_count(pools) > MOST_NODES {
        refuse(format!(
            "that is {} nodes, and Kubernetes supports {MOST_NODES}",
            node_count(pools)
        ));
    }
}

fn check_ranges(spec: &Spec, problems: &mut Vec<Problem>) {
    let network = &spec.network;
    let mut refuse = |field: &str, message: String| {
        problems.push(Problem::at(format!("spec.network.{field}"), message))
    };
    let mut ranges = vec![
        ("podCidr", network.pod_cidr),
        ("clusterCidr", network.cluster_cidr),
    ];
    if let Some(range) = network.control_plane_cidr {
        ranges.push(("controlPlaneCidr", range));
    }
    for (index, (field, range)) in ranges.iter().enumerate() {
        for (other, its_range) in &ranges[..index] {
            if its_range.contains(range) || range.contains(its_range) {
                refuse(
                    field,
                    format!("{range} overlaps {other}, which is {its_range}"),
                );
            }
        }
        let has_vip = network
            .load_balancer_vip
            .is_some_and(|address| range.contains(&address));
        if has_vip && *field != "controlPlaneCidr" {
            refuse(
                "loadBalancerVip",
                format!("it lies in {field}, which is {range}"),
            );
        }
    }
    // The bounds are those of the API server.
    if !(12..=28).contains(&network.cluster_cidr.prefix_len()) {
        refuse("clusterCidr", "expected a range from /12 to /28".into());
    }
    if let Err(message) = check_pod_range(network.pod_cidr, node_count(&spec.node_pools)) {
        refuse("podCidr", message);
    }
}

/// Each node takes a subnet of the pods' range.
fn check_pod_range(range: Ipv4Net, nodes: u32) -> Result<(), String> {
    let node_bits = NODE_PREFIX.saturating_sub(range.prefix_len());
    // The bounds are those of the controller manager.
    if !(1..=16).contains(&node_bits) {
        return Err("expected a range from /8 to /23".into());
    }
    // One subnet stays spare, because a replacement joins before the old node has gone.
    let room = (1 << node_bits) - 1;
    if nodes > room && nodes <= MOST_NODES {
        let wanted = u32::from(NODE_PREFIX) - (nodes + 1).next_power_of_two().ilog2();
        return Err(format!(
            "{range} has room for {room} nodes and a spare; {nodes} need a /{wanted}"
        ));
    }
    Ok(())
}

impl Spec {
    /// Finds the fields that differ from `stored`, but may not change once the cluster exists.
    pub(crate) fn check_change_from(&self, stored: &Self) -> Vec<Problem> {
        let network = &stored.network;
        let mut immutable = vec![
            ("provider", stored.provider.to_string()),
            ("network.podCidr", network.pod_cidr.to_string()),
            ("network.clusterCidr", network.cluster_cidr.to_string()),
        ];
        let mut problems = Vec::new();
        if stored.provider.is_real() {
            immutable.extend([
                (
                    "network.controlPlaneCidr",
                    shown(&network.control_plane_cidr),
                ),
                ("network.loadBalancerVip", shown(&network.load_balancer_vip)),
                ("network.virtualNetwork", shown(&network.virtual_network)),
            ]);
            // A manifest may change, but the pods' addresses come either from careen or from a
            // plugin.
            if network.is_built_in() || self.network.is_built_in() {
                immutable.push(("network.cni", network.cni.clone()));
            }
            if self.has_load_balancer() != stored.has_load_balancer() {
                problems.push(Problem::at(
                    "spec.nodePools",
                    "a LoadBalancer pool can be scaled, but neither added nor removed",
                ));
            }
        }
        let changed = self.differences(stored);
        for (field, value) in immutable {
            if changed.iter().any(|it| it == field) {
                let message = format!("it is {value}, and cannot change");
                problems.push(Problem::at(format!("spec.{field}"), message));
            }
        }
        problems
    }
}

fn shown(value: &Option<impl ToString>) -> String {
    match value {
        Some(value) => value.to_string(),
        None => "not set".into(),
    }
}
