//! Full clusters and placement rules, against the real scheduler and the real quota admission.

use careen_kube::Resource;
use careen_sandbox::{App, START_ANNOTATION};
use serde_json::{Value, json};

use crate::harness::{Finished, Pool, eventually, items, one_at_a_time};

fn with_cpus(app: App, cpus: u32) -> App {
    app.with(
        "/spec/template/spec/containers/0/resources/requests/cpu",
        json!(cpus),
    )
}

/// Runs a roll that must end as blocked, with no node cordoned and no pod made.
async fn refused(pool: &Pool, flags: &str) -> Finished {
    let referee = pool.referee().await;
    let roll = pool.roll(flags, Pool::NOTE).await.exits(3);
    let verdict = referee.finish().await.unwrap();
    assert_eq!(verdict.most_cordoned(), 0);
    assert!(verdict.apps.values().all(|app| app.pods_created == 0));
    pool.run("abort").await.exits(0);
    roll
}

#[tokio::test]
async fn nothing_moves_where_there_is_no_room_and_trying_anyway_takes_no_app_down() {
    let pool = Pool::new("no-room", "aa").await;
    pool.deploy_on(1, [with_cpus(App::stateful_set("ballast", 1), 13)])
        .await;
    pool.deploy_on(
        0,
        [App::deployment("web", 1), App::stateful_set("db", 1)].map(|app| with_cpus(app, 5)),
    )
    .await;
    pool.run("plan N0")
        .await
        .exits(3)
        .says("no-room-n1 lacks 2 cpu");
    refused(&pool, "N0").await.says("no-room-n1 lacks 2 cpu");

    let referee = pool.referee().await;
    pool.roll("N0 --ignore-forecast --node-timeout 8s", Pool::NOTE)
        .await
        .exits(3)
        .says("Insufficient cpu");
    assert!(referee.finish().await.unwrap().outage().is_zero());
}

#[tokio::test]
async fn pods_with_nowhere_to_go_stay_in_place() {
    let pool = Pool::new("in-place", "aa").await;
    let pinned = json!({ "kubernetes.io/hostname": pool.node(0) });
    pool.deploy([App::deployment("web", 1).with_pod_spec("nodeSelector", pinned)])
        .await;
    let pods = pool.pods_on(0).await;
    refused(&pool, "N0").await.says("give --in-place");

    pool.roll("N0 --in-place", Pool::NOTE).await.exits(0);
    assert_eq!((pool.acted(), pool.pods_on(0).await), (vec![0], pods));
    pool.assert_as_new().await;
    pool.roll("N0 --in-place --expect replacement", Pool::NOTE)
        .await
        .exits(1)
        .says("cannot stay in place");
}

#[tokio::test]
async fn a_hard_spread_is_rolled_only_once_it_honours_taints() {
    let pool = Pool::new("honour", "aaa").await;
    let web = |policy: &str| {
        let spread = json!([{
            "maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": { "matchLabels": { "app": policy.to_lowercase() } }, "nodeTaintsPolicy": policy,
        }]);
        App::deployment(&policy.to_lowercase(), 9)
            .with_pod_spec("topologySpreadConstraints", spread)
            .with_budget(one_at_a_time())
    };
    pool.deploy([web("Ignore"), web("Honor")]).await;
    let roll = refused(&pool, "POOL")
        .await
        .says("set `nodeTaintsPolicy: Honor`");
    assert!(!roll.stdout.contains("honour/honor-"));
    pool.roll("N0 --pod-selector app=honor", Pool::NOTE)
        .await
        .exits(0);
}

#[tokio::test]
async fn a_full_quota_blocks_the_plan_and_the_roll_alike() {
    let pool = Pool::new("full-quota", "aa").await;
    pool.deploy_on(
        0,
        [App::deployment("web", 1).with_budget(json!({ "minAvailable": 1 }))],
    )
    .await;
    let metadata = json!({ "namespace": pool.name, "name": "team" });
    let hard = json!({ "requests.cpu": "400m" });
    pool.apply([json!({ "apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": { "hard": hard } })]).await;
    let reason = "it would exceed requests.cpu in ResourceQuota team";
    pool.run("plan N0").await.exits(3).says(reason);
    refused(&pool, "N0").await.says(reason);
}

