use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::{Arc, Mutex},
};

use careen_kube::Resource;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{Installation, http_get};
use crate::harness::{Running, eventually, items};

/// Returns its URL, and the messages that it gets.
fn webhook() -> (String, Arc<Mutex<Vec<Value>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let messages = Arc::new(Mutex::new(Vec::new()));
    let url = format!("http://{}/hunter2", listener.local_addr().unwrap());
    let inbox = Arc::clone(&messages);
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let mut reader = BufReader::new(&stream);
            let head: Vec<_> = (&mut reader)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let length = head
                .iter()
                .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            inbox
                .lock()
                .unwrap()
                .extend(serde_json::from_reader::<_, Value>(
                    reader.take(length.unwrap_or(0)),
                ));
            let _ = (&stream).write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n");
        }
    });
    (url, messages)
}

#[tokio::test]
#[ignore = "long"]
async fn a_roll_outlives_its_leader_and_obeys_the_commands() {
    let Some(it) = Installation::new("aaaa", "").await else {
        return;
    };
    let job = json!({ "image": "patcher", "command": ["patch"] });
    let mut spec = json!({ "nodeSelector": {}, "job": job });
    let plain = it.start_operator("").await;
    it.put("Roll", "patch", spec.clone()).await;
    it.put(
        "Roll",
        "sly",
        json!({ "nodeSelector": {}, "reboot": { "command": "id" } }),
    )
    .await;
    it.put(
        "Roll",
        "lost",
        json!({ "nodeNames": ["nowhere"], "reboot": {} }),
    )
    .await;
    it.put(
        "Roll",
        "gated",
        json!({ "nodeSelector": {}, "reboot": {}, "gate": "none" }),
    )
    .await;
    for (name, reason, text) in [
        ("patch", "TurnedOff", "jobs.enabled"),
        ("sly", "TurnedOff", ""),
        ("lost", "UnknownNode", "nowhere"),
        ("gated", "Invalid", "gate"),
    ] {
        it.until(&format!("rolls/{name}"), reason, text).await;
    }
    plain.interrupt().await.exits(0);
    it.run_kubectl("delete roll sly lost gated").await.exits(0);

    it.install(",jobs.enabled=true").await;
    let (url, messages) = webhook();
    let start = || {
        Running::start(
            it.operator_command("--allow-jobs --notify-after 0 --gate=ok=./gate")
                .env("CAREEN_WEBHOOK_URL", &url),
        )
    };
    let mut first = start();
    first.says("leading").await;
    let mut second = start();
    second.says("on standby").await;
    assert!(
        http_get(&second, "/readyz").ends_with("ok\n")
            && http_get(&second, "/metrics").contains("careen_leader 0")
    );

    let pod = it.pod_on(0, "careen.dev/job-of").await;
    assert_eq!(
        pod["spec"]["containers"][0]["env"],
        json!([{ "name": "CAREEN_NODE", "value": "op-n0" }])
    );
    it.until_conditions(0, &["Drained", "MaintenanceInProgress"])
        .await;
    it.until_conditions(1, &["MaintenancePlanned"]).await;
    it.run("status")
        .await
        .says("operator-patch-")
        .says("op-n0: acting");
    it.roll("N3 --node-timeout 1s", "true")
        .await
        .exits(3)
        .says("op-n0");
    it.run(&format!(
        "abort {}",
        items(&it.run("status -o json").await.json()["rolls"])
            .iter()
            .map(|roll| roll["name"].as_str().unwrap())
            .find(|name| name.starts_with("nodes-"))
            .unwrap()
    ))
    .await
    .exits(0);

    // The next leader waits for the same Job.
    drop(first);
    second.says("acting").await;
    it.run("pause").await.exits(0);
    it.end_job(0, "Succeeded").await;
    it.until("rolls/patch", "Paused", "").await;
    it.run("resume").await.exits(0);

    // A leader that was frozen stops, and the third goes on.
    it.pod_on(1, "careen.dev/job-of").await;
    let mut third = start();
    second.signal(Signal::STOP);
    third.says("acting").await;
    second.signal(Signal::CONT);
    second.finish().await.exits(1).says("no longer holds");

    it.end_job(1, "Failed").await;
    let halted = it.until("rolls/patch", "Halted", "1 failed").await;
    assert_eq!(
        [&halted["blockers"][0]["kind"], &halted["progress"]],
        ["actionFailed", "1/4"]
    );
    let remedy = halted["blockers"][0]["remedy"].as_str().unwrap();
    assert!(remedy.contains("raise `attempt`"), "{remedy}");
    let results = items(&halted["nodes"])
        .into_iter()
        .map(|node| &node["result"]);
    assert_eq!(
        Vec::from_iter(results),
        ["failed", "leftOver", "leftOver", "done"]
    );
    let events = "get events -n default --field-selector involvedObject.kind=Roll,reason=Halted";
    eventually("the halt is an Event", async || {
        it.run_kubectl(events).await.stdout.contains("roll/patch")
    })
    .await;
    spec["attempt"] = 1.into();
    it.put("Roll", "patch", spec.clone()).await;
    it.end_job(1, "Succeeded").await;
    // A node that is deleted frees its slot.
    it.pod_on(2, "careen.dev/job-of").await;
    it.client
        .delete(&Resource::NODES, &it.node(2), &Default::default())
        .await
        .unwrap();
    let is_next = async || {
        it.pods_with("careen.dev/job-of")
            .await
            .iter()
            .any(|pod| pod["spec"]["nodeName"] == it.node(3))
    };
    eventually("the next node goes", is_next).await;
    it.run_kubectl("delete pods -n careen --force --field-selector spec.nodeName=op-n2")
        .await
        .exits(0);
    it.end_job(3, "Succeeded").await;
    it.run_kubectl("wait roll/patch --for=condition=Ready --timeout=2m")
        .await
        .exits(0);
    it.until_nothing_is_out().await;
    assert_eq!(
        items(&it.run_kubectl("get jobs -n careen -o json").await.json()["items"]).len(),
        5
    );

    // A gate holds, and `careen abort` ends the roll for good.
    it.put(
        "Roll",
        "held",
        json!({ "nodeSelector": {}, "reboot": {}, "gate": "ok", "paused": true }),
    )
    .await;
    it.until("rolls/held", "Paused", "not begun").await;
    it.put(
        "Roll",
        "held",
        json!({ "nodeSelector": {}, "reboot": {}, "gate": "ok" }),
    )
    .await;
    it.until("rolls/held", "InProgress", "gate").await;
    it.run("abort").await.exits(0);
    it.until("rolls/held", "Aborted", "").await;

    // So does deleting it, once the node under way is back.
    it.put(
        "Roll",
        "dropped",
        json!({ "nodeSelector": {}, "reboot": {} }),
    )
    .await;
    it.pod_on(0, "careen.dev/reboot").await;
    it.run_kubectl("delete roll dropped").await.exits(0);
    it.reboot(0).await;
    third.says("ending the roll").await;
    it.until_nothing_is_out().await;

    for event in ["start", "block", "halt", "finish"] {
        eventually(event, async || {
            messages
                .lock()
                .unwrap()
                .iter()
                .any(|it| it["event"] == event && it["text"].is_string())
        })
        .await;
    }
    assert!(!third.output().contains("hunter2"));
}
