//! kubeadm's own configuration. No I/O.

use base64::prelude::{BASE64_STANDARD, Engine};
use semver::Version as EtcdVersion;
use serde_json::{Value, json};

use super::{
    archive::File,
    endpoint::{API_PORT, Endpoint},
    facts::Facts,
    images::REPOSITORY,
    software::etcd_tag,
};
use crate::{
    error::Result,
    machine::Machine,
    spec::{ProviderName, Role, Spec, Version},
};

const KUBEADM: &str = "kubeadm.k8s.io/v1beta4";
const PATCHES: &str = "/etc/careen/patches";
const DISCOVERY: &str = "/etc/careen/discovery.yaml";

/// kubeadm's own Corefile has options that an older CoreDNS refuses.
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

/// kubeadm probes `/livez` and `/readyz`, which an older etcd lacks. Its plain `/health` fails on a
/// full quota or a lost quorum, so as a liveness probe it would have etcd killed during the repair.
fn etcd_patch(version: &EtcdVersion) -> Value {
    let alive = match (version.minor, version.patch) {
        (4, 29..) | (5, 11..) | (6.., _) => return json!({}),
        (5, 3..) => json!({ "httpGet": { "path": "/health?exclude=NOSPACE&serializable=true" } }),
        // These ignore `serializable`.
        _ => json!({ "httpGet": null, "tcpSocket": { "host": "127.0.0.1", "port": 2381 } }),
    };
    let ready = json!({ "httpGet": { "path": "/health?exclude=NOSPACE" } });
    let etcd = json!({
        "name": "etcd",
        "livenessProbe": alive,
        "startupProbe": alive,
        "readinessProbe": ready,
    });
    json!({ "spec": { "containers": [etcd] } })
}

fn documents(documents: &[Value], etcd: Option<&EtcdVersion>) -> Vec<File> {
    vec![
        File::secret(
            "/etc/careen/kubeadm.yaml",
            Vec::from_iter(documents.iter().map(Value::to_string)).join("\n---\n"),
        ),
        File::new(
            format!("{PATCHES}/etcd+strategic.json"),
            etcd.map_or(json!({}), etcd_patch),
        ),
    ]
}

fn registration(spec: &Spec, machine: &Machine, facts: &Facts) -> Result<Value> {
    let mut flags = vec![("node-ip", machine.placement()?.address.to_string())];
    let mut ignored = Vec::new();
    if spec.provider == ProviderName::Local {
        // A kubelet sees the whole machine, so what lies beyond the node's limits is set aside.
        let cpus = facts.cpus().saturating_sub(machine.size.cpus);
        let memory = facts
            .kibibytes()
            .saturating_sub(u64::from(machine.size.gibibytes) << 20);
        flags.extend([
            ("system-reserved", format!("cpu={cpus},memory={memory}Ki")),
            ("oom-score-adj", "0".into()),
        ]);
        ignored = vec!["SystemVerification", "Swap", "NumCPU"];
    }
    Ok(json!({
        "name": machine.name,
        "criSocket": "unix:///run/containerd/containerd.sock",
        "taints": machine.node_settings().taints,
        "imagePullPolicy": "Never",
        "ignorePreflightErrors": ignored,
        "kubeletExtraArgs": Vec::from_iter(flags.into_iter().map(|(name, value)| json!({
            "name": name,
            "value": value,
        }))),
    }))
}

