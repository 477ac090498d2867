//! The program as it is installed, and the demo.

use rustix::process::Signal;

use crate::harness::{CAREEN, Pool, Running, STARTING, eventually, shared_sandbox};

#[tokio::test]
async fn it_answers_as_a_kubectl_plugin_and_prints_completions() {
    let pool = Pool::new("plugin", "a").await;
    std::os::unix::fs::symlink(CAREEN, pool.path("kubectl-careen")).unwrap();
    pool.run_kubectl("careen cordon N0")
        .await
        .exits(0)
        .says("node/plugin-n0 cordoned");
    pool.run_kubectl("careen drain --help")
        .await
        .exits(0)
        .says("Usage: kubectl careen drain");
    pool.run("completion bash")
        .await
        .exits(0)
        .says("--max-unavailable");
}

#[tokio::test]
async fn on_a_terminal_roll_asks_first_and_shows_a_live_view() {
    let pool = Pool::new("terminal", "a").await;
    let answer = async |reply: &str, no_color: Option<&str>| {
        let mut command = pool.command("sh");
        command.args([
            "-c",
            r#"echo "$0" | script -qec '"$CAREEN" roll terminal-n0 --exec "$ACTION"' /dev/null"#,
            reply,
        ]);
        command.envs([
            ("CAREEN", CAREEN),
            ("ACTION", "touch ran; sleep 1"),
            ("TERM", "xterm"),
        ]);
        command.envs(no_color.map(|value| ("NO_COLOR", value)));
        Running::start(&mut command).finish().await
    };
    answer("n", None)
        .await
        .exits(1)
        .says("Roll sandbox? [y/N]")
        .says("nothing was changed")
        .says("\x1b[36m");
    assert!(!pool.path("ran").exists());
    let rolled = answer("y", Some("1"))
        .await
        .exits(0)
        .says("terminal-n0  acting")
        .says("0/1 node");
    assert!(pool.path("ran").exists() && !rolled.stdout.contains("\x1b[36m"));
}

#[tokio::test]
async fn a_result_that_cannot_be_written_is_an_error() {
    let pool = Pool::new("fulldisk", "").await;
    let status = Running::start(pool.command("sh").args([
        "-c",
        r#""$0" status -o json > /dev/full"#,
        CAREEN,
    ]));
    status
        .finish()
        .await
        .exits(1)
        .says("cannot write the result");
}

fn start_demo(pool: &Pool, flags: &[&str]) -> Running {
    std::fs::create_dir_all(pool.path("tmp")).unwrap();
    let mut command = pool.command(CAREEN);
    command
        .arg("demo")
        .args(flags)
        .env("TMPDIR", pool.path("tmp"));
    Running::start(command.env("CAREEN_PROGRAMS", shared_sandbox().binaries().path("")))
}

/// The sandbox's folders, and the processes that work in them.
fn remains(pool: &Pool) -> usize {
    let folders = std::fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|entry| entry.path().join("cwd").read_link().ok());
    folders
        .filter(|folder| folder.starts_with(pool.path("tmp")))
        .count()
        + std::fs::read_dir(pool.path("tmp")).unwrap().count()
}

#[tokio::test]
#[ignore = "long"]
async fn the_demo_shows_a_kubectl_drain_without_the_guard_and_with_it() {
    let pool = Pool::new("guard-demo", "").await;
    let alone = STARTING.lock().await;
    let mut demo = start_demo(&pool, &["--guard", "-o", "json"]);
    demo.says("Without the guard").await;
    drop(alone);
    let result = demo.finish().await.exits(0).json();
    let downtime = |round: &str| result[round]["downtimeSeconds"].as_f64().unwrap();
    assert!(
        downtime("withoutGuard") > 0.0 && downtime("withGuard") == 0.0,
        "{result}"
    );
}

#[tokio::test]
async fn the_demo_rolls_with_no_downtime_and_keeps_its_cluster_until_interrupted() {
    let pool = Pool::new("demo", "").await;
    let alone = STARTING.lock().await;
    let mut demo = start_demo(&pool, &["--keep"]);
    demo.says("Timeline").await;
    drop(alone);
    demo.says("runs until Ctrl-C").await;
    let output = demo.output();
    let kubeconfig = output
        .lines()
        .find_map(|line| line.strip_prefix("export KUBECONFIG="))
        .unwrap();
    pool.run_kubectl(&format!("get nodes --kubeconfig {kubeconfig}"))
        .await
        .exits(0)
        .says("node-c2");
    let pods = pool
        .run_kubectl(&format!("get pods -n shop --kubeconfig {kubeconfig}"))
        .await;
    pods.exits(0).says("1/1");
    pool.run(&format!(
        "roll node-a1 --reboot --yes --state-namespace kube-system --kubeconfig {kubeconfig}"
    ))
    .await
    .exits(0);
    assert_eq!(remains(&pool), 5);
    let demo = demo
        .interrupt()
        .await
        .exits(0)
        .says("Timeline")
        .says("6 of 6 nodes done");
    demo.says("Downtime, as measured at the API server: 0.0s")
        .says("With kubectl drain, checkout, search would have been down");
    assert_eq!(remains(&pool), 0);
}

#[tokio::test]
async fn a_sandbox_leaves_nothing_behind_however_it_ends() {
    let pool = Pool::new("leftovers", "").await;
    for signal in [Signal::INT, Signal::KILL] {
        let demo = start_demo(&pool, &[]);
        eventually("etcd and the API server run", async || remains(&pool) >= 3).await;
        demo.signal(signal);
        demo.finish().await;
        eventually("all is gone", async || remains(&pool) == 0).await;
    }
}
