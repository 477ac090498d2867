//! Set-ups in which a careless surge would do harm that a plain eviction does not.

use std::collections::BTreeSet;

use careen_kube::{Resource, Selectors};
use careen_sandbox::{App, START_ANNOTATION};
use serde_json::{Value, json};

use crate::{
    harness::{Pool, eventually, items, one_at_a_time},
    surge::{deploy_behind_a_service, releasing, slow, until_out_of_service},
};

/// As when a chart's one helper gives both their selector. It has no pods of its own.
pub(crate) fn daemon_set_that_selects(app: &str) -> App {
    App::daemon_set("agent")
        .with("/spec/selector/matchLabels/app", json!(app))
        .with("/spec/template/metadata/labels/app", json!(app))
        .with_pod_spec("nodeSelector", json!({ "on": "no-node" }))
}

#[tokio::test]
async fn no_other_controller_adopts_a_detached_pod_and_its_budget_still_knows_the_app() {
    let pool = Pool::new("adoption", "aa").await;
    let apps = [
        slow(App::deployment("web", 4)).with_budget(one_at_a_time()),
        daemon_set_that_selects("web"),
    ];
    releasing(&pool, pool.deploy_on(0, apps)).await;
    let referee = pool.referee().await;
    let drain = pool.start("drain N0");
    eventually("a replacement is placed", async || {
        pool.pods_on(1).await.len() == 1
    })
    .await;
    let budgets = pool.here(Resource::new("policy", "v1", "poddisruptionbudgets"));
    assert_eq!(
        pool.client.get::<Value>(&budgets, "web").await.unwrap()["status"]["expectedPods"],
        4
    );
    pool.run_kubectl("drain N0 --dry-run=client").await.exits(0);

    releasing(&pool, drain.finish()).await.exits(0);
    assert_eq!(referee.finish().await.unwrap().apps["web"].fewest_ready, 4);
    let events: Vec<Value> = pool
        .client
        .list(&pool.here(Resource::EVENTS), &Selectors::default())
        .await
        .unwrap();
    assert!(
        events
            .iter()
            .all(|event| event["reason"] != "UnmanagedPods")
    );
}

#[tokio::test]
async fn a_marked_pod_serves_again_when_its_replacement_crashes() {
    let pool = Pool::new("relapse", "aa").await;
    let old = deploy_behind_a_service(&pool).await;
    let mut drain = pool.start("drain N0 --endpoint-wait 8s -v 1");
    until_out_of_service(&pool, &old).await;
    let crash = json!({ "metadata": { "annotations": { START_ANNOTATION: "crash" } } });
    pool.patch(pool.here(Resource::PODS), &pool.pods_on(1).await[0], crash)
        .await;

    drain
        .says(&format!(
            r#"step="mark pod relapse/{old} ready" outcome="done""#
        ))
        .await;
    drain.says("is not ready (CrashLoopBackOff)").await;
    drain.interrupt().await.exits(3);
    eventually("only the old pod is left", async || {
        pool.pods_on(1).await.is_empty()
    })
    .await;
    let pod = pool.pods().await.remove(0);
    let ready = items(&pod["status"]["conditions"])
        .into_iter()
        .find(|it| it["type"] == "Ready")
        .unwrap();
    assert_eq!(
        [&pod["metadata"]["name"], &ready["status"], &ready["reason"]],
        [&json!(old), &json!("True"), &Value::Null]
    );
}

#[tokio::test]
async fn a_hard_spread_still_holds_after_a_roll_and_after_a_drain() {
    let pool = Pool::new("spread", "aabb").await;
    let names = Vec::from_iter((0..10).map(|index| format!("app{index}")));
    let spread = |name: &String| {
        let constraint = json!({
            "maxSkew": 1, "topologyKey": "topology.kubernetes.io/zone", "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": { "matchLabels": { "app": name } },
        });
        App::deployment(name, 2).with_pod_spec("topologySpreadConstraints", json!([constraint]))
    };
    pool.deploy(names.iter().map(spread)).await;

    for line in ["roll POOL --exec true --yes", "drain N0"] {
        let referee = pool.referee().await;
        pool.run(line).await.exits(0);
        pool.settle().await;
        assert!(
            referee
                .finish()
                .await
                .unwrap()
                .apps
                .values()
                .all(|app| app.fewest_ready >= 1)
        );
        let is_in_zone_a =
            |pod: &Value| (0..2).any(|index| pod["spec"]["nodeName"] == pool.node(index));
        let pods = pool
            .pods()
            .await
            .into_iter()
            .filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        let placed = BTreeSet::from_iter(pods.map(|pod| {
            (
                pod["metadata"]["labels"]["app"].to_string(),
                is_in_zone_a(&pod),
            )
        }));
        assert_eq!(placed.len(), 20, "after {line}: {placed:?}");
    }
}
