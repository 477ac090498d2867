//! `--provision` and `--exec`.

use careen_kube::Resource;
use careen_sandbox::NodeSpec;
use serde_json::json;

use super::apps_that_fill;
use crate::harness::{CAREEN, Pool, Running, eventually, items, name_of};

/// The token makes the node's name, so a second run of it makes no second node.
const ADD: &str = r#"echo "add $CAREEN_NODE $CAREEN_ZONE $CAREEN_PROVIDER_ID" >> calls
    sed "s/NAME/new-$CAREEN_TOKEN/g; s/ZONE/$CAREEN_ZONE/" node.json | kubectl create -f - || true"#;
const NAME_IT: &str = r#"echo "new-$CAREEN_TOKEN" > "$CAREEN_NODE_FILE""#;
const REMOVE: &str =
    r#"echo "remove $CAREEN_NODE" >> calls; kubectl delete node --ignore-not-found "$CAREEN_NODE""#;

/// The old nodes have the label `ami=old`, and their successors lack it.
async fn old_nodes(name: &str, zones: &str) -> Pool {
    let pool = Pool::new(name, zones).await;
    for index in 0..zones.len() {
        let spec = json!({ "providerID": format!("test://{index}") });
        pool.patch_node(
            index,
            json!({ "metadata": { "labels": { "ami": "old" } }, "spec": spec }),
        )
        .await;
    }
    let template = NodeSpec::new(name, "NAME", "ZONE").manifest();
    std::fs::write(pool.path("node.json"), template.to_string()).unwrap();
    pool
}

fn start(pool: &Pool, provision: &str, flags: &str) -> Running {
    let own = pool.selector();
    let line = format!("roll -l {own},ami=old --successors {own} --yes -o json {flags}");
    let commands = ["--provision", provision, "--exec", REMOVE];
    Running::start(pool.command(CAREEN).args(pool.words(&line)).args(commands))
}

async fn names(pool: &Pool) -> Vec<String> {
    pool.nodes().await.iter().map(name_of).collect()
}

#[tokio::test]
async fn each_successor_comes_first_and_need_not_match_the_selector() {
    let pool = old_nodes("provision", "ab").await;
    pool.deploy(apps_that_fill(2)).await;
    let referee = pool.referee().await;
    assert_eq!(
        start(&pool, ADD, "").finish().await.exits(0).results(),
        ["done"; 2]
    );
    let expected = [
        "add provision-n0 a test://0",
        "remove provision-n0",
        "add provision-n1 b test://1",
        "remove provision-n1",
    ];
    assert_eq!(pool.lines("calls"), expected);
    for (name, app) in referee.finish().await.unwrap().apps {
        assert_eq!((app.fewest_ready, app.pods_created), (1, 1), "{name}");
    }
    pool.assert_as_new().await;
}

#[tokio::test]
async fn with_no_surge_the_old_node_goes_first() {
    let pool = old_nodes("no-surge", "a").await;
    start(&pool, ADD, "--max-surge 0").finish().await.exits(0);
    assert_eq!(
        pool.lines("calls"),
        ["remove no-surge-n0", "add no-surge-n0 a test://0"]
    );
    assert_eq!(names(&pool).await.len(), 1);
    pool.assert_as_new().await;
}

#[tokio::test]
async fn a_command_that_was_cut_off_runs_again_with_the_same_token() {
    let pool = old_nodes("token", "a").await;
    let provision = format!("{ADD}; touch added; until [ -e go ]; do sleep 0.05; done; {NAME_IT}");
    let killed = start(&pool, &provision, "");
    eventually("the node is added", async || pool.path("added").exists()).await;
    drop(killed);
    pool.run("status")
        .await
        .says("the successor of token-n0 is starting");

    pool.touch("go");
    start(&pool, &provision, "").finish().await.exits(0);
    assert_eq!(pool.lines("calls").len(), 3);
    assert!(matches!(&names(&pool).await[..], [only] if only.starts_with("new-")));
    pool.assert_as_new().await;
}

#[tokio::test]
async fn a_command_that_fails_costs_no_pod_and_no_node() {
    let pool = old_nodes("unprovisioned", "a").await;
    for (provision, reason) in [
        ("echo over quota >&2; false", "over quota"),
        (
            r#"echo "$CAREEN_NODE" > "$CAREEN_NODE_FILE""#,
            "unprovisioned-n0 is no new node",
        ),
    ] {
        let roll = start(&pool, provision, "").finish().await.exits(1);
        assert_eq!(roll.says(reason).results(), ["failed"]);
        pool.run("abort").await.exits(0);
    }
    assert_eq!(pool.lines("calls"), [""; 0]);
    pool.assert_as_new().await;
}

#[tokio::test]
async fn an_abort_drains_a_successor_that_has_pods_before_it_ends_it() {
    let pool = old_nodes("take-back", "a").await;
    pool.deploy(apps_that_fill(1)).await;
    // It never goes, so the node stays draining after the app has moved.
    pool.add_pod(
        "stuck",
        json!({ "metadata": { "finalizers": ["example.com/hold"] } }),
    )
    .await;
    let referee = pool.referee().await;
    let killed = start(&pool, &format!("{ADD}; {NAME_IT}"), "--force");
    eventually("the app has moved", async || {
        let pods = pool.pods().await;
        pods.iter()
            .any(|pod| pod["metadata"]["deletionTimestamp"].is_string())
            && pool.pods_on(0).await == ["stuck"]
    })
    .await;
    drop(killed);

    let without_command = pool
        .run("abort -o json")
        .await
        .exits(3)
        .says("the roll's --exec");
    assert_eq!(items(&without_command.json()["notRestored"]).len(), 1);
    let abort = Running::start(pool.command(CAREEN).args(["abort", "--exec", REMOVE]));
    abort.finish().await.exits(0);
    assert_eq!(names(&pool).await, ["take-back-n0"]);
    assert_eq!(referee.finish().await.unwrap().apps["app0"].fewest_ready, 1);
    let released = json!({ "metadata": { "finalizers": null } });
    pool.patch(pool.here(Resource::PODS), "stuck", released)
        .await;
    pool.assert_as_new().await;
}
