//! The largest cluster, beside client-go. `xtask/scale` loads it and takes the measurements.

use std::{
    collections::BTreeMap,
    path::Path,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use careen_sandbox::{ApiServer, App, Delays, NodeSpec, Referee};

type Figures = BTreeMap<String, f64>;

fn run(command: &mut Command) -> Result<Vec<u8>> {
    let output = command
        .stderr(Stdio::inherit())
        .output()
        .with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?} failed");
    Ok(output.stdout)
}

async fn figures_at(nodes: u32, careen: &Path, tool: &Path) -> Result<Figures> {
    let load = |etcd: &str, keys: &Path| {
        let loaded = run(Command::new(tool)
            .args(["load", etcd])
            .arg(keys)
            .arg(nodes.to_string()));
        loaded.map(drop).map_err(|error| {
            careen_bootstrap::Error::Process {
                name: "the loader".into(),
                log: error.to_string(),
            }
            .into()
        })
    };
    let server = ApiServer::start_after(crate::binaries().await?, &load).await?;
    let mut measure = Command::new(tool);
    measure
        .arg("measure")
        .arg(careen)
        .arg(nodes.to_string())
        .env("KUBECONFIG", server.kubeconfig());
    Ok(serde_json::from_slice(&run(&mut measure)?)?)
}

/// Prints a table, and returns the targets that the last size misses.
pub async fn measure(careen: &Path, sizes: &[u32]) -> Result<Vec<String>> {
    let folder = tempfile::tempdir()?;
    let (tool, source) = (
        folder.path().join("scale"),
        concat!(env!("CARGO_MANIFEST_DIR"), "/scale"),
    );
    run(Command::new("go")
        .args(["build", "-buildvcs=false", "-o"])
        .arg(&tool)
        .current_dir(source))?;
    let mut all = Vec::new();
    for nodes in sizes {
        all.push(figures_at(*nodes, careen, &tool).await?);
    }
    println!(
        "| nodes | {} |",
        Vec::from_iter(sizes.iter().map(u32::to_string)).join(" | ")
    );
    for (name, title) in [
        ("memory", "peak memory through a relist, in MB"),
        ("peerMemory", "the same for client-go"),
        ("sync", "seconds until synced"),
        ("peerSync", "the same for client-go"),
        ("plan", "seconds for `plan --all` after that"),
        ("planMemory", "its peak memory, in MB"),
        (
            "latency",
            "from a budget's event to the eviction, in ms at the 99th percentile",
        ),
        ("firstEviction", "seconds until a drain's first eviction"),
        ("drainMegabytes", "MB that it has read by then"),
    ] {
        println!(
            "| {title} | {} |",
            Vec::from_iter(all.iter().map(|figures| format!("{:.2}", figures[name]))).join(" | ")
        );
    }
    let (small, large) = (&all[0], &all[all.len() - 1]);
    let growth = 1.2 * f64::from(sizes[sizes.len() - 1]) / f64::from(sizes[0]);
    let targets = [
        (
            large["memory"] <= large["peerMemory"] / 8.0 && large["memory"] < 300.0,
            "an eighth of client-go's memory, and under 300 MB",
        ),
        (
            large["sync"] <= large["peerSync"] / 2.0,
            "half of client-go's time",
        ),
        (large["plan"] < 5.0, "a plan in 5 s"),
        (
            large["latency"] < 50.0,
            "an eviction 50 ms after its budget opens",
        ),
        (
            large["firstEviction"] < 1.0,
            "a drain's first eviction in 1 s",
        ),
        (
            ["memory", "sync", "plan"]
                .iter()
                .all(|name| large[*name] <= small[*name] * growth),
            "growth of 12× for 10× the size",
        ),
    ];
    Ok(targets
        .into_iter()
        .filter(|(is_met, _)| !is_met)
        .map(|(_, target)| target.into())
        .collect())
}

/// Rolls 1,000 simulated nodes, a tenth at a time.
pub async fn roll(careen: &Path) -> Result<Vec<String>> {
    const POOL: &str = "large";
    const NODES: u32 = 1000;
    let (start, stop, action) = (
        Duration::from_secs(2),
        Duration::from_secs(1),
        Duration::from_secs(3),
    );
    let sandbox = crate::start_sandbox(Delays {
        pod_start: start,
        pod_stop: stop,
        ..Delays::default()
    })
    .await?;
    let client = sandbox.client();
    careen_sandbox::create_namespace(client, POOL).await?;
    let nodes = (0..NODES).map(|index| NodeSpec::new(POOL, format!("n{index:04}"), "a").manifest());
    careen_sandbox::apply(client, nodes).await?;
    careen_sandbox::wait_until_ready(client, POOL).await?;
    careen_sandbox::apply(
        client,
        (0..100).flat_map(|index| App::deployment(&format!("app{index}"), 10).manifests(POOL)),
    )
    .await?;
    careen_sandbox::wait_until_ready(client, POOL).await?;

    let (referee, began) = (Referee::start(client, POOL).await?, Instant::now());
    let mut roll = tokio::process::Command::new(careen);
    roll.args("roll --all --yes --no-plugins --max-unavailable 10% --exec".split(' '))
        .arg(format!("sleep {}", action.as_secs()));
    let output = roll
        .env("KUBECONFIG", sandbox.kubeconfig())
        .env("CAREEN_KUBE_API_QPS", "500")
        .output()
        .await?;
    ensure!(
        output.status.success(),
        "the roll failed: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    let (seconds, verdict) = (began.elapsed().as_secs_f64(), referee.finish().await?);
    println!(
        "| time | floor | outage | most closed | moves a pod | requests |\n|---|---|---|---|---|---|"
    );
    println!(
        "| {seconds:.0} s | {} s | {:.1} s | {} | {:.2} | {} |",
        (start + stop + action).as_secs() * 10,
        verdict.outage().as_secs_f64(),
        verdict.most_cordoned(),
        verdict.moves_per_pod(),
        sandbox.audit_log()?.len(),
    );
    Ok(Vec::from_iter(
        (verdict.most_cordoned() > 100 || !verdict.outage().is_zero())
            .then(|| "100 nodes out at most, and no outage".into()),
    ))
}
