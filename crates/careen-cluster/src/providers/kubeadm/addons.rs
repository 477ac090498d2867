//! What careen keeps inside the cluster: DNS and kube-proxy, kubeadm's ConfigMap, and the manifests
//! of `cni` and `csi`.

use careen_kube::{Client, DeleteOptions, Resource, Selectors, patiently};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{
    command::HostCommand, config::COREFILE, host::Host, images::REPOSITORY, software::binaries_of,
};
use crate::{
    error::{Doing, Result},
    spec::{Problem, Secret, Spec, Version},
};

/// The field, name and URL of each manifest that a spec can name. A member downloads it.
const KNOWN: [(&str, &str, &str); 3] = [
    (
        "network.cni",
        "flannel",
        "https://github.com/flannel-io/flannel/releases/download/v0.27.4/kube-flannel.yml",
    ),
    (
        "network.cni",
        "calico",
        "https://raw.githubusercontent.com/projectcalico/calico/v3.31.0/manifests/calico.yaml",
    ),
    (
        "csi",
        "local-path",
        "https://raw.githubusercontent.com/rancher/local-path-provisioner/v0.0.32/deploy/local-path-storage.yaml",
    ),
];

fn wanted(spec: &Spec) -> impl Iterator<Item = (&'static str, &str, Option<&Secret>)> {
    let both = [
        ("network.cni", &spec.network.cni, &spec.network.cni_manifest),
        ("csi", &spec.csi, &spec.csi_manifest),
    ];
    let both = both
        .into_iter()
        .map(|(field, name, manifest)| (field, name.as_str(), manifest.as_ref()));
    both.filter(|(field, name, _)| {
        !matches!((*field, *name), (_, "none") | ("network.cni", "bridge"))
    })
}

fn url_of(field: &str, name: &str) -> Option<&'static str> {
    KNOWN
        .into_iter()
        .find(|known| (known.0, known.1) == (field, name))
        .map(|(.., url)| url)
}

pub(super) fn review(spec: &Spec) -> Vec<Problem> {
    let unknown = wanted(spec)
        .filter(|(field, name, manifest)| manifest.is_none() && url_of(field, name).is_none());
    let refuse = |(field, ..): (&str, _, _)| {
        let names: Vec<_> = KNOWN
            .iter()
            .filter(|known| known.0 == field)
            .map(|known| known.1)
            .collect();
        let built_in = if field == "csi" { "" } else { "bridge, " };
        Problem::at(
            format!("spec.{field}"),
            format!(
                "expected {built_in}none, {}, or the path of a manifest",
                names.join(", ")
            ),
        )
    };
    let mut problems: Vec<_> = unknown.map(refuse).collect();
    if spec.network.cni == "flannel" && spec.network.pod_cidr != Spec::default().network.pod_cidr {
        problems.push(Problem::at(
            "spec.network.podCidr",
            "flannel's manifest is for 10.244.0.0/16; give the path of one that you have edited",
        ));
    }
    problems
}

pub(super) async fn apply(spec: &Spec, member: &dyn Host, server: &str) -> Result<()> {
    for (field, name, manifest) in wanted(spec) {
        let command = match manifest {
            Some(manifest) => HostCommand::ApplyManifest {
                server,
                text: manifest.expose(),
            },
            None => HostCommand::ApplyUrl {
                server,
                url: url_of(field, name).unwrap_or_default(),
            },
        };
        member.run(command).await?;
    }
    Ok(())
}

pub(super) async fn set_up_dns(api: &Client) -> Result<()> {
    let maps = Resource::CONFIG_MAPS.in_namespace("kube-system");
    let pods = Resource::PODS.in_namespace("kube-system");
    let patch = json!({ "data": { "Corefile": COREFILE } });
    patiently(|| api.patch::<IgnoredAny>(&maps, "coredns", &patch)).await?;
    // A pod that has started already would crash on the old Corefile until the kubelet updates it.
    for pod in api
        .list::<Value>(&pods, &Selectors::default().labels("k8s-app=kube-dns"))
        .await?
    {
        let _ = api
            .delete(
                &pods,
                pod["metadata"]["name"].as_str().unwrap_or_default(),
                &DeleteOptions::default(),
            )
            .await;
    }
    Ok(())
}

/// Brings kube-proxy, CoreDNS and kubeadm's ConfigMap to the members' version. A restore can take
/// them back to an earlier one, whose images the nodes no longer have.
pub(super) async fn follow(api: &Client, version: Version) -> Result<()> {
    let tags = binaries_of(version).await?.image_tags()?;
    for (resource, name) in [
        (Resource::DAEMON_SETS, "kube-proxy"),
        (Resource::DEPLOYMENTS, "coredns"),
    ] {
        let resource = resource.in_namespace("kube-system");
        let ours = format!("{REPOSITORY}/{name}:");
        // The user may have removed it, or given it another image.
        let (Some(tag), Some(_)) = (
            tags.get(name),
            patiently(|| api.find::<IgnoredAny>(&resource, name)).await?,
        ) else {
            continue;
        };
        let set_image = |workload: &mut Value| {
            let image = workload.pointer_mut("/spec/template/spec/containers/0/image");
            if let Some(image) =
                image.filter(|image| image.as_str().is_some_and(|image| image.starts_with(&ours)))
            {
                *image = format!("{ours}{tag}").into();
            }
        };
        patiently(|| api.update(&resource, name, set_image)).await?;
    }
    set_kubeadm_config(api, "/kubernetesVersion", &version.to_string()).await
}

/// Sets a field of the configuration from which kubeadm makes a new member's manifests.
pub(super) async fn set_kubeadm_config(api: &Client, pointer: &str, value: &str) -> Result<()> {
    let maps = Resource::CONFIG_MAPS.in_namespace("kube-system");
    let name = "kubeadm-config";
    let map: Value = patiently(|| api.get(&maps, name)).await?;
    let text = map["data"]["ClusterConfiguration"]
        .as_str()
        .unwrap_or_default();
    let mut config: Value = serde_saphyr::from_str(text).doing("read kubeadm's ConfigMap")?;
    let field = config
        .pointer_mut(pointer)
        .ok_or(format!("it has no {pointer}"))
        .doing("read kubeadm's ConfigMap")?;
    if field == value {
        return Ok(());
    }
    *field = value.into();
    let text = serde_saphyr::to_string(&config).doing("write kubeadm's ConfigMap")?;
    let patch = json!({ "data": { "ClusterConfiguration": text } });
    patiently(|| api.patch::<IgnoredAny>(&maps, name, &patch)).await?;
    Ok(())
}
