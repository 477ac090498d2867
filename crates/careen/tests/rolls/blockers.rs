//! Each blocker is named while careen waits and when it gives up, with what would clear it.

use careen_kube::Resource;
use careen_sandbox::{App, START_ANNOTATION, STOP_ANNOTATION};
use serde_json::{Value, json};

use crate::harness::{Pool, Proxy, Webhook, eventually, never, one_at_a_time};

/// Drains node 0 until it says `text`, interrupts it, and returns the blocker from its report.
async fn blocked(pool: &Pool, flags: &str, text: &str) -> Value {
    let mut drain = pool.start(&format!("drain N0 -o json {flags}"));
    drain.says(text).await;
    let blocker = drain.interrupt().await.exits(3).json()["nodes"][0]["blockers"][0].clone();
    assert!(
        blocker["message"].as_str().unwrap().contains(text) && blocker["since"].is_string(),
        "{blocker}"
    );
    assert!(
        pool.cordons().await[0],
        "a drain leaves its cordon whatever happens"
    );
    blocker
}

#[tokio::test]
async fn a_budget_with_its_counts_and_the_unready_pod_that_keeps_it_shut() {
    let pool = Pool::new("budget", "aa").await;
    let crashing = json!({ "spec": { "template": { "metadata": { "annotations": { START_ANNOTATION: "crash" } } } } });
    let db = App::stateful_set("db", 2)
        .with_budget(one_at_a_time())
        .with("/spec/updateStrategy/type", json!("OnDelete"));
    pool.deploy_on(0, [db]).await;
    pool.patch(pool.here(Resource::STATEFUL_SETS), "db", crashing)
        .await;
    let proxy = Proxy::start(&pool).await;

    let text =
        "budget/db-1: PDB db needs 1 healthy pod, has 1; db-0 is not ready (CrashLoopBackOff)";
    let blocker = blocked(&pool, &proxy.flag(), text).await;

    assert_eq!(
        blocker["remedy"],
        "the PDB allows a disruption once db-0 is ready"
    );
    assert_eq!(
        (&blocker["kind"], &blocker["budget"]),
        (&json!("budget"), &json!("budget/db"))
    );
    assert_eq!(
        proxy.count("/eviction"),
        1,
        "a budget that is known to allow no disruption is not pestered"
    );

    // The crashing pod itself may go, on the condition that it has not changed.
    pool.run("drain N1").await.exits(0).says("pod/db-0 evicted");
}

#[tokio::test]
async fn a_budget_that_counts_an_eviction_which_never_happened() {
    let pool = Pool::new("booked", "aa").await;
    pool.deploy_on(0, [App::stateful_set("db", 1).with_budget(one_at_a_time())])
        .await;
    let now = format!("{:.0}", jiff::Timestamp::now());
    let patch = json!({ "status": { "disruptionsAllowed": 0, "disruptedPods": { "db-0": now } } });
    pool.run_kubectl(&format!(
        "patch pdb db -n booked --subresource=status --type=merge -p {patch}"
    ))
    .await
    .exits(0);
    let blocker = blocked(&pool, "", "PDB db needs").await;
    assert_eq!(
        blocker["remedy"],
        "it counts an eviction of db-0 that has not happened, for two minutes at most"
    );
}

#[tokio::test]
async fn two_budgets_on_one_pod() {
    let pool = Pool::new("overlap", "aa").await;
    let app = App::deployment("web", 2).with_budget(one_at_a_time());
    let mut second = app.manifests(&pool.name).remove(0);
    second["metadata"]["name"] = json!("again");
    pool.deploy_on(0, [app]).await;
    pool.apply([second]).await;
    let blocker = blocked(&pool, "", "is under more than one PDB (again, web)").await;
    assert_eq!(
        blocker["remedy"],
        "change their selectors so that only one matches"
    );
}

#[tokio::test]
async fn a_finalizer_which_careen_never_removes() {
    let pool = Pool::new("finalizer", "a").await;
    pool.add_pod(
        "kept",
        json!({ "metadata": { "finalizers": ["example.com/backup"] } }),
    )
    .await;
    blocked(
        &pool,
        "--force",
        "finalizer/kept is kept by the finalizer example.com/backup",
    )
    .await;
    assert_eq!(
        pool.pods().await[0]["metadata"]["finalizers"],
        json!(["example.com/backup"])
    );
}

#[tokio::test]
async fn a_volume_that_does_not_detach() {
    let pool = Pool::new("volume", "aa").await;
    pool.deploy_on(0, [App::stateful_set("db", 1).with_volumes()])
        .await;
    let stuck = json!({ "metadata": { "annotations": { STOP_ANNOTATION: "never" } } });
    pool.patch(Resource::PERSISTENT_VOLUMES, "volume-data-db-0", stuck)
        .await;
    let mut drain = pool.start("drain N0");
    drain.says("pod/db-0 evicted").await;
    drain.interrupt().await.exits(3);
    pool.run("drain N0 --timeout 1s")
        .await
        .exits(3)
        .says("volume volume-data-db-0 is still attached")
        .says("CSI driver sandbox");
}

#[tokio::test]
async fn a_webhooks_denial_even_with_code_500_means_wait() {
    let pool = Pool::new("webhook", "aa").await;
    pool.deploy_on(0, [App::stateful_set("kafka", 1)]).await;
    let webhook = Webhook::install(&pool, "kafka-0").await;
    pool.run("drain N0 --dry-run=server")
        .await
        .exits(3)
        .says(Webhook::MESSAGE);
    let mut drain = pool.start("drain N0");
    drain.says(Webhook::MESSAGE).await;
    webhook.allow();
    drain.finish().await.exits(0);
}

#[tokio::test]
async fn a_budget_that_says_never_is_still_asked_so_that_a_webhook_sees_it() {
    let pool = Pool::new("asked", "aa").await;
    pool.deploy_on(0, [App::stateful_set("kafka", 1).with_budget(never())])
        .await;
    pool.add_pod("probe", json!({ "spec": { "nodeName": pool.node(1) } }))
        .await;
    Webhook::install(&pool, "probe").await;
    assert_eq!(
        blocked(&pool, "", Webhook::MESSAGE).await["kind"],
        "webhook"
    );
}

#[tokio::test]
async fn a_dead_kubelet() {
    let pool = Pool::new("dead", "aa").await;
    pool.deploy_on(0, [App::stateful_set("db", 1)]).await;
    pool.set_ready(0, false).await;
    blocked(
        &pool,
        "",
        "dead/db-0 cannot stop: the kubelet on dead-n0 is not ready",
    )
    .await;
    assert_eq!(pool.pods_on(0).await, ["db-0"], "no pod is force-deleted");
}

#[tokio::test]
async fn a_pod_that_ignores_the_cordon_is_not_evicted_again_and_again() {
    // The scheduler might have chosen another node for the first, so that is worth more tries.
    for (name, field, tries) in [("tolerant", "tolerations", 5), ("pinned", "nodeName", 1)] {
        let pool = Pool::new(name, "a").await;
        let value = if field == "nodeName" {
            json!(pool.node(0))
        } else {
            json!([{ "operator": "Exists" }])
        };
        pool.deploy([App::deployment("back", 1).with_pod_spec(field, value)])
            .await;
        let drain = pool
            .run("drain N0 --no-surge")
            .await
            .exits(3)
            .says("ignores the cordon, and came back");
        assert_eq!(drain.stdout.matches("evicting pod").count(), tries);
        eventually("only the one that came back is left", async || {
            pool.pods().await.len() == 1
        })
        .await;
    }
}
