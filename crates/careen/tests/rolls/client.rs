//! The typed operations of `careen-kube`.

use std::time::Duration;

use careen_kube::{
    Client, ConnectOptions, DeleteOptions, EvictionVersion, NodeLister, PodId, Resource, Selectors,
};
use careen_sandbox::{App, STOP_ANNOTATION};
use serde_json::{Value, json};

use crate::harness::{Pool, Proxy, never};

pub(crate) async fn connect(kubeconfig: &std::path::Path, page_size: u32) -> Client {
    let mut options = ConnectOptions::default();
    (options.kubeconfig, options.page_size) = (Some(kubeconfig.to_owned()), page_size);
    Client::connect(&options).await.unwrap()
}

#[tokio::test]
async fn nodes_are_listed_in_pages_read_updated_and_deleted() {
    let pool = Pool::new("client-nodes", "aaabb").await;
    let proxy = Proxy::start(&pool).await;
    let client = connect(&proxy.kubeconfig, 2).await;
    let node = pool.node(0);
    let ours = Selectors::default().labels(pool.selector());
    assert_eq!(client.list_nodes_by(&ours).await.unwrap().len(), 5);
    assert!(proxy.count("continue=") >= 2);
    assert!(
        client
            .list_nodes()
            .await
            .unwrap()
            .iter()
            .any(|found| found.metadata.name == Some(pool.node(4)))
    );

    let mut tries = 0;
    let updated = client.update_node(&node, |found| {
        tries += 1;
        if tries == 1 {
            let interference = pool
                .command(&pool.kubectl)
                .args(["label", "node", &node, "theirs=1"])
                .output()
                .unwrap();
            assert!(interference.status.success());
        }
        found.spec.get_or_insert_default().unschedulable = Some(true);
    });
    let labels = updated.await.unwrap().metadata.labels.unwrap();
    assert!(
        tries >= 2 && labels.contains_key("theirs"),
        "the conflict was retried, and the other write kept"
    );
    assert_eq!(
        client
            .list_nodes_by(&ours.fields("spec.unschedulable=true"))
            .await
            .unwrap()
            .len(),
        1
    );

    client.delete_node(&node).await.unwrap();
    assert!(client.get_node(&node).await.unwrap_err().is_not_found());
}

#[tokio::test]
async fn workloads_accounts_and_roles() {
    let pool = Pool::new("client-kinds", "a").await;
    let client = &pool.client;
    let namespace = pool.name.as_str();
    pool.deploy([App::daemon_set("agent"), App::deployment("web", 1)])
        .await;
    assert_eq!(
        client.list_pods_on_node(&pool.node(0)).await.unwrap().len(),
        2
    );
    let all = client.list_all_pods().await.unwrap();
    assert_eq!(
        all.iter()
            .filter(|pod| pod.metadata.namespace.as_deref() == Some(namespace))
            .count(),
        2
    );

    client
        .update_deployment(namespace, "web", |web| {
            web.spec.get_or_insert_default().replicas = Some(3)
        })
        .await
        .unwrap();
    assert_eq!(
        client
            .get_deployment(namespace, "web")
            .await
            .unwrap()
            .spec
            .unwrap()
            .replicas,
        Some(3)
    );
    client.delete_deployment(namespace, "web").await.unwrap();
    assert!(
        client
            .get_deployment(namespace, "web")
            .await
            .unwrap_err()
            .is_not_found()
    );

    assert_eq!(
        client
            .get_daemon_set(namespace, "agent")
            .await
            .unwrap()
            .status
            .unwrap()
            .number_ready,
        1
    );
    client.delete_daemon_set(namespace, "agent").await.unwrap();
    assert!(
        client
            .get_daemon_set(namespace, "agent")
            .await
            .unwrap_err()
            .is_not_found()
    );

    pool.apply([json!({ "apiVersion": "v1", "kind": "ServiceAccount", "metadata": { "namespace": namespace, "name": "robot" } })]).await;
    let has_robot = async || {
        client
            .list_service_accounts(namespace)
            .await
            .unwrap()
            .iter()
            .any(|a| a.metadata.name == Some("robot".into()))
    };
    assert!(has_robot().await);
    client
        .delete_service_account(namespace, "robot")
        .await
        .unwrap();
    assert!(!has_robot().await);

    pool.grant(&[("", "nodes", &["list"])]).await;
    client.delete_cluster_role(namespace).await.unwrap();
    assert_eq!(
        client
            .find::<Value>(&Resource::CLUSTER_ROLES, namespace)
            .await
            .unwrap(),
        None
    );
    assert!(
        client
            .list_pod_security_policies()
            .await
            .unwrap()
            .is_empty()
    );
}