pub(super) fn init(
    spec: &Spec,
    endpoint: &Endpoint,
    machine: &Machine,
    facts: &Facts,
    etcd: &EtcdVersion,
) -> Result<Vec<File>> {
    let network = &spec.network;
    let init = json!({
        "apiVersion": KUBEADM, "kind": "InitConfiguration",
        "bootstrapTokens": [{ "ttl": "1m" }],
        "localAPIEndpoint": { "advertiseAddress": machine.placement()?.address },
        "nodeRegistration": registration(spec, machine, facts)?,
        "patches": { "directory": PATCHES },
    });
    let cluster = json!({
        "apiVersion": KUBEADM, "kind": "ClusterConfiguration",
        "kubernetesVersion": machine.version,
        "imageRepository": REPOSITORY,
        "controlPlaneEndpoint": format!("{}:{API_PORT}", endpoint.address),
        "encryptionAlgorithm": "ECDSA-P256",
        "apiServer": { "certSANs": ["127.0.0.1", "localhost"] },
        // With the built-in network careen gives out the ranges, so that the routes are there
        // before the node is.
        "controllerManager": {
            "extraArgs": [{
                "name": "allocate-node-cidrs",
                "value": (!network.is_built_in()).to_string(),
            }],
        },
        "etcd": { "local": { "imageTag": etcd_tag(etcd) } },
        "networking": {
            "podSubnet": network.pod_cidr.trunc(),
            "serviceSubnet": network.cluster_cidr.trunc(),
        },
    });
    let mut kubelet = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "cgroupDriver": "systemd",
    });
    let mut proxy = json!({
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
    });
    if spec.provider == ProviderName::Local {
        // The disk is the whole machine's.
        kubelet["imageGCHighThresholdPercent"] = 100.into();
        kubelet["evictionHard"] = json!({
            "nodefs.available": "0%",
            "nodefs.inodesFree": "0%",
            "imagefs.available": "0%",
        });
    }
    if facts.is_in_container() {
        proxy["conntrack"] = json!({ "maxPerCore": 0 });
    }
    Ok(documents(&[init, cluster, kubelet, proxy], Some(etcd)))
}

pub(super) fn join(
    spec: &Spec,
    endpoint: &Endpoint,
    machine: &Machine,
    facts: &Facts,
    authority: &str,
    token: &str,
    etcd: Option<&EtcdVersion>,
) -> Result<Vec<File>> {
    let mut join = json!({
        "apiVersion": KUBEADM, "kind": "JoinConfiguration",
        "discovery": { "file": { "kubeConfigPath": DISCOVERY }, "tlsBootstrapToken": token },
        "nodeRegistration": registration(spec, machine, facts)?,
        "patches": { "directory": PATCHES },
    });
    if machine.role == Role::ControlPlane {
        join["controlPlane"] =
            json!({ "localAPIEndpoint": { "advertiseAddress": machine.placement()?.address } });
    }
    let server = format!("https://{}:{API_PORT}", endpoint.address);
    let cluster = json!({
        "server": server,
        "certificate-authority-data": BASE64_STANDARD.encode(authority),
    });
    let discovery = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{ "name": "", "cluster": cluster }],
    });
    Ok(documents(&[join], etcd)
        .into_iter()
        .chain([File::new(DISCOVERY, discovery)])
        .collect())
}

/// etcd has been upgraded already. The job that kubeadm would try needs a node that is open, and
/// the reconciler has checked more.
pub(super) fn upgrade(version: Version) -> String {
    let node = json!({
        "etcdUpgrade": false, "imagePullPolicy": "Never", "patches": { "directory": PATCHES },
        "ignorePreflightErrors": ["CreateJob", "SystemVerification", "CoreDNSUnsupportedPlugins", "CoreDNSMigration"],
    });
    let mut apply = node.clone();
    apply["kubernetesVersion"] = json!(version);
    json!({ "apiVersion": KUBEADM, "kind": "UpgradeConfiguration", "apply": apply, "node": node })
        .to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_etcd_without_livez_has_its_probes_patched_and_none_is_killed_for_a_lost_quorum() {
        let liveness = |version: &str| {
            etcd_patch(&version.parse().unwrap())["spec"]["containers"][0]["livenessProbe"].clone()
        };
        for version in ["3.4.29", "3.5.11", "3.6.0", "3.7.0"] {
            assert_eq!(
                etcd_patch(&version.parse().unwrap()),
                json!({}),
                "{version}"
            );
        }
        assert_eq!(
            liveness("3.5.10")["httpGet"]["path"],
            "/health?exclude=NOSPACE&serializable=true"
        );
        for version in ["3.4.16", "3.5.2"] {
            assert_eq!(liveness(version)["tcpSocket"]["port"], 2381, "{version}");
        }
    }
}
