//! `careen guard` under the real kubectl. It sees every eviction, so each test has a control plane of its own.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use careen_bootstrap::{Lookup, free_ports};
use careen_kube::{Resource, Selectors};
use careen_sandbox::{App, STOP_ANNOTATION, Sandbox};
use serde_json::{Value, json};

use crate::harness::{Pool, Running, eventually, helm, name_of, new_sandbox, on_path, or_skip};

struct Guard {
    process: Running,
    metrics_port: u16,
}

impl Guard {
    async fn start(pool: &Pool, flags: &str) -> Self {
        let [port, metrics_port] = free_ports().unwrap();
        let addresses = format!(
            "--listen 127.0.0.1:{port} --url https://127.0.0.1:{port} --metrics 127.0.0.1:{metrics_port}"
        );
        let mut process = pool.start(&format!("guard {addresses} {flags}"));
        process.says("guarding").await;
        Self {
            process,
            metrics_port,
        }
    }

    async fn metric(&self, pool: &Pool, name: &str) -> f64 {
        let page = curl(
            pool,
            &[&format!("http://127.0.0.1:{}/metrics", self.metrics_port)],
        )
        .await;
        let value = page
            .lines()
            .find_map(|line| line.strip_prefix(&format!("careen_guard_{name} ")));
        value.unwrap_or_else(|| panic!("{page}")).parse().unwrap()
    }
}

async fn curl(pool: &Pool, words: &[&str]) -> String {
    let mut command = pool.command("curl");
    Running::start(command.arg("--silent").args(words))
        .finish()
        .await
        .stdout
}

async fn own_cluster(zones: &str) -> Option<(Sandbox, Pool)> {
    or_skip("curl", on_path("curl"))?;
    let sandbox = new_sandbox(Lookup::DEFAULT_VERSION).await;
    let pool = Pool::on(&sandbox, "guard", zones).await;
    Some((sandbox, pool))
}

fn configurations() -> Resource {
    Resource::new(
        "admissionregistration.k8s.io",
        "v1",
        "validatingwebhookconfigurations",
    )
}

async fn webhook(pool: &Pool) -> Option<Value> {
    let found = pool
        .client
        .find::<Value>(&configurations(), "careen-guard")
        .await;
    found.unwrap().map(|mut it| it["webhooks"][0].take())
}

fn bundle_of(webhook: &Value) -> String {
    let encoded = webhook["clientConfig"]["caBundle"]
        .as_str()
        .unwrap_or_default();
    String::from_utf8(BASE64_STANDARD.decode(encoded).unwrap()).unwrap()
}

async fn detached_pods(pool: &Pool) -> usize {
    let pods = pool.pods().await;
    let is_detached = |pod: &&Value| pod["metadata"]["ownerReferences"][0]["kind"] == "Deployment";
    pods.iter().filter(is_detached).count()
}

/// Returns whether the eviction is granted. Any refusal but the guard's fails the test.
async fn evict(pool: &Pool, app: &str) -> bool {
    let pods = pool.pods().await;
    let pod = pods.iter().find(|pod| {
        pod["metadata"]["labels"]["app"] == app && pod["spec"]["nodeName"] == pool.node(0)
    });
    let Some(pod) = pod else { return true };
    let id = careen_kube::PodId {
        namespace: pool.name.clone(),
        name: name_of(pod),
        uid: pod["metadata"]["uid"].as_str().unwrap().to_owned(),
    };
    match pool
        .client
        .evict_pod(&id, careen_kube::EvictionVersion::V1, &Default::default())
        .await
    {
        Ok(()) => true,
        Err(error) if error.is_not_found() => true,
        Err(error) => {
            assert!(
                error.code() == Some(429) && error.to_string().contains("replacement first"),
                "{error}"
            );
            false
        }
    }
}

