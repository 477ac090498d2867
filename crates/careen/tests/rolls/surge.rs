//! Moving a pod without a gap.

use careen_kube::Resource;
use careen_sandbox::{App, NodeSpec, START_ANNOTATION};
use serde_json::{Value, json};

use crate::harness::{Pool, Running, Webhook, eventually, items, name_of, never, one_at_a_time};

/// An app whose pods become ready only when [`release`] says so.
pub(crate) fn slow(app: App) -> App {
    app.with_pod_annotation(START_ANNOTATION, "never")
}

async fn release(pool: &Pool) {
    for pod in pool.pods().await {
        let patch = json!({ "metadata": { "annotations": { START_ANNOTATION: "0" } } });
        let _ = pool
            .client
            .patch::<Value>(&pool.here(Resource::PODS), &name_of(&pod), &patch)
            .await;
    }
}

/// Releases pods for as long as `work` runs.
pub(crate) async fn releasing<T>(pool: &Pool, work: impl Future<Output = T>) -> T {
    let for_ever = eventually("the work ends", async || {
        release(pool).await;
        false
    });
    tokio::select! {
        result = work => result,
        () = for_ever => unreachable!("it panics first"),
    }
}

async fn live_pods(pool: &Pool) -> Vec<Value> {
    pool.pods()
        .await
        .into_iter()
        .filter(|pod| pod["metadata"]["deletionTimestamp"].is_null())
        .collect()
}

/// One pod on node 0 that is being drained: detached, with a replacement that is not ready yet.
async fn detached(name: &str) -> (Pool, Value, Running) {
    detached_by(name, "drain N0").await
}

async fn detached_by(name: &str, line: &str) -> (Pool, Value, Running) {
    let pool = Pool::new(name, "aa").await;
    releasing(&pool, pool.deploy_on(0, [slow(App::deployment("web", 1))])).await;
    let original = pool.pods().await.remove(0);
    let drain = pool.start(line);
    eventually("a replacement is placed", async || {
        pool.pods_on(1).await.len() == 1
    })
    .await;
    (pool, original, drain)
}

pub(crate) async fn assert_given_back(pool: &Pool, original: &Value) {
    eventually("the ReplicaSet drops a pod", async || {
        live_pods(pool).await.len() == 1
    })
    .await;
    let kept = live_pods(pool).await.remove(0);
    for field in ["uid", "labels", "annotations", "ownerReferences"] {
        assert_eq!(kept["metadata"][field], original["metadata"][field]);
    }
}

async fn patch_web(pool: &Pool, spec: Value) {
    pool.patch(
        pool.here(Resource::DEPLOYMENTS),
        "web",
        json!({ "spec": spec }),
    )
    .await;
}

#[tokio::test]
async fn apps_keep_all_their_pods_within_max_surge() {
    let pool = Pool::new("surge", "aa").await;
    let apps = [
        App::deployment("single", 1).with_budget(json!({ "minAvailable": 1 })),
        App::deployment("web", 6).with_budget(one_at_a_time()),
        App::deployment("opted-in", 2)
            .with_budget(never())
            .with("/metadata/annotations/careen.dev~1surge", json!("true")),
    ];
    pool.deploy_on(0, apps).await;
    let referee = pool.referee().await;
    pool.run("drain N0").await.exits(0);
    let verdict = referee.finish().await.unwrap();
    let range = |name: &str| {
        (
            verdict.apps[name].fewest_ready,
            verdict.apps[name].most_pods,
        )
    };
    assert_eq!(
        ["single", "web", "opted-in"].map(range),
        [(1, 2), (6, 8), (2, 3)]
    );
    let deployments = pool
        .client
        .list::<Value>(&pool.here(Resource::DEPLOYMENTS), &Default::default())
        .await
        .unwrap();
    assert!(
        deployments
            .iter()
            .all(|deployment| deployment["metadata"]["generation"] == 1),
        "no workload is touched"
    );
    pool.assert_no_trace().await;
}

/// Returns the name of its one pod, on the first node.
pub(crate) async fn deploy_behind_a_service(pool: &Pool) -> String {
    pool.deploy_on(
        0,
        [App::deployment("web", 1).with_budget(json!({ "minAvailable": 1 }))],
    )
    .await;
    let spec = json!({ "selector": { "app": "web" }, "ports": [{ "port": 80 }] });
    pool.apply([json!({ "apiVersion": "v1", "kind": "Service", "metadata": { "name": "web", "namespace": pool.name }, "spec": spec })]).await;
    pool.pods_on(0).await.remove(0)
}

