//! Jobs, and other pods that run to completion.

use careen_kube::Resource;
use careen_sandbox::POOL_LABEL;
use serde_json::{Value, json};

use crate::harness::{Pool, eventually, items, name_of};

fn jobs(pool: &Pool) -> Resource {
    pool.here(Resource::new("batch", "v1", "jobs"))
}

/// Returns the name of its pod, which runs on the first node.
async fn start_job(pool: &Pool, name: &str, mut spec: Value) -> String {
    let on_the_first = json!({ "weight": 100, "preference": { "matchFields": [{ "key": "metadata.name", "operator": "In", "values": [pool.node(0)] }] } });
    spec["template"]["spec"] = json!({
        "restartPolicy": "Never", "containers": [{ "name": "app", "image": "app" }], "nodeSelector": { POOL_LABEL: pool.name },
        "affinity": { "nodeAffinity": { "preferredDuringSchedulingIgnoredDuringExecution": [on_the_first] } },
    });
    let metadata = json!({ "namespace": pool.name, "name": name });
    pool.apply([
        json!({ "apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec }),
    ])
    .await;
    let is_it = |pod: &Value| {
        pod["metadata"]["labels"]["job-name"] == name && pod["status"]["phase"] == "Running"
    };
    eventually("its pod runs", async || pool.pods().await.iter().any(is_it)).await;
    name_of(&pool.pods().await.into_iter().find(is_it).unwrap())
}

async fn complete(pool: &Pool, pod: &str) {
    let status = json!({ "status": { "phase": "Succeeded", "conditions": [] } });
    pool.patch(pool.here(Resource::PODS).subresource("status"), pod, status)
        .await;
}

#[tokio::test]
async fn a_job_that_an_eviction_would_fail_is_waited_for() {
    for (name, line) in [
        ("job-roll", "roll N0 --exec true --yes"),
        ("job-drain", "drain N0"),
    ] {
        let pool = Pool::new(name, "aa").await;
        let fragile = start_job(&pool, "fragile", json!({ "backoffLimit": 0 })).await;
        let ignoring = json!({ "rules": [{ "action": "Ignore", "onPodConditions": [{ "type": "DisruptionTarget" }] }] });
        let sturdy = start_job(
            &pool,
            "sturdy",
            json!({ "backoffLimit": 0, "podFailurePolicy": ignoring }),
        )
        .await;

        pool.run("snapshot it.json").await.exits(0);
        for source in ["", "--from it.json"] {
            let plan = pool
                .run(&format!("plan N0 -o json {source}"))
                .await
                .exits(0)
                .json();
            assert_eq!(
                Vec::from_iter(items(&plan["work"]).iter().map(|work| &work["fate"])),
                ["awaited", "cutShort"]
            );
        }
        pool.run("plan N0")
            .await
            .says(&format!("{sturdy} on {name}-n0: is cut short"));

        let mut run = pool.start(line);
        run.says("its eviction would fail Job fragile").await;
        assert_eq!(pool.cordons().await, [true, false]);
        complete(&pool, &fragile).await;
        run.finish().await.exits(0);
        assert!(
            pool.pods_on(0).await.contains(&fragile),
            "a finished pod is left alone"
        );
        eventually("the Job has succeeded", async || {
            pool.client
                .get::<Value>(&jobs(&pool), "fragile")
                .await
                .unwrap()["status"]["succeeded"]
                == 1
        })
        .await;
    }
}

#[tokio::test]
async fn the_wait_for_a_job_has_a_limit_and_an_override() {
    let pool = Pool::new("job-limit", "aa").await;
    let pod = start_job(&pool, "fragile", json!({ "backoffLimit": 0 })).await;
    pool.run("drain N0 --timeout 2s")
        .await
        .exits(3)
        .says("give --ignore-holds");
    pool.run("drain N0 --ignore-holds")
        .await
        .exits(0)
        .says(&format!("pod/{pod} evicted"));
}

#[tokio::test]
async fn a_ci_runner_is_waited_for_on_a_cordoned_node() {
    for (name, annotations, flags, wait) in [
        (
            "runner-held",
            json!({ "karpenter.sh/do-not-disrupt": "true" }),
            "",
            "is marked karpenter.sh/do-not-disrupt",
        ),
        (
            "runner-plain",
            json!({}),
            "--finish-wait 10m",
            "is given time to finish",
        ),
    ] {
        let pool = Pool::new(name, "a").await;
        let runner = json!({ "metadata": { "annotations": annotations }, "spec": { "restartPolicy": "Never" } });
        pool.add_pod("runner", runner).await;
        let mut roll = pool.start_roll(&format!("N0 {flags}"), Pool::NOTE);
        roll.says(&format!("waiting: {name}/runner {wait}")).await;
        assert_eq!((pool.cordons().await, pool.acted()), (vec![true], vec![]));
        complete(&pool, "runner").await;
        roll.finish().await.exits(0);
        assert_eq!(pool.pods_on(0).await, ["runner"]);
    }
}
