//! The guard: what it costs an eviction that passes, and 100 nodes at once.

use std::{
    path::Path,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use careen_kube::{Client, EvictionVersion, PodId, Resource, Selectors};
use careen_sandbox::{App, NodeSpec, Referee, Sandbox};
use futures::future::try_join_all;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
    time::sleep,
};

use crate::profile::{NAMESPACE, Profile};

const SAMPLES: usize = 2000;
const NODES_AT_ONCE: usize = 100;
const KUBECTL_RETRY: Duration = Duration::from_secs(5);

/// Returns once it guards. It is killed when the result is dropped.
pub(crate) async fn start(careen: &Path, sandbox: &Sandbox) -> Result<Child> {
    let [port] = careen_bootstrap::free_ports()?;
    let address = format!("127.0.0.1:{port}");
    let mut command = Command::new(careen);
    command.args([
        "guard",
        "--listen",
        &address,
        "--url",
        &format!("https://{address}"),
    ]);
    command
        .env("KUBECONFIG", sandbox.kubeconfig())
        .stderr(Stdio::piped());
    let mut child = command.kill_on_drop(true).spawn()?;
    let mut lines = BufReader::new(child.stderr.take().context("no pipe")?).lines();
    while !lines
        .next_line()
        .await?
        .context("the guard has ended")?
        .contains("guarding")
    {}
    tokio::spawn(async move { while let Ok(Some(_)) = lines.next_line().await {} });
    Ok(child)
}

/// Prints the figures, and returns the targets that were missed.
pub async fn measure(careen: &Path) -> Result<Vec<String>> {
    let sandbox = crate::start_sandbox(Profile::Standard.delays()).await?;
    let client = &sandbox.client().past_the_rate_limit();
    careen_sandbox::create_namespace(client, NAMESPACE).await?;
    let add_nodes = async |prefix: &str| {
        let nodes = (0..NODES_AT_ONCE)
            .map(|index| NodeSpec::new(NAMESPACE, format!("{prefix}-{index}"), "a"));
        careen_sandbox::apply(client, nodes.map(|node| node.manifest())).await?;
        careen_sandbox::wait_until_ready(client, NAMESPACE).await
    };
    add_nodes("old").await?;
    let apps = (0..3 * NODES_AT_ONCE).map(|index| App::deployment(&format!("app-{index}"), 1));
    careen_sandbox::apply(client, apps.flat_map(|app| app.manifests(NAMESPACE))).await?;
    careen_sandbox::wait_until_ready(client, NAMESPACE).await?;
    let pods = pods_of(client, "app!=fixed").await?;
    add_nodes("new").await?;
    let fixed = App::deployment("fixed", 1).with_budget(json!({ "maxUnavailable": 0 }));
    careen_sandbox::apply(client, fixed.manifests(NAMESPACE)).await?;
    careen_sandbox::wait_until_ready(client, NAMESPACE).await?;

    let fixed = pods_of(client, "app=fixed")
        .await?
        .pop()
        .context("no pod")?;
    let [plain_median, plain_tail] = eviction_times(client, &fixed).await?;
    let _guard = start(careen, &sandbox).await?;
    let [median, tail] = eviction_times(client, &fixed).await?;
    println!("| an eviction | median | 99th percentile |\n|---|---|---|");
    println!(
        "| with no guard | {plain_median:.1?} | {plain_tail:.1?} |\n| that passes the guard | {median:.1?} | {tail:.1?} |"
    );

    for index in 0..NODES_AT_ONCE {
        let cordon = json!({ "spec": { "unschedulable": true } });
        client
            .patch::<Value>(&Resource::NODES, &format!("old-{index}"), &cordon)
            .await?;
    }
    let referee = Referee::start(client, NAMESPACE).await?;
    let begun = Instant::now();
    try_join_all(pods.iter().map(|pod| evict_as_kubectl(client, pod))).await?;
    let time = begun.elapsed();
    careen_sandbox::wait_until_ready(client, NAMESPACE).await?;
    let outage = referee.finish().await?.outage();
    println!(
        "\n{NODES_AT_ONCE} nodes with {} pods were drained at once in {time:.1?}, with {outage:.1?} of outage.",
        pods.len()
    );

    let targets = [
        (
            tail.saturating_sub(plain_tail) < Duration::from_millis(10),
            "under 10 ms for an eviction that passes",
        ),
        (outage.is_zero(), "no outage"),
    ];
    let missed = targets.into_iter().filter(|(is_met, _)| !is_met);
    Ok(missed.map(|(_, target)| target.to_owned()).collect())
}

async fn pods_of(client: &Client, selector: &str) -> Result<Vec<PodId>> {
    let pods = Resource::PODS.in_namespace(NAMESPACE);
    let found: Vec<Value> = client
        .list(&pods, &Selectors::default().labels(selector))
        .await?;
    let id_of = |pod: &Value| {
        let text = |field: &str| {
            pod["metadata"][field]
                .as_str()
                .unwrap_or_default()
                .to_owned()
        };
        PodId {
            namespace: text("namespace"),
            name: text("name"),
            uid: text("uid"),
        }
    };
    Ok(found.iter().map(id_of).collect())
}

/// The median and the 99th percentile. The pod's PDB refuses each eviction, once admission is through.
async fn eviction_times(client: &Client, pod: &PodId) -> Result<[Duration; 2]> {
    let mut times = Vec::new();
    for _ in 0..SAMPLES {
        let sent = Instant::now();
        let result = client
            .evict_pod(pod, EvictionVersion::V1, &Default::default())
            .await;
        times.push(sent.elapsed());
        ensure!(
            result.is_err_and(|error| error.to_string().contains("disruption budget")),
            "the PDB has not answered"
        );
    }
    times.sort();
    Ok([times[SAMPLES / 2], times[SAMPLES * 99 / 100]])
}

async fn evict_as_kubectl(client: &Client, pod: &PodId) -> Result<()> {
    loop {
        match client
            .evict_pod(pod, EvictionVersion::V1, &Default::default())
            .await
        {
            Err(error) if error.code() == Some(429) => sleep(KUBECTL_RETRY).await,
            Err(error) if !error.is_not_found() => return Err(error.into()),
            _ => return Ok(()),
        }
    }
}