pub(crate) async fn until_out_of_service(pool: &Pool, pod: &str) {
    eventually("it is out, and still runs", async || {
        let pod = pool
            .client
            .get::<Value>(&pool.here(Resource::PODS), pod)
            .await
            .unwrap();
        assert!(
            pod["metadata"]["deletionTimestamp"].is_null(),
            "it was evicted first"
        );
        let conditions = items(&pod["status"]["conditions"]);
        conditions.len() > 1
            && conditions
                .iter()
                .any(|it| it["type"] == "Ready" && it["status"] == "False")
    })
    .await;
}

#[tokio::test]
async fn a_pod_leaves_its_service_before_it_is_evicted_and_its_budget_holds() {
    let pool = Pool::new("surge-service", "aa").await;
    let old = deploy_behind_a_service(&pool).await;
    let referee = pool.referee().await;
    let drain = pool.start("drain N0 --endpoint-wait 4s");
    until_out_of_service(&pool, &old).await;
    drain.finish().await.exits(0);
    let verdict = referee.finish().await.unwrap();
    assert_eq!(verdict.apps["web"].fewest_ready, 1);
}

#[tokio::test]
async fn a_successor_also_waits_for_a_pod_to_leave_its_service() {
    // Another test's run would reattach the pod as soon as its holder is dead.
    let sandbox = crate::harness::new_sandbox(careen_bootstrap::Lookup::DEFAULT_VERSION).await;
    let pool = Pool::on(&sandbox, "surge-successor", "aa").await;
    let old = deploy_behind_a_service(&pool).await;
    let killed = pool.start("drain N0 --endpoint-wait 8s");
    until_out_of_service(&pool, &old).await;
    drop(killed);
    let start = std::time::Instant::now();
    pool.run("drain N0 --endpoint-wait 6s").await.exits(0);
    assert!(start.elapsed().as_secs() >= 6, "it was evicted at once");
    pool.assert_no_trace().await;
}

#[tokio::test]
async fn min_ready_seconds_count() {
    let pool = Pool::new("minready", "aa").await;
    pool.deploy_on(
        0,
        [App::deployment("web", 1).with("/spec/minReadySeconds", json!(4))],
    )
    .await;
    pool.run("drain N0").await.exits(0);
    let replacement = live_pods(&pool).await.remove(0);
    let ready = items(&replacement["status"]["conditions"])
        .into_iter()
        .find(|condition| condition["type"] == "Ready")
        .unwrap();
    let ready_since: jiff::Timestamp = ready["lastTransitionTime"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap();
    assert!(jiff::Timestamp::now().duration_since(ready_since).as_secs() >= 4);
}

#[tokio::test]
async fn what_its_own_rollout_would_not_double_is_never_doubled() {
    let pool = Pool::new("plain", "aa").await;
    let apps = [
        App::deployment("recreate", 1).with("/spec/strategy/type", json!("Recreate")),
        App::deployment("no-surge", 1).with(
            "/spec/strategy/rollingUpdate",
            json!({ "maxSurge": 0, "maxUnavailable": 1 }),
        ),
        App::deployment("claim", 1).with_volumes(),
        App::deployment("opted-out", 1).with_pod_annotation("careen.dev/surge", "false"),
        App::deployment("by-hash", 1),
        App::stateful_set("db", 8),
    ];
    pool.deploy_on(0, apps).await;
    let labels = pool.pods().await.remove(0)["metadata"]["labels"].clone();
    assert_eq!(labels["app"], "by-hash");
    let metadata = json!({ "namespace": pool.name, "name": "by-hash" });
    pool.apply([json!({ "apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": { "selector": labels, "ports": [{ "port": 80 }] } })]).await;
    let referee = pool.referee().await;
    pool.run("drain N0").await.exits(0);
    for (name, app) in referee.finish().await.unwrap().apps {
        assert_eq!(app.most_pods, app.ready_at_start, "{name}");
        assert_eq!(
            app.fewest_ready,
            if name == "db" { 6 } else { 0 },
            "{name}: the implied budget is a quarter, or one"
        );
    }
}

#[tokio::test]
async fn a_replacement_with_no_room_blocks_a_single_pod_which_is_given_back() {
    let apart = json!([{ "labelSelector": { "matchLabels": { "app": "web" } }, "topologyKey": "topology.kubernetes.io/zone" }]);
    let repelled =
        json!({ "podAntiAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": apart } });
    let cases = [
        ("full", "a", App::deployment("web", 1), "were unschedulable"),
        (
            "repelled",
            "aa",
            App::deployment("web", 1).with_pod_spec("affinity", repelled),
            "anti-affinity",
        ),
        ("quota", "aa", App::deployment("web", 1), "exceeded quota"),
    ];
    let cases = cases.map(async |(name, zones, app, reason)| {
        let pool = Pool::new(name, zones).await;
        pool.deploy_on(0, [app]).await;
        if name == "quota" {
            let metadata = json!({ "namespace": name, "name": "one" });
            pool.apply([json!({ "apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": { "hard": { "pods": 1 } } })]).await;
            let quotas = pool.here(Resource::new("", "v1", "resourcequotas"));
            eventually("the quota counts", async || pool.client.get::<Value>(&quotas, "one").await.unwrap()["status"]["used"]["pods"] == "1").await;
        }
        let original = pool.pods().await.remove(0);
        let mut drain = pool.start("drain N0 --surge-timeout 10s");
        drain.says(&format!("{} is reattached to its ReplicaSet", name_of(&original))).await;
        assert_given_back(&pool, &original).await;
        drain.interrupt().await.exits(3).says("its replacement finds no room").says(reason);
        pool.run("drain N0 --surge-timeout 1s --allow-downtime").await.exits(0);
    });
    futures::future::join_all(cases).await;
}

