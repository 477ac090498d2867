use std::os::unix::fs::PermissionsExt;

use careen_sandbox::App;
use rustix::process::{Signal, kill_process};
use serde_json::{Value, json};

use crate::{
    eventually, items,
    workplace::{Workplace, name_of},
};

async fn autoscaler_replicas(place: &Workplace) -> String {
    place
        .kubectl("get deployment cluster-autoscaler -n kube-system -o jsonpath={.spec.replicas}")
        .await
        .stdout
}

#[tokio::test]
async fn a_cluster_is_created_scaled_upgraded_through_a_kill_and_deleted() {
    let place = Workplace::new(&["1.34", "1.33"]).await;
    let mut spec = json!({
        "version": "1.33",
        "network": { "podCidr": "10.50.0.0/16", "clusterCidr": "10.60.0.0/24", "cni": "calico" },
        "nodePools": [
            { "type": "ControlPlane", "replicas": 3 },
            { "name": "web", "replicas": 2, "size": "Standard_D4s_v3" },
            { "type": "WindowsWorker" },
        ],
    });
    place.create(&spec).await;
    assert_eq!(
        std::fs::metadata(place.path("state"))
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o700
    );
    let created = place.status().await;
    assert_eq!(
        [
            &created["state"],
            &created["health"],
            &created["recordedOnly"]
        ],
        [&json!("created"), &json!("ok"), &json!(["network.cni"])]
    );
    let web = place.nodes("web").await.remove(0);
    let windows = place.nodes("windows").await.remove(0);
    assert_eq!(
        web["status"]["allocatable"],
        json!({ "cpu": "4", "memory": "16Gi", "pods": "110" })
    );
    assert!(
        web["spec"]["podCIDR"]
            .as_str()
            .unwrap()
            .starts_with("10.50.")
    );
    assert_eq!(
        [
            &windows["metadata"]["labels"]["kubernetes.io/os"],
            &windows["spec"]["taints"][0]["value"]
        ],
        ["windows"; 2]
    );
    place
        .kubectl("get service kubernetes")
        .await
        .says("10.60.0.1");
    place
        .apply(&spec)
        .await
        .exits(0)
        .says("is as its spec says");
    assert_eq!(place.status().await["revision"], created["revision"]);

    let apps = [
        App::deployment("single", 1),
        App::deployment("shop", 4).with_budget(json!({ "maxUnavailable": 1 })),
        App::daemon_set("logs"),
    ];
    let referee = place.deploy(apps).await;
    place
        .kubectl("create deployment cluster-autoscaler -n kube-system --image=a --replicas=2")
        .await;
    let old = place.nodes("web").await;
    spec["nodePools"][1]["replicas"] = 4.into();
    place.apply(&spec).await.exits(0);
    assert_eq!(place.nodes("web").await.len(), 4);
    // A node that is down can go too. Of the others, the newest do.
    careen_sandbox::set_node_ready(&place.client().await, name_of(&windows), false)
        .await
        .unwrap();
    assert_eq!(place.status().await["health"], "warning");
    (
        spec["nodePools"][1]["replicas"],
        spec["nodePools"][2]["replicas"],
    ) = (2.into(), 0.into());
    place.describe(&spec);
    place
        .run("cluster apply -f dev.yaml")
        .await
        .exits(2)
        .says("- web: remove web-")
        .says("give --yes");
    place.apply(&spec).await.exits(0);
    assert_eq!(
        Vec::from_iter(place.nodes("web").await.iter().map(name_of)),
        Vec::from_iter(old.iter().map(name_of))
    );
    assert_eq!(place.nodes("windows").await, [Value::Null; 0]);

    for verb in ["label", "annotate"] {
        place
            .kubectl(&format!("{verb} node {} team=shop", name_of(&web)))
            .await;
    }
    place
        .kubectl(&format!(
            "taint node {} team=shop:PreferNoSchedule",
            name_of(&web)
        ))
        .await;
    spec["version"] = "1.34".into();
    place.describe(&spec);
    // Once as a member joins, and once as the workers go.
    for moment in ["adding control-plane-", "adding web-"] {
        let mut upgrade = place.start("cluster apply -f dev.yaml --yes");
        upgrade.says(moment).await;
        assert_eq!(place.status().await["state"], "updating");
        place
            .run("cluster delete dev --yes")
            .await
            .exits(1)
            .says("another process is at work on cluster dev");
        drop(upgrade);
        assert_eq!(place.status().await["state"], "updateFailed");
        assert_eq!(autoscaler_replicas(&place).await, "0");
    }
    place.apply(&spec).await.exits(0).says("goes on from there");

    let status = place.status().await;
    assert_eq!(
        [&status["state"], &status["health"], &status["id"]],
        [&json!("updated"), &json!("ok"), &created["id"]]
    );
    let servers: Vec<_> = items(&status["nodes"])
        .into_iter()
        .filter_map(|node| node["server"].as_str())
        .collect();
    for server in &servers {
        assert_eq!(
            place
                .kubectl(&format!("--server {server} get --raw /version"))
                .await
                .json()["minor"],
            "34"
        );
    }
    let etcds = place
        .processes()
        .into_iter()
        .filter(|(_, line)| line.contains("/etcd --"))
        .count();
    assert_eq!(
        (
            servers.len(),
            etcds,
            place.nodes("control-plane").await.len()
        ),
        (3, 3, 3)
    );
    let new = place.nodes("web").await;
    assert!(
        new.len() == 2
            && new
                .iter()
                .all(|node| node["status"]["nodeInfo"]["kubeletVersion"]
                    .as_str()
                    .unwrap()
                    .starts_with("v1.34."))
    );
    let heirs: Vec<_> = new
        .iter()
        .filter(|node| node["metadata"]["labels"]["team"] == "shop")
        .collect();
    assert!(
        matches!(heirs[..], [heir] if heir["metadata"]["annotations"]["team"] == "shop" && items(&heir["spec"]["taints"]).len() == 1)
    );
    assert_eq!(autoscaler_replicas(&place).await, "2");
    place.run("status").await.says("No roll is under way");
    let snapshots = place.path(&format!(
        "state/cluster-{}/snapshots",
        created["id"].as_str().unwrap()
    ));
    assert_eq!(std::fs::read_dir(snapshots).unwrap().count(), 1);
    let apps = referee.finish().await.unwrap().apps;
    assert_eq!(
        [&apps["single"], &apps["shop"]].map(|app| (app.fewest_ready, app.pods_created > 0)),
        [(1, true), (4, true)]
    );

    spec["nodePools"][0]["replicas"] = 1.into();
    place.apply(&spec).await.exits(0);
    assert_eq!(
        (
            place.nodes("control-plane").await.len(),
            &place.status().await["health"]
        ),
        (1, &json!("ok"))
    );
    place.run("cluster delete dev").await.exits(2);
    place.run("cluster delete dev --yes").await.exits(0);
    place.assert_nothing_left_but(&["clusters.db"]);
}

