use careen_bootstrap::Lookup;
use careen_sandbox::App;
use serde_json::{Value, json};

use crate::harness::{CAREEN, Pool, Running, items, never, new_sandbox, shared_sandbox};

const KINDS: &str = "nodes,pods,pdb,deploy,rs,sts,pvc,pv,volumeattachments,svc,netpol";

/// All that does not depend on the clock, with pods named after their apps.
fn gist(plan: &Value) -> Value {
    let app = |key: &Value| {
        key.as_str()
            .unwrap()
            .split(['/', '-'])
            .nth(1)
            .unwrap()
            .to_owned()
    };
    let nodes = items(&plan["nodes"]).into_iter().map(|node| {
        let pods = items(&node["pods"])
            .into_iter()
            .map(|pod| format!("{} {}", app(&pod["pod"]), pod["fate"].as_str().unwrap()));
        let blockers = items(&node["blockers"])
            .into_iter()
            .map(|blocker| &blocker["kind"]);
        json!([
            node["name"],
            node["result"],
            Vec::from_iter(pods),
            Vec::from_iter(blockers)
        ])
    });
    let downtime = items(&plan["downtime"])
        .into_iter()
        .map(|down| json!([down["app"], down["reason"]["kind"]]));
    json!({ "nodes": Vec::from_iter(nodes), "downtime": Vec::from_iter(downtime) })
}

#[tokio::test]
async fn a_plan_only_reads_and_is_the_same_from_a_cluster_and_from_files() {
    // The audit log must hold this test's requests alone.
    let sandbox = new_sandbox(Lookup::DEFAULT_VERSION).await;
    let pool = Pool::on(&sandbox, "plan", "aaaa").await;
    pool.deploy([App::daemon_set("agent").with_pod_spec(
        "nodeSelector",
        json!({ "kubernetes.io/hostname": pool.node(1) }),
    )])
    .await;
    pool.add_pod("bare", json!({})).await;
    pool.deploy_on(
        1,
        [
            App::deployment("web", 1),
            App::stateful_set("db", 1).with_volumes(),
        ],
    )
    .await;
    pool.deploy_on(2, [App::stateful_set("stuck", 1).with_budget(never())])
        .await;

    let plan = pool.run("plan --all -o json").await.exits(3).json();
    let expected = json!({
        "nodes": [
            ["plan-n1", "done", ["agent stays", "db evicted", "web surged"], []],
            ["plan-n3", "done", [], []],
            ["plan-n0", "leftOver", ["bare refused"], ["unmanaged"]],
            ["plan-n2", "leftOver", ["stuck evicted"], ["budget"]],
        ],
        "downtime": [["plan/db", "notADeployment"]],
    });
    assert_eq!(gist(&plan), expected);
    let text = pool
        .run("plan --all")
        .await
        .exits(3)
        .says("Timeline")
        .says("→ this PDB allows no disruption at all");
    text.says("StatefulSet plan/db: about")
        .says("2 nodes will be left over; 1 app will be down");
    pool.run("plan N1 N3").await.exits(0);
    for (index, node) in [(1, 0), (2, 3), (0, 2)] {
        let dry_run = pool
            .run(&format!("drain N{index} --dry-run -o json"))
            .await
            .exits(if index == 1 { 0 } else { 3 });
        assert_eq!(gist(&dry_run.json())["nodes"][0], expected["nodes"][node]);
    }
    pool.run("drain N1 --dry-run=client")
        .await
        .says("evicting pod plan/db-0 (dry run)\n")
        .says("node/plan-n1 drained (dry run)\n");
    let log = sandbox.audit_log().unwrap();
    assert!(
        log.iter()
            .any(|entry| entry.user_agent.starts_with("careen/")
                && entry.uri.starts_with("/api/v1/pods"))
    );
    assert_eq!(
        Vec::from_iter(
            log.iter()
                .filter(|entry| entry.is_write())
                .map(|entry| &entry.uri)
        ),
        [""; 0]
    );

    let save = async |file: &str, flags: &str| {
        std::fs::write(
            pool.path(file),
            pool.run_kubectl(&format!("get -A {flags}"))
                .await
                .exits(0)
                .stdout,
        )
        .unwrap();
    };
    save("all.json", &format!("{KINDS} -o json")).await;
    save(
        "all.yaml",
        &format!("{KINDS} -o yaml --show-managed-fields"),
    )
    .await;
    save("nodes.yaml", "nodes -o yaml").await;
    save("pods.json", "pods -o json").await;
    let offline = async |script: &str| {
        Running::start(
            pool.command("sh")
                .args(["-c", script, CAREEN])
                .env_remove("KUBECONFIG"),
        )
        .finish()
        .await
    };
    for script in [
        r#""$0" plan --all -o json --from all.json"#,
        r#""$0" plan --all -o json --from - < all.yaml"#,
    ] {
        assert_eq!(
            gist(&offline(script).await.exits(3).json()),
            expected,
            "{script}"
        );
    }
    offline(r#""$0" plan --all --force --from nodes.yaml --from pods.json"#)
        .await
        .exits(0)
        .says("no PodDisruptionBudget: PDBs were not checked");
    offline(r#"head -n 300 all.yaml | "$0" plan --all --from -"#)
        .await
        .exits(1)
        .says("standard input")
        .says("cut off");
}

/// `cargo xtask forecast` runs thirty of these, and also compares the durations.
#[tokio::test]
async fn plan_and_roll_agree_on_random_fleets() {
    let trials =
        [0, 1, 2].map(|seed| xtask::forecast::trial(shared_sandbox(), CAREEN.as_ref(), seed));
    let trials = futures::future::try_join_all(trials).await.unwrap();
    for trial in &trials {
        assert_eq!(trial.planned, trial.actual);
        assert!(
            trial.no_room.is_none_or(|(_, is_named)| is_named),
            "{trial:?}"
        );
    }
    let shapes = trials.iter().map(|trial| {
        (
            trial.actual.blocked_nodes.is_empty(),
            trial.actual.apps_down.is_empty(),
        )
    });
    assert_eq!(
        Vec::from_iter(shapes),
        [(false, true), (true, false), (true, true)]
    );
}
