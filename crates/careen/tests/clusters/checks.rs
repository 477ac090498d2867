//! What is refused before anything is changed.

use careen_sandbox::{App, local_volume};
use serde_json::json;

use crate::workplace::{Workplace, name_of};

#[tokio::test]
async fn a_bad_spec_gets_all_its_problems_with_their_places_and_nothing_is_made() {
    let place = Workplace::new(&["1.34"]).await;
    let head = "apiVersion: careen.dev/v1alpha1\r\nkind: Cluster\r\nmetadata:\r\n  name: NAME\r\nspec:\r\n";
    let bad = head.replace("NAME", "../x")
        + "  version: 1.90\r\n  nodePols: []\r\n  containerRegistry: {name: r, username: me, password: [hunter2]}\r\n";
    place.write("bad.yaml", format!("\u{feff}{bad}"));
    let refusal = place.run("cluster apply -f bad.yaml").await.exits(1);
    let refusal = refusal
        .says("bad.yaml:4:3: metadata.name: ")
        .says("bad.yaml:6:3: spec.version: cannot get the binaries of Kubernetes 1.90");
    let refusal = refusal
        .says("bad.yaml:7:3: spec.nodePols: unknown key; did you mean `nodePools`?")
        .says("has 4 problems");
    assert!(!refusal.stderr.contains("hunter2") && !place.path("state").exists());
    assert_eq!(
        place
            .run("cluster validate -f bad.yaml -o json")
            .await
            .exits(1)
            .json()["problems"][1]["line"],
        6
    );

    let good = head.replace("NAME", "dev") + "  version: v1.34\r\n";
    place.write(
        "good.yaml",
        Vec::from_iter(
            format!("\u{feff}{good}")
                .encode_utf16()
                .flat_map(u16::to_le_bytes),
        ),
    );
    place
        .run("cluster validate -f good.yaml")
        .await
        .exits(0)
        .says("+ linux: add 2 nodes");
    place
        .run("cluster get")
        .await
        .exits(0)
        .says("There is no cluster.");
    place
        .run("cluster kubeconfig ../dev")
        .await
        .exits(1)
        .says("there is no cluster ../dev");
    place
        .run("agent --insecure --listen 0.0.0.0:0")
        .await
        .exits(2)
        .says("only on loopback");
    place.assert_nothing_left_but(&["clusters.db"]);
    assert_eq!(
        place.run("cluster schema").await.json()["required"],
        json!(["apiVersion", "kind", "metadata", "spec"])
    );
}

#[tokio::test]
#[ignore = "long"]
async fn an_upgrade_is_checked_first() {
    let place = Workplace::new(&["1.34", "1.25", "1.24"]).await;
    let spec = |version: &str, more: serde_json::Value| {
        let mut spec = more;
        (spec["version"], spec["nodePools"]) =
            (version.into(), json!([{ "type": "ControlPlane" }]));
        spec
    };
    place.create(&spec("1.24", json!({}))).await;
    let validate = async |spec| {
        place.describe(&spec);
        place.run("cluster validate -f dev.yaml").await
    };
    validate(spec("1.34", json!({})))
        .await
        .exits(1)
        .says("go to v1.25 first");
    validate(spec(
        "1.24",
        json!({ "network": { "podCidr": "10.9.0.0/16" } }),
    ))
    .await
    .exits(1)
    .says("podCidr: it is 10.244.0.0/16, and cannot change");
    validate(spec("1.25", json!({})))
        .await
        .exits(0)
        .says("is to be upgraded from v1.24.");

    let any = json!({ "rule": "RunAsAny" });
    let policy =
        json!({ "runAsUser": any, "seLinux": any, "fsGroup": any, "supplementalGroups": any });
    place.write("policy.json", json!({ "apiVersion": "policy/v1beta1", "kind": "PodSecurityPolicy", "metadata": { "name": "strict" }, "spec": policy }).to_string());
    place.kubectl("create -f policy.json").await;
    place.kubectl("get cronjobs.v1beta1.batch").await;
    let before = place.status().await;
    place
        .apply(&spec("1.25", json!({})))
        .await
        .exits(3)
        .says("so strict would protect nothing")
        .says("removes cronjobs in batch/v1beta1,");
    let after = place.status().await;
    assert_eq!(
        [&after["revision"], &after["nodes"]],
        [&before["revision"], &before["nodes"]]
    );
    validate(spec(
        "1.25",
        json!({ "rollout": { "skipChecks": ["removedApis", "podSecurityPolicies"] } }),
    ))
    .await
    .exits(0);
    place.run("cluster delete dev --yes").await.exits(0);
}

