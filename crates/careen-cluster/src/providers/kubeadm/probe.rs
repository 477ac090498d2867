//! Proves that pods on two nodes reach each other, and DNS. Nodes are Ready, and look well, without
//! either.

use std::time::Duration;

use careen_kube::{Client, Resource, patiently};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{images::BUSYBOX, retry::retry};
use crate::{
    api::delete,
    error::{Doing, Error, Result},
    nodes,
};

const SERVER: &str = "careen-probe-server";
const CLIENTS: [&str; 2] = ["careen-probe-0", "careen-probe-1"];
const NO_POD: i64 = 10;
const NO_DNS: i64 = 11;
/// Longer than the script's own limits together.
const LONGEST: Duration = Duration::from_secs(5 * 60);

/// In a new cluster kube-proxy and CoreDNS may still be starting, so it keeps trying.
fn client_script(server: &str) -> String {
    format!(
        r#"within() {{
    end=$(($(date +%s) + $1))
    shift
    until timeout 3 "$@" </dev/null; do [ "$(date +%s)" -lt $end ] || return 1; sleep 0.5; done
}}
within 30 nc {server} 8080 || exit {NO_POD}
within 120 nslookup -type=a kubernetes.default.svc.cluster.local || exit {NO_DNS}"#
    )
}

fn pod(name: &str, node: &str, script: &str) -> Value {
    let security = json!({
        "runAsNonRoot": true,
        "runAsUser": 65534,
        "allowPrivilegeEscalation": false,
        "capabilities": { "drop": ["ALL"] },
        "seccompProfile": { "type": "RuntimeDefault" },
    });
    let container = json!({
        "name": "probe",
        "image": BUSYBOX,
        "imagePullPolicy": "Never",
        "command": ["sh", "-c", script],
        "securityContext": security,
    });
    json!({
        // If careen is killed, it holds up no drain, and it ends by itself.
        "metadata": { "name": name, "labels": { "cluster.x-k8s.io/drain": "skip" } },
        "spec": {
            "nodeName": node,
            "containers": [container],
            "restartPolicy": "Never",
            "tolerations": [{ "operator": "Exists" }],
            "activeDeadlineSeconds": LONGEST.as_secs(),
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": false,
        },
    })
}

fn pods() -> Resource {
    Resource::PODS.in_namespace("kube-system")
}

/// `machines` are names, the oldest first. It takes the first and the last of them whose kubelets
/// admit pods.
pub(super) async fn check_network(api: &Client, machines: &[String]) -> Result<()> {
    let nodes = patiently(|| nodes::list(api)).await?;
    let admits_pods = |node: &nodes::Node| node.is_ready() && !node.is_under_pressure();
    let ready = Vec::from_iter(
        machines
            .iter()
            .filter(|name| nodes.get(*name).is_some_and(admits_pods)),
    );
    let (Some(first), Some(last)) = (ready.first(), ready.last()) else {
        return Ok(());
    };
    remove_pods(api).await?;
    let result = probe(api, first, last).await;
    result.and(remove_pods(api).await)
}

async fn probe(api: &Client, first: &str, last: &str) -> Result<()> {
    start(api, &pod(SERVER, first, "exec httpd -f -p 8080 -h /tmp")).await?;
    let address = wait_for(api, SERVER, first, |status| {
        status["podIP"].as_str().map(String::from)
    })
    .await?;
    let clients = CLIENTS.into_iter().zip([last, first]);
    for (name, node) in clients.clone() {
        start(api, &pod(name, node, &client_script(&address))).await?;
    }
    for (name, node) in clients {
        let exit_code = |status: &Value| {
            status["containerStatuses"][0]["state"]["terminated"]["exitCode"].as_i64()
        };
        let cause = match wait_for(api, name, node, exit_code).await? {
            0 => continue,
            NO_POD => format!(
                "a pod on {node} cannot reach one on {first} at {address}; see the firewalls and routes between them"
            ),
            NO_DNS => format!(
                "a pod on {node} gets no answer from DNS; see the pods of CoreDNS and kube-proxy"
            ),
            other => format!("the probe on {node} ended with status {other}"),
        };
        return Err(cause).doing("confirm that the pod network works");
    }
    Ok(())
}

async fn start(api: &Client, pod: &Value) -> Result<()> {
    // A new cluster has no service accounts at first.
    retry(
        async || match api.create::<IgnoredAny>(&pods(), pod).await {
            Err(error) if !error.is_conflict() => Err(error.into()),
            _ => Ok(()),
        },
    )
    .await
}

async fn wait_for<T>(
    api: &Client,
    name: &str,
    node: &str,
    find: impl Fn(&Value) -> Option<T>,
) -> Result<T> {
    let pods = pods();
    let start = Instant::now();
    loop {
        let pod: Value = patiently(|| api.get(&pods, name)).await?;
        if let Some(found) = find(&pod["status"]) {
            return Ok(found);
        }
        if pod["status"]["phase"] == "Failed"
            && let Some(why) = pod["status"]["message"].as_str()
        {
            return Err(why).doing(format_args!("run a pod on {node}"));
        }
        if start.elapsed() > LONGEST {
            return Err(Error::Timeout(format!(
                "a pod to run on {node}; see the events in kube-system"
            )));
        }
        sleep(Duration::from_millis(250)).await;
    }
}

async fn remove_pods(api: &Client) -> Result<()> {
    for name in CLIENTS.into_iter().chain([SERVER]) {
        delete(api, &pods(), name).await?;
    }
    Ok(())
}
