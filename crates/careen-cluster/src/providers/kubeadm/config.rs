//! kubeadm's own configuration. No I/O.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{
    API_PORT, Endpoint, Facts,
    files::{File, IMAGES},
};
use crate::{ProviderName, Result, Role, Spec, Version, record::Machine};

/// The first whose kubeadm reads this version of its configuration.
pub(super) const OLDEST_MINOR: u32 = 31;
const KUBEADM: &str = "kubeadm.k8s.io/v1beta4";
const PATCHES: &str = "/etc/careen/patches";
const DISCOVERY: &str = "/etc/careen/discovery.yaml";

/// kubeadm's own has options that an older CoreDNS refuses.
pub(super) const COREFILE: &str = ".:53 {
    errors
    health {
        lameduck 5s
    }
    ready
    kubernetes cluster.local in-addr.arpa ip6.arpa {
        pods insecure
        fallthrough in-addr.arpa ip6.arpa
    }
    prometheus :9153
    forward . /etc/resolv.conf
    cache 30
    reload
    loadbalance
}
";

fn documents(documents: &[Value]) -> Vec<File> {
    let probe = json!({ "httpGet": { "path": "/health" } });
    // etcd 3.4 has neither /livez nor /readyz.
    let etcd = json!({ "name": "etcd", "livenessProbe": probe, "readinessProbe": probe, "startupProbe": probe });
    vec![
        File::secret(
            "/etc/careen/kubeadm.yaml",
            Vec::from_iter(documents.iter().map(Value::to_string)).join("\n---\n"),
        ),
        File::new(format!("{PATCHES}/etcd+strategic.json"), json!({ "spec": { "containers": [etcd] } })),
    ]
}

fn registration(spec: &Spec, machine: &Machine, facts: &Facts) -> Result<Value> {
    let mut flags = vec![("node-ip", machine.place()?.address.to_string())];
    let mut ignored = Vec::new();
    if spec.provider == ProviderName::Local {
        // A kubelet sees the whole machine, so what lies beyond the node's limits is set aside.
        let cpus = facts.cpus().saturating_sub(machine.size.cpus);
        let memory = facts.kibibytes().saturating_sub(u64::from(machine.size.gibibytes) << 20);
        flags.extend([("system-reserved", format!("cpu={cpus},memory={memory}Ki")), ("oom-score-adj", "0".into())]);
        ignored = vec!["SystemVerification", "Swap", "NumCPU"];
    }
    Ok(json!({
        "name": machine.name,
        "criSocket": "unix:///run/containerd/containerd.sock",
        "taints": machine.marks().taints,
        "imagePullPolicy": "Never",
        "ignorePreflightErrors": ignored,
        "kubeletExtraArgs": Vec::from_iter(flags.into_iter().map(|(name, value)| json!({ "name": name, "value": value }))),
    }))
}

pub(super) fn init(
    spec: &Spec,
    endpoint: &Endpoint,
    machine: &Machine,
    facts: &Facts,
    etcd_tag: &str,
) -> Result<Vec<File>> {
    let network = &spec.network;
    let init = json!({
        "apiVersion": KUBEADM, "kind": "InitConfiguration",
        "bootstrapTokens": [{ "ttl": "1m" }],
        "localAPIEndpoint": { "advertiseAddress": machine.place()?.address },
        "nodeRegistration": registration(spec, machine, facts)?,
        "patches": { "directory": PATCHES },
    });
    let cluster = json!({
        "apiVersion": KUBEADM, "kind": "ClusterConfiguration",
        "kubernetesVersion": machine.version,
        "imageRepository": IMAGES,
        "controlPlaneEndpoint": format!("{}:{API_PORT}", endpoint.address),
        "encryptionAlgorithm": "ECDSA-P256",
        "apiServer": { "certSANs": ["127.0.0.1", "localhost"] },
        // With the built-in network careen gives out the ranges, so that the routes are there before the node is.
        "controllerManager": { "extraArgs": [{ "name": "allocate-node-cidrs", "value": (!network.is_built_in()).to_string() }] },
        "etcd": { "local": { "imageTag": etcd_tag } },
        "networking": { "podSubnet": network.pod_cidr.trunc(), "serviceSubnet": network.cluster_cidr.trunc() },
    });
    let mut kubelet = json!({ "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration", "cgroupDriver": "systemd" });
    let mut proxy = json!({ "apiVersion": "kubeproxy.config.k8s.io/v1alpha1", "kind": "KubeProxyConfiguration" });
    if spec.provider == ProviderName::Local {
        // The disk, the swap and the size of the connection table are the whole machine's.
        kubelet["failSwapOn"] = false.into();
        kubelet["imageGCHighThresholdPercent"] = 100.into();
        kubelet["evictionHard"] =
            json!({ "nodefs.available": "0%", "nodefs.inodesFree": "0%", "imagefs.available": "0%" });
    }
    if facts.is_in_container() {
        proxy["conntrack"] = json!({ "maxPerCore": 0 });
    }
    Ok(documents(&[init, cluster, kubelet, proxy]))
}

pub(super) fn join(
    spec: &Spec,
    endpoint: &Endpoint,
    machine: &Machine,
    facts: &Facts,
    authority: &str,
    token: &str,
) -> Result<Vec<File>> {
    let mut join = json!({
        "apiVersion": KUBEADM, "kind": "JoinConfiguration",
        "discovery": { "file": { "kubeConfigPath": DISCOVERY }, "tlsBootstrapToken": token },
        "nodeRegistration": registration(spec, machine, facts)?,
        "patches": { "directory": PATCHES },
    });
    if machine.role == Role::ControlPlane {
        join["controlPlane"] = json!({ "localAPIEndpoint": { "advertiseAddress": machine.place()?.address } });
    }
    let server = format!("https://{}:{API_PORT}", endpoint.address);
    let cluster = json!({ "server": server, "certificate-authority-data": BASE64_STANDARD.encode(authority) });
    let discovery = json!({ "apiVersion": "v1", "kind": "Config", "clusters": [{ "name": "", "cluster": cluster }] });
    Ok(documents(&[join]).into_iter().chain([File::new(DISCOVERY, discovery)]).collect())
}

/// etcd stays as it is. The job that kubeadm would try needs a node that is open, and the reconciler has checked more.
pub(super) fn upgrade(version: Version) -> String {
    let node = json!({
        "etcdUpgrade": false, "imagePullPolicy": "Never", "patches": { "directory": PATCHES },
        "ignorePreflightErrors": ["CreateJob", "SystemVerification", "CoreDNSUnsupportedPlugins", "CoreDNSMigration"],
    });
    let mut apply = node.clone();
    apply["kubernetesVersion"] = json!(version);
    json!({ "apiVersion": KUBEADM, "kind": "UpgradeConfiguration", "apply": apply, "node": node }).to_string()
}
