//! The pod that reboots a node.

use careen_kube::{Client, DeleteOptions, Resource, patiently};
use careen_model::{ClusterState, Key, Node, Reboot, RollSpec};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::{Error, Result};

/// In full, because CRI-O refuses a short name that could mean more than one registry.
const USUAL_IMAGE: &str = "docker.io/library/busybox:1.37";
/// careen's own nodes have this label and this image, and perhaps no way to a registry.
const OWN_NODES: (&str, &str) = ("careen.dev/pool", "localhost/careen/busybox:latest");

/// The boot ID is the guard: whenever this runs again, on a node that has rebooted, it does nothing.
/// A command may fail only because the machine is going down, so the script waits before it says so.
/// The chart's `operator-policy.yaml` admits only this script and the two images above, so change it with them.
fn script() -> String {
    let on_host = r#"read -r id </proc/sys/kernel/random/boot_id && { [ "$id" != "$0" ] || exec sh -c "$1"; }"#;
    format!(
        "nsenter -t 1 -m -u -i -- sh -c '{on_host}' \"$0\" \"$1\" || {{ sleep 10; exit {}; }}",
        Reboot::FAILED
    )
}

fn manifest(node: &Node, name: &str, reboot: &Reboot) -> Value {
    let (label, own_image) = OWN_NODES;
    let image = reboot
        .image
        .as_deref()
        .unwrap_or(if node.labels.contains_key(label) {
            own_image
        } else {
            USUAL_IMAGE
        });
    // The kubelet expands `$(NAME)` in these, and turns `$$` into `$`.
    let words =
        ["sh", "-c", &script(), &node.boot_id, &reboot.command].map(|word| word.replace('$', "$$"));
    json!({
     "metadata": {
      "name": name,
      "labels": { "careen.dev/reboot": "true", "cluster.x-k8s.io/drain": "skip" },
      "ownerReferences": [{ "apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.uid }],
     },
     "spec": {
      "nodeName": node.name,
      "hostPID": true,
      "hostNetwork": true,
      "restartPolicy": "Never",
            "activeDeadlineSeconds": Reboot::LIFETIME.as_secs(),
      // So that it can be deleted while its node is down.
      "terminationGracePeriodSeconds": 0,
      "automountServiceAccountToken": false,
      "tolerations": [{ "operator": "Exists" }],
      "containers": [{
       "name": "reboot", "image": image, "imagePullPolicy": "IfNotPresent", "command": words,
       "securityContext": { "privileged": true, "runAsUser": 0 },
      }],
     },
    })
}

/// Refuses hosts on which the pod could not run its command.
pub(crate) fn check_hosts(cluster: &ClusterState, spec: &RollSpec) -> Result<()> {
    for node in cluster
        .nodes()
        .filter(|node| spec.action.reboot_pod().is_some() && spec.covers(node))
    {
        let name = &node.name;
        if node
            .labels
            .get("kubernetes.io/os")
            .is_some_and(|os| os != "linux")
        {
            return Err(Error::CannotReboot(format!(
                "{name} does not run Linux; leave it out with -l kubernetes.io/os=linux"
            )));
        }
        if spec.wants(node)
            && let Some(system) = node.system_without_a_shell()
        {
            return Err(Error::CannotReboot(format!(
                "{name} runs {system}, which has no shell; reboot it through its API, with --exec and --expect reboot"
            )));
        }
    }
    Ok(())
}

/// Finds out before any node is drained whether the cluster would take such pods.
pub(crate) async fn rehearse(
    client: &Client,
    cluster: &ClusterState,
    spec: &RollSpec,
) -> Result<()> {
    let Some((reboot, node)) = spec
        .action
        .reboot_pod()
        .zip(cluster.nodes().find(|node| spec.covers(node)))
    else {
        return Ok(());
    };
    let pod = manifest(node, "careen-reboot", reboot);
    let pods = Resource::PODS.in_namespace(&spec.roll.namespace);
    let tried = patiently(|| client.create_dry_run(&pods, &pod)).await;
    tried.map_err(|error| {
        Error::CannotReboot(format!(
            "namespace {} refuses a privileged pod: {error}",
            spec.roll.namespace
        ))
    })
}

pub(crate) async fn start(
    client: &Client,
    node: &Node,
    pod: &Key,
    reboot: &Reboot,
) -> careen_kube::Result<()> {
    client
        .create::<IgnoredAny>(
            &Resource::PODS.in_namespace(&pod.namespace),
            &manifest(node, &pod.name, reboot),
        )
        .await
        .map(drop)
}

pub(crate) async fn end(client: &Client, pod: &Key) -> careen_kube::Result<()> {
    match client
        .delete(
            &Resource::PODS.in_namespace(&pod.namespace),
            &pod.name,
            &DeleteOptions::default(),
        )
        .await
    {
        Err(error) if error.is_not_found() => Ok(()),
        result => result,
    }
}
