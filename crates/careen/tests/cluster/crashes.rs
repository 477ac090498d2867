//! Killed at any instant, the same command goes on from where it was.

use std::os::unix::process::CommandExt;

use careen_kube::Resource;
use careen_sandbox::App;
use futures::future::join_all;
use rustix::process::Signal;

use crate::harness::{CAREEN, Pool, Proxy, Running, eventually, is_alive, never};

const LANES: usize = 3;

#[tokio::test]
async fn a_roll_that_is_killed_after_any_write_ends_the_same() {
    let crashes: usize = join_all((1..=LANES).map(sweep)).await.into_iter().sum();
    assert!(crashes >= 20, "only {crashes} writes");
}

/// Tries every `LANES`th write from `first` on, until the roll ends before the one that it was to die at.
async fn sweep(first: usize) -> usize {
    let pool = Pool::new(&format!("sweep{first}"), "aa").await;
    pool.deploy([App::deployment("single", 1)]).await;
    let proxy = Proxy::start(&pool).await;
    for (crashes, write) in (first..).step_by(LANES).enumerate() {
        std::fs::write(pool.path("acted"), "").unwrap();
        let referee = pool.referee().await;
        proxy.state().freeze_after_writes = Some(write);
        let mut roll = pool.start_roll(&format!("POOL --name sweep {}", proxy.flag()), Pool::NOTE);
        eventually("the write is made", async || proxy.state().frozen || roll.has_ended()).await;
        if roll.has_ended() {
            roll.finish().await.exits(0);
            return crashes;
        }
        drop(roll);
        proxy.reset();

        // An action may run again only if its end is not on record.
        let nodes = pool.nodes().await;
        let is_acting = |index: usize| nodes[index]["metadata"]["annotations"].to_string().contains("acting");
        let was_last_write = pool
            .client
            .find::<serde_json::Value>(&pool.here(Resource::LEASES), "careen-roll-sweep")
            .await
            .unwrap()
            .is_none();
        if !was_last_write {
            pool.roll("POOL --name sweep", Pool::NOTE).await.exits(0);
        }
        for index in [0, 1] {
            let runs = pool.acted().iter().filter(|node| **node == index).count();
            assert!(
                runs == 1 || (runs == 2 && is_acting(index)),
                "after write {write}, node {index} had {runs} actions: {}",
                nodes[index]["metadata"]["annotations"]
            );
        }
        let verdict = referee.finish().await.unwrap();
        let app = &verdict.apps["single"];
        assert_eq!((verdict.most_closed(), app.fewest_ready, app.most_pods), (1, 1, 2), "after write {write}");
        pool.assert_as_new().await;
    }
    unreachable!("the loop has no end of its own")
}

#[tokio::test]
async fn an_action_dies_with_careen_and_runs_again() {
    let pool = Pool::new("dies", "a").await;
    let action = r#"[ -e pid ] || { sleep 600 & echo $! > pid; }; echo "$CAREEN_NODE" >> acted; wait"#;
    let roll = pool.start_roll("POOL", action);
    pool.until_acted(1).await;
    let child = pool.lines("pid").remove(0);
    assert!(is_alive(&child));
    drop(roll);
    eventually("the action's child is gone", async || !is_alive(&child)).await;
    pool.roll("POOL", action).await.exits(0).says("goes on from an earlier run");
    assert_eq!(pool.acted(), [0, 0]);
    pool.assert_as_new().await;
}

#[tokio::test]
async fn a_frozen_process_cannot_act_once_another_has_taken_over() {
    let pool = Pool::new("frozen", "aa").await;
    pool.deploy_on(0, [App::stateful_set("db", 1).with_budget(never())]).await;
    // In a group of its own, because the kernel wakes stopped processes when their group is orphaned.
    let mut command = pool.command(CAREEN);
    let mut frozen = Running::start(command.process_group(0).args(pool.words("roll N0 --yes --exec")).arg(Pool::NOTE));
    frozen.says("frozen-n0: emptying").await;
    frozen.signal(Signal::STOP);

    pool.delete(pool.here(Resource::new("policy", "v1", "poddisruptionbudgets")), "db").await;
    pool.roll("N0", Pool::NOTE).await.exits(0).says("is held by");
    frozen.signal(Signal::CONT);

    frozen.finish().await.exits(1).says("another process has taken over");
    assert_eq!(pool.acted(), [0]);
    pool.assert_as_new().await;
}
