//! careen with a wrong or stepped local clock. The server and the test keep the right one.

use std::time::Instant;

use careen_kube::{Resource, Selectors};
use careen_sandbox::App;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::harness::{CAREEN, Pool, Running, items, libfaketime, never};

/// Moves the wall clock of the processes that [`start`] has started, or will start, this far from the right time.
fn set_offset(pool: &Pool, offset: &str) {
    std::fs::write(pool.path("offset.new"), offset).unwrap();
    std::fs::rename(pool.path("offset.new"), pool.path("offset")).unwrap();
}

fn start(pool: &Pool, library: &str, line: &str) -> Running {
    let mut command = pool.command(CAREEN);
    command
        .env("LD_PRELOAD", library)
        .env("FAKETIME_TIMESTAMP_FILE", pool.path("offset"));
    command
        .env("FAKETIME_NO_CACHE", "1")
        .env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    Running::start(command.args(pool.words(line)))
}

fn time_of(value: &Value) -> Timestamp {
    value.as_str().unwrap().parse().unwrap()
}

#[tokio::test]
async fn min_ready_seconds_take_as_long_with_a_clock_that_is_ahead_or_behind() {
    let Some(library) = libfaketime() else { return };
    for (name, offset) in [("clock-ahead", "+2m"), ("clock-behind", "-2m")] {
        let pool = Pool::new(name, "aa").await;
        pool.deploy_on(
            0,
            [App::deployment("web", 1).with("/spec/minReadySeconds", json!(4))],
        )
        .await;
        set_offset(&pool, offset);
        start(&pool, &library, "drain N0 --timeout 90s")
            .finish()
            .await
            .exits(0);

        let replacement = pool
            .pods()
            .await
            .into_iter()
            .find(|pod| pod["spec"]["nodeName"] == pool.node(1))
            .unwrap();
        let ready = items(&replacement["status"]["conditions"])
            .into_iter()
            .find(|it| it["type"] == "Ready")
            .unwrap();
        let ready_for = Timestamp::now().duration_since(time_of(&ready["lastTransitionTime"]));
        assert!(
            (4..90).contains(&ready_for.as_secs()),
            "{name}: ready for {ready_for:#}"
        );
    }
}

#[tokio::test]
async fn a_timeout_takes_as_long_when_the_clock_is_stepped() {
    let Some(library) = libfaketime() else { return };
    for (name, offset) in [("clock-forward", "+1h"), ("clock-back", "-1h")] {
        let pool = Pool::new(name, "a").await;
        pool.deploy([App::stateful_set("db", 1).with_budget(never())])
            .await;
        set_offset(&pool, "+0");
        let started = Instant::now();
        let mut drain = start(&pool, &library, "drain N0 --timeout 6s");
        drain.says("PDB").await;
        set_offset(&pool, offset);
        assert_ne!(drain.finish().await.status, Some(0));
        assert!(
            (6..90).contains(&started.elapsed().as_secs()),
            "{name}: it took {:?}",
            started.elapsed()
        );
    }
}

#[tokio::test]
async fn a_roll_writes_the_servers_time_into_its_lease() {
    let Some(library) = libfaketime() else { return };
    let pool = Pool::new("clock-lease", "a").await;
    std::fs::write(pool.path("hold.sh"), Pool::HOLD).unwrap();
    set_offset(&pool, "-10m");
    let roll = start(&pool, &library, "roll --yes POOL --exec sh<hold.sh");
    pool.until_acted(1).await;

    let leases: Vec<Value> = pool
        .client
        .list(&pool.here(Resource::LEASES), &Selectors::default())
        .await
        .unwrap();
    let renewed = leases
        .iter()
        .map(|lease| &lease["spec"]["renewTime"])
        .find(|time| time.is_string())
        .unwrap();
    let age = Timestamp::now().duration_since(time_of(renewed));
    assert!(
        (0..60).contains(&age.as_secs()),
        "the Lease looks {age:#} old"
    );
    pool.touch("go");
    roll.finish().await.exits(0);
}
