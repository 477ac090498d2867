//! `status`, `pause`, `resume`, `abort` and Ctrl-C.

use careen_sandbox::App;
use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Pool, eventually, never};

#[tokio::test]
async fn a_paused_roll_finishes_its_node_and_starts_no_other() {
    let pool = Pool::new("pause", "aa").await;
    let mut roll = pool.start_roll("POOL --name night", Pool::HOLD);
    pool.until_acted(1).await;
    let status = pool.run("status -o json").await.exits(0).json()["rolls"][0].clone();
    assert_eq!(
        [
            &status["name"],
            &status["state"],
            &status["nodes"][0]["phase"]
        ],
        [&json!("night"), &json!("running"), &json!("acting")]
    );

    pool.run("pause")
        .await
        .exits(0)
        .says("Roll night is paused");
    pool.touch("go");
    roll.says("waiting: the roll is paused").await;
    roll.says("pause-n0: done").await;
    assert_eq!(
        (pool.acted(), pool.cordons().await),
        (vec![0], vec![false; 2])
    );
    pool.roll("POOL --name night", Pool::HOLD)
        .await
        .exits(1)
        .says("roll night is running already");
    pool.roll("N0 --name night", Pool::HOLD)
        .await
        .exits(1)
        .says("was begun for other nodes");

    pool.run("resume night").await.exits(0);
    roll.finish().await.exits(0);
    pool.run("status")
        .await
        .exits(0)
        .says("No roll is under way.");
}

/// Node 0 is in its action, node 1 cannot be drained, and node 2 has not begun.
async fn a_roll_under_way(name: &str) -> (Pool, crate::harness::Running) {
    let pool = Pool::new(name, "aaa").await;
    for index in [1, 2] {
        pool.deploy_on(
            index,
            [App::stateful_set(&format!("db{index}"), 1).with_budget(never())],
        )
        .await;
    }
    let roll = pool.start_roll("POOL --max-unavailable 2 --ignore-forecast", Pool::HOLD);
    pool.until_acted(1).await;
    eventually("two nodes are cordoned", async || {
        pool.cordons().await == [true, true, false]
    })
    .await;
    (pool, roll)
}

#[tokio::test]
async fn abort_lets_a_running_action_end_and_puts_everything_back() {
    let (pool, roll) = a_roll_under_way("abort").await;
    let mut abort = pool.start("abort");
    eventually("the node that was draining is uncordoned", async || {
        pool.cordons().await == [true, false, false]
    })
    .await;
    assert!(!abort.has_ended());
    pool.touch("go");
    abort.finish().await.exits(0).says("everything is put back");
    assert_eq!(
        roll.finish().await.exits(3).results(),
        ["done", "leftOver", "leftOver"]
    );
    pool.assert_as_new().await;
}

#[tokio::test]
async fn abort_leaves_a_node_whose_action_was_cut_off_closed_and_lists_it() {
    let (pool, roll) = a_roll_under_way("cutoff").await;
    drop(roll);
    pool.run("status")
        .await
        .exits(0)
        .says("has lost its process");
    pool.run("abort")
        .await
        .exits(0)
        .says("cutoff-n0: failed\n    its action was cut off");
    assert_eq!(pool.cordons().await, [true, false, false]);
    pool.run("status")
        .await
        .exits(0)
        .says("No roll is under way")
        .says("cutoff-n0: failed");

    pool.roll("N0", "true").await.exits(0);
    pool.assert_as_new().await;
}

#[tokio::test]
async fn a_signal_opens_what_was_not_acted_on_and_lets_the_action_end() {
    for (name, signal) in [("sigint", Signal::INT), ("sigterm", Signal::TERM)] {
        let (pool, roll) = a_roll_under_way(name).await;
        roll.signal(signal);
        eventually("the node that was draining is uncordoned", async || {
            pool.cordons().await == [true, false, false]
        })
        .await;
        pool.touch("go");
        assert_eq!(
            roll.finish().await.exits(3).results(),
            ["done", "leftOver", "leftOver"]
        );
        assert_eq!(pool.cordons().await, [false; 3]);
        pool.run("status")
            .await
            .says("was interrupted: 1 of 3 nodes done");
    }
}

#[tokio::test]
async fn a_manual_cordon_during_a_roll_stays() {
    let pool = Pool::new("byhand", "a").await;
    let roll = pool.start_roll("POOL", Pool::HOLD);
    pool.until_acted(1).await;
    pool.run("cordon N0").await.exits(0);
    pool.touch("go");
    roll.finish().await.exits(0);
    assert_eq!(pool.cordons().await, [true]);
    pool.assert_no_trace().await;
}
