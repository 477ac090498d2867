use serde_json::json;

use super::Installation;
use crate::harness::eventually;

const IT: &str = "maintenancepolicies/nightly";

#[tokio::test]
#[ignore = "long"]
async fn nodes_that_need_it_are_rebooted_inside_the_window() {
    let Some(it) = Installation::new("aaaa", "").await else {
        return;
    };
    let set_clock = |time: &str| {
        it.write("next", &format!("2026-01-{time}:00Z"));
        std::fs::rename(it.path("next"), it.path("clock")).unwrap();
    };
    set_clock("03T12:00");
    let _operator = it.start_operator("--clock clock").await;
    it.put(
        "MaintenancePolicy",
        "a-typo",
        json!({ "nodeSelector": {}, "timeZone": "Europe/Berlim" }),
    )
    .await;
    let spec = json!({ "nodeSelector": {}, "timeZone": "Europe/Berlin", "windows": [{ "days": ["Sat"], "start": "22:00", "end": "04:00" }] });
    it.put("MaintenancePolicy", "nightly", spec).await;
    it.until(IT, "NoReport", "").await;
    it.put(
        "MaintenancePolicy",
        "second",
        json!({ "nodeSelector": { "matchLabels": { "kubernetes.io/hostname": it.node(0) } } }),
    )
    .await;

    it.until(
        "maintenancepolicies/second",
        "Conflict",
        "nightly has op-n0",
    )
    .await;
    it.until("maintenancepolicies/a-typo", "Invalid", "Europe/Berlim")
        .await;

    for (index, required) in [true, false, true, true].into_iter().enumerate() {
        it.report(index, required).await;
    }
    let waiting = it.until(IT, "WaitingForWindow", "op-n3").await;
    assert_eq!(
        (&waiting["nextWindow"], &waiting["pending"]),
        (&json!("2026-01-03T21:00:00Z"), &json!(3))
    );
    it.until_conditions(3, &["MaintenancePlanned"]).await;

    // The window closes while the first node is rebooting. That one is seen through, and no other starts.
    set_clock("03T21:00");
    it.pod_on(0, "careen.dev/reboot").await;
    set_clock("04T03:00");
    eventually("the operator has seen that", async || {
        it.get(IT).await["status"]["windowCloses"].is_null()
    })
    .await;
    it.reboot(0).await;
    let waiting = it.until(IT, "WaitingForWindow", "").await;
    assert_eq!(
        (&waiting["nextWindow"], &waiting["pending"]),
        (&json!("2026-01-10T21:00:00Z"), &json!(2))
    );
    it.until_nothing_is_out().await;

    // Four minutes are too few for a reboot of five.
    set_clock("11T02:56");
    assert_eq!(
        it.until(IT, "WaitingForWindow", "before the window closes")
            .await["blockers"][0]["kind"],
        "window"
    );
    it.until_nothing_is_out().await;

    // A node that comes under maintenance in mid-roll is spared for as long as that lasts.
    set_clock("17T22:00");
    it.pod_on(2, "careen.dev/reboot").await;
    it.put(
        "NodeMaintenance",
        "fan",
        json!({ "nodeName": it.node(3), "state": "Drained" }),
    )
    .await;
    it.until("nodemaintenances/fan", "Reached", "").await;
    it.reboot(2).await;
    it.until(IT, "CoolingDown", "op-n3").await;
    it.run_kubectl("delete nodemaintenance fan").await.exits(0);
    it.reboot(3).await;
    it.until(IT, "UpToDate", "").await;
    it.until_conditions(3, &[]).await;

    // A sentinel that a reboot does not clear causes no loop.
    it.report(3, true).await;
    it.until(IT, "CoolingDown", "op-n3").await;
    it.until_conditions(3, &["MaintenancePlanned"]).await;

    let requests = || {
        it.sandbox
            .audit_log()
            .unwrap()
            .into_iter()
            .filter(|entry| entry.user_agent.starts_with("careen"))
    };
    let before = requests().count();
    let renewals = || {
        requests()
            .skip(before)
            .filter(|entry| entry.uri.ends_with("/leases/careen-operator"))
            .count()
    };
    eventually("it has idled for a while", async || renewals() >= 3).await;
    let others: Vec<_> = requests()
        .skip(before)
        .filter(|it| it.verb != "watch" && !it.uri.ends_with("/leases/careen-operator"))
        .collect();
    assert!(others.is_empty(), "{others:#?}");
}
