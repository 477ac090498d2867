//! `snapshot`, `rehearse` and `--report`. A snapshot is of a whole cluster, so this has one of its own.

use careen_bootstrap::Lookup;
use careen_sandbox::App;
use serde_json::{Value, json};

use crate::harness::{
    CAREEN, Finished, Pool, Running, STARTING, items, never, new_sandbox, one_at_a_time,
};

async fn rehearse(pool: &Pool, flags: &str) -> Finished {
    let _alone = STARTING.lock().await;
    let mut command = pool.command(CAREEN);
    command
        .env(
            "XDG_CACHE_HOME",
            Lookup::new("").cache.ancestors().nth(2).unwrap(),
        )
        .env("CAREEN_KUBERNETES_RELEASES", "http://127.0.0.1:1");
    command.env("PATH", "/usr/bin:/bin");
    Running::start(command.arg("rehearse").args(pool.words(flags)))
        .finish()
        .await
}

#[tokio::test]
#[ignore = "long"]
async fn a_snapshot_holds_no_secret_and_a_rehearsal_tells_what_the_roll_then_does() {
    let sandbox = new_sandbox(Lookup::DEFAULT_VERSION).await;
    let pool = Pool::on(&sandbox, "copy", "aaa").await;
    let container = "/spec/template/spec/containers/0";
    let spread = json!([{ "maxSkew": 3, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": {}, "matchLabelKeys": ["app"] }]);
    let telltale = App::deployment("web", 2)
        .with(
            &format!("{container}/env"),
            json!([{ "name": "PASSWORD", "value": "hunter2" }]),
        )
        .with(&format!("{container}/args"), json!(["hunter2"]))
        .with(&format!("{container}/image"), "hunter2".into())
        .with(
            &format!("{container}/readinessProbe"),
            json!({ "exec": { "command": ["hunter2"] } }),
        )
        .with_pod_spec(
            "volumes",
            json!([{ "name": "hunter2", "secret": { "secretName": "hunter2" } }]),
        )
        .with_pod_spec("topologySpreadConstraints", spread)
        .with_pod_annotation("note", "hunter2");
    pool.deploy_on(
        0,
        [
            telltale.with_budget(one_at_a_time()),
            App::stateful_set("db", 1).with_volumes(),
        ],
    )
    .await;
    pool.deploy([App::daemon_set("logs")]).await;
    let operator = json!([{ "apiVersion": "a.example/v1", "kind": "Cache", "name": "main", "uid": "u", "controller": true }]);
    pool.add_pod(
        "cached",
        json!({ "metadata": { "ownerReferences": operator } }),
    )
    .await;
    pool.run_kubectl("create quota all -n copy --hard pods=50")
        .await
        .exits(0);
    let before = sandbox.audit_log().unwrap().len();

    pool.run("snapshot nowhere/cluster.json")
        .await
        .exits(1)
        .says("cannot write nowhere/cluster.json");
    pool.run("snapshot cluster.json").await.exits(0);
    let text = pool.lines("cluster.json").join("\n");
    assert!(
        !text.contains("hunter2") && !text.contains("PASSWORD") && text.contains("ResourceQuota"),
        "{text}"
    );
    let [live, saved] = [
        pool.run("plan POOL -o json").await.json(),
        pool.run("plan POOL -o json --from cluster.json")
            .await
            .json(),
    ];
    assert_eq!(
        [&saved["downtime"], &saved["unchecked"]],
        [&live["downtime"], &json!([])]
    );
    pool.write(
        "newer.json",
        &text.replace(r#""version":1"#, r#""version":2"#),
    );
    pool.run("plan POOL --from newer.json")
        .await
        .exits(1)
        .says("from a newer careen");

    pool.configure("sources: [{path: ~/no-such-plugin}]");
    let rehearsed = rehearse(&pool, "POOL -o json --report page.html --exec touch${IFS}ran --gate touch${IFS}ran --stop-time 100ms --detach-time 500ms").await.exits(0);
    assert!(
        !rehearsed.stderr.contains("warning") && !pool.path("ran").exists(),
        "{}",
        rehearsed.stderr
    );
    let lowest = |app: &Value| {
        format!(
            "{} {} of {}",
            app["app"].as_str().unwrap(),
            app["lowest"],
            app["ready"]
        )
    };
    let apps = Vec::from_iter(
        items(&rehearsed.json()["timeline"]["apps"])
            .into_iter()
            .map(lowest),
    );
    assert_eq!(
        apps,
        ["copy/main 0 of 1", "copy/db 0 of 1", "copy/web 2 of 2"]
    );
    assert!(
        pool.lines("page.html")
            .concat()
            .contains("3 of 3 nodes done; 2 of 3 apps went down")
    );
    assert_eq!(
        sandbox.audit_log().unwrap()[before..]
            .iter()
            .filter(|request| request.is_write())
            .count(),
        0
    );

    pool.roll("POOL --no-plugins --report real.html", "true")
        .await
        .exits(0);
    let page = pool.lines("real.html").concat();
    assert!(
        page.contains("3 of 3 nodes done") && page.matches(", down ").count() == 2,
        "{page}"
    );

    // It blocks where the roll would. For a version that is not to be had, it takes the nearest.
    pool.deploy_on(1, [App::stateful_set("stuck", 1).with_budget(never())])
        .await;
    let text = pool.run("snapshot -").await.exits(0).stdout;
    pool.write(
        "later.json",
        &text.replace(r#""kubernetes":"v1.34"#, r#""kubernetes":"v1.35"#),
    );
    rehearse(&pool, "N1 --from later.json --speed 10 --node-timeout 1m")
        .await
        .exits(3)
        .says("PDB stuck")
        .says("copy in Kubernetes v1.34");
}
