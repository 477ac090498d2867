//! The labels and taints by which distributions, clouds and autoscalers say what a node is.

use super::{node::Node, pdb::Pdb, pod::Pod};
use crate::Labels;

/// It runs an API server, and etcd too unless the cluster has nodes with the etcd role.
const CONTROL_PLANE_ROLES: [&str; 4] = [
    "node-role.kubernetes.io/control-plane",
    // kubeadm before 1.24, and OpenShift.
    "node-role.kubernetes.io/master",
    // RKE.
    "node-role.kubernetes.io/controlplane",
    "node.kubernetes.io/microk8s-controlplane",
];
/// RKE, RKE2, k3s and kOps.
const ETCD_ROLE: &str = "node-role.kubernetes.io/etcd";
/// OpenShift's third member of etcd, beside two control-plane nodes.
const ARBITER_ROLE: &str = "node-role.kubernetes.io/arbiter";
/// kOps' nodes with an API server and no etcd.
const API_SERVER_ROLE: &str = "node-role.kubernetes.io/api-server";

/// With `None`, any value will do.
const VIRTUAL_NODE_LABELS: [(&str, Option<&str>); 6] = [
    ("eks.amazonaws.com/compute-type", Some("fargate")),
    // AKS virtual nodes, Alibaba's ECI and Admiralty.
    ("type", Some("virtual-kubelet")),
    ("virtual-kubelet.io/provider", None),
    // Tencent's super nodes.
    ("node.kubernetes.io/instance-type", Some("eklet")),
    // Oracle's OKE.
    ("node-role.kubernetes.io/virtual-node", None),
    ("liqo.io/type", Some("virtual-node")),
];
const VIRTUAL_NODE_TAINT: &str = "virtual-kubelet.io/provider";

const REMOVAL_TAINTS: [&str; 7] = [
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/disrupted",
    // Karpenter before 1.0.
    "karpenter.sh/disruption",
    "aws-node-termination-handler/spot-itn",
    "aws-node-termination-handler/asg-lifecycle-termination",
    "cloud.google.com/impending-node-termination",
    "autoscaling.cast.ai/draining",
];

/// On a node that a NodeMaintenance of Medik8s or KubeVirt holds.
const MAINTENANCE_TAINTS: [&str; 2] = ["medik8s.io/drain", "kubevirt.io/drain"];

/// The second is from before Karpenter 0.32.
const KARPENTER_LABELS: [&str; 2] = ["karpenter.sh/nodepool", "karpenter.sh/provisioner-name"];

const OWN_POOL_LABEL: &str = "careen.dev/pool";
/// Only those that stay the same when a pool gets a new image or version.
const POOL_LABELS: [&str; 21] = [
    OWN_POOL_LABEL,
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "karpenter.sh/nodepool",
    "karpenter.sh/provisioner-name",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "agentpool",
    "kops.k8s.io/instancegroup",
    "worker.gardener.cloud/pool",
    "hypershift.openshift.io/nodePool",
    "doks.digitalocean.com/node-pool",
    "lke.linode.com/pool-id",
    "k8s.scaleway.com/pool-name",
    "ibm-cloud.kubernetes.io/worker-pool-name",
    "alibabacloud.com/nodepool-id",
    "vke.vultr.com/node-pool",
    "kubernetes.civo.com/civo-node-pool",
    "node.exoscale.net/nodepool-id",
    "hcloud/node-group",
    // OVHcloud.
    "nodepool",
];

/// How the `osImage` of a host with no shell begins.
const SYSTEMS_WITHOUT_A_SHELL: [&str; 2] = ["Talos", "Bottlerocket"];

/// A part of the control plane that most distributions run as a static pod.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Component {
    Etcd,
    ApiServer,
}

