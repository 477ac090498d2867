//! What an earlier release has stored is still read and finished.

use std::process::Command;

use careen_bootstrap::Lookup;
use careen_kube::{Resource, Selectors};
use careen_sandbox::{App, Sandbox};
use serde_json::{Value, json};

use crate::harness::{CAREEN, Pool, Running, eventually, items, name_of, new_sandbox};

const KILLED_ROLL: &str = include_str!("../fixtures/killed_roll_version_1.json");
const SNAPSHOT: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/tests/fixtures/snapshot_version_1.json"
);
/// The roll's name comes from its action and its selection, so both must be as they were.
const ACTION: &str = r#"echo "$CAREEN_NODE" >> acted"#;
const POOL: &str = "stored";

fn objects_in(list: &str) -> Vec<Value> {
    items(&serde_json::from_str::<Value>(list).unwrap()["items"])
        .into_iter()
        .cloned()
        .collect()
}

/// The fixture, with the UIDs, the hash and the creation time of the pool's own objects.
async fn killed_roll_for(pool: &Pool) -> Vec<Value> {
    let text = |object: &Value, pointer: &str| {
        object
            .pointer(pointer)
            .and_then(Value::as_str)
            .unwrap()
            .to_owned()
    };
    let nodes = pool.nodes().await;
    let newest_node = nodes
        .iter()
        .map(|node| text(node, "/metadata/creationTimestamp"))
        .max()
        .unwrap();
    let only = async |resource| -> Value {
        pool.client
            .list(&pool.here(resource), &Selectors::default())
            .await
            .unwrap()
            .remove(0)
    };

    // Its times must be past, whatever today's date is.
    let mut list = KILLED_ROLL.replace("2026-12-29T", "2020-12-29T");
    for stored in objects_in(&list) {
        let live = match stored["kind"].as_str().unwrap() {
            "Node" => {
                list = list.replace(&text(&stored, "/metadata/creationTimestamp"), &newest_node);
                nodes
                    .iter()
                    .find(|node| name_of(node) == name_of(&stored))
                    .unwrap()
                    .clone()
            }
            "ReplicaSet" => {
                let live = only(Resource::REPLICA_SETS).await;
                let hash = "/metadata/labels/pod-template-hash";
                list = list.replace(&text(&stored, hash), &text(&live, hash));
                live
            }
            "Deployment" => only(Resource::DEPLOYMENTS).await,
            _ => continue,
        };
        list = list.replace(
            &text(&stored, "/metadata/uid"),
            &text(&live, "/metadata/uid"),
        );
    }
    objects_in(&list)
}

/// On a control plane of its own, because any other test's run would clean up the detached pod.
async fn restore_killed_roll() -> (Sandbox, Pool) {
    let sandbox = new_sandbox(Lookup::DEFAULT_VERSION).await;
    let pool = Pool::on(&sandbox, POOL, "aaa").await;
    pool.deploy_on(
        1,
        [App::deployment("web", 1).with_budget(json!({ "minAvailable": 1 }))],
    )
    .await;
    let pod = pool.pods_on(1).await.remove(0);
    for stored in killed_roll_for(&pool).await {
        let mut metadata = stored["metadata"].clone();
        match stored["kind"].as_str().unwrap() {
            "Lease" => pool.apply([stored]).await,
            "Node" => {
                let patch = json!({ "metadata": { "annotations": metadata["annotations"] }, "spec": stored["spec"] });
                pool.patch(Resource::NODES, &name_of(&stored), patch).await;
            }
            "Pod" => {
                metadata["name"] = json!(pod);
                metadata["labels"]["pod-template-hash"] = Value::Null;
                pool.patch(
                    pool.here(Resource::PODS),
                    &pod,
                    json!({ "metadata": metadata }),
                )
                .await;
            }
            _ => {}
        }
    }
    eventually("the pod has a replacement", async || {
        pool.pods().await.len() == 2
    })
    .await;
    (sandbox, pool)
}

async fn assert_one_pod_of_the_replica_set(pool: &Pool) {
    eventually("one pod is left", async || pool.pods().await.len() == 1).await;
    assert_eq!(
        pool.pods().await[0]["metadata"]["ownerReferences"][0]["kind"],
        "ReplicaSet"
    );
}

#[tokio::test]
async fn a_roll_of_version_1_that_was_killed_with_a_pod_detached_is_finished() {
    let (_sandbox, pool) = restore_killed_roll().await;
    let status = pool.run("status -o json").await.exits(0).json();
    let roll = &status["rolls"][0];
    assert_eq!(
        json!([
            roll["state"],
            roll["done"],
            roll["nodes"][0]["name"],
            status["detachedPods"][0]["expired"]
        ]),
        json!(["orphaned", 1, pool.node(1), true])
    );

    let referee = pool.referee().await;
    let rolled = pool.roll("POOL", ACTION).await.exits(0);
    assert_eq!(rolled.json()["roll"], roll["name"]);
    assert_eq!(rolled.results(), ["done"; 3]);
    assert_eq!(pool.acted(), [1, 2]);
    assert!(referee.finish().await.unwrap().apps["web"].fewest_ready >= 1);
    assert_one_pod_of_the_replica_set(&pool).await;
    pool.assert_as_new().await;
}

#[tokio::test]
async fn a_roll_of_version_1_that_was_killed_with_a_pod_detached_is_aborted() {
    let (_sandbox, pool) = restore_killed_roll().await;
    let referee = pool.referee().await;
    pool.run("abort")
        .await
        .exits(0)
        .says("everything is put back");
    assert_one_pod_of_the_replica_set(&pool).await;
    assert!(referee.finish().await.unwrap().apps["web"].fewest_ready >= 1);
    pool.assert_as_new().await;
}

#[tokio::test]
async fn a_snapshot_of_version_1_is_planned_from() {
    let plan = async |flags: &[&str]| {
        let mut command = Command::new(CAREEN);
        command
            .env_clear()
            .args(["plan", "--all", "-o", "json", "--from", SNAPSHOT])
            .args(flags);
        Running::start(&mut command).finish().await
    };
    let surging = plan(&[]).await.exits(0).json();
    let nodes = items(&surging["nodes"]).into_iter();
    assert_eq!(
        Vec::from_iter(nodes.map(|node| json!([
            node["name"],
            node["result"],
            node["pods"][0]["fate"]
        ]))),
        [
            json!(["stored-n0", "done", "evicted"]),
            json!(["stored-n1", "done", "surged"])
        ]
    );
    // Its PodDisruptionBudgets are read too.
    let evicting = plan(&["--no-surge"]).await.exits(3).json();
    assert_eq!(evicting["nodes"][1]["blockers"][0]["kind"], "budget");
}