#[tokio::test]
async fn with_no_room_a_pod_is_evicted_plainly_if_its_app_stays_up() {
    let pool = Pool::new("noroom", "aa").await;
    let apart = json!([{ "labelSelector": { "matchLabels": { "app": "web" } }, "topologyKey": "kubernetes.io/hostname" }]);
    let affinity =
        json!({ "podAntiAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": apart } });
    pool.deploy([App::deployment("web", 2).with_pod_spec("affinity", affinity)])
        .await;
    let referee = pool.referee().await;
    pool.roll("POOL --surge-timeout 1s", Pool::NOTE)
        .await
        .exits(0);
    assert_eq!(referee.finish().await.unwrap().apps["web"].fewest_ready, 1);
    pool.assert_as_new().await;
}

#[tokio::test]
async fn a_replacement_waits_longer_for_a_node_that_an_autoscaler_is_adding() {
    let pool = Pool::new("scaleup", "a").await;
    pool.deploy([App::deployment("web", 1)]).await;
    let mut drain = pool.start("drain N0 --surge-timeout 10s -v 1");
    eventually("a replacement exists", async || {
        pool.pods().await.len() == 2
    })
    .await;
    let pending = pool
        .pods()
        .await
        .into_iter()
        .find(|pod| pod["spec"]["nodeName"].is_null())
        .unwrap();
    let about = json!({ "kind": "Pod", "namespace": pool.name, "name": name_of(&pending), "uid": pending["metadata"]["uid"] });
    let metadata = json!({ "namespace": pool.name, "name": "scale-up" });
    pool.apply([json!({ "apiVersion": "v1", "kind": "Event", "metadata": metadata, "involvedObject": about, "reason": "TriggeredScaleUp" })]).await;
    drain.says(r#"outcome="true""#).await;
    pool.apply([NodeSpec::new(&pool.name, pool.node(1), "a").manifest()])
        .await;
    drain.finish().await.exits(0);
    assert_eq!(pool.pods_on(1).await, [name_of(&pending)]);
}

#[tokio::test]
async fn a_replacement_that_lands_on_the_same_node_is_a_blocker() {
    let pool = Pool::new("samenode", "a").await;
    pool.deploy([
        App::deployment("web", 1).with_pod_spec("tolerations", json!([{ "operator": "Exists" }]))
    ])
    .await;
    let referee = pool.referee().await;
    pool.run("drain N0")
        .await
        .exits(3)
        .says("ignores the cordon");
    eventually("one pod is left", async || pool.pods().await.len() == 1).await;
    let app = &referee.finish().await.unwrap().apps["web"];
    assert_eq!((app.fewest_ready, app.pods_created), (1, 5));
    pool.assert_no_trace().await;
}

#[tokio::test]
async fn a_replacement_that_never_becomes_ready_is_a_blocker_and_ctrl_c_gives_the_pod_back() {
    let (pool, original, mut drain) = detached("neverready").await;
    let crash = json!({ "metadata": { "annotations": { START_ANNOTATION: "crash" } } });
    pool.patch(pool.here(Resource::PODS), &pool.pods_on(1).await[0], crash)
        .await;
    drain.says("is not ready (CrashLoopBackOff)").await;
    let pod = pool
        .client
        .get::<Value>(&pool.here(Resource::PODS), &name_of(&original))
        .await
        .unwrap();
    let labels = &pod["metadata"]["labels"];
    let owners = items(&pod["metadata"]["ownerReferences"]);
    assert_eq!(
        *labels,
        json!({ "app": "web", "careen.dev/detached": "true" })
    );
    assert!(
        owners.len() == 1 && owners[0]["kind"] == "Deployment" && owners[0]["controller"] == true
    );
    assert_ne!(owners[0]["blockOwnerDeletion"], true);
    drain
        .interrupt()
        .await
        .exits(3)
        .says("fix the replacement, or give --allow-downtime");
    assert_given_back(&pool, &original).await;
}

#[tokio::test]
async fn a_timeout_or_sigterm_gives_the_pod_back() {
    let cases = [
        ("drainlimit", "drain N0 --timeout 15s"),
        ("rolllimit", "roll N0 --exec true --yes --timeout 15s"),
        ("terminated", "roll N0 --exec true --yes"),
    ];
    futures::future::join_all(cases.map(async |(name, line)| {
        let (pool, original, run) = detached_by(name, line).await;
        if name == "terminated" {
            run.signal(rustix::process::Signal::TERM);
        }
        run.finish().await.exits(3);
        assert_given_back(&pool, &original).await;
        assert_eq!(pool.cordons().await[0], name == "drainlimit");
    }))
    .await;
}

#[tokio::test]
async fn the_deployment_is_scaled_down_meanwhile() {
    let pool = Pool::new("shrunk", "aa").await;
    releasing(&pool, pool.deploy_on(0, [slow(App::deployment("web", 3))])).await;
    let referee = pool.referee().await;
    let drain = pool.start("drain N0");
    eventually("a replacement is placed", async || {
        pool.pods_on(1).await.len() == 1
    })
    .await;
    patch_web(&pool, json!({ "replicas": 2 })).await;
    releasing(&pool, async {
        (drain.finish().await.exits(0), pool.settle().await)
    })
    .await;
    assert_eq!(
        (
            referee.finish().await.unwrap().apps["web"].fewest_ready,
            live_pods(&pool).await.len()
        ),
        (2, 2)
    );
}

#[tokio::test]
async fn after_kill_9_status_lists_the_pod_and_any_command_that_writes_reattaches_it() {
    // Every run settles the pods of the dead, wherever they are, so this one needs a cluster to itself.
    let sandbox = crate::harness::new_sandbox(careen_bootstrap::Lookup::DEFAULT_VERSION).await;
    let pool = Pool::on(&sandbox, "killed", "aa").await;
    releasing(&pool, pool.deploy_on(0, [slow(App::deployment("web", 1))])).await;
    let original = pool.pods().await.remove(0);
    let referee = pool.referee().await;
    let crash = async || {
        let mut drain = pool.start("drain N0");
        drain.says("starting a replacement").await;
        eventually("a replacement is placed", async || {
            live_pods(&pool).await.len() == 2
        })
        .await;
        pool.run("abort")
            .await
            .exits(3)
            .says("left alone until their holder expires");
        drop(drain);
        pool.run("status")
            .await
            .exits(0)
            .says(&format!("killed/{}: for", name_of(&original)))
            .says("which has ended");
    };
    crash().await;
    pool.run("abort")
        .await
        .exits(0)
        .says("What earlier runs had left is cleaned up");
    assert_given_back(&pool, &original).await;

    for line in ["uncordon N0", "cordon N0", "drain N1 --pod-selector none"] {
        crash().await;
        pool.run(line)
            .await
            .exits(0)
            .says(&format!("had left detached: killed/{}", name_of(&original)));
        assert_given_back(&pool, &original).await;
    }
    pool.run("uncordon N1").await.exits(0);
    crash().await;
    releasing(&pool, pool.run("drain N0")).await.exits(0);
    assert_eq!(referee.finish().await.unwrap().apps["web"].fewest_ready, 1);
    pool.assert_no_trace().await;
}

#[tokio::test]
async fn the_deployment_is_scaled_up_and_paused_meanwhile() {
    let (pool, _, drain) = detached("scaled").await;
    let referee = pool.referee().await;
    patch_web(&pool, json!({ "replicas": 3, "paused": true })).await;
    releasing(&pool, async {
        (drain.finish().await.exits(0), pool.settle().await)
    })
    .await;
    assert_eq!(
        (
            referee.finish().await.unwrap().apps["web"].fewest_ready,
            pool.pods_on(1).await.len()
        ),
        (1, 3)
    );
    pool.assert_no_trace().await;
}

#[tokio::test]
async fn the_deployment_is_scaled_to_zero_or_deleted_meanwhile() {
    for name in ["zeroed", "deleted"] {
        let (pool, _, drain) = detached(name).await;
        match name {
            "zeroed" => patch_web(&pool, json!({ "replicas": 0 })).await,
            _ => pool.delete(pool.here(Resource::DEPLOYMENTS), "web").await,
        }
        drain.finish().await.exits(0);
        eventually("no pod is left", async || pool.pods().await.is_empty()).await;
    }
}

#[tokio::test]
async fn the_deployment_is_rolled_out_meanwhile() {
    let (pool, _, mut drain) = detached("rollout").await;
    let referee = pool.referee().await;
    patch_web(
        &pool,
        json!({ "template": { "metadata": { "labels": { "version": "2" } } } }),
    )
    .await;
    drain.says("web is in mid-rollout").await;
    releasing(&pool, async {
        (drain.finish().await.exits(0), pool.settle().await)
    })
    .await;
    let versions: Vec<_> = live_pods(&pool)
        .await
        .iter()
        .map(|pod| pod["metadata"]["labels"]["version"].clone())
        .collect();
    assert_eq!(
        (
            versions,
            referee.finish().await.unwrap().apps["web"].fewest_ready
        ),
        (vec![json!("2")], 1)
    );
}

#[tokio::test]
async fn two_runs_at_once_share_a_deployments_max_surge() {
    let pool = Pool::new("shared", "aa").await;
    pool.deploy(
        [App::deployment("web", 8).with("/spec/strategy/rollingUpdate/maxSurge", json!(1))],
    )
    .await;
    pool.apply([NodeSpec::new(&pool.name, pool.node(2), "a").manifest()])
        .await;
    pool.run("cordon N0 N1").await.exits(0);
    pool.settle().await;
    let referee = pool.referee().await;
    for drain in [pool.start("drain N0"), pool.start("drain N1")] {
        drain.finish().await.exits(0).says("starting a replacement");
    }
    let app = &referee.finish().await.unwrap().apps["web"];
    assert_eq!(
        (app.fewest_ready, app.most_pods, pool.pods_on(2).await.len()),
        (8, 9, 8)
    );
}

#[tokio::test]
async fn the_last_backend_of_a_webhook_moves_first_on_its_own() {
    let pool = Pool::new("backend", "aa").await;
    releasing(
        &pool,
        pool.deploy_on(
            0,
            [
                App::stateful_set("app", 1),
                slow(App::deployment("hook", 1)),
            ],
        ),
    )
    .await;
    let metadata = json!({ "namespace": pool.name, "name": "hook" });
    let spec = json!({ "selector": { "app": "hook" }, "ports": [{ "port": 443 }] });
    // It guards a kind that nobody creates here: simulated pods could not answer for it.
    let configuration =
        Webhook::configuration(&pool, json!({ "service": metadata }), "podtemplates");
    pool.apply([
        json!({ "apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec }),
        configuration,
    ])
    .await;
    let mut drain = pool.start("drain N0");
    drain
        .says("the last backend of admission webhook backend/hook moves first")
        .await;
    assert!(!drain.output().contains("evicting"));
    releasing(&pool, drain.finish()).await.exits(0);
}
