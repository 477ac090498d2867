use careen_kube::Resource;
use careen_sandbox::{App, START_ANNOTATION};
use serde_json::json;

use super::{Installation, http_get};
use crate::harness::{eventually, name_of, never};

const IT: &str = "nodemaintenances/fan";

#[tokio::test]
#[ignore = "long"]
async fn a_node_goes_through_each_state_and_is_given_back() {
    let Some(it) = Installation::new("aaa", "").await else {
        return;
    };
    it.deploy_on(
        0,
        [
            App::deployment("web", 1),
            App::deployment("held", 1).with_budget(never()),
        ],
    )
    .await;
    let mut operator = it.start_operator("").await;
    let want = async |state| {
        it.put(
            "NodeMaintenance",
            "fan",
            json!({ "nodeName": it.node(0), "state": state, "reason": "a loud fan" }),
        )
        .await
    };

    // What is wrong with these two holds up nothing below.
    it.put(
        "NodeMaintenance",
        "lost",
        json!({ "nodeName": "nowhere", "state": "Drained" }),
    )
    .await;
    want("Cordoned").await;
    it.put(
        "NodeMaintenance",
        "rival",
        json!({ "nodeName": it.node(0), "state": "Active" }),
    )
    .await;
    it.until("nodemaintenances/lost", "UnknownNode", "nowhere")
        .await;
    it.until("nodemaintenances/rival", "Conflict", "fan").await;
    it.run_kubectl("delete nodemaintenance rival")
        .await
        .exits(0);
    it.run_kubectl(&format!("wait {IT} --for=condition=Ready"))
        .await
        .exits(0);
    assert_eq!(
        (it.cordons().await, it.pods_on(0).await.len()),
        (vec![true, false, false], 2)
    );
    it.until_conditions(0, &["MaintenancePlanned"]).await;

    let referee = it.referee().await;
    want("Drained").await;
    let blocker = &it.until(IT, "InProgress", "PDB").await["blockers"][0];
    assert_eq!(
        [&blocker["kind"], &blocker["remedy"]],
        [
            "budget",
            "this PDB allows no disruption at all; change it to `maxUnavailable: 1`"
        ]
    );
    it.until_conditions(0, &["DrainInProgress"]).await;
    let metric = "careen_blocker_age_seconds{kind=\"budget\",node=\"op-n0\"}";
    eventually("the blocker shows", async || {
        http_get(&operator, "/metrics").contains(metric)
    })
    .await;
    it.delete(
        it.here(Resource::new("policy", "v1", "poddisruptionbudgets")),
        "held",
    )
    .await;
    it.until(IT, "Reached", "drained").await;
    it.until_conditions(0, &["Drained", "MaintenanceInProgress"])
        .await;
    assert_eq!(
        (
            it.pods_on(0).await.len(),
            referee.finish().await.unwrap().outage().as_millis()
        ),
        (0, 0)
    );
    it.run_kubectl("get nodemaintenances")
        .await
        .says("Drained")
        .says("Reached");
    it.run_kubectl("describe node N0").await.says("a loud fan");
    let metrics = http_get(&operator, "/metrics");
    for line in [
        "careen_leader 1",
        "careen_surges_total 2",
        "careen_evictions_total 2",
        "careen_nodes{phase=\"maintenance\"} 1",
        "careen_api_requests_total{",
    ] {
        assert!(metrics.contains(line), "no {line} in {metrics}");
    }

    let held = "op-n0 is held for maintenance by NodeMaintenance fan: a loud fan";
    assert_eq!(
        it.roll("N0", "true").await.exits(3).says(held).results(),
        ["leftOver"]
    );
    it.run("abort").await.exits(0);
    it.put(
        "Roll",
        "beside",
        json!({ "nodeNames": [it.node(0)], "reboot": {} }),
    )
    .await;
    it.until("rolls/beside", "Blocked", held).await;
    it.run_kubectl("delete roll beside").await.exits(0);

    want("RebootIfRequired").await;
    it.until(IT, "NoReport", "op-n0").await;
    it.report(0, true).await;
    it.reboot(0).await;
    it.until(IT, "Reached", "no further reboot").await;
    it.until_nothing_is_out().await;
    it.until_conditions(0, &[]).await;

    want("Drained").await;
    it.until(IT, "Reached", "drained").await;
    want("Active").await;
    it.until(IT, "Reached", "not held").await;
    want("RebootIfRequired").await;
    it.until(IT, "Reached", "needs no reboot").await;
    assert_eq!(it.cordons().await, [false; 3]);

    // A deletion counts even while there is no operator, and someone else's cordon stays.
    it.run_kubectl("cordon N1").await.exits(0);
    it.put(
        "NodeMaintenance",
        "theirs",
        json!({ "nodeName": it.node(1), "state": "Cordoned" }),
    )
    .await;
    want("Cordoned").await;
    it.until(IT, "Reached", "cordoned").await;
    it.until("nodemaintenances/theirs", "Reached", "cordoned")
        .await;
    operator.interrupt().await.exits(0);
    it.run_kubectl("delete nodemaintenances --all")
        .await
        .exits(0);
    operator = it.start_operator("").await;
    let is_held = async || {
        it.nodes()
            .await
            .iter()
            .any(|node| node["metadata"]["annotations"]["careen.dev/maintenance"].is_string())
    };
    eventually("both are back in service", async || !is_held().await).await;
    assert_eq!(it.cordons().await, [false, true, false]);

    // A command is killed with a pod detached, and its mark runs out.
    it.run_kubectl("uncordon N1").await.exits(0);
    it.deploy_on(
        0,
        [App::deployment("slow", 1).with_pod_annotation(START_ANNOTATION, "3")],
    )
    .await;
    let drain = it.start("drain N0");
    eventually("a pod is detached", async || {
        !it.pods_with("careen.dev/detached,!pod-template-hash")
            .await
            .is_empty()
    })
    .await;
    drop(drain);
    let pod = it.pods_with("careen.dev/detached").await.remove(0);
    let mut record: serde_json::Value = pod["metadata"]["annotations"]["careen.dev/detached"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap();
    record["expires"] = "2020-01-01T00:00:00Z".into();
    it.patch(
        it.here(Resource::PODS),
        &name_of(&pod),
        json!({ "metadata": { "annotations": { "careen.dev/detached": record.to_string() } } }),
    )
    .await;
    eventually("it is cleaned up", async || {
        it.pods_with("careen.dev/detached").await.is_empty()
    })
    .await;
    http_get(&operator, "/healthz");
}
