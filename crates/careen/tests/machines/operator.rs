//! The operator as a pod, on the nodes that it reboots.

use serde_json::json;

use crate::{
    eventually, items,
    programs::helm,
    rig::{Bay, assert_nothing_lost, text},
};

#[tokio::test]
#[ignore = "long"]
async fn it_reboots_the_two_nodes_with_a_sentinel_its_own_among_them() {
    let (Some(bay), Some(helm)) = (Bay::take_alone().await, helm()) else {
        return;
    };
    let rig = bay.rig(&["1.34"]).await;
    rig.create(&json!({ "version": "1.34", "provider": "local", "nodePools": [{ "type": "ControlPlane" }, { "replicas": 3 }] })).await;
    rig.install_chart(&helm, "agent.period=1s").await;
    rig.kubectl("rollout status -n careen deployment/careen daemonset/careen-agent --timeout=3m")
        .await;
    // The proxies share their cores with three more nodes and an unoptimised operator that is starting.
    let spec = json!({ "nodeSelector": {}, "pods": { "endpointWait": "4s" } });
    let policy = json!({ "apiVersion": "careen.dev/v1alpha1", "kind": "MaintenancePolicy", "metadata": { "name": "patch" }, "spec": spec });
    rig.put(&policy).await;
    rig.kubectl("wait maintenancepolicy/patch --for=condition=Ready --timeout=2m")
        .await;

    let traffic = rig.start_traffic().await;
    let workers = rig.nodes("linux").await;
    let leader = async || {
        rig.kubectl("get lease -n kube-system careen-operator -o jsonpath={.spec.holderIdentity}")
            .await
            .stdout
    };
    let node_of = async |pods: &str| {
        rig.kubectl(&format!("get pods {pods} -o jsonpath={{..nodeName}}"))
            .await
            .stdout
    };
    let first_leader = leader().await;
    let mut chosen = vec![
        node_of(&format!(
            "-n careen {}",
            first_leader.split('_').next().unwrap()
        ))
        .await,
        node_of("-l app=single").await,
    ];
    chosen.dedup();
    chosen.extend(
        rig.names("linux")
            .await
            .into_iter()
            .find(|name| chosen.len() == 1 && *name != chosen[0]),
    );
    for node in &chosen {
        rig.on(node, "touch /var/run/reboot-required")
            .await
            .exits(0);
    }

    eventually("both are through", async || {
        let status = &rig
            .kubectl("get maintenancepolicy patch -o json")
            .await
            .json()["status"];
        status["conditions"][0]["reason"] == "UpToDate" && items(&status["rebooted"]).len() == 2
    })
    .await;
    assert_nothing_lost(traffic);
    for (before, after) in workers.iter().zip(rig.nodes("linux").await) {
        let has_rebooted =
            before["status"]["nodeInfo"]["bootID"] != after["status"]["nodeInfo"]["bootID"];
        assert_eq!(
            has_rebooted,
            chosen.contains(&text(&after["metadata"]["name"]))
        );
        assert!(after["spec"]["unschedulable"].is_null());
    }
    assert_ne!(leader().await, first_leader);
}
