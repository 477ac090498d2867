//! Only the deletion of a `Cluster` itself deletes its cluster.

use careen_bootstrap::Lookup;
use serde_json::json;

use super::{ACCOUNT, DEPLOY, Installation};
use crate::harness::{Running, eventually};

const IT: &str = "clusters/dev";

#[tokio::test]
#[ignore = "long"]
async fn a_cluster_outlives_its_crd_and_its_namespace() {
    let Some(it) = Installation::new("", ",clusters.enabled=true,clusters.claim=state").await
    else {
        return;
    };
    let start_operator = |command: &mut std::process::Command| {
        command.env(
            "XDG_CACHE_HOME",
            Lookup::new("").cache.ancestors().nth(2).unwrap(),
        );
        Running::start(command.env("CAREEN_KUBERNETES_RELEASES", "http://127.0.0.1:1"))
    };
    let spec =
        json!({ "version": Lookup::DEFAULT_VERSION, "nodePools": [{ "type": "ControlPlane" }] });
    let create = async || {
        eventually("the kind is served", async || {
            it.try_put("Cluster", "dev", spec.clone()).await.status == Some(0)
        })
        .await;
        it.until(IT, "Reached", "").await;
    };
    let running_cluster = async || {
        let mut status = it
            .run("cluster get careen/dev --state-dir state -o json")
            .await
            .exits(0)
            .json();
        assert_eq!(status["state"], "created");
        status["id"].take()
    };
    let operator = start_operator(&mut it.operator_command("--clusters state"));
    create().await;
    let id = running_cluster().await;

    // As in an uninstall that has taken the right away first.
    let role = it
        .run_kubectl("get clusterrole careen -o json")
        .await
        .exits(0)
        .stdout;
    it.write(
        "role.json",
        &role.replace("clusters.careen.dev", "other.careen.dev"),
    );
    it.run_kubectl("replace -f role.json").await.exits(0);
    let ask = format!("auth can-i get crd/clusters.careen.dev --as {ACCOUNT}");
    eventually("the right is gone", async || {
        it.run_kubectl(&ask).await.status == Some(1)
    })
    .await;
    it.run_kubectl("delete crd clusters.careen.dev --wait=false")
        .await
        .exits(0);
    it.until(IT, "Blocked", "may get the CRD clusters.careen.dev")
        .await;

    it.run_kubectl(
        "create clusterrolebinding all --clusterrole=cluster-admin --serviceaccount=careen:careen",
    )
    .await
    .exits(0);
    it.run_kubectl("delete crd clusters.careen.dev --ignore-not-found")
        .await
        .exits(0);
    assert_eq!(running_cluster().await, id);

    // A new object of the same name takes the cluster over.
    operator.interrupt().await.exits(0);
    it.run_kubectl("delete secret dev-kubeconfig -n careen --ignore-not-found")
        .await
        .exits(0);
    it.run_kubectl(&format!(
        "apply --server-side -f {DEPLOY}/chart/charts/crds/crds/careen.yaml"
    ))
    .await
    .exits(0);
    it.run_kubectl("wait --for=condition=Established crd/clusters.careen.dev")
        .await
        .exits(0);
    let mut operator = start_operator(&mut it.operator_command("--clusters state"));
    create().await;
    assert_eq!(running_cluster().await, id);

    it.run_kubectl("delete namespace careen --wait=false")
        .await
        .exits(0);
    it.run_kubectl("delete cluster dev -n careen --ignore-not-found")
        .await
        .exits(0);
    operator.says("it goes with the namespace careen").await;
    assert_eq!(running_cluster().await, id);
    it.run("cluster delete careen/dev --state-dir state --yes")
        .await
        .exits(0);
}
