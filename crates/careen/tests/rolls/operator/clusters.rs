use base64::prelude::{BASE64_STANDARD, Engine};
use careen_bootstrap::Lookup;
use serde_json::json;

use super::Installation;
use crate::harness::{Running, items};

const IT: &str = "clusters/dev";

#[tokio::test]
#[ignore = "long"]
async fn a_cluster_is_created_scaled_and_deleted() {
    let Some(it) = Installation::new("", ",clusters.enabled=true,clusters.claim=state").await
    else {
        return;
    };
    let mut command = it.operator_command("--clusters state");
    command
        .env(
            "XDG_CACHE_HOME",
            Lookup::new("").cache.ancestors().nth(2).unwrap(),
        )
        .env("CAREEN_KUBERNETES_RELEASES", "http://127.0.0.1:1");
    let operator = Running::start(&mut command);
    let reference = |key| json!({ "secretKeyRef": { "name": "login", "key": key } });
    let registry = json!({ "name": "registry.example", "username": reference("user"), "password": reference("password") });
    let mut spec = json!({ "version": Lookup::DEFAULT_VERSION, "containerRegistry": registry, "nodePools": [{ "type": "ControlPlane", "replicas": 2 }, { "replicas": 2 }] });
    it.put("Cluster", "dev", spec.clone()).await;
    it.until(IT, "Invalid", "there is no Secret login").await;
    it.run_kubectl("create secret generic login -n careen --from-literal user=me --from-literal password=hunter2")
        .await
        .exits(0);
    it.until(IT, "Invalid", "1, 3 or 5 members").await;

    spec["nodePools"][0]["replicas"] = 1.into();
    it.put("Cluster", "dev", spec.clone()).await;
    assert_eq!(
        it.until(IT, "Reached", "only records containerRegistry")
            .await["kubeconfigSecret"],
        "dev-kubeconfig"
    );
    let secret = it
        .run_kubectl("get secret dev-kubeconfig -n careen -o jsonpath={.data.value}")
        .await
        .exits(0)
        .stdout;
    it.write(
        "inner",
        std::str::from_utf8(&BASE64_STANDARD.decode(secret).unwrap()).unwrap(),
    );
    let nodes = async || {
        items(
            &it.run_kubectl("--kubeconfig inner get nodes -o json")
                .await
                .exits(0)
                .json()["items"],
        )
        .len()
    };
    assert_eq!(nodes().await, 3);

    spec["nodePools"][1]["replicas"] = 1.into();
    it.put("Cluster", "dev", spec).await;
    it.until(IT, "Reached", "").await;
    assert_eq!(nodes().await, 2);

    it.run_kubectl("delete cluster dev -n careen")
        .await
        .exits(0);
    it.run("cluster get --state-dir state")
        .await
        .says("There is no cluster");
    assert!(!operator.output().contains("hunter2"));
}
