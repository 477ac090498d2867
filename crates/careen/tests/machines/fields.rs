//! The spec's fields take effect.

use std::{fs, process::Command};

use serde_json::{Value, json};

use crate::{
    eventually,
    process::Running,
    programs::{on_path, or_skip},
    rig::{Bay, Rig, make_key, text},
};

const BUSYBOX: &str = "localhost/careen/busybox";
const REGISTRY: &str = "10.88.0.254:5000";
/// The bcrypt hash of `hunter2`.
const LOGINS: &str = "me:$2b$04$careencareencareencareKWAD53bb3ZNJoZ2PyNAh66WLjmuZYPa\n";

#[tokio::test]
#[ignore = "long"]
async fn what_real_machines_cannot_do_is_refused_by_name() {
    let Some(bay) = Bay::take().await else { return };
    let rig = bay.rig(&["1.34"]).await;
    for (provider, hosts) in [("local", json!([])), ("ssh", json!(["a"]))] {
        let pools = json!([{ "type": "ControlPlane", "replicas": 1, "hosts": hosts }, { "type": "WindowsWorker", "replicas": 0 }]);
        let spec = json!({ "version": "1.34", "provider": provider, "cri": "cri-o", "csi": "ceph", "network": { "cni": "weave" }, "nodePools": pools });
        let refusal = rig
            .apply(&spec)
            .await
            .exits(1)
            .says("4 problems")
            .says("not \"cri-o\"")
            .says("which Windows does not have");
        refusal
            .says("expected bridge, none, flannel, calico, or the path")
            .says("expected none, local-path, or the path");
    }
}

fn storage_class(name: &str) -> String {
    json!({ "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": { "name": name }, "provisioner": "stand-in.example" }).to_string()
}

/// Like flannel, it puts its config on each node, and counts on the standard plugins.
fn network_plugin() -> String {
    let bridge = json!({ "type": "bridge", "bridge": "stand-in", "isDefaultGateway": true, "ipam": { "type": "host-local", "subnet": "10.244.9.0/24" } });
    let config = json!({ "cniVersion": "1.0.0", "name": "stand-in", "plugins": [bridge] });
    let script = format!(
        "cd /host; mkdir -p etc/cni/net.d; echo '{config}' >etc/cni/net.d/it.conflist; exec /pause"
    );
    let container = json!({ "name": "it", "image": BUSYBOX, "imagePullPolicy": "Never", "command": ["sh", "-c", script], "volumeMounts": [{ "name": "host", "mountPath": "/host" }] });
    let pod = json!({ "hostNetwork": true, "tolerations": [{ "operator": "Exists" }], "containers": [container], "volumes": [{ "name": "host", "hostPath": { "path": "/" } }] });
    let labels = json!({ "app": "stand-in" });
    let spec = json!({ "selector": { "matchLabels": labels }, "template": { "metadata": { "labels": labels }, "spec": pod } });
    json!({ "apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": { "name": "stand-in", "namespace": "kube-system" }, "spec": spec }).to_string()
}

async fn beside_the_nodes(rig: &Rig, program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = rig.command("nsenter");
    command
        .arg(format!(
            "--net={}",
            rig.namespaces().await.network_namespace().display()
        ))
        .arg(program);
    command
}

async fn lets_in(rig: &Rig, machine: &Value, key: &str) -> bool {
    let mut ssh = beside_the_nodes(rig, "ssh").await;
    ssh.args(
        "-F none -oBatchMode=yes -oStrictHostKeyChecking=accept-new -oUserKnownHostsFile=known -i"
            .split(' '),
    );
    let finished = Running::start(ssh.args([
        key,
        &format!("root@{}", text(&machine["address"])),
        "hostname",
    ]))
    .finish()
    .await;
    finished.stdout.trim() == machine["name"]
}

