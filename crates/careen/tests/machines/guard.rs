//! The guard as the chart installs it, under a loop round `kubectl drain`.

use serde_json::json;

use crate::{
    programs::helm,
    rig::{Bay, assert_nothing_lost},
};

#[tokio::test]
#[ignore = "long"]
async fn a_kubectl_loop_loses_no_request_and_an_uninstall_leaves_nothing() {
    let (Some(bay), Some(helm)) = (Bay::take_alone().await, helm()) else {
        return;
    };
    let rig = bay.rig(&["1.34"]).await;
    rig.create(&json!({ "version": "1.34", "provider": "local" }))
        .await;
    // The proxies share their cores with the nodes and two unoptimised guards.
    rig.install_chart(
        &helm,
        "guard.enabled=true,operator.enabled=false,guard.endpointWait=4s",
    )
    .await;
    rig.kubectl("rollout status -n careen deployment/careen-guard --timeout=3m")
        .await;

    let traffic = rig.start_traffic().await;
    for node in rig.names("linux").await {
        rig.kubectl(&format!(
            "drain {node} --ignore-daemonsets --delete-emptydir-data"
        ))
        .await
        .says("replacement first");
        rig.kubectl(&format!("uncordon {node}")).await;
    }
    assert_nothing_lost(traffic);

    rig.helm(&helm, "uninstall careen").await;
    let left = rig
        .kubectl("get validatingwebhookconfigurations -o name")
        .await;
    assert_eq!(left.stdout, "");
    assert_eq!(
        rig.kubectl("get pods -A -l careen.dev/detached -o name")
            .await
            .stdout,
        ""
    );
}