impl Component {
    pub fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
        }
    }

    pub fn is(self, pod: &Pod) -> bool {
        let has = |key: &str, value: &str| pod.labels.get(key).is_some_and(|found| found == value);
        match (self, pod.key.namespace.as_str()) {
            (Self::Etcd, "kube-system") => {
                has("component", "etcd") || has("k8s-app", "etcd-manager-main")
            }
            (Self::Etcd, "openshift-etcd") => has("app", "etcd"),
            (Self::ApiServer, "kube-system") => {
                has("component", "kube-apiserver") || has("k8s-app", "kube-apiserver")
            }
            (Self::ApiServer, "openshift-kube-apiserver") => has("apiserver", "true"),
            _ => false,
        }
    }
}

impl Node {
    fn has_role(&self, label: &str) -> bool {
        self.labels.get(label).is_some_and(|value| value != "false")
    }

    fn has_control_plane_role(&self) -> bool {
        CONTROL_PLANE_ROLES.iter().any(|role| self.has_role(role))
    }

    pub fn has_etcd_role(&self) -> bool {
        self.has_role(ETCD_ROLE)
    }

    /// Whether it has any role in the control plane, etcd's included.
    pub fn is_control_plane(&self) -> bool {
        self.should_run(Component::ApiServer, false) || self.should_run(Component::Etcd, false)
    }

    /// `has_etcd_nodes` says whether any node of the cluster has the etcd role.
    pub fn should_run(&self, component: Component, has_etcd_nodes: bool) -> bool {
        match component {
            Component::ApiServer => self.has_control_plane_role() || self.has_role(API_SERVER_ROLE),
            Component::Etcd => {
                self.has_etcd_role()
                    || self.has_role(ARBITER_ROLE)
                    || (self.has_control_plane_role() && !has_etcd_nodes)
            }
        }
    }

    /// It stands for a service that runs pods, and has no machine to act on.
    pub fn is_virtual(&self) -> bool {
        let has_label = |(key, wanted): &(&str, Option<&str>)| {
            self.labels
                .get(*key)
                .is_some_and(|value| wanted.is_none_or(|wanted| value == wanted))
        };
        VIRTUAL_NODE_LABELS.iter().any(has_label)
            || self.first_taint_of(&[VIRTUAL_NODE_TAINT]).is_some()
    }

    /// The taint by which an autoscaler or a cloud says that it is about to remove the node.
    pub fn removal_taint(&self) -> Option<&'static str> {
        self.first_taint_of(&REMOVAL_TAINTS)
    }

    pub fn is_being_removed(&self) -> bool {
        self.deleting || self.removal_taint().is_some()
    }

    /// The taint by which another tool holds it for maintenance.
    pub fn maintenance_taint(&self) -> Option<&'static str> {
        self.first_taint_of(&MAINTENANCE_TAINTS)
    }

    fn first_taint_of(&self, keys: &[&'static str]) -> Option<&'static str> {
        keys.iter()
            .copied()
            .find(|key| self.taints.iter().any(|taint| taint.key == *key))
    }

    /// The labels that name its pool, and its part in a control plane whose roles are split.
    pub fn pool_labels(&self) -> Labels {
        let keys = POOL_LABELS
            .into_iter()
            .chain([ETCD_ROLE, ARBITER_ROLE, API_SERVER_ROLE]);
        keys.filter_map(|key| Some((key.to_owned(), self.labels.get(key)?.clone())))
            .collect()
    }

    /// Whether it is in a cloud's node pool or a Cluster API group. An autoscaler for such nodes may
    /// run outside the cluster, where careen cannot see it.
    pub fn is_in_a_scalable_pool(&self) -> bool {
        let mut cloud_pools = POOL_LABELS.into_iter().filter(|key| *key != OWN_POOL_LABEL);
        self.machine.is_some() || cloud_pools.any(|key| self.labels.contains_key(key))
    }

    pub fn is_on_aws(&self) -> bool {
        self.provider_id.starts_with("aws://")
    }

    /// The nodes of EKS Auto Mode are Karpenter's too.
    pub fn is_karpenters(&self) -> bool {
        KARPENTER_LABELS
            .iter()
            .any(|key| self.labels.contains_key(*key))
    }

    /// Its operating system, if that is known to have no shell.
    pub fn system_without_a_shell(&self) -> Option<&'static str> {
        SYSTEMS_WITHOUT_A_SHELL
            .into_iter()
            .find(|system| self.os_image.starts_with(system))
    }
}

