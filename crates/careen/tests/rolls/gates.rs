//! The built-in gates.

use std::sync::{Arc, Mutex};

use careen_kube::{Resource, Selectors};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use crate::harness::{CAREEN, Finished, Pool, Running, Tunnel, eventually, find_or_fetch};

async fn plan_with(pool: &Pool, gates: Value) -> Finished {
    pool.configure(&json!({ "plugins": gates }).to_string());
    pool.run("plan POOL").await
}

#[tokio::test]
async fn prometheus_holds_while_a_query_returns_anything_or_an_alert_fires() {
    let Some(prometheus) = find_or_fetch("prometheus") else {
        return;
    };
    let pool = Pool::new("prom", "aa").await;
    let rules = json!([
        { "alert": "DiskFull", "expr": "vector(1)", "labels": { "severity": "critical", "node": "prom-n1" } },
        { "alert": "Later", "expr": "vector(1)", "for": "1d", "labels": { "severity": "page" } },
    ]);
    pool.write(
        "rules.yml",
        &json!({ "groups": [{ "name": "g", "interval": "1s", "rules": rules }] }).to_string(),
    );
    pool.write("prometheus.yml", "rule_files: [rules.yml]");
    let address = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let flags = format!(
        "--config.file=prometheus.yml --storage.tsdb.path=data --web.listen-address={address}"
    );
    let mut server = Running::start(pool.command(prometheus).args(pool.words(&flags)));
    server.says("Server is ready").await;
    let url = format!("http://{address}/");
    let plan = async |key: &str, text: &str| {
        plan_with(&pool, json!({ "prometheus": { "url": url, key: [text] } })).await
    };

    eventually("the rules have run", async || {
        plan("queries", "count(ALERTS) == 2").await.status == Some(3)
    })
    .await;
    plan("alerts", r#"{severity="critical"}"#)
        .await
        .exits(3)
        .says("not healthy: firing: DiskFull");
    plan("alerts", r#"{severity=~"page|info"}"#).await.exits(0);
    plan("alerts", r#"{node="$node"}"#)
        .await
        .exits(3)
        .says("not let prom-n1 go: firing")
        .says("1 node will be left over");
    plan("queries", "vector(1) > 2").await.exits(0);
    plan("queries", "sum by (severity) (ALERTS)")
        .await
        .exits(3)
        .says(r#"{severity="critical"}"#);
    plan("queries", "rate(")
        .await
        .exits(3)
        .says("plugin prometheus failed in IsHealthy")
        .says("parse error");
    drop(server);
    plan("queries", "vector(1) > 2")
        .await
        .exits(3)
        .says("cannot reach 127.0.0.1");
}

#[tokio::test]
async fn http_posts_each_call() {
    let pool = Pool::new("posts", "a").await;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!(
        "http://me:hunter2@{}/gate?key=hunter2",
        listener.local_addr().unwrap()
    );
    let heard = Arc::new(Mutex::new(Vec::new()));
    let reply = Arc::new(Mutex::new(json!({ "ok": false, "message": "backup" })));
    let state = (Arc::clone(&heard), Arc::clone(&reply));
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let mut stream = BufReader::new(stream);
            let mut head = String::new();
            while stream.read_line(&mut head).await.unwrap() > 2 {}
            assert!(
                head.starts_with("POST /gate?key=hunter2 ")
                    && head.contains("Basic bWU6aHVudGVyMg=="),
                "{head}"
            );
            let length = head
                .lines()
                .find_map(|line| line.strip_prefix("content-length: "))
                .unwrap();
            let mut body = vec![0; length.parse().unwrap()];
            stream.read_exact(&mut body).await.unwrap();
            let body: Value = serde_json::from_slice(&body).unwrap();
            state
                .0
                .lock()
                .unwrap()
                .push(format!("{} {}", body["call"], body["node"]).replace('"', ""));
            let reply = format!(
                "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{}",
                state.1.lock().unwrap()
            );
            stream.write_all(reply.as_bytes()).await.unwrap();
        }
    });
    let plan = plan_with(&pool, json!({ "http": { "url": url } }))
        .await
        .exits(3)
        .says("not healthy: backup");
    assert!(!format!("{plan:?}").contains("hunter2"));

    *reply.lock().unwrap() = json!({ "ok": true });
    pool.roll("POOL", "true").await.exits(0);
    let round = [
        "IsSupported null",
        "IsHealthy null",
        "IsDrainOk posts-n0",
        "PreDrain posts-n0",
        "PostDrain posts-n0",
    ];
    assert_eq!(heard.lock().unwrap()[5..], round);
}

/// Answers every request with yes. Returns its port, and the head of the last request.
async fn agreeing_server() -> (u16, Arc<Mutex<String>>) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let last_head = Arc::new(Mutex::new(String::new()));
    let shared = Arc::clone(&last_head);
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let mut stream = BufReader::new(stream);
            if !stream.fill_buf().await.unwrap().starts_with(b"P") {
                continue;
            }
            let mut head = String::new();
            while stream.read_line(&mut head).await.unwrap() > 2 {}
            let length = head
                .lines()
                .find_map(|line| line.strip_prefix("content-length: "))
                .unwrap();
            let mut body = vec![0; length.parse().unwrap()];
            stream.read_exact(&mut body).await.unwrap();
            *shared.lock().unwrap() = head;
            let reply = "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{\"ok\": true}";
            stream.write_all(reply.as_bytes()).await.unwrap();
        }
    });
    (port, last_head)
}

