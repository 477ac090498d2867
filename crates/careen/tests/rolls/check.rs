//! `careen check` against a real control plane, and in each form of output.

use careen_kube::Resource;
use careen_sandbox::App;
use serde_json::{Value, json};
use xtask::check::Drainer;

use crate::harness::{CAREEN, Pool, items, never, shared_sandbox};

/// Each open finding as "app kind".
fn findings(report: &Value) -> Vec<String> {
    let of_app = |app: &Value| {
        let name = app["app"]
            .as_str()
            .unwrap()
            .rsplit('/')
            .next()
            .unwrap()
            .to_owned();
        let open = items(&app["findings"])
            .into_iter()
            .filter(|it| it["status"] == "open");
        Vec::from_iter(open.map(|it| format!("{name} {}", it["kind"].as_str().unwrap())))
    };
    items(&report["apps"])
        .into_iter()
        .flat_map(of_app)
        .collect()
}

/// With kubectl, as an app's owner would.
async fn apply_fixes(pool: &Pool, report: &Value) {
    for change in items(&report["apps"])
        .into_iter()
        .flat_map(|app| items(&app["changes"]))
    {
        std::fs::write(pool.path("change.json"), change["content"].to_string()).unwrap();
        let (namespace, name) = change["object"].as_str().unwrap().split_once('/').unwrap();
        let object = format!("-n {namespace} {} {name}", change["kind"].as_str().unwrap());
        let command = match change["action"].as_str().unwrap() {
            "patch" => format!("patch {object} --type merge --patch-file change.json"),
            "create" => "create -f change.json".to_owned(),
            _ => format!("delete {object}"),
        };
        pool.run_kubectl(&command).await.exits(0);
    }
    let deployments: Vec<Value> = pool
        .client
        .list(&pool.here(Resource::DEPLOYMENTS), &Default::default())
        .await
        .unwrap();
    for name in deployments.iter().map(crate::harness::name_of) {
        pool.run_kubectl(&format!(
            "rollout status -n {} deployment/{name}",
            pool.name
        ))
        .await
        .exits(0);
    }
    pool.settle().await;
}

#[tokio::test]
async fn one_check_names_all_that_must_be_done_and_then_a_roll_agrees() {
    let pool = Pool::new("check", "aaa").await;
    let scratch = json!([{ "name": "tmp", "emptyDir": {} }]);
    let apps = [
        App::deployment("cart", 1)
            .with_pod_spec("volumes", scratch)
            .with_budget(never())
            .with("/metadata/annotations", json!({ "team": "payments" })),
        App::deployment("pair", 2),
        App::stateful_set("db", 1).with_budget(json!({ "minAvailable": 1 })),
    ];
    pool.deploy_on(0, apps).await;

    let report = pool.run("check -n check -o json").await.exits(3).json();
    let expected = [
        "cart budget",
        "cart emptyDir",
        "cart oneReplica",
        "db budget",
        "db oneReplica",
        "pair sameNode",
    ];
    assert_eq!(findings(&report), expected);
    assert_eq!(
        report["apps"][0]["owner"],
        json!({ "by": "team", "name": "payments" })
    );
    let of_team = pool.run("check -n check --owner payments").await.exits(3);
    assert!(
        of_team.stdout.starts_with("1 of 1 app needs work"),
        "{of_team:?}"
    );
    pool.run("check -n check -l app=pair").await.exits(0);
    pool.run("check -n check -l app=pair --fail-on downtime")
        .await
        .exits(3);
    pool.run("check -n chekc")
        .await
        .exits(1)
        .says("no app matches");
    pool.run("check -n check --owner paymnets")
        .await
        .exits(1)
        .says("the owners are check, payments");
    pool.run("snapshot cluster.json").await.exits(0);
    let saved = pool
        .run("check -n check -o json --from cluster.json")
        .await
        .exits(3)
        .json();
    assert_eq!(findings(&saved), expected);

    apply_fixes(&pool, &report).await;
    pool.run("check -n check --fail-on downtime")
        .await
        .exits(0)
        .says("Checked 3 apps, and nothing needs work")
        .says("accepted 2 findings");
    let referee = pool.referee().await;
    pool.roll("POOL", "true").await.exits(0);
    let apps = referee.finish().await.unwrap().apps;
    let down = apps.iter().filter(|(_, app)| app.fewest_ready == 0);
    assert_eq!(Vec::from_iter(down.map(|(name, _)| name)), ["db"]);

    // A second PDB does harm only beside the one that the cluster has.
    let second = App::deployment("pair", 2).with_budget(json!({ "minAvailable": 1 }));
    let mut pdb = second.manifests("check").remove(0);
    pdb["metadata"]["name"] = "second".into();
    std::fs::write(pool.path("pdb.json"), pdb.to_string()).unwrap();
    pool.run("check -f pdb.json").await.exits(0);
    pool.run("check -f pdb.json --live")
        .await
        .exits(3)
        .says("twoBudgets");
}