#[tokio::test]
async fn a_machine_with_a_local_volume_goes_only_if_the_spec_accepts_the_loss() {
    let place = Workplace::new(&["1.34"]).await;
    let pool = |replicas: u32, size: &str| json!({ "version": "1.34", "nodePools": [{ "type": "ControlPlane" }, { "replicas": replicas, "size": size }] });
    place.create(&pool(2, "4x4")).await;
    // The newest machine, which a scale-down would take first.
    let newest = place.status().await["nodes"]
        .as_array()
        .unwrap()
        .last()
        .unwrap()["name"]
        .as_str()
        .unwrap()
        .to_owned();
    careen_sandbox::apply(&place.client().await, local_volume("default", &newest))
        .await
        .unwrap();

    let loss = format!("destroyed with their machines: default/data on {newest}");
    let mut unchecked = pool(0, "4x4");
    unchecked["rollout"] = json!({ "skipChecks": ["plan"] });
    for spec in [pool(2, "8x8"), unchecked] {
        place.apply(&spec).await.exits(3).says(&loss);
    }
    let other = place
        .nodes("linux")
        .await
        .iter()
        .map(name_of)
        .find(|name| *name != newest)
        .unwrap()
        .to_owned();
    place
        .kubectl(&format!(
            "annotate node {other} careen.dev/maintenance=held"
        ))
        .await;
    place
        .apply(&pool(0, "4x4"))
        .await
        .exits(3)
        .says(&format!("a NodeMaintenance holds {other}"));
    place
        .kubectl(&format!("annotate node {other} careen.dev/maintenance-"))
        .await;
    place.apply(&pool(1, "4x4")).await.exits(0);
    assert_eq!(
        Vec::from_iter(place.nodes("linux").await.iter().map(name_of)),
        [&newest]
    );

    let mounting = json!([{ "name": "data", "persistentVolumeClaim": { "claimName": "data" } }]);
    place
        .deploy([App::stateful_set("db", 1).with_pod_spec("volumes", mounting)])
        .await;
    let mut accepted = pool(1, "8x8");
    accepted["rollout"] = json!({ "deleteLocalVolumes": true });
    place
        .apply(&accepted)
        .await
        .exits(0)
        .says("default/db, for good");
    assert_ne!(name_of(&place.nodes("linux").await[0]), newest);
    place.run("cluster delete dev --yes").await.exits(0);
}

#[tokio::test]
async fn a_change_that_leaves_an_app_with_nowhere_to_run_is_stopped() {
    let place = Workplace::new(&["1.34"]).await;
    let pool = |name: &str, replicas: u32| json!({ "version": "1.34", "nodePools": [{ "type": "ControlPlane" }, { "name": name, "replicas": replicas }] });
    place.create(&pool("web", 2)).await;
    let in_pool = json!({ "matchExpressions": [{ "key": "careen.dev/pool", "operator": "In", "values": ["web"] }] });
    let affinity = json!({ "nodeAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": [in_pool] } } });
    // Each of its pods takes most of a node.
    let large = App::deployment("large", 2).with(
        "/spec/template/spec/containers/0/resources/requests/cpu",
        "3".into(),
    );
    place
        .deploy([
            App::stateful_set("db", 1).with_pod_spec("affinity", affinity),
            large,
        ])
        .await;
    let before = place.status().await;

    place
        .apply(&pool("web", 1))
        .await
        .exits(3)
        .says("no node would have room for Deployment default/large (1 pod: ");
    place
        .kubectl("delete deployment large --cascade=foreground")
        .await;
    for spec in [pool("web", 0), pool("wbe", 2)] {
        place
            .apply(&spec)
            .await
            .exits(3)
            .says("no node would have room for StatefulSet default/db (1 pod: ");
    }
    let after = place.status().await;
    assert_eq!(
        [&after["revision"], &after["nodes"]],
        [&before["revision"], &before["nodes"]]
    );

    let mut accepted = pool("web", 0);
    accepted["rollout"] = json!({ "skipChecks": ["plan"] });
    place
        .apply(&accepted)
        .await
        .exits(0)
        .says("default/db, for good");
    // It is pending now, and holds up no further change.
    place.apply(&pool("other", 1)).await.exits(0);
    place.apply(&pool("other", 0)).await.exits(0);
    place.run("cluster delete dev --yes").await.exits(0);
}