#[tokio::test]
async fn a_gate_goes_through_the_proxy_unless_its_host_is_exempt() {
    let pool = Pool::new("proxied-gate", "a").await;
    let (port, last_head) = agreeing_server().await;
    let tunnel = Tunnel::to(port).await;
    let plan = async |origin: &str, variables: &[(&str, &str)]| {
        let url = format!("{origin}:{port}/hunter2");
        pool.configure(&json!({ "plugins": { "http": { "url": url } } }).to_string());
        let mut careen = pool.command(CAREEN);
        careen.args(pool.words("plan POOL"));
        careen.envs(variables.iter().copied());
        Running::start(&mut careen).finish().await
    };
    // As in kubectl, only `localhost` in lower case is exempt, so this stands for a remote host.
    let remote = "http://LOCALHOST";

    let socks = format!("socks5://me:p%40ss@{}", tunnel.address);
    let through_socks = ("HTTP_PROXY", socks.as_str());
    plan(remote, &[through_socks]).await.exits(0);
    assert_eq!(tunnel.take_login().as_deref(), Some("me:p@ss"));

    plan("http://127.0.0.1", &[through_socks]).await.exits(0);
    let exempt = [through_socks, ("NO_PROXY", "localhost")];
    plan(remote, &exempt).await.exits(0);
    assert_eq!(tunnel.take_login(), None);

    // An HTTP proxy gets a plain request with its whole URL, so the server can stand in for one.
    let itself = format!("127.0.0.1:{port}");
    plan(remote, &[("HTTP_PROXY", &itself)]).await.exits(0);
    let head = last_head.lock().unwrap().clone();
    assert!(head.starts_with("POST http://localhost:"), "{head}");

    // The server speaks no TLS, so this call fails once it is through the tunnel.
    let connect = format!("http://me:hunter2@{}", tunnel.address);
    let failed = plan("https://LOCALHOST", &[("HTTPS_PROXY", &connect)]).await;
    let failed = failed.exits(3).says("cannot reach localhost");
    assert_eq!(tunnel.take_login().as_deref(), Some("me:hunter2"));
    assert!(!format!("{failed:?}").contains("hunter2"));
}

#[tokio::test]
async fn exec_runs_a_command_for_each_call() {
    let pool = Pool::new("execs", "a").await;
    plan_with(
        &pool,
        json!({ "exec": { "isDrainOk": "echo one; echo busy; echo detail >&2; exit 1" } }),
    )
    .await
    .exits(3)
    .says("plugin exec does not let execs-n0 go: busy")
    .says("exec | detail");
    plan_with(&pool, json!({ "exec": { "isSupported": "false" } }))
        .await
        .exits(3)
        .says("failed in IsSupported: exit status 1");
    plan_with(
        &pool,
        json!({ "exec": { "isSupported": "exit 77", "isHealthy": "false" } }),
    )
    .await
    .exits(0);
    pool.configure("{timeout: 1s, plugins: {exec: {isHealthy: sleep 600}}}");
    pool.run("plan POOL")
        .await
        .exits(3)
        .says("it did not answer within 1s");

    let note = r#"echo "$CAREEN_CALL $CAREEN_NODE $(kubectl get node "$CAREEN_NODE" -o jsonpath={.spec.unschedulable})" >> calls"#;
    pool.configure(
        &json!({ "plugins": { "exec": { "preDrain": note, "postDrain": note } } }).to_string(),
    );
    pool.roll("POOL --gate echo>>calls", "true").await.exits(0);
    assert_eq!(
        pool.take_calls(),
        ["", "PreDrain n0 true", "PostDrain n0 ", ""]
    );
}