/// The labels that database operators put on the primary's pod.
const PRIMARY_LABELS: [(&str, &str); 11] = [
    // Zalando's Postgres operator.
    ("spilo-role", "master"),
    ("spilo-role", "primary"),
    ("cnpg.io/instanceRole", "primary"),
    // Crunchy Data's and Percona's Postgres operators.
    ("postgres-operator.crunchydata.com/role", "master"),
    ("postgres-operator.crunchydata.com/role", "primary"),
    // Patroni's default, which StackGres and others keep, and Redis operators.
    ("role", "master"),
    ("role", "primary"),
    ("mysql.oracle.com/cluster-role", "PRIMARY"),
    ("moco.cybozu.com/role", "primary"),
    ("kubedb.com/role", "primary"),
    ("kubeblocks.io/role", "primary"),
];

pub(super) fn are_of_a_primary(labels: &Labels) -> bool {
    let mut known = PRIMARY_LABELS.iter();
    known.any(|(key, value)| labels.get(*key).is_some_and(|found| found == value))
}

/// An operator whose PDB allows no disruption until the operator has seen the drain and prepared for it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PdbOperator {
    pub name: &'static str,
    /// For a database: the label that its instances share. With one instance, the PDB stays as it is.
    pub cluster_label: Option<&'static str>,
}

impl PdbOperator {
    /// Strimzi itself never opens its PDB. This optional part of it does.
    pub const DRAIN_CLEANER: &str = "Strimzi's Drain Cleaner";
    /// How the PDBs begin that Longhorn, Zalando's operator and Rook may make with no owner.
    const UNOWNED_PDBS: [&str; 3] = ["instance-manager-", "postgres-", "rook-ceph-"];

    /// A PDB that a person wrote for the same pods stays as it is.
    pub fn has_made(self, pdb: &Pdb) -> bool {
        pdb.has_owner
            || Self::UNOWNED_PDBS
                .iter()
                .any(|start| pdb.key.name.starts_with(start))
    }
}

impl Pod {
    pub fn is_drain_cleaner(&self) -> bool {
        let mut names = ["app", "app.kubernetes.io/name"]
            .into_iter()
            .filter_map(|key| self.labels.get(key));
        names.any(|name| name == "strimzi-drain-cleaner")
    }

    pub fn pdb_operator(&self) -> Option<PdbOperator> {
        let label = |key: &str| self.labels.get(key).map(String::as_str);
        let (name, cluster_label) = if label("cnpg.io/cluster").is_some() {
            ("CloudNativePG", Some("cnpg.io/cluster"))
        } else if label("spilo-role").is_some() {
            ("Zalando's Postgres operator", Some("cluster-name"))
        } else if label("rook_cluster").is_some() {
            ("Rook", None)
        } else if label("strimzi.io/component-type")
            .is_some_and(|it| it == "kafka" || it == "zookeeper")
        {
            (PdbOperator::DRAIN_CLEANER, None)
        } else if label("kubevirt.io") == Some("virt-launcher") {
            ("KubeVirt", None)
        } else if label("longhorn.io/component") == Some("instance-manager") {
            ("Longhorn", None)
        } else {
            return None;
        };
        Some(PdbOperator {
            name,
            cluster_label,
        })
    }
}

/// Charts name cluster-autoscaler after the cloud, as in `aws-cluster-autoscaler`.
pub(super) fn are_of_a_node_autoscaler(labels: &Labels) -> bool {
    let keys = ["app.kubernetes.io/name", "app", "k8s-app"].into_iter();
    let mut names = keys.filter_map(|key| labels.get(key));
    names.any(|name| name.ends_with("cluster-autoscaler") || name == "karpenter")
}
