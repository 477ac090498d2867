//! An action stops with careen, and goes on only while careen holds the roll.

use std::{
    os::unix::process::CommandExt,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::harness::{CAREEN, Fault, Pool, Proxy, Running, eventually, is_alive, is_stopped};

/// Its first run waits for its child, and then makes the file `went-on`. Later runs end at once.
const ACTION: &str = r#"[ -e pids ] && exit; trap '' HUP; sleep 600 & printf '%s\n' $$ $! > pids; wait; : > went-on"#;

struct Action {
    shell: String,
    child: String,
}

impl Action {
    async fn until_stopped(&self) {
        eventually("the action is stopped", async || {
            is_stopped(&self.shell) && is_stopped(&self.child)
        })
        .await;
    }

    /// From now on, it ends as soon as it may run.
    fn release(&self) {
        kill_process(
            Pid::from_raw(self.child.parse().unwrap()).unwrap(),
            Signal::KILL,
        )
        .unwrap();
    }
}

/// In a process group of its own, as a shell starts it.
async fn start_acting(pool: &Pool, flags: &str) -> (Running, Action) {
    let mut command = pool.command(CAREEN);
    command
        .process_group(0)
        .args(pool.words(&format!("roll N0 {flags} --yes --exec")))
        .arg(ACTION);
    let roll = Running::start(&mut command);
    eventually("the action has begun", async || {
        pool.lines("pids").len() == 2
    })
    .await;
    let [shell, child] = pool.lines("pids").try_into().unwrap();
    (roll, Action { shell, child })
}

async fn roll_status(pool: &Pool) -> Value {
    pool.run("status -o json").await.exits(0).json()["rolls"][0].take()
}

#[tokio::test]
async fn ctrl_z_stops_an_action_and_its_timeout_until_careen_continues() {
    let pool = Pool::new("ctrlz", "a").await;
    let (roll, action) = start_acting(&pool, "--exec-timeout 15s").await;
    let start = Instant::now();
    roll.signal_group(Signal::TSTP);
    action.until_stopped().await;
    eventually("status says so", async || {
        roll_status(&pool).await["state"] == "stopped"
    })
    .await;
    assert_eq!(roll_status(&pool).await["stoppedPid"], roll.id());
    let status = pool
        .run("status")
        .await
        .exits(0)
        .says(&format!("`kill -CONT {}`", roll.id()));
    assert!(
        !status.stdout.contains("Run the same command"),
        "{}",
        status.stdout
    );

    eventually("the timeout has passed", async || {
        start.elapsed() > Duration::from_secs(16)
    })
    .await;
    roll.signal_group(Signal::CONT);
    eventually("the action continues", async || !is_stopped(&action.shell)).await;
    action.release();
    roll.finish().await.exits(0);
    assert!(pool.path("went-on").exists());
    pool.assert_as_new().await;
}

#[tokio::test]
async fn a_stopped_action_never_goes_on_once_the_roll_is_taken_over() {
    let pool = Pool::new("overtaken", "a").await;
    let (roll, action) = start_acting(&pool, "").await;
    roll.signal(Signal::STOP);
    action.until_stopped().await;
    pool.roll("N0", ACTION).await.exits(0);

    action.release();
    roll.signal(Signal::CONT);
    roll.finish()
        .await
        .exits(1)
        .says("another process has taken over");
    eventually("the action is gone", async || !is_alive(&action.shell)).await;
    assert!(!pool.path("went-on").exists());
    pool.assert_as_new().await;
}

#[tokio::test]
async fn an_outage_does_not_stop_an_action_but_keeps_a_stopped_one_waiting() {
    const RENEWAL: &str = "PATCH /apis/coordination.k8s.io/";
    let pool = Pool::new("unrenewed", "a").await;
    let proxy = Proxy::start(&pool).await;
    let (roll, action) = start_acting(&pool, &proxy.flag()).await;
    proxy.state().script = vec![(RENEWAL, Fault::Refusal(503)); 1000];
    let until_it_has_tried_twice = async || {
        let before = proxy.count(RENEWAL);
        eventually("it tries to renew its Lease", async || {
            proxy.count(RENEWAL) >= before + 2
        })
        .await;
    };
    eventually("the Lease has expired", async || {
        roll_status(&pool).await["state"] == "orphaned"
    })
    .await;
    until_it_has_tried_twice().await;
    assert!(is_alive(&action.shell) && !is_stopped(&action.shell));

    roll.signal_group(Signal::STOP);
    action.until_stopped().await;
    action.release();
    roll.signal_group(Signal::CONT);
    until_it_has_tried_twice().await;
    assert!(is_stopped(&action.shell));

    proxy.state().script.clear();
    roll.finish().await.exits(0);
    assert!(pool.path("went-on").exists());
}

#[tokio::test]
async fn a_stopped_action_dies_with_careen() {
    let pool = Pool::new("stopkill", "a").await;
    let (roll, action) = start_acting(&pool, "").await;
    roll.signal_group(Signal::STOP);
    action.until_stopped().await;
    drop(roll);
    eventually("the action is gone", async || {
        !is_alive(&action.shell) && !is_alive(&action.child)
    })
    .await;
    assert_eq!(roll_status(&pool).await["state"], "orphaned");
}