#[tokio::test]
async fn apps_stay_up_under_kubectl_drain_and_under_autoscalers() {
    let Some((_sandbox, pool)) = own_cluster("aa").await else {
        return;
    };
    let strict = App::deployment("strict", 1).with_budget(json!({ "minAvailable": 1 }));
    let lingering = App::deployment("single", 1).with_pod_annotation(STOP_ANNOTATION, "3");
    pool.deploy_on(0, [lingering, strict, App::stateful_set("db", 1)])
        .await;
    let guard = Guard::start(&pool, "--renew-every 1s").await;
    let first_bundle = bundle_of(&webhook(&pool).await.unwrap());
    let referee = pool.referee().await;

    pool.run_kubectl("cordon N0").await.exits(0);
    pool.run_kubectl("drain N0 --dry-run=server --pod-selector app=single")
        .await
        .exits(0);
    assert_eq!(guard.metric(&pool, "held_total").await, 0.0);
    let mut drain = Running::start(
        pool.command(&pool.kubectl)
            .args(pool.words("drain N0 --grace-period 17")),
    );
    eventually(
        "the guard's own eviction has the drainer's grace period",
        async || {
            let pods = pool.pods().await;
            let is_it = |pod: &&Value| pod["metadata"]["labels"]["app"] == "single";
            pods.iter()
                .filter(is_it)
                .any(|pod| pod["metadata"]["deletionGracePeriodSeconds"] == 17)
        },
    )
    .await;
    drain.says("replacement first").await;
    drain.finish().await.exits(0).says("node/guard-n0 drained");
    let events: Vec<Value> = pool
        .client
        .list(
            &pool.here(Resource::EVENTS),
            &Selectors::default().fields("reason=EvictionHeld"),
        )
        .await
        .unwrap();
    assert_eq!(events.len(), 2);

    // careen's own evictions pass, even those that take an app down.
    pool.run_kubectl("uncordon N0").await.exits(0);
    let verdict = referee.finish().await.unwrap();
    assert_eq!(
        [
            verdict.apps["single"].fewest_ready,
            verdict.apps["strict"].fewest_ready
        ],
        [1, 1]
    );
    pool.run("drain N1 --no-surge --allow-downtime --pod-selector app=single")
        .await
        .exits(0);
    pool.run_kubectl("uncordon N1").await.exits(0);
    pool.settle().await;
    assert_eq!(guard.metric(&pool, "held_total").await, 2.0);

    // Neither autoscaler cordons. Karpenter retries at once, and backs off from there.
    for taint in ["karpenter.sh/disrupted", "ToBeDeletedByClusterAutoscaler"] {
        let app = if taint.contains("karpenter") {
            "by-karpenter"
        } else {
            "by-autoscaler"
        };
        pool.deploy_on(0, [App::deployment(app, 1)]).await;
        let referee = pool.referee().await;
        pool.run_kubectl(&format!("taint node N0 {taint}:NoSchedule"))
            .await
            .exits(0);
        assert!(!evict(&pool, app).await);
        eventually("the pod has left", async || evict(&pool, app).await).await;
        assert_eq!(referee.finish().await.unwrap().outage(), Duration::ZERO);
        pool.run_kubectl(&format!("taint node N0 {taint}-"))
            .await
            .exits(0);
    }

    assert!(!bundle_of(&webhook(&pool).await.unwrap()).contains(&first_bundle));
    assert_eq!(guard.metric(&pool, "given_up_total").await, 0.0);
    guard.process.interrupt().await.exits(0);
    assert_eq!(webhook(&pool).await, None);
    pool.assert_as_new().await;
}

#[tokio::test]
async fn it_is_never_what_stops_a_drain() {
    let Some((_sandbox, pool)) = own_cluster("aa").await else {
        return;
    };
    let apps = ["late", "killed", "stopped", "observed", "exempt"];
    pool.deploy_on(0, apps.map(|name| App::deployment(name, 1)))
        .await;
    // No replacement finds a node. In a cloud's pool an autoscaler may add one, so that is waited for.
    pool.patch_node(0, json!({ "metadata": { "labels": { "agentpool": "a" } } }))
        .await;
    pool.run_kubectl("cordon N0 N1").await.exits(0);

    let guard = Guard::start(&pool, "--max-hold 3s --surge-timeout 10m").await;
    assert!(!evict(&pool, "late").await);
    eventually("time is up", async || evict(&pool, "late").await).await;
    eventually("that is counted", async || {
        guard.metric(&pool, "given_up_total").await == 1.0
    })
    .await;
    drop(guard);

    let guard = Guard::start(&pool, "--surge-timeout 10m").await;
    assert!(!evict(&pool, "killed").await && !evict(&pool, "stopped").await);
    eventually("both are detached", async || {
        detached_pods(&pool).await == 2
    })
    .await;
    drop(guard);
    assert!(evict(&pool, "killed").await);

    let guard = Guard::start(&pool, "--surge-timeout 10m").await;
    eventually("the next guard has reattached the other", async || {
        detached_pods(&pool).await == 0
    })
    .await;
    assert!(!evict(&pool, "stopped").await);
    eventually("it is detached again", async || {
        detached_pods(&pool).await == 1
    })
    .await;
    let opt_out = |value: Value| json!({ "metadata": { "labels": { "careen.dev/guard": value } } });
    pool.patch(Resource::NAMESPACES, &pool.name, opt_out(json!("false")))
        .await;
    eventually("its namespace has opted out", async || {
        evict(&pool, "exempt").await
    })
    .await;
    pool.patch(Resource::NAMESPACES, &pool.name, opt_out(Value::Null))
        .await;
    guard.process.interrupt().await.exits(0);
    eventually("no pod is detached", async || {
        detached_pods(&pool).await == 0
    })
    .await;

    let mut guard = Guard::start(&pool, "--observe").await;
    assert!(evict(&pool, "observed").await);
    guard.process.says("would have been held").await;
    pool.run_kubectl("uncordon N1").await.exits(0);
    guard.process.says("which a hold would have saved").await;
    assert!(
        guard
            .metric(&pool, "avoidable_downtime_seconds_total")
            .await
            > 0.0
    );

    a_review_from_anyone_else_is_refused(&pool, &guard).await;
}