#[tokio::test]
#[ignore = "long"]
async fn networks_keys_images_and_drivers_take_effect_in_two_clusters_side_by_side() {
    let Some(bay) = Bay::take().await else { return };
    let Some(registry) = or_skip("docker-registry", on_path("docker-registry")) else {
        return;
    };
    let rig = bay.rig(&["1.34"]).await;
    make_key(&rig, "first");
    make_key(&rig, "second");
    rig.write("storage.yaml", storage_class("first"));
    let tree = rig.path("tree");
    assert!(
        Command::new("cp")
            .arg("-a")
            .arg(&bay.tree)
            .arg(&tree)
            .status()
            .unwrap()
            .success()
    );
    fs::write(tree.join("etc/flavour"), "own").unwrap();
    let mut spec = json!({
        "version": "1.34", "provider": "local", "csi": "storage.yaml", "sshPublicKey": { "file": "first.pub" },
        "network": { "podCidr": "10.200.0.0/16", "clusterCidr": "10.201.0.0/24", "controlPlaneCidr": "10.88.0.254/24", "virtualNetwork": "lab" },
        "containerRegistry": { "name": format!("http://{REGISTRY}"), "username": "me", "password": "hunter2" },
        "nodePools": [{ "type": "ControlPlane" }, { "replicas": 1 }],
    });
    rig.create(&spec).await;
    let member = rig.machines("control-plane").await.remove(0);
    let worker = rig.machines("linux").await.remove(0);
    assert_eq!(
        [&member["address"], &worker["address"]],
        ["10.88.0.11", "10.88.0.12"]
    );
    // The name server is on another node, behind a Service.
    let seen = rig
        .in_pod(
            BUSYBOX,
            "hostname -i && nslookup -type=a kubernetes.default.svc.cluster.local",
            json!({}),
        )
        .await;
    assert!(
        seen.starts_with("10.200.1.") && seen.contains("Address: 10.201.0.1\n"),
        "{seen}"
    );
    rig.kubectl("get storageclass first").await;
    assert!(lets_in(&rig, &member, "first").await && lets_in(&rig, &worker, "first").await);

    rig.write("logins", LOGINS);
    let auth = json!({ "htpasswd": { "realm": "lab", "path": "logins" } });
    rig.write(
        "registry.json",
        json!({ "version": "0.1", "storage": { "inmemory": {} }, "http": { "addr": REGISTRY }, "auth": auth })
            .to_string(),
    );
    let mut registry = Running::start(
        beside_the_nodes(&rig, registry)
            .await
            .args(["serve", "registry.json"]),
    );
    registry.says("listening on").await;
    let name = text(&member["name"]);
    let private = format!("{REGISTRY}/private:1");
    let push = format!("ctr -n k8s.io images push --plain-http {private} {BUSYBOX}:latest");
    rig.on(&name, &format!("{push} </dev/null")).await.exits(1);
    rig.on(&name, &push.replace("push", "push --user me:hunter2"))
        .await
        .exits(0);
    assert_eq!(
        rig.in_pod(&private, "echo pulled", json!({})).await,
        "pulled\n"
    );
    assert!(
        !rig.run("cluster get dev -o json")
            .await
            .stdout
            .contains("hunter2")
    );

    let export = format!(
        "ctr -n k8s.io images tag {BUSYBOX}:latest localhost/mine:1 && ctr -n k8s.io images export /mine.tar localhost/mine:1"
    );
    rig.on(&name, &export).await.exits(0);
    let archive = xtask::real::machines_of(&rig.status().await)
        .unwrap()
        .join(&name)
        .join("upper/mine.tar");
    rig.run("cluster load dev storage.yaml")
        .await
        .exits(1)
        .says("is no image archive");
    rig.run(&format!("cluster load dev {}", archive.display()))
        .await
        .exits(0)
        .says("2 nodes");
    assert_eq!(
        rig.in_pod("localhost/mine:1", "echo loaded", json!({}))
            .await,
        "loaded\n"
    );

    // Another tree replaces the worker, and its successor gets the archive too.
    rig.write("storage.yaml", storage_class("second"));
    (spec["sshPublicKey"]["file"], spec["nodePools"][1]["image"]) =
        (json!("second.pub"), json!(tree));
    rig.apply(&spec).await.exits(0);
    let successor = rig.machines("linux").await.remove(0);
    assert_eq!(
        rig.on(&text(&successor["name"]), "cat /etc/flavour")
            .await
            .stdout,
        "own"
    );
    assert_eq!(
        rig.in_pod("localhost/mine:1", "echo loaded", json!({}))
            .await,
        "loaded\n"
    );
    rig.kubectl("get storageclass second").await;
    assert!(lets_in(&rig, &member, "second").await && !lets_in(&rig, &member, "first").await);
    spec["network"]["virtualNetwork"] = "other".into();
    rig.apply(&spec)
        .await
        .exits(1)
        .says("it is lab, and cannot change");

    // To the second cluster, the first one's network is the machine's own, with a bridge to join.
    let mut second = bay.rig(&["1.34"]).await;
    second.network = Some(rig.namespaces().await.network_namespace());
    Running::start(
        second
            .command("ip")
            .args("address add 10.89.0.1/24 dev lab".split(' ')),
    )
    .finish()
    .await
    .exits(0);
    second.write("plugin.yaml", network_plugin());
    let clash = json!({ "version": "1.34", "provider": "local", "network": { "controlPlaneCidr": "10.88.0.254/24", "virtualNetwork": "lab" } });
    second
        .apply(&clash)
        .await
        .exits(1)
        .says("another cluster answers at 10.88.0.10");
    let network =
        json!({ "cni": "none", "controlPlaneCidr": "10.89.0.0/24", "virtualNetwork": "lab" });
    let mut spec = json!({ "version": "1.34", "provider": "local", "network": network, "nodePools": [{ "type": "ControlPlane" }] });
    second.create(&spec).await;
    assert_eq!(second.machines("control-plane").await[0]["ready"], false);
    spec["network"]["cni"] = "./plugin.yaml".into();
    second.apply(&spec).await.exits(0);
    eventually("the node is Ready", async || {
        second.status().await["health"] == "ok"
    })
    .await;
    assert_eq!(
        second.nodes("control-plane").await[0]["spec"]["podCIDR"],
        "10.244.0.0/24"
    );
    let anywhere = json!({ "tolerations": [{ "operator": "Exists" }] });
    assert!(
        second
            .in_pod(BUSYBOX, "hostname -i", anywhere)
            .await
            .starts_with("10.244.9.")
    );
    second
        .on(
            &second.names("control-plane").await[0],
            "busybox nc 10.88.0.254 5000 </dev/null",
        )
        .await
        .exits(0);
    assert_eq!(rig.status().await["health"], "ok");
}