#[tokio::test]
#[ignore = "long"]
async fn a_node_that_does_not_drain_is_never_deleted() {
    let place = Workplace::new(&["1.34"]).await;
    let mut spec =
        json!({ "version": "1.34", "nodePools": [{ "type": "ControlPlane" }, { "name": "web" }] });
    place.describe(&spec);
    // A creation that is cut off goes on too.
    place
        .start("cluster apply -f dev.yaml")
        .says("adding control-plane-")
        .await;
    assert_eq!(place.status().await["state"], "createFailed");
    place.create(&spec).await;
    place
        .deploy([App::stateful_set("db", 1).with_budget(json!({ "maxUnavailable": 0 }))])
        .await;
    place
        .kubectl("create deployment cluster-autoscaler -n kube-system --image=a")
        .await;
    place
        .kubectl("wait --for=jsonpath={.status.expectedPods}=1 pdb/db")
        .await;
    let old = place.nodes("web").await.remove(0);

    spec["nodePools"][1]["image"] = "newer".into();
    place
        .apply(&spec)
        .await
        .exits(3)
        .says("nothing was changed")
        .says("PDB db needs 1 healthy pod");
    assert_eq!(
        (
            place.nodes("web").await.len(),
            &place.status().await["state"]
        ),
        (1, &json!("created"))
    );

    spec["rollout"] = json!({ "skipChecks": ["plan"], "nodeTimeout": "8s" });
    place
        .apply(&spec)
        .await
        .exits(3)
        .says("restored the autoscaler");
    assert!(
        place.status().await["lastError"]
            .as_str()
            .unwrap()
            .contains("PDB db")
    );
    assert_eq!(
        (
            place.nodes("web").await.len(),
            autoscaler_replicas(&place).await
        ),
        (2, "1".into())
    );

    // Another change is checked afresh, though the last one's roll is still there.
    let mut other = spec.clone();
    (other["nodePools"][0]["image"], other["rollout"]) = ("newer".into(), json!({}));
    place
        .apply(&other)
        .await
        .exits(3)
        .says("nothing was changed");

    // Taking the change back removes the successor, and leaves the old node as it was.
    (spec["nodePools"][1]["image"], spec["rollout"]) = ("default".into(), json!({}));
    place.apply(&spec).await.exits(0);
    let left = place.nodes("web").await;
    assert!(
        matches!(&left[..], [node] if (name_of(node), &node["spec"], &node["metadata"]["labels"]) == (name_of(&old), &old["spec"], &old["metadata"]["labels"]))
    );

    // As after a power cut: the next apply wakes it, with its data.
    let (supervisor, _) = place
        .processes()
        .into_iter()
        .find(|(_, line)| line.contains("cluster keep"))
        .unwrap();
    kill_process(supervisor, Signal::KILL).unwrap();
    eventually("its processes are gone", async || {
        place.processes().is_empty()
    })
    .await;
    let status = place.status().await;
    assert_eq!(status["health"], "critical");
    place.apply(&spec).await.exits(0);
    place.kubectl("get statefulset db").await;
    place.run("cluster delete dev --yes").await.exits(0);
    place.assert_nothing_left_but(&["clusters.db"]);
}