#[tokio::test]
async fn an_app_with_a_pod_on_every_node_does_not_wait_for_a_surge() {
    let pool = Pool::new("every-node", "aaa").await;
    let term = json!({ "labelSelector": { "matchLabels": { "app": "web" } }, "topologyKey": "kubernetes.io/hostname" });
    let affinity =
        json!({ "podAntiAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": [term] } });
    pool.deploy([App::deployment("web", 3).with_pod_spec("affinity", affinity)])
        .await;
    let referee = pool.referee().await;
    pool.roll("POOL --surge-timeout 1h", Pool::NOTE)
        .await
        .exits(0);
    pool.settle().await;
    let verdict = referee.finish().await.unwrap();
    assert_eq!(
        (
            verdict.apps["web"].most_pods,
            verdict.apps["web"].fewest_ready
        ),
        (3, 2)
    );

    // A drain has no model, and takes the scheduler's word.
    pool.run("drain N0 --surge-timeout 1h").await.exits(0);
}

#[tokio::test]
async fn a_leader_goes_once_its_replacement_has_stood_by_for_long_enough() {
    let pool = Pool::new("leader", "aa").await;
    let pods = pool.here(Resource::PODS);
    let app = App::deployment("web", 1)
        .with("/spec/strategy/rollingUpdate/maxUnavailable", json!(1))
        .with_pod_annotation(START_ANNOTATION, "never");
    pool.run_kubectl("cordon N1").await.exits(0);
    pool.apply(app.manifests(&pool.name)).await;
    eventually("the pod is placed", async || {
        pool.pods_on(0).await.len() == 1
    })
    .await;
    let leader = pool.pods_on(0).await.remove(0);
    pool.patch(
        pods.clone(),
        &leader,
        json!({ "metadata": { "annotations": { START_ANNOTATION: "0" } } }),
    )
    .await;
    pool.settle().await;
    pool.run_kubectl("uncordon N1").await.exits(0);
    pool.apply([json!({
        "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
        "metadata": { "namespace": pool.name, "name": "web" },
        "spec": { "holderIdentity": format!("{leader}_5e1c") },
    })])
    .await;

    let drain = pool.start("drain N0");
    let is_standby = |pod: &&Value| {
        pod["spec"]["nodeName"] == pool.node(1) && pod["status"]["phase"] == "Running"
    };
    eventually("the replacement runs", async || {
        pool.pods().await.iter().any(|pod| is_standby(&pod))
    })
    .await;
    let running = json!([{
        "name": "app", "image": "app", "imageID": "", "ready": false, "restartCount": 0,
        "state": { "running": { "startedAt": "2026-01-01T00:00:00Z" } },
    }]);
    pool.patch(
        pods.subresource("status"),
        &pool.pods_on(1).await[0],
        json!({ "status": { "containerStatuses": running } }),
    )
    .await;
    drain.finish().await.exits(0);
    assert_eq!(pool.pods_on(0).await, [""; 0]);
}

#[tokio::test]
async fn nodes_with_a_primary_or_a_named_label_go_last() {
    let pool = Pool::new("primary", "aaa").await;
    pool.deploy_on(
        0,
        [App::stateful_set("db", 1)
            .with("/spec/template/metadata/labels/spilo-role", json!("master"))],
    )
    .await;
    pool.patch_node(1, json!({ "metadata": { "labels": { "tier": "edge" } } }))
        .await;
    let plan = pool
        .run("plan POOL --last tier=edge -o json")
        .await
        .exits(0)
        .json();
    let order = items(&plan["nodes"]).into_iter().map(|node| &node["name"]);
    assert_eq!(
        Vec::from_iter(order),
        ["primary-n2", "primary-n0", "primary-n1"]
    );
}