async fn a_review_from_anyone_else_is_refused(pool: &Pool, guard: &Guard) {
    let webhook = webhook(pool).await.unwrap();
    std::fs::write(pool.path("ca.pem"), bundle_of(&webhook)).unwrap();
    let url = webhook["clientConfig"]["url"].as_str().unwrap();
    let (address, secret) = url.rsplit_once('/').unwrap();
    let review =
        json!({ "request": { "uid": "1", "subResource": "eviction", "object": {} } }).to_string();
    for (url, body, status) in [
        (url, review.as_str(), "200"),
        (address, &review, "404"),
        (
            &format!("{address}/{}", "0".repeat(secret.len())),
            &review,
            "404",
        ),
        (url, "{", "400"),
        (url, &" ".repeat(300_000), "413"),
    ] {
        std::fs::write(pool.path("body"), body).unwrap();
        let flags = [
            "--cacert",
            "ca.pem",
            "--data-binary",
            "@body",
            "-o",
            "reply",
            "-w",
            "%{http_code}",
            url,
        ];
        assert_eq!(curl(pool, &flags).await, status);
    }
    assert!(!guard.process.output().contains(secret));
}

#[tokio::test]
#[ignore = "long"]
async fn the_chart_installs_only_the_guard_and_its_replicas_share_the_webhook() {
    let (Some(helm), Some((_sandbox, pool))) = (helm(), own_cluster("aa").await) else {
        return;
    };
    let run_helm = async |line: &str| {
        let mut command = pool.command(&helm);
        Running::start(command.args(line.split(' ')).args(["-n", "careen"]))
            .finish()
            .await
            .exits(0)
    };
    let chart = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/chart");
    let install = format!(
        "upgrade --install careen {chart} --create-namespace --set guard.enabled=true,operator.enabled=false"
    );
    run_helm(&install).await;
    let listed = pool
        .run_kubectl("get crds,deployments,daemonsets -A -o name")
        .await
        .stdout;
    assert_eq!(listed.trim(), "deployment.apps/careen-guard");

    // The chart's own pods are simulated, so these two stand in for them.
    let account = "--as system:serviceaccount:careen:careen-guard";
    eventually("its rights are in force", async || {
        pool.run_kubectl(&format!("auth can-i list nodes {account}"))
            .await
            .status
            == Some(0)
    })
    .await;
    let mut replicas =
        [(); 2].map(|()| pool.start(&format!("guard --listen 127.0.0.1:0 {account}")));
    for replica in &mut replicas {
        replica.says("guarding").await;
    }
    let of_chart = webhook(&pool).await.unwrap();
    assert_eq!(bundle_of(&of_chart).matches("BEGIN").count(), 2);
    run_helm(&install).await;
    assert_eq!(webhook(&pool).await.unwrap(), of_chart);
    pool.run("guard --listen 127.0.0.1:0 --url https://127.0.0.1:1")
        .await
        .exits(1)
        .says("installed in this cluster already");

    pool.run(&format!("guard remove {account}")).await.exits(0);
    for replica in replicas {
        replica
            .finish()
            .await
            .exits(1)
            .says("there is no ValidatingWebhookConfiguration");
    }

    // Outside the cluster, the same rights are enough for a surge, and the webhook is the same.
    let rules = json!([{ "op": "add", "path": "/rules/-", "value": { "apiGroups": ["admissionregistration.k8s.io"], "resources": ["validatingwebhookconfigurations"], "verbs": ["get", "create"] } }]);
    pool.run_kubectl(&format!(
        "patch clusterrole careen-guard --type=json -p {rules}"
    ))
    .await
    .exits(0);
    pool.deploy_on(0, [App::deployment("single", 1)]).await;
    let _guard = Guard::start(&pool, account).await;
    let mut webhooks = [of_chart, webhook(&pool).await.unwrap()];
    webhooks
        .iter_mut()
        .for_each(|it| it["clientConfig"] = Value::Null);
    assert_eq!(webhooks[0], webhooks[1]);
    pool.run_kubectl("cordon N0").await.exits(0);
    assert!(!evict(&pool, "single").await);
    eventually("the guard has moved it", async || {
        pool.pods_on(0).await.is_empty()
    })
    .await;
}
