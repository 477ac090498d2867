//! Nodes that a roll must not take.

use serde_json::json;

use crate::harness::{CAREEN, Pool, Running};

#[tokio::test]
async fn etcd_nodes_and_virtual_nodes_are_left_out_and_named() {
    let pool = Pool::new("roles", "aaa").await;
    pool.patch_node(0, json!({ "metadata": { "labels": { "eks.amazonaws.com/compute-type": "fargate" } } })).await;
    pool.patch_node(1, json!({ "metadata": { "labels": { "node-role.kubernetes.io/etcd": "true" } } })).await;
    let plan = pool.run("plan POOL -o json").await.exits(0).json();
    assert_eq!([&plan["virtualNodes"], &plan["leftOut"]], [&json!(["roles-n0"]), &json!(["roles-n1"])]);
    pool.roll("POOL", Pool::NOTE).await.exits(0).says("leaves out virtual nodes: roles-n0");
    assert_eq!(pool.acted(), [2]);
    // Other tests roll control planes on this cluster, and would count it as a member.
    pool.patch_node(1, json!({ "metadata": { "labels": null } })).await;
}

#[tokio::test]
async fn a_node_that_an_autoscaler_taints_in_mid_roll_counts_as_out() {
    let pool = Pool::new("scaledown", "aaa").await;
    let mut roll = pool.start_roll("POOL", Pool::HOLD);
    pool.until_acted(1).await;
    let taint = json!({ "key": "ToBeDeletedByClusterAutoscaler", "value": "1", "effect": "NoSchedule" });
    pool.patch_node(2, json!({ "spec": { "taints": [taint] } })).await;
    pool.touch("go");
    roll.says("the limit is 1, and out already: scaledown-n2").await;
    assert_eq!(pool.acted(), [0]);
    pool.delete(careen_kube::Resource::NODES, &pool.node(2)).await;
    assert_eq!(roll.finish().await.exits(0).results(), ["done", "done", "gone"]);
}

#[tokio::test]
async fn a_machine_with_a_local_volume_is_not_destroyed_even_if_no_pod_uses_it() {
    let pool = Pool::new("localpv", "a").await;
    let term = json!({ "matchExpressions": [{ "key": "kubernetes.io/hostname", "operator": "In", "values": [pool.node(0)] }] });
    let (modes, size) = (json!(["ReadWriteOnce"]), json!({ "storage": "1Gi" }));
    pool.apply([
        json!({ "apiVersion": "v1", "kind": "PersistentVolume", "metadata": { "name": "localpv" }, "spec": {
            "local": { "path": "/data" }, "nodeAffinity": { "required": { "nodeSelectorTerms": [term] } },
            "accessModes": modes, "capacity": size, "claimRef": { "namespace": "localpv", "name": "data" },
        }}),
        json!({ "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": { "namespace": "localpv", "name": "data" }, "spec": {
            "volumeName": "localpv", "accessModes": modes, "resources": { "requests": size },
        }}),
    ])
    .await;

    let loss = "the data of claim localpv/data would be destroyed with localpv-n0";
    pool.run("snapshot it.json").await.exits(0);
    for source in ["", "--from it.json"] {
        pool.run(&format!("plan N0 --expect replacement {source}")).await.exits(3).says(loss);
        pool.run(&format!("plan N0 --replace --delete-local-volumes {source}")).await.exits(0);
    }
    pool.roll("N0 --expect replacement", Pool::NOTE).await.exits(3).says(loss);
    pool.run("abort").await.exits(0);

    let (read, write) = (&["list", "watch"][..], &["list", "watch", "create", "patch", "delete"][..]);
    pool.grant(&[
        ("", "nodes", write),
        ("", "pods", read),
        ("", "pods/eviction", write),
        ("policy", "poddisruptionbudgets", read),
        ("coordination.k8s.io", "leases", write),
    ])
    .await;
    pool.roll("N0 --expect replacement --as localpv", Pool::NOTE).await.exits(1).says("list persistentvolumes");
    assert_eq!(pool.acted(), [0; 0]);
    pool.roll("N0 --as localpv", Pool::NOTE).await.exits(0).says("does not wait for Jobs");
}

#[tokio::test]
async fn a_gate_that_hangs_is_named() {
    let pool = Pool::new("hung-gate", "a").await;
    let mut command = pool.command(CAREEN);
    command.args(pool.words("roll N0 --yes --exec true --node-timeout 2s -o json")).args(["--gate", "sleep 600"]);
    let report = Running::start(&mut command).finish().await.exits(3).json();
    assert_eq!(report["nodes"][0]["blockers"][0]["kind"], "gate");
}