#[tokio::test]
async fn pods_are_evicted_or_deleted_and_waited_for() {
    let pool = Pool::new("client-pods", "a").await;
    let client = &pool.client;
    let options = &DeleteOptions::default();
    pool.deploy([App::stateful_set("guarded", 1).with_budget(never())])
        .await;
    pool.add_pod("plain", json!({})).await;
    pool.add_pod(
        "stuck",
        json!({ "metadata": { "annotations": { STOP_ANNOTATION: "never" } } }),
    )
    .await;
    let pods: Vec<_> = client
        .list_pods_on_node(&pool.node(0))
        .await
        .unwrap()
        .iter()
        .map(PodId::from)
        .collect();
    let [guarded, plain, stuck] = &pods[..] else {
        panic!("{pods:?}")
    };

    let version = client.eviction_version().await.unwrap().unwrap();
    assert_eq!(version, EvictionVersion::V1);
    let refusal = client
        .evict_pod(guarded, version, options)
        .await
        .unwrap_err();
    assert_eq!(refusal.code(), Some(429));
    assert!(
        refusal
            .status()
            .unwrap()
            .cause("DisruptionBudget")
            .unwrap()
            .contains("needs 1 healthy")
    );
    let namesake = PodId {
        uid: "another".into(),
        ..plain.clone()
    };
    assert!(
        client
            .evict_pod(&namesake, version, options)
            .await
            .unwrap_err()
            .is_conflict()
    );

    client.evict_pod(plain, version, options).await.unwrap();
    client
        .evict_pod(stuck, EvictionVersion::V1Beta1, options)
        .await
        .unwrap();
    client.delete_pod(guarded, options).await.unwrap();
    // `guarded` comes back under its name, which does not make it the same pod.
    assert_eq!(
        client
            .wait_for_pods_deleted(&pods[..2], Duration::from_secs(120))
            .await
            .unwrap(),
        []
    );
    assert_eq!(
        client
            .wait_for_pods_deleted(&pods, Duration::from_millis(200))
            .await
            .unwrap(),
        std::slice::from_ref(stuck)
    );
}

#[tokio::test]
async fn a_credential_plugin_runs_once_and_again_when_its_credentials_are_rejected_or_expire() {
    use base64::prelude::{BASE64_STANDARD, Engine};

    let pool = Pool::new("client-plugin", "").await;
    let mut config: Value =
        serde_json::from_slice(&std::fs::read(&pool.kubeconfig).unwrap()).unwrap();
    let user = &mut config["users"][0]["user"];
    let pem = |field: &str| {
        String::from_utf8(
            BASE64_STANDARD
                .decode(user[field].as_str().unwrap())
                .unwrap(),
        )
        .unwrap()
    };
    let good = json!({ "clientCertificateData": pem("client-certificate-data"), "clientKeyData": pem("client-key-data") });
    let issue = |status: Value| {
        std::fs::write(pool.path("issued"), json!({ "status": status }).to_string()).unwrap()
    };
    let script = [
        "-c",
        r#"echo run >> "$0/runs"; cat "$0/issued""#,
        &pool.path("").display().to_string(),
    ];
    *user = json!({ "exec": { "apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": script } });
    std::fs::write(pool.path("config"), config.to_string()).unwrap();

    issue(json!({ "token": "revoked" }));
    let client = connect(&pool.path("config"), 500).await;
    assert_eq!(pool.lines("runs").len(), 1);
    issue(good.clone());
    for _ in 0..3 {
        client.list_service_accounts("default").await.unwrap();
    }
    assert_eq!(pool.lines("runs").len(), 2);

    let mut expiring = good;
    expiring["expirationTimestamp"] = format!(
        "{:.0}",
        jiff::Timestamp::now() + std::time::Duration::from_secs(2)
    )
    .into();
    issue(expiring);
    let client = connect(&pool.path("config"), 500).await;
    crate::harness::eventually(
        "they are renewed, and no request fails meanwhile",
        async || {
            client.list_service_accounts("default").await.unwrap();
            pool.lines("runs").len() == 4
        },
    )
    .await;
}
