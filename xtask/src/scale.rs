//! The largest cluster, beside client-go. `xtask/scale` loads it and takes the measurements.

use std::{
    collections::BTreeMap,
    path::Path,
    process::{Command, Stdio},
    sync::OnceLock,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use careen_sandbox::{ApiServer, App, Delays, NodeSpec, Referee};

type Figures = BTreeMap<String, f64>;

/// The plans that are timed: the name of each one's figure, and its title. The constraints are
/// admission webhooks, NetworkPolicies and topology spread constraints.
const PLANS: [(&str, &str); 4] = [
    ("plan", "`plan --all`"),
    ("planNoSurge", "`plan --all --no-surge`"),
    ("constrainedPlan", "`plan --all` with constraints"),
    (
        "constrainedPlanNoSurge",
        "`plan --all --no-surge` with constraints",
    ),
];

fn run(command: &mut Command) -> Result<Vec<u8>> {
    let output = command
        .stderr(Stdio::inherit())
        .output()
        .with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?} failed");
    Ok(output.stdout)
}

async fn figures_at(nodes: u32, careen: &Path, tool: &Path) -> Result<Figures> {
    // The measurements write to etcd once more, to add the constraints.
    let storage = OnceLock::new();
    let load = |etcd: &str, keys: &Path| {
        storage.get_or_init(|| (etcd.to_owned(), keys.to_owned()));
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
    let (etcd, keys) = storage.get().context("the cluster was not loaded")?;
    let mut measure = Command::new(tool);
    measure
        .args(["measure", etcd])
        .arg(keys)
        .arg(nodes.to_string())
        .arg(careen)
        .env("KUBECONFIG", server.kubeconfig());
    Ok(serde_json::from_slice(&run(&mut measure)?)?)
}

/// Prints a table, and returns the targets that are missed.
pub async fn measure(careen: &Path, sizes: &[u32]) -> Result<Vec<String>> {
    let folder = tempfile::tempdir()?;
    let tool = folder.path().join("scale");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/scale");
    run(Command::new("go")
        .args(["build", "-buildvcs=false", "-o"])
        .arg(&tool)
        .current_dir(source))?;
    let mut all = Vec::new();
    for nodes in sizes {
        all.push(figures_at(*nodes, careen, &tool).await?);
    }
    print_table(sizes, &all);
    Ok(missed_targets(sizes, &all))
}

fn print_table(sizes: &[u32], all: &[Figures]) {
    let print_row = |name: &str, title: &str| {
        let cells = Vec::from_iter(all.iter().map(|figures| format!("{:.2}", figures[name])));
        println!("| {title} | {} |", cells.join(" | "));
    };
    let heading = Vec::from_iter(sizes.iter().map(u32::to_string));
    println!("| nodes | {} |", heading.join(" | "));
    print_row("memory", "peak memory through a relist, in MB");
    print_row("peerMemory", "the same for client-go");
    print_row("sync", "seconds until synced");
    print_row("peerSync", "the same for client-go");
    for (name, title) in PLANS {
        print_row(name, &format!("seconds after the sync for {title}"));
        print_row(&format!("{name}Memory"), "its peak memory, in MB");
    }
    print_row("check", "seconds after the sync for `check`");
    print_row("checkMemory", "its peak memory, in MB");
    print_row("memoryAtSync", "peak memory until synced, in MB");
    print_row("guardMemory", "the same for the guard");
    print_row("planFromMemory", "peak memory of `plan --from`, in MB");
    print_row("snapshotMegabytes", "the size of its snapshot, in MB");
    print_row(
        "latency",
        "from a PDB's event to the eviction, in ms at the 99th percentile",
    );
    print_row("firstEviction", "seconds until a drain's first eviction");
    print_row("drainMegabytes", "MB that it has read by then");
}

fn missed_targets(sizes: &[u32], all: &[Figures]) -> Vec<String> {
    let mut missed = Vec::new();
    let mut require = |is_met: bool, target: &str| {
        if !is_met {
            missed.push(target.to_owned());
        }
    };
    let small = &all[0];
    let large = &all[all.len() - 1];
    require(
        large["memory"] <= large["peerMemory"] / 8.0 && large["memory"] < 300.0,
        "an eighth of client-go's memory, and under 300 MB",
    );
    require(
        large["sync"] <= large["peerSync"] / 2.0,
        "half of client-go's time",
    );
    for (name, title) in PLANS {
        require(large[name] <= 8.0, &format!("8 s for {title}"));
        require(
            large[&format!("{name}Memory")] <= 400.0,
            &format!("400 MB for {title}"),
        );
        if sizes[0] <= 500 {
            require(
                small[name] < 1.0,
                &format!("under 1 s at {} nodes for {title}", sizes[0]),
            );
        }
    }
    require(
        large["check"] <= large["plan"],
        "no longer for `check` than for a plan",
    );
    require(
        large["planFromMemory"] <= 2.0 * large["memoryAtSync"],
        "twice the cluster state's own memory for `plan --from`",
    );
    require(
        large["guardMemory"] <= large["memory"],
        "no more memory for the guard than for a roll",
    );
    require(
        large["latency"] < 50.0,
        "an eviction 50 ms after its PDB allows one",
    );
    require(
        large["firstEviction"] < 1.0,
        "a drain's first eviction in 1 s",
    );
    let growth = 1.2 * f64::from(sizes[sizes.len() - 1]) / f64::from(sizes[0]);
    for name in ["memory", "sync"] {
        require(
            large[name] <= small[name] * growth,
            &format!("growth of 12× in {name} for 10× the size"),
        );
    }
    missed
}

/// Rolls 1,000 simulated nodes, a tenth at a time.
pub async fn roll(careen: &Path) -> Result<Vec<String>> {
    const POOL: &str = "large";
    const NODES: u32 = 1000;
    let start = Duration::from_secs(2);
    let stop = Duration::from_secs(1);
    let action = Duration::from_secs(3);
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

    let referee = Referee::start(client, POOL).await?;
    let began = Instant::now();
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
    let seconds = began.elapsed().as_secs_f64();
    let verdict = referee.finish().await?;
    println!(
        "| time | lower bound | outage | most cordoned | moves a pod | requests |\n|---|---|---|---|---|---|"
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
