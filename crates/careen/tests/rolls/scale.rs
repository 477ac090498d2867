//! What keeps careen light on a large cluster.

use std::fmt::Debug;

use careen_bootstrap::Lookup;
use careen_kube::{Informers, Resource, Selectors};
use careen_model::{
    Attachment, Claim, Deployment, Kind, Lease, Node, Pdb, Pod, ReplicaSet, Service, StatefulSet,
    Volume, WatchedKind,
};
use careen_sandbox::App;
use jiff::Timestamp;
use serde_json::json;

use crate::harness::{Pool, Proxy, eventually, never, new_sandbox, one_at_a_time};

fn kind_of(resource: &Resource) -> WatchedKind {
    let mut kinds = WatchedKind::ALL.iter().copied();
    kinds
        .find(|kind| kind.api().plural == resource.plural())
        .unwrap()
}

/// From a list, and from the watch that was open while the objects came about.
async fn assert_the_same_in_both_formats<T: Kind + PartialEq + Debug>(
    pool: &Pool,
    early: &Informers,
    resource: Resource,
    selectors: Selectors,
) {
    let late = Informers::new(pool.client.clone());
    let fields = careen_executor::fields_of(kind_of(&resource));
    let [watched, listed] = [early, &late]
        .map(|informers| informers.slim_informer::<T>(resource.clone(), selectors.clone(), fields));
    let start = std::time::Instant::now();
    loop {
        let json = pool.client.list::<T>(&resource, &selectors).await.unwrap();
        assert!(!json.is_empty() && !fields.is_empty(), "{resource}");
        let Some(other) = [&watched, &listed]
            .map(|it| it.list())
            .into_iter()
            .find(|found| !found.iter().map(|it| &**it).eq(&json))
        else {
            return;
        };
        assert!(
            start.elapsed().as_secs() < 60,
            "{resource}: {other:#?} is not {json:#?}"
        );
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
}

#[tokio::test]
async fn protobuf_gives_the_fleet_just_what_json_does() {
    let pool = Pool::new("formats", "ab").await;
    let early = Informers::new(pool.client.clone());
    let all = Selectors::default();
    let pods = pool.here(Resource::PODS);
    early
        .slim_informer::<Pod>(
            pods.clone(),
            all.clone(),
            careen_executor::fields_of(WatchedKind::Pod),
        )
        .synced()
        .await
        .unwrap();

    let selector = json!({ "matchLabels": { "a": "" }, "matchExpressions": [{ "key": "b", "operator": "NotIn", "values": ["", "c"] }] });
    let term = json!([{ "labelSelector": selector, "namespaces": ["n"], "namespaceSelector": {}, "topologyKey": "k" }]);
    let nodes = json!({ "nodeSelectorTerms": [{ "matchExpressions": [{ "key": "a", "operator": "Exists" }], "matchFields": [{ "key": "metadata.name", "operator": "In", "values": ["n"] }] }] });
    let required = |what| json!({ "requiredDuringSchedulingIgnoredDuringExecution": what });
    let container = |name: &str| json!({ "name": name, "image": "i", "resources": { "requests": { "cpu": "250m", "memory": "1Gi" } } });
    let mut sidecar = container("side");
    let mut main = container("main");
    (sidecar["restartPolicy"], main["ports"]) = (
        "Always".into(),
        json!([{ "containerPort": 1, "hostPort": 2, "protocol": "UDP" }]),
    );
    main["lifecycle"] = json!({ "preStop": { "sleep": { "seconds": 3 } } });
    let spread = json!({ "maxSkew": 2, "minDomains": 3, "topologyKey": "k", "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector,
        "matchLabelKeys": ["z"], "nodeAffinityPolicy": "Ignore", "nodeTaintsPolicy": "Honor" });
    let claim = json!({ "spec": { "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1" } } } });
    let volumes = json!([
        { "name": "a", "emptyDir": {} }, { "name": "b", "emptyDir": { "medium": "Memory" } }, { "name": "c", "persistentVolumeClaim": { "claimName": "c" } },
        { "name": "d", "ephemeral": { "volumeClaimTemplate": claim } }, { "name": "e", "fc": { "wwids": ["w"] } },
    ]);
    let spec = json!({
        "containers": [main], "initContainers": [sidecar, container("first")], "volumes": volumes, "nodeSelector": { "no": "where" },
        "restartPolicy": "OnFailure", "resources": { "requests": { "cpu": "3" } },
        "terminationGracePeriodSeconds": 4, "priorityClassName": "system-node-critical", "topologySpreadConstraints": [spread],
        "tolerations": [{ "operator": "Exists" }, { "key": "k", "value": "v", "effect": "NoSchedule" }],
        "affinity": { "nodeAffinity": required(&nodes), "podAffinity": required(&term), "podAntiAffinity": required(&term) },
    });
    let metadata = json!({ "namespace": pool.name, "name": "rich", "annotations": { "karpenter.sh/do-not-disrupt": "true", "note": "\"é\n" } });
    let service = json!({ "selector": { "app": "web" }, "clusterIP": "None", "internalTrafficPolicy": "Local" });
    let outside =
        json!({ "type": "NodePort", "ports": [{ "port": 80 }], "externalTrafficPolicy": "Local" });
    let rules = json!([
        { "action": "FailJob", "onExitCodes": { "operator": "NotIn", "values": [0, 42] } },
        { "action": "Ignore", "onPodConditions": [{ "type": "DisruptionTarget" }] },
    ]);
    let job = json!({
        "suspend": true, "completionMode": "Indexed", "completions": 2, "backoffLimit": 3, "backoffLimitPerIndex": 1,
        "podFailurePolicy": { "rules": rules }, "template": { "spec": { "restartPolicy": "Never", "containers": [container("job")] } },
    });
    let on_host = |name: &str, source: &str| {
        let spec = json!({
            source: { "path": "/data" }, "accessModes": ["ReadWriteOnce"], "capacity": { "storage": "1" },
            "storageClassName": "none", "nodeAffinity": { "required": nodes },
        });
        json!({ "apiVersion": "v1", "kind": "PersistentVolume", "metadata": { "name": name }, "spec": spec })
    };
    pool.deploy([
        App::deployment("web", 2)
            .with("/spec/minReadySeconds", 1.into())
            .with(
                "/spec/template/spec/containers/0/lifecycle/preStop/exec/command",
                json!(["sleep", "5"]),
            )
            .with("/spec/strategy/rollingUpdate/maxSurge", 2.into())
            .with_budget(
                json!({ "minAvailable": "50%", "unhealthyPodEvictionPolicy": "AlwaysAllow" }),
            ),
        App::deployment("whole", 1)
            .with("/spec/strategy/type", "Recreate".into())
            .with_pod_spec("nodeName", pool.node(0).into()),
        App::stateful_set("db", 1)
            .with("/spec/minReadySeconds", 1.into())
            .with_volumes()
            .with_budget(one_at_a_time()),
    ])
    .await;
    pool.apply([
        json!({ "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec }),
        json!({ "apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": service }),
        json!({ "apiVersion": "v1", "kind": "Service", "metadata": { "namespace": pool.name, "name": "outside" }, "spec": outside }),
        json!({ "apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": job }),
        on_host("formats-local", "local"),
        on_host("formats-host-path", "hostPath"),
    ])
    .await;
    pool.add_pod("crashing", json!({ "metadata": { "annotations": { careen_sandbox::START_ANNOTATION: "crash" }, "finalizers": ["a.example/b"] } })).await;
    pool.delete(pods.clone(), "crashing").await;
    pool.patch_node(1, json!({ "spec": { "unschedulable": true, "taints": [{ "key": "k", "value": "v", "effect": "PreferNoSchedule" }] } })).await;
    let started = json!([{ "name": "app", "image": "i", "imageID": "", "state": { "running": { "startedAt": "2026-01-01T00:00:00Z" } } }]);
    pool.patch(
        pods.subresource("status"),
        "db-0",
        json!({ "status": { "containerStatuses": started } }),
    )
    .await;
    pool.patch(
        Resource::NODES.subresource("status"),
        &pool.node(1),
        json!({ "status": { "nodeInfo": { "osImage": "an OS" } } }),
    )
    .await;
    let jobs = pool.here(Resource::new("batch", "v1", "jobs"));
    pool.patch(
        jobs.subresource("status"),
        "rich",
        json!({ "status": { "failed": 1 } }),
    )
    .await;
    let volume = "formats-data-db-0";
    pool.patch(
        Resource::PERSISTENT_VOLUMES,
        volume,
        json!({ "spec": { "nodeAffinity": { "required": nodes } } }),
    )
    .await;

    assert_the_same_in_both_formats::<Pod>(&pool, &early, pods, all.clone()).await;
    assert_the_same_in_both_formats::<Node>(
        &pool,
        &early,
        Resource::NODES,
        all.clone().labels(pool.selector()),
    )
    .await;
    let deployments = pool.here(Resource::DEPLOYMENTS);
    assert_the_same_in_both_formats::<Deployment>(&pool, &early, deployments, all.clone()).await;
    let replica_sets = pool.here(Resource::REPLICA_SETS);
    assert_the_same_in_both_formats::<ReplicaSet>(&pool, &early, replica_sets, all.clone()).await;
    let stateful_sets = pool.here(Resource::STATEFUL_SETS);
    assert_the_same_in_both_formats::<StatefulSet>(&pool, &early, stateful_sets, all.clone()).await;
    assert_the_same_in_both_formats::<Pdb>(
        &pool,
        &early,
        pool.here(Resource::new("policy", "v1", "poddisruptionbudgets")),
        all.clone(),
    )
    .await;
    assert_the_same_in_both_formats::<Service>(
        &pool,
        &early,
        pool.here(Resource::SERVICES),
        all.clone(),
    )
    .await;
    assert_the_same_in_both_formats::<Claim>(
        &pool,
        &early,
        pool.here(Resource::CLAIMS),
        all.clone(),
    )
    .await;
    assert_the_same_in_both_formats::<careen_model::BatchJob>(&pool, &early, jobs, all.clone())
        .await;
    for name in [volume, "formats-local", "formats-host-path"] {
        assert_the_same_in_both_formats::<Volume>(
            &pool,
            &early,
            Resource::PERSISTENT_VOLUMES,
            Selectors::named(name),
        )
        .await;
    }
    assert_the_same_in_both_formats::<Attachment>(&pool, &early, Resource::VOLUME_ATTACHMENTS, all)
        .await;
}

#[tokio::test]
async fn a_drain_of_one_node_reads_its_pods_namespaces_and_not_the_cluster() {
    let pool = Pool::new("narrow", "aa").await;
    pool.deploy_on(0, [App::deployment("single", 1)]).await;
    let proxy = Proxy::start(&pool).await;
    let referee = pool.referee().await;
    pool.run(&format!("drain N0 --ignore-daemonsets {}", proxy.flag()))
        .await
        .exits(0)
        .says("starting a replacement");
    eventually("it is empty", async || pool.pods_on(0).await.is_empty()).await;
    assert_eq!(
        referee.finish().await.unwrap().apps["single"].fewest_ready,
        1
    );
    let is_narrow = |line: &&String| {
        [
            "/namespaces/narrow/",
            "narrow-n0",
            "/nodes?limit=1 ",
            "webhookconfigurations",
            "networkpolicies",
            "volumeattachments",
            "careen.dev%2Fdetached",
        ]
        .iter()
        .any(|part| line.contains(part))
    };
    let wide = Vec::from_iter(
        proxy
            .state()
            .requests
            .iter()
            .filter(|line| line.starts_with("GET") && line.contains('?'))
            .filter(|line| !is_narrow(line))
            .cloned(),
    );
    assert_eq!(wide, [""; 0]);
}

#[tokio::test]
async fn a_drain_sees_the_app_of_a_pod_that_arrives_late_from_another_namespace() {
    let pool = Pool::new("latecomer", "a").await;
    let other = Pool::new("latecomer-app", "").await;
    pool.add_pod(
        "awaited",
        json!({ "metadata": { "labels": { "cluster.x-k8s.io/drain": "wait-completed" } } }),
    )
    .await;
    let mut drain = pool.start("drain N0");
    drain.says("awaited").await;
    let budget = json!({ "selector": { "matchLabels": { "app": "late" } }, "minAvailable": 1 });
    other.apply([json!({ "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": { "namespace": other.name, "name": "guard" }, "spec": budget })]).await;
    let owner = json!([{ "apiVersion": "a.example/v1", "kind": "Cache", "name": "main", "uid": "u", "controller": true }]);
    // It is awaited too until it is ready, so that the budget counts it.
    let labels = json!({ "app": "late", "cluster.x-k8s.io/drain": "wait-completed" });
    other
        .add_pod(
            "late",
            json!({ "metadata": { "labels": labels, "ownerReferences": owner }, "spec": { "nodeName": pool.node(0) } }),
        )
        .await;
    other.settle().await;
    other
        .patch(
            other.here(Resource::PODS),
            "late",
            json!({ "metadata": { "labels": { "cluster.x-k8s.io/drain": null } } }),
        )
        .await;
    // A refusal from the server would not have the budget's counts.
    drain
        .says("late: PDB guard needs 1 healthy pod, has 1")
        .await;
}

#[tokio::test]
async fn a_large_cluster_has_its_pods_first_listed_from_the_servers_cache_and_is_rolled_without_a_plan()
 {
    let sandbox = new_sandbox(Lookup::DEFAULT_VERSION).await;
    let pool = Pool::on(&sandbox, "large", "aa").await;
    pool.deploy_on(0, [App::deployment("single", 1)]).await;
    let proxy = Proxy::start(&pool).await;
    let cached = |kind: &str| {
        let is_cached = |line: &&String| {
            line.contains(&format!("/{kind}?")) && line.contains("resourceVersion=0")
        };
        proxy.state().requests.iter().filter(is_cached).count()
    };
    pool.run(&format!("plan POOL {}", proxy.flag()))
        .await
        .exits(0);
    assert_eq!(cached("pods"), 0);

    pool.apply(
        (0..399).map(
            |index| json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": format!("other{index}") } }),
        ),
    )
    .await;
    pool.run(&format!("plan POOL --show-pods {}", proxy.flag()))
        .await
        .exits(0)
        .says("surged   large/single");
    assert_eq!(
        (cached("pods"), cached("nodes"), cached("leases")),
        (1, 0, 0)
    );
    pool.run(&format!("drain N0 {}", proxy.flag()))
        .await
        .exits(0)
        .says("starting a replacement");
    assert_eq!((cached("pods"), cached("nodes")), (5, 0));
}

#[tokio::test]
async fn status_and_pause_bear_a_list_of_nodes_that_outlasts_the_lease() {
    let pool = Pool::new("slow-list", "aa").await;
    let _roll = pool.start_roll("POOL --name night", Pool::HOLD);
    pool.until_acted(1).await;
    let proxy = Proxy::start(&pool).await;
    proxy.state().delay = Some("GET /api/v1/nodes");
    let [status, pause] =
        ["status -o json", "pause"].map(|line| pool.start(&format!("{line} {}", proxy.flag())));
    eventually("both list the nodes", async || {
        proxy.count("GET /api/v1/nodes") == 2
    })
    .await;

    let expiry = Timestamp::now() + std::time::Duration::from_secs(15);
    let lease = async || {
        pool.client
            .get::<Lease>(&pool.here(Resource::LEASES), "careen-roll-night")
            .await
            .unwrap()
    };
    assert!(lease().await.roll.get().unwrap().paused);
    eventually("what they have read is outdated", async || {
        lease().await.renewed > expiry
    })
    .await;
    proxy.state().delay = None;
    assert_eq!(
        status.finish().await.exits(0).json()["rolls"][0]["state"],
        "running"
    );
    pause.finish().await.exits(0).says("Roll night is paused");
}

#[tokio::test]
async fn only_a_few_events_are_under_way_at_once_and_the_rest_follow() {
    let pool = Pool::new("trickle", "aa").await;
    let names = Vec::from_iter((0..12).map(|index| format!("web{index:02}")));
    pool.deploy_on(
        0,
        names
            .iter()
            .map(|name| App::deployment(name, 1).with_budget(never())),
    )
    .await;
    let proxy = Proxy::start(&pool).await;
    proxy.state().delay = Some("/events");
    let mut drain = pool.start(&format!(
        "drain N0 --ignore-daemonsets --no-surge {}",
        proxy.flag()
    ));
    for name in &names {
        drain.says(&format!("PDB {name}")).await;
    }
    eventually("the first are under way", async || {
        proxy.count("/events") >= 8
    })
    .await;
    assert_eq!(proxy.count("/events"), 8);

    proxy.state().delay = None;
    eventually("the start and each blocker are sent", async || {
        proxy.count("/events") > names.len()
    })
    .await;
}
