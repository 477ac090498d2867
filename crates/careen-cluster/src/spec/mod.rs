//! The cluster spec. Doc comments on its fields are the descriptions in the JSON Schema.

mod contents;
mod problem;
pub(crate) mod reading;
mod rules;
mod size;
#[cfg(test)]
mod tests;
mod tree;
mod values;
mod walk;

use std::{collections::BTreeMap, fmt, net::Ipv4Addr, time::Duration};

use careen_model::{Limit, PodOptions, RollOptions, none_if_zero, option_text, parse_duration};
use ipnet::Ipv4Net;
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::{
    contents::{CapiConfig, Install},
    problem::{Problem, Problems},
    size::Size,
    values::{Secret, Version},
};
use crate::key::Key;

/// The JSON Schema of a spec file.
pub fn schema() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    settings
        .into_generator()
        .into_root_schema_for::<Cluster>()
        .to_value()
}

// Required fields have a default too, so that the rest of a file can be checked where one is missing.

/// A Kubernetes cluster, for `careen cluster apply`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[schemars(!default)]
pub struct Cluster {
    api_version: ApiVersion,
    kind: Kind,
    pub metadata: Metadata,
    pub spec: Spec,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
enum ApiVersion {
    #[default]
    #[serde(rename = "careen.dev/v1alpha1")]
    V1Alpha1,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
enum Kind {
    #[default]
    Cluster,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(!default)]
pub struct Metadata {
    /// Up to 63 letters, digits, dots, hyphens and underscores.
    pub name: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[schemars(extend("required" = ["version"]))]
pub struct Spec {
    /// Of Kubernetes, such as 1.34 or v1.34.3. Without a patch number, any patch will do.
    #[serde(skip_serializing_if = "Version::is_missing")]
    pub version: Version,
    /// Where the machines come from.
    pub provider: ProviderName,
    /// A name is unique within its group.
    pub group: String,
    /// Where the cluster is, for people and programs to read.
    pub location: Option<String>,
    /// For people and programs to read.
    pub tags: BTreeMap<String, String>,
    pub network: Network,
    /// The storage driver: none, local-path, or the path of a manifest.
    pub csi: String,
    /// The manifest itself, for a spec that cannot name a file. `csi` is then only a name for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub csi_manifest: Option<Secret>,
    /// The container runtime.
    pub cri: String,
    /// Lets its owner in on every node.
    pub ssh_public_key: Option<Secret>,
    /// One of them is the control plane.
    pub node_pools: Vec<NodePool>,
    /// A private registry that the nodes pull from.
    pub container_registry: Option<Registry>,
    /// Kubernetes objects for the cluster to come with. Leaving it out keeps the stored one.
    pub deployment_manifest: Option<Secret>,
    /// Cluster API providers for the cluster to come with.
    pub capi_config: Option<CapiConfig>,
    #[serde(skip_serializing_if = "Install::is_usual")]
    pub install: Install,
    /// Whether the cluster's record lives in the cluster itself (Pivoted) or with its manager (Distinct).
    pub management_strategy: Strategy,
    pub rollout: Rollout,
}

impl Default for Spec {
    fn default() -> Self {
        Self {
            version: Version::default(),
            provider: ProviderName::default(),
            group: Key::DEFAULT_GROUP.into(),
            location: None,
            tags: BTreeMap::new(),
            network: Network::default(),
            csi: "none".into(),
            csi_manifest: None,
            cri: "containerd".into(),
            ssh_public_key: None,
            node_pools: vec![
                NodePool::of(Role::ControlPlane, 1),
                NodePool::of(Role::LinuxWorker, 2),
            ],
            container_registry: None,
            deployment_manifest: None,
            capi_config: None,
            install: Install::default(),
            management_strategy: Strategy::default(),
            rollout: Rollout::default(),
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum ProviderName {
    #[default]
    Sim,
    Local,
    Ssh,
    Imported,
}

impl ProviderName {
    /// Whether machines are processes of one computer, with their data in a state folder.
    pub(crate) fn runs_in_a_folder(self) -> bool {
        matches!(self, Self::Sim | Self::Local)
    }

    /// Whether machines run a kubelet, and are upgraded in place.
    pub(crate) fn is_real(self) -> bool {
        matches!(self, Self::Local | Self::Ssh)
    }
}

impl fmt::Display for ProviderName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// The three ranges are IPv4, and must not overlap.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Network {
    /// The pod network's plugin: bridge, none, flannel, calico, or the path of a manifest.
    pub cni: String,
    /// The manifest itself, for a spec that cannot name a file. `cni` is then only a name for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cni_manifest: Option<Secret>,
    /// The pods' addresses. Each node gets a /24 of it.
    #[schemars(with = "String", extend("format" = "cidr"))]
    pub pod_cidr: Ipv4Net,
    /// The Services' addresses.
    #[schemars(with = "String", extend("format" = "cidr"))]
    pub cluster_cidr: Ipv4Net,
    /// The nodes' addresses.
    #[schemars(with = "Option<String>", extend("format" = "cidr"))]
    pub control_plane_cidr: Option<Ipv4Net>,
    /// The network that the nodes join.
    pub virtual_network: Option<String>,
    /// The address of the load balancer in front of the API servers.
    pub load_balancer_vip: Option<Ipv4Addr>,
    /// The load balancer's hardware address.
    #[schemars(extend("format" = "mac"))]
    pub load_balancer_mac: Option<String>,
}

impl Default for Network {
    fn default() -> Self {
        Self {
            cni: "bridge".into(),
            cni_manifest: None,
            pod_cidr: Ipv4Net::new_assert(Ipv4Addr::new(10, 244, 0, 0), 16),
            cluster_cidr: Ipv4Net::new_assert(Ipv4Addr::new(10, 96, 0, 0), 16),
            control_plane_cidr: None,
            virtual_network: None,
            load_balancer_vip: None,
            load_balancer_mac: None,
        }
    }
}

impl Network {
    pub(crate) fn is_built_in(&self) -> bool {
        self.cni == "bridge"
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NodePool {
    /// Its nodes' names begin with it. By default control-plane, linux, windows or load-balancer, after its type.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// What the pool's machines are for.
    #[serde(rename = "type")]
    pub role: Role,
    /// For the control plane 1, 3 or 5.
    #[schemars(range(max = 5000))]
    pub replicas: u32,
    /// The machines' operating system image.
    pub image: String,
    pub size: Size,
    /// For the provider ssh: each as `ssh` takes it. Without `replicas`, all are used.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<String>,
}

impl Default for NodePool {
    fn default() -> Self {
        Self {
            name: String::new(),
            role: Role::LinuxWorker,
            replicas: 1,
            image: "default".into(),
            size: Size::default(),
            hosts: Vec::new(),
        }
    }
}

impl NodePool {
    /// Chooses an unused name for a pool that comes with none.
    pub fn free_name(role: Role, others: &[Self]) -> String {
        let names = [role.pool_name().to_owned()]
            .into_iter()
            .chain((2..).map(|n| format!("{}-{n}", role.pool_name())));
        names
            .into_iter()
            .find(|name| others.iter().all(|other| other.name != *name))
            .unwrap_or_default()
    }

    pub(crate) fn of(role: Role, replicas: u32) -> Self {
        Self {
            name: role.pool_name().into(),
            role,
            replicas,
            ..Self::default()
        }
    }
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum Role {
    ControlPlane,
    LinuxWorker,
    WindowsWorker,
    LoadBalancer,
}

impl Role {
    pub fn pool_name(self) -> &'static str {
        match self {
            Self::ControlPlane => "control-plane",
            Self::LinuxWorker => "linux",
            Self::WindowsWorker => "windows",
            Self::LoadBalancer => "load-balancer",
        }
    }

    pub(crate) fn is_node(self) -> bool {
        self != Self::LoadBalancer
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(!default)]
pub struct Registry {
    /// Its host, with http:// before it if it has no TLS.
    pub name: String,
    /// The user to log in as.
    pub username: Secret,
    /// That user's password.
    pub password: Secret,
}

impl Registry {
    pub(crate) fn host(&self) -> &str {
        self.name
            .trim_start_matches("https://")
            .trim_start_matches("http://")
            .trim_end_matches('/')
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Strategy {
    #[default]
    Distinct,
    Pivoted,
}

/// How nodes are drained before they go. The fields mean what the flags of `careen roll` do.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Rollout {
    /// How many workers of a pool may be on their way out at once: a number, or a percentage.
    #[schemars(with = "String", extend("type" = ["string", "integer"], "format" = "limit"))]
    pub max_unavailable: Limit,
    /// How long a node may take to empty, such as 30m. 0 is no limit.
    #[schemars(extend("type" = ["string", "integer"], "format" = "time-limit"))]
    node_timeout: String,
    /// Evict even where that takes an app down.
    pub allow_downtime: bool,
    /// Also evict pods that would lose an emptyDir's data.
    pub delete_emptydir_data: bool,
    /// Also remove machines that have local PersistentVolumes, whose data is then lost.
    // These two are written only if they are set, because an installed CRD may lack them.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub delete_local_volumes: bool,
    /// How long pods that run to completion get to finish, such as 10m.
    #[schemars(extend("type" = ["string", "integer"], "format" = "time-limit"))]
    #[schemars(with = "String")]
    #[serde(skip_serializing_if = "Option::is_none")]
    finish_wait: Option<String>,
    /// Also evict pods that no controller would replace.
    pub force: bool,
    /// Also evict pods that ask autoscalers not to disrupt them, and pods whose Job would fail of it.
    pub ignore_holds: bool,
    /// Checks that are not to stop a change.
    pub skip_checks: Vec<Check>,
}

impl Default for Rollout {
    fn default() -> Self {
        let roll = RollOptions::default();
        let pods = PodOptions::default();
        Self {
            max_unavailable: Limit::default(),
            node_timeout: option_text(roll.node_timeout),
            allow_downtime: pods.allow_downtime,
            delete_emptydir_data: pods.delete_emptydir_data,
            delete_local_volumes: roll.delete_local_volumes,
            finish_wait: None,
            force: pods.force,
            ignore_holds: pods.ignore_holds,
            skip_checks: Vec::new(),
        }
    }
}

// The durations were checked when the spec was read.
impl Rollout {
    pub(crate) fn roll_options(&self) -> RollOptions {
        RollOptions {
            max_unavailable: Some(self.max_unavailable),
            node_timeout: parse_duration(&self.node_timeout).unwrap_or_default(),
            delete_local_volumes: self.delete_local_volumes,
            ..RollOptions::default()
        }
    }

    pub(crate) fn pod_options(&self) -> PodOptions {
        let mut options = PodOptions {
            allow_downtime: self.allow_downtime,
            delete_emptydir_data: self.delete_emptydir_data,
            force: self.force,
            ignore_holds: self.ignore_holds,
            ..PodOptions::default()
        };
        if let Some(wait) = &self.finish_wait {
            options.finish_wait = parse_duration(wait).unwrap_or_default();
        }
        options
    }

    pub(crate) fn node_timeout(&self) -> Option<Duration> {
        none_if_zero(self.roll_options().node_timeout)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Check {
    Plan,
    RemovedApis,
    PodSecurityPolicies,
    Network,
}

impl Cluster {
    pub fn key(&self) -> Key {
        Key {
            group: self.spec.group.clone(),
            name: self.metadata.name.clone(),
        }
    }

    /// Returns a copy that is fit to be shown.
    pub(crate) fn redacted(&self) -> Self {
        let mut cluster = self.clone();
        let Spec {
            ssh_public_key,
            deployment_manifest,
            container_registry,
            csi_manifest,
            network,
            capi_config,
            ..
        } = &mut cluster.spec;
        let login = container_registry
            .iter_mut()
            .flat_map(|registry| [&mut registry.username, &mut registry.password]);
        let manifests = deployment_manifest
            .iter_mut()
            .chain(csi_manifest)
            .chain(&mut network.cni_manifest);
        let variables = capi_config
            .iter_mut()
            .flat_map(|config| config.variables.values_mut());
        for secret in login
            .chain(ssh_public_key)
            .chain(manifests)
            .chain(variables)
        {
            *secret = Secret::REDACTED.into();
        }
        cluster
    }
}

impl Spec {
    pub(crate) fn has_load_balancer(&self) -> bool {
        self.node_pools
            .iter()
            .any(|pool| pool.role == Role::LoadBalancer)
    }

    /// The paths, below `spec`, of the fields in which two specs differ.
    pub(crate) fn differences(&self, other: &Self) -> Vec<String> {
        let ours = serde_json::json!(self);
        let theirs = serde_json::json!(other);
        let in_map = |ours: &Value, theirs: &Value| -> Vec<String> {
            let ours = ours.as_object().cloned().unwrap_or_default();
            let theirs = theirs.as_object().cloned().unwrap_or_default();
            let keys = ours
                .keys()
                .chain(theirs.keys().filter(|key| !ours.contains_key(*key)));
            keys.filter(|key| ours.get(*key) != theirs.get(*key))
                .cloned()
                .collect()
        };
        let expand = |field: String| match field.as_str() {
            "network" => in_map(&ours["network"], &theirs["network"])
                .iter()
                .map(|key| format!("network.{key}"))
                .collect(),
            _ => vec![field],
        };
        in_map(&ours, &theirs)
            .into_iter()
            .flat_map(expand)
            .collect()
    }
}
