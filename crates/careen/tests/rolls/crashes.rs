//! Killed at any instant, the same command goes on from where it was.

use std::os::unix::process::CommandExt;

use careen_kube::Resource;
use careen_sandbox::App;
use futures::future::join_all;
use rustix::process::Signal;

use crate::harness::{CAREEN, Pool, Proxy, Running, eventually, is_alive, never, sweep};

const LANES: usize = 2;
const ROLL: &str = "POOL --name sweep";

#[tokio::test]
#[ignore = "long"]
async fn a_roll_that_is_killed_after_any_write_ends_the_same() {
    join_all((0..LANES).map(|lane| sweep(lane, false))).await;
}

#[tokio::test]
#[ignore = "long"]
async fn an_abort_after_a_kill_at_any_write_leaves_nothing() {
    join_all((0..LANES).map(|lane| sweep(lane, true))).await;
}

async fn sweep(lane: usize, aborts: bool) {
    let Some(pool) = Pool::with_go_plugin(&format!("sweep{lane}{}", u8::from(aborts)), "aa").await
    else {
        return;
    };
    pool.deploy([App::deployment("single", 1)]).await;
    let proxy = Proxy::start(&pool).await;
    let start = || pool.start_roll(&format!("{ROLL} {}", proxy.flag()), Pool::NOTE);
    // After one roll, the pod is where every later one finds it.
    pool.roll(ROLL, Pool::NOTE).await.exits(0);
    start().finish().await.exits(0);
    let writes = proxy.state().writes;
    assert!(writes >= 25, "only {writes} writes");
    for write in sweep::points(writes, u64::from(aborts))
        .into_iter()
        .skip(lane)
        .step_by(LANES)
    {
        pool.touch("acted");
        pool.take_calls();
        let referee = pool.referee().await;
        proxy.state().freeze_after_writes = Some(write);
        let mut roll = start();
        eventually("the write is made", async || {
            proxy.state().frozen || roll.has_ended()
        })
        .await;
        drop(roll);
        proxy.reset();

        // An action may run again only if its end is not on record.
        let nodes = pool.nodes().await;
        let is_acting = |index: usize| {
            nodes[index]["metadata"]["annotations"]
                .to_string()
                .contains("acting")
        };
        let lease = pool
            .client
            .find::<serde_json::Value>(&pool.here(Resource::LEASES), "careen-roll-sweep")
            .await
            .unwrap();
        if lease.is_some() && aborts {
            pool.run("abort sweep").await.exits(0);
            // Nobody knows how far an action got that was cut off, so its node waits for a person.
            for index in [0, 1].into_iter().filter(|index| is_acting(*index)) {
                assert!(pool.cordons().await[index], "after write {write}");
                pool.run(&format!("uncordon N{index}")).await.exits(0);
            }
        } else if lease.is_some() {
            pool.roll(ROLL, Pool::NOTE).await.exits(0);
        }
        let hooks = pool.take_hooks();
        for index in [0, 1] {
            let runs = pool.acted().iter().filter(|node| **node == index).count();
            assert!(
                runs == 1 || (runs == 0 && aborts) || (runs == 2 && is_acting(index)),
                "after write {write}, node {index} had {runs} actions"
            );
            let last = hooks
                .iter()
                .rfind(|hook| hook.contains(&format!("n{index}")));
            assert!(
                last.is_none_or(|hook| hook.starts_with("PostDrain")),
                "after write {write}: {hooks:?}"
            );
        }
        pool.settle().await;
        let verdict = referee.finish().await.unwrap();
        let app = &verdict.apps["single"];
        // An abort may come before any node is cordoned, or any pod is surged.
        let most = (verdict.most_cordoned(), app.most_pods);
        let least = if aborts { (0, 1) } else { (1, 2) };
        assert!(
            (least.0..=1).contains(&most.0) && (least.1..=2).contains(&most.1),
            "after write {write}: {verdict:?}"
        );
        assert_eq!(app.fewest_ready, 1, "after write {write}: {verdict:?}");
        pool.assert_as_new().await;
    }
}

#[tokio::test]
async fn an_action_dies_with_careen_and_runs_again() {
    let pool = Pool::new("dies", "a").await;
    let action =
        r#"[ -e pid ] || { sleep 600 & echo $! > pid; }; echo "$CAREEN_NODE" >> acted; wait"#;
    let roll = pool.start_roll("POOL", action);
    pool.until_acted(1).await;
    let child = pool.lines("pid").remove(0);
    assert!(is_alive(&child));
    drop(roll);
    eventually("the action's child is gone", async || !is_alive(&child)).await;
    pool.roll("POOL", action)
        .await
        .exits(0)
        .says("goes on from an earlier run");
    assert_eq!(pool.acted(), [0, 0]);
    pool.assert_as_new().await;
}

#[tokio::test]
async fn a_frozen_process_cannot_act_once_another_has_taken_over() {
    let pool = Pool::new("frozen", "aa").await;
    pool.deploy_on(0, [App::stateful_set("db", 1).with_budget(never())])
        .await;
    // In a group of its own, because the kernel wakes stopped processes when their group is orphaned.
    let mut command = pool.command(CAREEN);
    let mut frozen = Running::start(
        command
            .process_group(0)
            .args(pool.words("roll N0 --ignore-forecast --yes --exec"))
            .arg(Pool::NOTE),
    );
    frozen.says("frozen-n0: draining").await;
    frozen.signal(Signal::STOP);

    pool.delete(
        pool.here(Resource::new("policy", "v1", "poddisruptionbudgets")),
        "db",
    )
    .await;
    pool.roll("N0", Pool::NOTE)
        .await
        .exits(0)
        .says("is being run by");
    frozen.signal(Signal::CONT);

    frozen
        .finish()
        .await
        .exits(1)
        .says("another process has taken over");
    assert_eq!(pool.acted(), [0]);
    pool.assert_as_new().await;
}
