//! What keeps a roll's command short: the config file's defaults, and the question about emptyDirs.

use careen_sandbox::App;
use serde_json::json;

use crate::harness::{CAREEN, Pool, Running, items, on_path, or_skip};

fn with_scratch(name: &str) -> App {
    App::stateful_set(name, 1)
        .with_pod_spec("volumes", json!([{ "name": "scratch", "emptyDir": {} }]))
}

#[tokio::test]
async fn the_config_file_holds_defaults_and_the_command_line_wins() {
    let pool = Pool::new("defaults", "aaa").await;
    pool.deploy_on(0, [with_scratch("db")]).await;
    pool.configure(&format!(
        "roll:\n  selector: {}\n  maxUnavailable: 2\n  emptydir-ok: [other/app, defaults/db]\n  exec: '{}'\n  \
         anyDomain: true\n  rebootImage: unused\n  steer: false\n  report: tonight.html\n",
        pool.selector(),
        Pool::NOTE,
    ));
    let plan = pool.run("plan -o json").await.exits(0).json();
    assert_eq!(
        (&plan["maxUnavailable"], items(&plan["nodes"]).len()),
        (&json!("2"), 3)
    );

    let plan = pool
        .run("plan N1 --max-unavailable 1 --topology-key rack -o json")
        .await
        .exits(0)
        .json();
    assert_eq!(
        (&plan["maxUnavailable"], items(&plan["nodes"]).len()),
        (&json!("1"), 1)
    );
    // A list on the command line adds to the file's.
    pool.run("plan N0 --emptydir-ok another/app").await.exits(0);

    pool.run("roll --yes").await.exits(0);
    assert!(pool.acted().len() == 3 && pool.path("tonight.html").exists());
}

#[tokio::test]
async fn a_bad_default_is_named_with_its_file() {
    let pool = Pool::new("bad-defaults", "a").await;
    for (section, message) in [
        (
            "{maxUnavailible: 2}",
            "`roll.maxUnavailible`: there is no such option",
        ),
        ("{nodeTimeout: soon}", "`roll.nodeTimeout`: "),
        (
            "{emptydirOk: [a/b/c/d]}",
            "`roll.emptydirOk`: expected VOLUME, NAMESPACE/APP",
        ),
        ("{steer: 1}", "`roll.steer`: expected true or false"),
        ("{gate: }", "`roll.gate`: expected a single value"),
        ("[--steer]", "`roll`: expected options with their values"),
    ] {
        pool.configure(&format!("roll: {section}"));
        pool.roll("POOL", Pool::NOTE)
            .await
            .exits(1)
            .says("config.yaml: ")
            .says(message);
    }
    assert_eq!(pool.acted(), [0; 0]);
    pool.run("roll --help").await.exits(0);
    pool.run("plan POOL --config /dev/null").await.exits(0);
}

#[tokio::test]
async fn on_a_terminal_a_roll_asks_once_about_the_remaining_emptydirs() {
    let Some(script) = or_skip("script", on_path("script")) else {
        return;
    };
    let pool = Pool::new("scratch", "aa").await;
    let safe = with_scratch("safe")
        .with_pod_annotation("cluster-autoscaler.kubernetes.io/safe-to-evict", "true");
    pool.deploy_on(0, [with_scratch("cache"), with_scratch("db"), safe])
        .await;
    let answer = async |answers: &str| {
        let on_a_terminal = r#"printf "$1" | "$0" -qec "$2 roll scratch-n0 --exec true" /dev/null"#;
        let mut command = pool.command("sh");
        command
            .args(["-c", on_a_terminal])
            .arg(&script)
            .args([answers, CAREEN]);
        Running::start(&mut command).finish().await
    };

    let refused = answer(r"n\ny\n")
        .await
        .exits(3)
        .says("scratch/cache: scratch")
        .says("scratch/db: scratch");
    assert!(!refused.stdout.contains("scratch/safe: scratch"));
    assert_eq!(pool.pods_on(0).await.len(), 3);
    answer(r"y\ny\n")
        .await
        .exits(0)
        .says("--emptydir-ok scratch/cache,scratch/db");
    assert_eq!(pool.pods_on(0).await, [""; 0]);
}
