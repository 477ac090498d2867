use careen_kube::{Event, Informers, Resource, Selectors, Subscription};
use careen_sandbox::App;
use serde::Deserialize;
use serde_json::json;

use crate::{
    client::connect,
    harness::{Pool, Proxy, eventually},
};

/// All that these tests choose to cache.
#[derive(Debug, Deserialize)]
pub(crate) struct Slim {
    metadata: Metadata,
    #[serde(default)]
    data: std::collections::BTreeMap<String, String>,
}

#[derive(Debug, Deserialize)]
struct Metadata {
    name: String,
}

/// The next event that is about an object of the test's own.
pub(crate) async fn next(events: &mut Subscription<Slim>) -> String {
    loop {
        let line = match events.next().await.unwrap() {
            Event::Added(new) => format!("added {}", new.metadata.name),
            Event::Updated { old, new } => {
                format!(
                    "updated {} from {} to {}",
                    new.metadata.name, old.data["v"], new.data["v"]
                )
            }
            Event::Deleted(old) => format!("deleted {}", old.metadata.name),
            Event::Undecodable { name, .. } => format!("undecodable {name}"),
            _ => continue,
        };
        if !line.contains("kube-root-ca") {
            return line;
        }
    }
}

pub(crate) fn config_map(namespace: &str, name: &str) -> serde_json::Value {
    json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "namespace": namespace, "name": name }, "data": { "v": "1" } })
}

#[tokio::test]
async fn subscribers_share_one_lazy_watch_and_a_slow_one_stalls_nobody() {
    let pool = Pool::new("informer-shared", "").await;
    let proxy = Proxy::start(&pool).await;
    let informers = Informers::new(connect(&proxy.kubeconfig, 500).await);
    pool.apply([
        config_map(&pool.name, "first"),
        config_map("default", "elsewhere"),
    ])
    .await;
    assert_eq!(proxy.count(""), 0);

    let informer = informers.config_maps::<Slim>(&pool.name);
    assert!(!informer.is_synced());
    let mut quick = informer.subscribe();
    let mut slow = informers.config_maps::<Slim>(&pool.name).subscribe();
    informer.synced().await.unwrap();
    assert_eq!(
        informer.get(Some(&pool.name), "first").unwrap().data["v"],
        "1"
    );
    let mut expected = vec!["added first".to_owned()];
    for value in 2..200 {
        pool.patch(
            pool.here(Resource::CONFIG_MAPS),
            "first",
            json!({ "data": { "v": value.to_string() } }),
        )
        .await;
        expected.push(format!("updated first from {} to {value}", value - 1));
    }
    pool.delete(pool.here(Resource::CONFIG_MAPS), "first").await;
    expected.push("deleted first".into());

    for events in [&mut quick, &mut slow] {
        for line in &expected {
            assert_eq!(&next(events).await, line);
        }
    }
    assert_eq!(proxy.count("limit="), 1, "one list served both");
    informers.stop();
    while quick.next().await.is_some() {}
}

#[tokio::test]
async fn every_built_in_kind_syncs_and_pods_are_indexed_by_node() {
    let pool = Pool::new("informer-kinds", "aa").await;
    pool.deploy_on(1, [App::stateful_set("db", 1).with_volumes()])
        .await;
    let informers = Informers::new(pool.client.clone());
    let namespace = Some(pool.name.as_str());
    for (informer, namespace, name) in [
        (informers.nodes::<Slim>(), None, pool.node(0)),
        (informers.namespaces(), None, pool.name.clone()),
        (informers.pods(), namespace, "db-0".into()),
        (informers.claims(), namespace, "data-db-0".into()),
        (
            informers.persistent_volumes(),
            None,
            format!("{}-data-db-0", pool.name),
        ),
    ] {
        informer.synced().await.unwrap();
        assert!(informer.get(namespace, &name).is_some(), "{name}");
        assert!(
            informer
                .list()
                .iter()
                .any(|object| object.metadata.name == name)
        );
    }
    let pods = informers.pods::<Slim>();
    let attachments = informers.volume_attachments::<Slim>();
    attachments.synced().await.unwrap();
    assert_eq!(
        [0, 1].map(|index| pods.on_node(&pool.node(index)).len()),
        [0, 1]
    );
    assert_eq!(attachments.on_node(&pool.node(1)).len(), 1);
    pool.delete(pool.here(Resource::STATEFUL_SETS), "db").await;
    eventually("the index follows", async || {
        pods.on_node(&pool.node(1)).is_empty()
    })
    .await;
}

#[tokio::test]
async fn custom_kinds_are_named_at_run_time_and_one_bad_object_breaks_nothing() {
    let pool = Pool::new("informer-custom", "").await;
    let informers = Informers::new(pool.client.clone());
    let group = "sandbox.careen.dev";
    for (kind, plural) in [
        ("VirtualMachine", "virtualmachines"),
        ("CnsFileAccessConfig", "cnsfileaccessconfigs"),
        ("CSINodeTopology", "csinodetopologies"),
    ] {
        let informer =
            informers.informer::<Slim>(Resource::new(group, "v1", plural), Selectors::default());
        assert!(informer.synced().await.unwrap_err().is_not_found());
        let schema = json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
        pool.apply([json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": { "name": format!("{plural}.{group}") },
            "spec": {
                "group": group, "scope": "Cluster", "names": { "kind": kind, "plural": plural },
                "versions": [{ "name": "v1", "served": true, "storage": true, "schema": schema }],
            },
        })])
        .await;
        eventually("the kind is served", async || informer.is_synced()).await;

        let mut events = informer.subscribe();
        let object = |name, data| json!({ "apiVersion": format!("{group}/v1"), "kind": kind, "metadata": { "name": name }, "data": data, "spec": 7 });
        pool.apply([
            object("bad", json!("no map")),
            object("good", json!({ "v": "1" })),
        ])
        .await;
        assert_eq!(
            [next(&mut events).await, next(&mut events).await],
            ["undecodable bad", "added good"]
        );
    }
}