#[tokio::test]
async fn names_and_labels_stay_text_in_markdown_and_html() {
    let pool = Pool::new("check-text", "").await;
    let owner = "<script>[a](https://example.com) @all | `x`";
    let app = App::deployment("web", 1).with("/metadata/annotations", json!({ "owner": owner }));
    std::fs::write(
        pool.path("app.json"),
        json!(app.manifests("shop")).to_string(),
    )
    .unwrap();
    let markdown = pool
        .run("check -f app.json -o markdown --report page.html")
        .await
        .exits(0);
    markdown
        .says(r"## owner \<script\>\[a\](https:&#8288;//example.com) @&#8288;all \| \`x\`: 1 app")
        .says("```yaml\n# Merge into Deployment shop/web\nspec:\n  replicas: 2\n---\n# Create");
    let page = std::fs::read_to_string(pool.path("page.html")).unwrap();
    assert!(
        page.contains("&lt;script&gt;") && !page.contains("<script"),
        "{page}"
    );
    pool.run("plan --all -o markdown").await.exits(2);
    pool.run("plan --all -n payments")
        .await
        .exits(2)
        .says("careen check -n");
}

#[tokio::test]
async fn a_dump_of_kubectls_is_read_from_its_folder_and_refused_as_a_stream() {
    let pool = Pool::new("check-dump", "aa").await;
    pool.deploy([App::deployment("web", 1)]).await;
    let dump = "cluster-info dump --namespaces check-dump";
    pool.run_kubectl(&format!("{dump} --output-directory dump"))
        .await
        .exits(0);
    let report = pool.run("check --from dump -o json").await.exits(0).json();
    assert_eq!(
        (findings(&report), &report["passedOver"]),
        (vec!["web oneReplica".to_owned()], &json!(1))
    );
    pool.run("plan POOL --from dump")
        .await
        .exits(0)
        .says("1 file with no Kubernetes objects");

    std::fs::write(pool.path("dump.txt"), pool.run_kubectl(dump).await.stdout).unwrap();
    pool.run("check --from dump.txt")
        .await
        .exits(1)
        .says("--output-directory");
}

/// `cargo xtask check` drains every node of more fleets.
#[tokio::test]
async fn the_verdicts_agree_with_real_drains_of_random_fleets() {
    let fleets =
        [0, 1].map(|seed| xtask::check::trials(shared_sandbox(), CAREEN.as_ref(), seed, 1));
    let trials = futures::future::try_join_all(fleets).await.unwrap();
    let trials = Vec::from_iter(trials.into_iter().flatten());
    for trial in &trials {
        assert_eq!(
            trial.predicted.is_blocked, trial.actual.is_blocked,
            "{trial:?}"
        );
        // On a busy machine, kubectl may evict two pods so far apart that their app stays up.
        assert!(
            trial.actual.apps_down.is_subset(&trial.predicted.apps_down),
            "{trial:?}"
        );
        if trial.drainer == Drainer::Careen {
            assert_eq!(trial.predicted, trial.actual);
        }
    }
    assert!(trials.iter().any(|it| it.actual.is_blocked));
    assert!(
        trials
            .iter()
            .any(|it| it.actual.apps_down.contains("pinned"))
    );
}
