//! `roll --reboot`, with the test in the part of the machine. The tests on real nodes run the pod itself.

use careen_kube::{Resource, Selectors};
use careen_sandbox::{App, START_ANNOTATION};
use serde_json::{Value, json};

use crate::harness::{Pool, eventually, name_of};

const ROLL: &str = "roll N0 N1 --reboot --yes -o json";

async fn reboot_pods(pool: &Pool) -> Vec<Value> {
    let pods: Vec<Value> = pool
        .client
        .list(
            &Resource::PODS,
            &Selectors::default().labels("careen.dev/reboot"),
        )
        .await
        .unwrap();
    pods.into_iter()
        .filter(|pod| (0..2).any(|index| pod["spec"]["nodeName"] == pool.node(index)))
        .collect()
}

async fn next_pod(pool: &Pool, index: usize) -> Value {
    let find = async || {
        reboot_pods(pool)
            .await
            .into_iter()
            .find(|pod| pod["spec"]["nodeName"] == pool.node(index))
    };
    eventually("the pod exists", async || find().await.is_some()).await;
    find().await.unwrap()
}

async fn boot(pool: &Pool, index: usize) {
    let status = json!({ "status": { "nodeInfo": { "bootID": "again" } } });
    pool.client
        .patch::<Value>(
            &Resource::NODES.subresource("status"),
            &pool.node(index),
            &status,
        )
        .await
        .unwrap();
}

#[tokio::test]
async fn a_node_that_came_back_too_late_is_not_rebooted_again() {
    let pool = Pool::new("reboot-late", "aa").await;
    let halted = pool
        .run(&format!("{ROLL} --health-timeout 1s"))
        .await
        .exits(1)
        .says("old boot ID");
    assert_eq!(halted.results(), ["failed", "leftOver"]);
    assert_eq!(
        (reboot_pods(&pool).await.len(), pool.cordons().await),
        (0, vec![true, false])
    );

    boot(&pool, 0).await;
    let roll = pool.start(&format!("{ROLL} --reboot-image mine:1"));
    assert_eq!(
        next_pod(&pool, 1).await["spec"]["containers"][0]["image"],
        "mine:1"
    );
    boot(&pool, 1).await;
    assert_eq!(roll.finish().await.exits(0).results(), ["done", "done"]);
    assert_eq!(reboot_pods(&pool).await.len(), 0);
    pool.assert_as_new().await;
}

#[tokio::test]
async fn the_next_node_waits_for_daemons_to_be_ready_in_the_new_boot() {
    let pool = Pool::new("reboot-daemon", "aa").await;
    pool.deploy([App::daemon_set("cni")]).await;
    let daemon = pool.pods_on(0).await.remove(0);
    let start = |how: &str| json!({ "metadata": { "annotations": { START_ANNOTATION: how } } });
    pool.patch(pool.here(Resource::PODS), &daemon, start("1000"))
        .await;

    let mut roll = pool.start(ROLL);
    next_pod(&pool, 0).await;
    boot(&pool, 0).await;
    roll.says(&format!("{daemon} was ready on reboot-daemon-n0 before"))
        .await;
    assert_eq!(pool.cordons().await, [true, false]);

    for how in ["crash", "0"] {
        pool.patch(pool.here(Resource::PODS), &daemon, start(how))
            .await;
    }
    next_pod(&pool, 1).await;
    boot(&pool, 1).await;
    roll.finish().await.exits(0);
}

#[tokio::test]
async fn a_host_with_no_shell_is_refused_before_any_node_is_cordoned() {
    let pool = Pool::new("reboot-talos", "aa").await;
    for system in [
        "Talos (v1.9.0)",
        "Bottlerocket (EKS Auto, Standard) 2025.7.18",
    ] {
        let status = json!({ "status": { "nodeInfo": { "osImage": system } } });
        pool.patch(Resource::NODES.subresource("status"), &pool.node(1), status)
            .await;
        pool.run(ROLL).await.exits(1).says("which has no shell");
        pool.run("plan POOL --reboot")
            .await
            .exits(1)
            .says("which has no shell");
    }
    pool.assert_as_new().await;
}

#[tokio::test]
async fn a_command_that_fails_halts_the_roll_at_once() {
    let pool = Pool::new("reboot-fails", "aa").await;
    let roll = pool.start(ROLL);
    let pod = next_pod(&pool, 0).await;
    assert_eq!(
        pod["spec"]["containers"][0]["image"],
        "docker.io/library/busybox:1.37"
    );
    let ended = json!({ "name": "reboot", "image": "it", "imageID": "", "state": { "terminated": { "exitCode": 99 } } });
    let statuses = Resource::PODS.subresource("status");
    let status = json!({ "status": { "containerStatuses": [ended] } });
    pool.client
        .patch::<Value>(
            &statuses.in_namespace(pod["metadata"]["namespace"].as_str().unwrap()),
            &name_of(&pod),
            &status,
        )
        .await
        .unwrap();
    roll.finish()
        .await
        .exits(1)
        .says("its reboot command failed");
    assert_eq!(reboot_pods(&pool).await.len(), 0);
}

#[tokio::test]
async fn after_a_crash_abort_removes_the_pod_and_leaves_its_node_closed() {
    let pool = Pool::new("reboot-abort", "aa").await;
    let roll = pool.start(ROLL);
    next_pod(&pool, 0).await;
    drop(roll);
    pool.run("abort").await.exits(0).says(&pool.node(0));
    assert_eq!(
        (reboot_pods(&pool).await.len(), pool.cordons().await),
        (0, vec![true, false])
    );
}

#[tokio::test]
async fn a_namespace_that_refuses_the_pod_is_found_before_any_node_is_closed() {
    let pool = Pool::new("reboot-refused", "aa").await;
    let label =
        json!({ "metadata": { "labels": { "pod-security.kubernetes.io/enforce": "baseline" } } });
    pool.client
        .patch::<Value>(&Resource::NAMESPACES, &pool.name, &label)
        .await
        .unwrap();
    let pods = pool.here(Resource::PODS);
    let pod = json!({ "metadata": { "name": "p" }, "spec": { "hostPID": true, "containers": [{ "name": "c", "image": "i" }] } });
    eventually("the label counts", async || {
        pool.client.create_dry_run(&pods, &pod).await.is_err()
    })
    .await;
    pool.run(ROLL)
        .await
        .exits(1)
        .says("refuses a privileged pod")
        .says("PodSecurity");
    pool.assert_as_new().await;
}