async fn define(pool: &Pool, group: &str, kind: &str) -> Resource {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
    let versions = json!([{ "name": "v1", "served": true, "storage": true, "schema": schema }]);
    pool.apply([json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": { "name": format!("{plural}.{group}") },
        "spec": { "group": group, "scope": "Namespaced", "names": { "kind": kind, "plural": plural }, "versions": versions },
    })])
    .await;
    let resource = pool.here(Resource::new(group, "v1", plural));
    eventually("it is served", async || {
        pool.client
            .list::<Value>(&resource, &Selectors::default())
            .await
            .is_ok()
    })
    .await;
    pool.apply([json!({ "apiVersion": format!("{group}/v1"), "kind": kind, "metadata": { "namespace": pool.name, "name": "main" } })]).await;
    resource
}

#[tokio::test]
async fn rook_ceph_wants_a_healthy_status_after_each_node() {
    let pool = Pool::new("rook", "aa").await;
    plan_with(&pool, json!({ "rook-ceph": null }))
        .await
        .exits(0)
        .says("does not apply to this cluster");
    let clusters = define(&pool, "ceph.rook.io", "CephCluster").await;
    pool.run("plan POOL")
        .await
        .exits(3)
        .says("rook/main has not reported its health yet");
    let report = async |health: &str, details: Value| {
        let checked = format!("{:.0}", Timestamp::now() - SignedDuration::from_secs(1));
        let ceph = json!({ "health": health, "lastChecked": checked, "details": details });
        pool.patch(
            clusters.clone(),
            "main",
            json!({ "status": { "ceph": ceph } }),
        )
        .await;
    };
    report(
        "HEALTH_WARN",
        json!({ "PG_DEGRADED": { "severity": "HEALTH_WARN", "message": "12 pgs degraded" } }),
    )
    .await;
    pool.run("plan POOL")
        .await
        .exits(3)
        .says("rook/main is HEALTH_WARN PG_DEGRADED (12 pgs degraded)");

    report("HEALTH_OK", Value::Null).await;
    let mut roll = pool.start_roll("POOL --max-unavailable 2", Pool::NOTE);
    roll.says("before the disruption").await;
    pool.until_acted(1).await;
    assert_eq!(pool.acted(), [0]);
    eventually("a newer status lets the next node go", async || {
        report("HEALTH_OK", Value::Null).await;
        roll.has_ended()
    })
    .await;
    roll.finish().await.exits(0);
}

#[tokio::test]
async fn cloudnative_pg_holds_while_a_database_is_degraded_or_switching_over() {
    let pool = Pool::new("cnpg", "aa").await;
    plan_with(&pool, json!({ "cloudnative-pg": {} }))
        .await
        .exits(0)
        .says("does not apply to this cluster");
    let clusters = define(&pool, "postgresql.cnpg.io", "Cluster").await;
    let well = "Cluster in healthy state";
    for (phase, ready, target, hibernation, trouble) in [
        (well, 3, "main-1", "off", None),
        (
            well,
            2,
            "main-1",
            "off",
            Some("cnpg/main has 2 of 3 instances ready"),
        ),
        (
            "Switchover in progress",
            3,
            "main-2",
            "off",
            Some(r#"is switching over from "main-1" to "main-2""#),
        ),
        (
            "Upgrading cluster",
            3,
            "main-1",
            "off",
            Some(r#"is in the phase "Upgrading cluster""#),
        ),
        (well, 0, "main-1", "on", None),
    ] {
        let status = json!({ "phase": phase, "readyInstances": ready, "currentPrimary": "main-1", "targetPrimary": target });
        let metadata = json!({ "annotations": { "cnpg.io/hibernation": hibernation } });
        pool.patch(
            clusters.clone(),
            "main",
            json!({ "metadata": metadata, "spec": { "instances": 3 }, "status": status }),
        )
        .await;
        pool.run("plan POOL")
            .await
            .exits(if trouble.is_some() { 3 } else { 0 })
            .says(trouble.unwrap_or("nothing will block"));
    }

    for index in [0, 1] {
        let labels = json!({ "cnpg.io/podRole": "instance", "cnpg.io/cluster": "main", "cluster.x-k8s.io/drain": "skip" });
        pool.add_pod(
            &format!("main-{index}"),
            json!({ "metadata": { "labels": labels }, "spec": { "nodeName": pool.node(index) } }),
        )
        .await;
    }
    pool.run("drain N0").await.exits(0);
    pool.start("drain N1")
        .says("cnpg/main is about to lose its instance on cnpg-n0")
        .await;
}
