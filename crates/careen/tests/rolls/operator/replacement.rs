//! A `Roll` and a `MaintenancePolicy` that replace the nodes of an Auto Scaling group.

use serde_json::json;

use super::Installation;
use crate::{
    harness::Running,
    replacement::{apps_that_fill, aws::Aws},
};

#[tokio::test]
#[ignore = "long"]
async fn outdated_nodes_are_replaced_and_an_outdated_successor_halts_the_policy() {
    let Some(it) = Installation::new("", "").await else {
        return;
    };
    let Some(aws) = Aws::start(&it, "ab").await else {
        return;
    };
    it.deploy(apps_that_fill(2)).await;
    let referee = it.referee().await;
    let _operator = Running::start(aws.point_here(&mut it.operator_command("")));
    let in_zone = |zone: &str| json!({ "matchLabels": { "topology.kubernetes.io/zone": zone } });

    let without_replace = json!({ "nodeSelector": {}, "reboot": {}, "maxSurge": 1 });
    it.try_put("Roll", "wrong", without_replace)
        .await
        .exits(1)
        .says("need replace");
    let spec = json!({ "nodeSelector": in_zone("us-east-1a"), "replace": true, "outdated": true, "maxSurge": "25%" });
    it.put("Roll", "first", spec).await;
    it.until("rolls/first", "Finished", "").await;
    assert_eq!(aws.group().summary(), "a2 b1");

    it.touch("old-template");
    let policy = |surge: u8| json!({ "nodeSelector": {}, "replace": { "outdated": true, "olderThan": "30d", "maxSurge": surge } });
    it.put("MaintenancePolicy", "fresh", policy(1)).await;
    it.until("maintenancepolicies/fresh", "Halted", "is outdated too")
        .await;
    assert_eq!(aws.group().summary(), "a2 b1");

    std::fs::remove_file(it.path("old-template")).unwrap();
    it.put("MaintenancePolicy", "fresh", policy(2)).await;
    it.until(
        "maintenancepolicies/fresh",
        "UpToDate",
        "no node needs replacing",
    )
    .await;
    let group = aws.group();
    assert_eq!((group.summary().as_str(), group.launched), ("a2 b2", 5));
    assert!(referee.finish().await.unwrap().outage().is_zero());
}
