//! The record of a roll over all its runs, and of who has drained a node.

use careen_kube::{Resource, Selectors};
use careen_sandbox::App;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Pool, eventually, items};

async fn config_maps(pool: &Pool) -> Vec<Value> {
    let ours = Selectors::default().labels("careen.dev/history");
    pool.client
        .list(&pool.here(Resource::CONFIG_MAPS), &ours)
        .await
        .unwrap()
}

#[tokio::test]
async fn a_roll_that_took_three_runs_has_one_whole_record() {
    let pool = Pool::new("history", "aaa").await;
    pool.deploy_on(0, [App::stateful_set("db", 1)]).await;
    let action = r#"echo hunter2; echo "$CAREEN_NODE" >> acted
        case $(wc -l < acted) in 2) exit 7;; 4) until [ -e go ]; do sleep 0.05; done;; esac
        kubectl patch node "$CAREEN_NODE" --subresource status -p '{"status":{"nodeInfo":{"kernelVersion":"new"}}}'"#;
    for index in 0..3 {
        let status = json!({ "status": { "nodeInfo": { "kernelVersion": "old" } } });
        pool.patch(
            Resource::NODES.subresource("status"),
            &pool.node(index),
            status,
        )
        .await;
    }

    let name = pool
        .roll("POOL --reason CHG-1", action)
        .await
        .exits(1)
        .json()["roll"]
        .take();
    let name = name.as_str().unwrap();
    pool.run("plan POOL --exec edited")
        .await
        .says(&format!("add --name {name}"));
    let second = pool.start_roll("POOL", action);
    pool.until_acted(4).await;
    eventually("the second run has stored its last node", async || {
        let history = pool.run(&format!("history {name} -o json")).await.json();
        items(&history["runs"][1]["attempts"]).len() == 2
    })
    .await;
    second.signal(Signal::KILL);
    second.finish().await;
    pool.touch("go");
    let result = pool
        .roll("POOL --min-ready 1s --report page.html", action)
        .await
        .exits(0)
        .json();

    let history = &result["history"];
    let runs = items(&history["runs"]);
    assert_eq!(
        json!(Vec::from_iter(runs.iter().map(|run| &run["outcome"]))),
        json!(["halted", null, "finished"])
    );
    assert_eq!(
        (&runs[0]["reason"], &runs[2]["options"]),
        (&json!("CHG-1"), &json!(["--exec", "--min-ready 1s"]))
    );
    let user = pool
        .run_kubectl("auth whoami -o jsonpath={.status.userInfo.username}")
        .await
        .stdout;
    assert_eq!(runs[0]["user"], user);
    let nodes = items(&history["nodes"]);
    let mut attempts = Vec::from_iter(nodes.iter().map(|node| node["attempts"].as_u64().unwrap()));
    attempts.sort();
    assert_eq!(attempts, [1, 2, 2]);
    for node in &nodes {
        assert_eq!(
            json!([
                node["result"],
                node["before"]["kernel"],
                node["after"]["kernel"]
            ]),
            json!(["done", "old", "new"])
        );
    }
    assert!(
        runs.iter()
            .any(|run| run["downtime"][0]["app"] == "history/db"),
        "{history}"
    );

    pool.run("history").await.exits(0).says("finished  3/3   3");
    let shown = pool
        .run(&format!("history {name} --report again.html"))
        .await
        .exits(0)
        .says("kernel old → new");
    let pages =
        ["page.html", "again.html"].map(|file| std::fs::read_to_string(pool.path(file)).unwrap());
    for text in pages.iter().chain([&shown.stdout]) {
        assert!(
            text.contains("3 of 3 nodes done, in 3 runs") && text.contains("exit status 7"),
            "{text}"
        );
    }
    for text in pages.into_iter().chain([history.to_string()]) {
        assert!(!text.contains("hunter2"), "{text}");
    }
}

#[tokio::test]
async fn the_last_ten_rolls_are_kept_unless_the_history_is_off_and_an_abort_is_noted() {
    let pool = Pool::new("history-ten", "a").await;
    let unstored = pool.roll("POOL --no-history", "true").await.exits(0).json();
    assert_eq!(
        (
            items(&unstored["history"]["runs"]).len(),
            config_maps(&pool).await.len()
        ),
        (1, 0)
    );

    for number in 1..=10 {
        pool.roll(&format!("POOL --name r{number}"), "true")
            .await
            .exits(0);
    }
    pool.roll("POOL --name r11", "false").await.exits(1);
    pool.run("abort").await.exits(0);
    let listed = pool.run("history -o json").await.exits(0).json();
    let rolls = items(&listed["rolls"]);
    assert_eq!((rolls.len(), config_maps(&pool).await.len()), (10, 10));
    assert_eq!(
        json!([rolls[0]["roll"], rolls[0]["outcome"], rolls[9]["roll"]]),
        json!(["r11", "aborted", "r2"])
    );
    pool.run("history r1")
        .await
        .exits(1)
        .says("no history of roll");
}

#[tokio::test]
async fn status_shows_who_has_drained_a_node_and_why_until_it_is_uncordoned() {
    let pool = Pool::new("history-drain", "a").await;
    let drain = async || {
        let status = pool.run("status -o json").await.exits(0).json();
        items(&status["drains"])
            .into_iter()
            .find(|it| it["node"] == pool.node(0))
            .cloned()
    };
    pool.run("drain N0 --reason disk-swap").await.exits(0);
    let found = drain().await.unwrap();
    assert!(
        found["reason"] == "disk-swap" && found["user"].is_string(),
        "{found}"
    );
    pool.run("status").await.says(": disk-swap");
    pool.run_kubectl("uncordon N0").await.exits(0);
    assert_eq!(drain().await, None);
    pool.run("cordon N0").await.exits(0);
    assert_eq!(drain().await, None);

    pool.run("drain N0").await.exits(0);
    pool.run("uncordon N0").await.exits(0);
    assert!(pool.nodes().await[0]["metadata"]["annotations"]["careen.dev/drain"].is_null());
}

#[tokio::test]
async fn a_failed_gates_last_line_reaches_the_terminal_and_no_record() {
    let pool = Pool::new("history-gate", "a").await;
    std::fs::write(
        pool.path("gate"),
        "echo first; echo ceph is degraded; exit 1",
    )
    .unwrap();
    let mut command = pool.command(crate::harness::CAREEN);
    command
        .args(pool.words("roll POOL --yes --exec true"))
        .args(["--gate", "sh gate"]);
    let mut roll = crate::harness::Running::start(&mut command);
    roll.says("the gate said no: ceph is degraded (exit status 1)")
        .await;
    eventually("the wait is on record", async || {
        pool.run("status")
            .await
            .stdout
            .contains("the gate said no: exit status 1")
    })
    .await;
    roll.interrupt().await.exits(3);
    let history = pool
        .run("history --report page.html -o json")
        .await
        .exits(0);
    assert!(!history.stdout.contains("degraded"), "{history:?}");
}
