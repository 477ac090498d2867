//! Nodes that a roll must not take.

use careen_kube::Resource;
use careen_sandbox::local_volume;
use serde_json::json;

use crate::harness::{CAREEN, Pool, Running, eventually};

#[tokio::test]
async fn virtual_nodes_are_left_out_and_named() {
    let pool = Pool::new("fargate", "aa").await;
    pool.patch_node(
        0,
        json!({ "metadata": { "labels": { "eks.amazonaws.com/compute-type": "fargate" } } }),
    )
    .await;
    let plan = pool.run("plan POOL -o json").await.exits(0).json();
    assert_eq!(
        [&plan["virtualNodes"], &plan["leftOut"]],
        [&json!(["fargate-n0"]), &json!([])]
    );
    pool.roll("POOL", Pool::NOTE)
        .await
        .exits(0)
        .says("leaves out virtual nodes: fargate-n0");
    assert_eq!(pool.acted(), [1]);
}

#[tokio::test]
async fn a_node_that_is_silent_after_its_action_holds_the_roll_though_it_is_still_ready() {
    let pool = Pool::new("silent", "aa").await;
    let renewal = || json!({ "renewTime": format!("{:.6}", jiff::Timestamp::now()) });
    let metadata = json!({ "namespace": "kube-node-lease", "name": pool.node(0) });
    pool.apply([
        json!({ "apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": renewal() }),
    ])
    .await;
    let halted = pool
        .roll("POOL --health-timeout 5s", Pool::NOTE)
        .await
        .exits(1);
    assert_eq!(
        halted
            .says("has sent no heartbeat since the action")
            .results(),
        ["failed", "leftOver"]
    );

    let mut roll = pool.start_roll("POOL", Pool::NOTE);
    eventually("the roll ends", async || {
        pool.patch(
            Resource::LEASES.in_namespace("kube-node-lease"),
            &pool.node(0),
            json!({ "spec": renewal() }),
        )
        .await;
        roll.has_ended()
    })
    .await;
    roll.finish().await.exits(0);
}

#[tokio::test]
async fn a_node_that_an_autoscaler_taints_in_mid_roll_counts_as_out() {
    let pool = Pool::new("scaledown", "aaa").await;
    let mut roll = pool.start_roll("POOL", Pool::HOLD);
    pool.until_acted(1).await;
    let taint =
        json!({ "key": "ToBeDeletedByClusterAutoscaler", "value": "1", "effect": "NoSchedule" });
    pool.patch_node(2, json!({ "spec": { "taints": [taint] } }))
        .await;
    pool.touch("go");
    roll.says("the limit is 1, and out already: scaledown-n2")
        .await;
    assert_eq!(pool.acted(), [0]);
    pool.delete(Resource::NODES, &pool.node(2)).await;
    assert_eq!(
        roll.finish().await.exits(0).results(),
        ["done", "done", "gone"]
    );
}

#[tokio::test]
async fn a_machine_with_a_local_volume_is_not_destroyed_even_if_no_pod_uses_it() {
    let pool = Pool::new("localpv", "a").await;
    pool.apply(local_volume(&pool.name, &pool.node(0))).await;

    let loss = "the data of claim localpv/data would be destroyed with localpv-n0";
    pool.run("snapshot it.json").await.exits(0);
    for source in ["", "--from it.json"] {
        pool.run(&format!("plan N0 --expect replacement {source}"))
            .await
            .exits(3)
            .says(loss);
        pool.run(&format!(
            "plan N0 --replace --delete-local-volumes {source}"
        ))
        .await
        .exits(0);
    }
    pool.roll("N0 --expect replacement", Pool::NOTE)
        .await
        .exits(3)
        .says(loss);
    pool.run("abort").await.exits(0);

    let read = &["list", "watch"][..];
    let write = &["list", "watch", "create", "patch", "delete"][..];
    pool.grant(&[
        ("", "nodes", write),
        ("", "pods", read),
        ("", "pods/eviction", write),
        ("policy", "poddisruptionbudgets", read),
        ("coordination.k8s.io", "leases", write),
    ])
    .await;
    pool.roll("N0 --expect replacement --as localpv", Pool::NOTE)
        .await
        .exits(1)
        .says("list persistentvolumes");
    assert_eq!(pool.acted(), [0; 0]);
    pool.roll("N0 --as localpv", Pool::NOTE)
        .await
        .exits(0)
        .says("does not wait for Jobs");
}

#[tokio::test]
async fn a_gate_that_hangs_is_named() {
    let pool = Pool::new("hung-gate", "a").await;
    let mut command = pool.command(CAREEN);
    command
        .args(pool.words("roll N0 --yes --exec true --node-timeout 2s -o json"))
        .args(["--gate", "sleep 600"]);
    let report = Running::start(&mut command).finish().await.exits(3).json();
    assert_eq!(report["nodes"][0]["blockers"][0]["kind"], "gate");
}
