//! A Go plugin's part in `drain`, `roll` and `plan`.

use careen_kube::Resource;
use careen_sandbox::App;
use serde_json::json;

use crate::harness::{Pool, eventually, is_alive};

const NOTE_AND_HOLD: &str = r#"echo "action $CAREEN_NODE" >> calls; echo "$CAREEN_NODE" >> acted; until [ -e go ]; do sleep 0.05; done"#;

#[tokio::test]
async fn the_calls_keep_their_order_through_a_veto_a_hang_a_crash_and_a_kill() {
    let Some(pool) = Pool::with_go_plugin("calls", "aa").await else {
        return;
    };
    pool.configure(
        "{timeout: 8s, sources: [{path: ~/array}], plugins: {array: {disks: [a, 'no']}}}",
    );
    pool.write("on-IsDrainOk", "yes\nyes\nno\nhang\n");
    pool.write("on-PreDrain", "crash\n");
    let mut roll = pool.start_roll("POOL", NOTE_AND_HOLD);
    pool.until_acted(1).await;
    roll.says("array | ready").await;
    roll.says("waiting: plugin array does not let calls-n0 go")
        .await;
    roll.says("array | ERROR panic: as ordered").await;
    roll.says("plugin array is lost in PreDrain, and gets a new start: it crashed (exit status 2)")
        .await;
    drop(roll);
    eventually("no plugin outlives careen", async || {
        !pool.lines("pids").iter().any(|pid| is_alive(pid))
    })
    .await;
    pool.touch("go");
    pool.roll("POOL", NOTE_AND_HOLD).await.exits(0);

    let start_and_plan = [
        "PluginInfo",
        "Init",
        "IsSupported",
        "IsHealthy",
        "IsDrainOk n0",
        "IsDrainOk n1",
    ];
    let expected = [
        &start_and_plan[..],
        &["IsSupported", "IsHealthy", "IsDrainOk n0 no"],
        &["IsSupported", "IsHealthy", "IsDrainOk n1 hang"],
        &[
            "IsSupported",
            "IsHealthy",
            "IsDrainOk n0",
            "PreDrain n0 crash",
        ],
        &[
            "PluginInfo",
            "Init",
            "IsSupported",
            "PreDrain n0",
            "action n0",
        ],
        // careen is killed here.
        &start_and_plan,
        &["action n0", "PostDrain n0"],
        &[
            "IsSupported",
            "IsHealthy",
            "IsDrainOk n1",
            "PreDrain n1",
            "action n1",
            "PostDrain n1",
        ],
    ];
    assert_eq!(pool.take_calls(), expected.concat());
    let config = pool.lines("config").join("\n");
    assert!(
        config.starts_with("disks:\n") && config.contains(r#"- "no""#),
        "{config}"
    );
    pool.assert_as_new().await;
}

#[tokio::test]
async fn a_plugin_that_allows_one_node_out_never_gets_two() {
    let Some(pool) = Pool::with_go_plugin("oneout", "aaaa").await else {
        return;
    };
    pool.touch("one-at-a-time");
    let referee = pool.referee().await;
    for roll in ["N0 N1", "N2 N3"]
        .map(|nodes| pool.start_roll(&format!("{nodes} --max-unavailable 4"), "sleep 0.3"))
    {
        roll.finish().await.exits(0);
    }
    let hooks = pool.take_hooks();
    assert_eq!(hooks.len(), 8, "{hooks:?}");
    assert!(
        hooks
            .chunks(2)
            .all(|pair| pair[0].replace("Pre", "Post") == pair[1] && pair[0] != pair[1]),
        "{hooks:?}"
    );
    assert_eq!(referee.finish().await.unwrap().most_cordoned(), 1);
    pool.assert_as_new().await;
}

#[tokio::test]
async fn nodes_go_in_parallel_and_abort_sends_what_a_dead_roll_owes() {
    let Some(pool) = Pool::with_go_plugin("paid", "aa").await else {
        return;
    };
    let roll = pool.start_roll("POOL --max-unavailable 2", Pool::HOLD);
    pool.until_acted(2).await;
    drop(roll);
    assert_eq!(pool.take_hooks(), ["PreDrain n0", "PreDrain n1"]);
    pool.run("abort").await.exits(0);
    let mut hooks = pool.take_hooks();
    hooks.sort();
    assert_eq!(hooks, ["PostDrain n0", "PostDrain n1"]);
}

#[tokio::test]
async fn post_drain_follows_a_failed_action_and_a_node_that_is_gone() {
    let Some(pool) = Pool::with_go_plugin("follows", "a").await else {
        return;
    };
    pool.roll("POOL --name r", "false").await.exits(1);
    assert_eq!(
        (pool.take_hooks().join(", "), pool.cordons().await),
        ("PreDrain n0, PostDrain n0".into(), vec![true])
    );

    // The application is unwell because this very node is out, and that must not keep it out.
    pool.write("always-IsHealthy", "no");
    pool.roll("POOL --name r", r#"kubectl delete node "$CAREEN_NODE""#)
        .await
        .exits(0);
    assert_eq!(pool.take_hooks(), ["PreDrain n0", "PostDrain n0"]);
    pool.assert_no_trace().await;
}

#[tokio::test]
async fn a_drain_waits_for_the_plugin_and_uncordon_tells_it() {
    let Some(pool) = Pool::with_go_plugin("told", "aa").await else {
        return;
    };
    pool.deploy_on(0, [App::stateful_set("db", 1)]).await;
    pool.write("always-PreDrain", "error");
    let mut drain = pool.start("drain N0");
    drain
        .says("plugin array failed in PreDrain for told-n0: the array is rebuilding")
        .await;
    drain.interrupt().await.exits(3);
    assert_eq!(
        (pool.take_hooks().pop().unwrap(), pool.pods_on(0).await),
        ("PostDrain n0".into(), vec!["db-0".into()])
    );

    pool.remove("always-PreDrain");
    pool.run("drain N0").await.exits(0);
    pool.run("status")
        .await
        .says("told-n0: to plugin array")
        .says("due once the node is uncordoned");
    // kubectl tells no plugin, so the next drain does, and asks afresh.
    pool.run_kubectl("uncordon N0").await.exits(0);
    pool.run("drain N0").await.exits(0);
    assert_eq!(
        pool.take_hooks(),
        ["PreDrain n0", "PostDrain n0", "PreDrain n0"]
    );
    // A cordon by hand hides that it was open, but its pods do not.
    pool.run_kubectl("uncordon N0").await.exits(0);
    pool.deploy_on(0, [App::stateful_set("other", 1)]).await;
    pool.run_kubectl("cordon N0").await.exits(0);
    pool.run("drain N0").await.exits(0);
    pool.run("uncordon N0 --plugin missing")
        .await
        .exits(0)
        .says("warning: plugin");
    assert_eq!(
        pool.take_hooks(),
        ["PostDrain n0", "PreDrain n0", "PostDrain n0"]
    );
    pool.assert_as_new().await;
}

#[tokio::test]
async fn a_post_drain_that_cannot_be_delivered_stays_on_record() {
    let Some(pool) = Pool::with_go_plugin("owing", "aa").await else {
        return;
    };
    pool.write("always-PostDrain", "error");
    let owed = "plugin array has a pending PostDrain for owing-n0: the array is rebuilding";
    let mut roll = pool.start_roll("POOL", Pool::NOTE);
    roll.says(owed).await;
    assert_eq!(
        roll.interrupt().await.exits(3).json()["owed"][0]["message"],
        owed
    );
    assert_eq!(
        (pool.acted(), pool.cordons().await),
        (vec![0], vec![false; 2])
    );
    let pending = pool.run("status -o json").await.json()["owed"][0].clone();
    assert_eq!(
        [&pending["node"], &pending["due"], &pending["failure"]],
        [
            &json!("owing-n0"),
            &json!(true),
            &json!("the array is rebuilding")
        ]
    );
    pool.run("abort --no-plugins").await.exits(3).says(owed);

    pool.remove("always-PostDrain");
    pool.run("drain N1").await.exits(0);
    assert!(
        pool.take_hooks()
            .ends_with(&["PostDrain n0".into(), "PreDrain n1".into()])
    );
    pool.run("uncordon N1 --no-plugins")
        .await
        .exits(3)
        .says("has a pending PostDrain for owing-n1");
    pool.run("plugin forget array")
        .await
        .exits(0)
        .says("Dropped 1 pending PostDrain call");
    pool.assert_as_new().await;
}

#[tokio::test]
async fn plan_only_asks() {
    let Some(pool) = Pool::with_go_plugin("asks", "aa").await else {
        return;
    };
    pool.write("on-IsDrainOk", "no\n");
    let plan = pool.run("plan POOL -o json").await.exits(3);
    assert_eq!(plan.results(), ["leftOver", "done"]);
    assert_eq!(
        plan.json()["nodes"][0]["blockers"][0]["message"],
        "plugin array does not let asks-n0 go"
    );
    assert_eq!(
        pool.take_calls(),
        [
            "PluginInfo",
            "Init",
            "IsSupported",
            "IsHealthy",
            "IsDrainOk n0 no",
            "IsDrainOk n1"
        ]
    );

    pool.write("always-IsHealthy", "error");
    pool.run("drain N0 --dry-run")
        .await
        .exits(3)
        .says("plugin array failed in IsHealthy: the array is rebuilding");
    pool.write("always-IsSupported", "no");
    pool.roll("POOL", "true")
        .await
        .exits(0)
        .says("plugin array says that it does not apply to this cluster");
    assert_eq!(pool.take_hooks(), [""; 0]);
    pool.assert_as_new().await;
}

#[tokio::test]
async fn a_hook_that_hangs_is_ended_before_the_next() {
    let Some(pool) = Pool::with_go_plugin("hangs", "a").await else {
        return;
    };
    pool.configure("sources: [{path: ~/array, hookTimeout: 3s}]");
    pool.write("on-PreDrain", "hang\n");
    let mut roll = pool.start_roll("POOL", Pool::HOLD);
    pool.until_acted(1).await;
    roll.says("it did not answer within 3s").await;
    assert_eq!(
        pool.lines("pids")
            .iter()
            .map(|pid| is_alive(pid))
            .collect::<Vec<_>>(),
        [false, true]
    );
    pool.touch("go");
    roll.finish().await.exits(0);
}

#[tokio::test]
async fn a_plugin_is_pointed_at_the_context_of_the_flag() {
    let pool = Pool::new("context", "a").await;
    let context = pool
        .run_kubectl("config current-context")
        .await
        .stdout
        .trim()
        .to_owned();
    let config = std::fs::read_to_string(&pool.kubeconfig).unwrap();
    pool.write("elsewhere", &config);
    pool.run_kubectl("config --kubeconfig elsewhere set current-context other")
        .await
        .exits(0);
    pool.configure(r#"plugins: {exec: {isDrainOk: 'kubectl get node "$CAREEN_NODE"'}}"#);
    pool.run(&format!(
        "plan POOL --kubeconfig elsewhere --context {context}"
    ))
    .await
    .exits(0);
}

#[tokio::test]
async fn bad_plugins_are_refused_before_any_node_is_touched() {
    let Some(pool) = Pool::with_go_plugin("refused", "a").await else {
        return;
    };
    let executable = |file: &str, text: &str| {
        pool.write(file, text);
        std::fs::set_permissions(
            pool.path(file),
            std::os::unix::fs::PermissionsExt::from_mode(0o755),
        )
        .unwrap();
    };
    executable("chatty", "#!/bin/sh\necho Welcome; exec sleep 600\n");
    executable("silent", "#!/bin/sh\nexit 7\n");
    executable("newer", "#!/bin/sh\necho '1|4|unix|/nowhere|grpc|'\n");
    executable("notes", "Dear reader\n");
    pool.write("shipped/one.so", "");
    pool.write("twin/README", "");
    std::os::unix::fs::symlink(pool.path("array"), pool.path("twin/array")).unwrap();
    for (flags, config, error) in [
        (
            "--plugin missing",
            "",
            "/missing: cannot start it: there is no such file",
        ),
        (
            "--plugin notes",
            "",
            "/notes: cannot start it: it is not a program for this machine",
        ),
        (
            "--plugin-dir shipped",
            "",
            "/one.so: cannot start it: it is not executable",
        ),
        (
            "--plugin-dir .config",
            "",
            "plugin .config: this folder has no executable file",
        ),
        (
            "--plugin chatty",
            "",
            "/chatty: it is not a drain plugin: its first line is \"Welcome\"",
        ),
        (
            "--plugin silent",
            "",
            "/silent: it is not a drain plugin: it ended with no handshake (exit status 7)",
        ),
        (
            "--plugin newer",
            "",
            "/newer: it is not a drain plugin: its handshake has version \"4\", not 0",
        ),
        (
            "--plugin array --plugin-dir twin",
            "",
            "/twin/array both have the id array",
        ),
        (
            "--plugin array",
            "plugins: {aray: {}}",
            "config.yaml: no plugin has the id \"aray\"; there are array,",
        ),
        ("", "plugin: {}", "config.yaml: unknown key `plugin`"),
        (
            "",
            "timeout: 30",
            "config.yaml: `timeout`: expected a duration",
        ),
        ("", "version: 2", "config.yaml: it has format version 2"),
        (
            "",
            "sources: [{address: 'http://gate.example:1'}]",
            "`sources[0]`: http:// is for loopback only",
        ),
        (
            "",
            "plugins: {exec: {isHealty: x}}",
            "config.yaml: plugins.exec: unknown key `isHealty`",
        ),
        ("", "plugins: {a: 1", "config.yaml"),
        ("--config missing", "", "cannot read missing: No such file"),
    ] {
        pool.configure(config);
        pool.run(&format!("drain N0 {flags}"))
            .await
            .exits(1)
            .says(error);
    }
    pool.write("always-Init", "error");
    pool.roll("POOL --plugin array", "true")
        .await
        .exits(1)
        .says("/array: its Init failed: the array is rebuilding");
    pool.assert_as_new().await;

    pool.configure("plugins: {exec: {isHealthy: 'true'}}");
    let damaged = json!({ "careen.dev/plugins": r#"{"version":9}"# });
    let metadata = json!({ "namespace": pool.name, "name": "careen-plugins", "labels": { "careen.dev/record": "true" }, "annotations": damaged });
    pool.apply([
        json!({ "apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata }),
    ])
    .await;
    pool.roll("POOL", "true")
        .await
        .exits(1)
        .says("cannot read the Lease careen-plugins");
    pool.run("drain N0")
        .await
        .exits(1)
        .says("cannot read the Lease careen-plugins");
    pool.delete(pool.here(Resource::LEASES), "careen-plugins")
        .await;
    pool.assert_as_new().await;
}
