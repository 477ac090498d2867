use careen_kube::EvictionVersion;
use careen_sandbox::App;
use serde_json::json;

use crate::{
    harness::{Pool, new_sandbox, one_at_a_time},
    surge_harm::daemon_set_that_selects,
};

#[tokio::test]
#[ignore = "long"]
async fn kubernetes_1_20_is_drained_through_v1beta1() {
    let sandbox = new_sandbox("1.20").await;
    let pool = Pool::on(&sandbox, "old", "a").await;
    assert!(
        pool.client
            .server_version()
            .await
            .unwrap()
            .starts_with("v1.20.")
    );
    assert_eq!(
        pool.client.eviction_version().await.unwrap(),
        Some(EvictionVersion::V1Beta1)
    );
    let any = json!({ "rule": "RunAsAny" });
    let spec =
        json!({ "seLinux": any, "runAsUser": any, "supplementalGroups": any, "fsGroup": any });
    pool.apply([json!({ "apiVersion": "policy/v1beta1", "kind": "PodSecurityPolicy", "metadata": { "name": "loose" }, "spec": spec })]).await;
    let policies = pool.client.list_pod_security_policies().await.unwrap();
    assert_eq!(
        Vec::from_iter(
            policies
                .iter()
                .map(|(metadata, _)| metadata.name.as_deref())
        ),
        [Some("loose")]
    );

    let apps = [
        App::stateful_set("db", 2)
            .with_volumes()
            .with_budget(one_at_a_time()),
        App::deployment("single", 1),
        App::deployment("web", 2).with_budget(one_at_a_time()),
        daemon_set_that_selects("web"),
    ];
    let mut objects: Vec<_> = apps.iter().flat_map(|app| app.manifests("old")).collect();
    objects
        .iter_mut()
        .filter(|object| object["apiVersion"] == "policy/v1")
        .for_each(|budget| budget["apiVersion"] = json!("policy/v1beta1"));
    pool.apply(objects).await;
    pool.settle().await;
    pool.apply([careen_sandbox::NodeSpec::new("old", pool.node(1), "a").manifest()])
        .await;
    pool.settle().await;

    let referee = pool.referee().await;
    pool.run("drain N0")
        .await
        .exits(0)
        .says("node/old-n0 drained");
    let verdict = referee.finish().await.unwrap();
    assert_eq!(
        ["db", "single", "web"].map(|app| verdict.apps[app].fewest_ready),
        [1, 1, 2]
    );
    assert_eq!(
        careen_sandbox::Referee::still_on(&pool.client, &pool.node(0))
            .await
            .unwrap(),
        [""; 0]
    );
}
