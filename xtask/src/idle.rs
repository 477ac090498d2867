//! What an idle operator costs: its memory, and its requests.

use std::{path::Path, process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use careen_sandbox::{App, Delays, NodeSpec};
use serde_json::{Value, json};
use tokio::process::Command;

const POOL: &str = "idle";
const MOST_MEGABYTES: u64 = 50;
const IDLE: Duration = Duration::from_secs(120);

/// Prints the figures, and returns the targets that were missed.
pub async fn measure(careen: &Path) -> Result<Vec<String>> {
    let sandbox = crate::start_sandbox(Delays::default()).await?;
    let folder = tempfile::tempdir()?;
    careen_sandbox::create_namespace(sandbox.client(), POOL).await?;
    let nodes = (0..100).map(|index| {
        let mut node = NodeSpec::new(POOL, format!("n{index}"), "a").manifest();
        let report = json!({ "version": 1, "bootId": node["status"]["nodeInfo"]["bootID"], "required": false });
        node["metadata"]["annotations"]["careen.dev/reboot-required"] = report.to_string().into();
        node
    });
    let apps =
        (0..100).flat_map(|index| App::deployment(&format!("app{index}"), 30).manifests(POOL));
    careen_sandbox::apply(sandbox.client(), nodes.chain(apps)).await?;
    careen_sandbox::wait_until_ready(sandbox.client(), POOL).await?;

    let command = |program: &Path, line: &str| {
        let mut command = Command::new(program);
        command
            .args(line.split(' '))
            .env("KUBECONFIG", sandbox.kubeconfig())
            .current_dir(&folder)
            .kill_on_drop(true);
        command
    };
    let run = async |program: &Path, line: &str| {
        let output = command(program, line).output().await?;
        ensure!(
            output.status.success(),
            "{line}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(output.stdout)
    };
    let kubectl = sandbox.binaries().path("kubectl");
    let put = |text: &[u8]| std::fs::write(folder.path().join("it"), text);
    let object = |kind, spec: Value| json!({ "apiVersion": "careen.dev/v1alpha1", "kind": kind, "metadata": { "name": "it" }, "spec": spec });
    put(&run(careen, "operator crds").await?)?;
    run(&kubectl, "create -f it").await?;
    run(&kubectl, "wait -f it --for=condition=Established").await?;
    let operator = command(careen, "operator --listen 127.0.0.1:0 --no-plugins")
        .stderr(Stdio::null())
        .spawn()?;

    let mut misses = Vec::new();
    println!(
        "| at 100 nodes and 3,000 pods | memory | renewals | watches | other requests |\n|---|---|---|---|---|"
    );
    for (name, object) in [
        (
            "with a policy",
            object("MaintenancePolicy", json!({ "nodeSelector": {} })),
        ),
        (
            "after it has drained a node",
            object(
                "NodeMaintenance",
                json!({ "nodeName": "n0", "state": "Drained" }),
            ),
        ),
    ] {
        put(object.to_string().as_bytes())?;
        run(&kubectl, "create -f it").await?;
        run(&kubectl, "wait -f it --for=condition=Ready --timeout=5m").await?;
        tokio::time::sleep(Duration::from_secs(5)).await;
        let before = sandbox.audit_log()?.len();
        tokio::time::sleep(IDLE).await;
        let requests = sandbox.audit_log()?.split_off(before);
        let renewals = requests
            .iter()
            .filter(|it| it.uri.ends_with("/leases/careen-operator"))
            .count();
        let watches = requests.iter().filter(|it| it.verb == "watch").count();
        let others = requests.len() - renewals - watches;
        let memory = resident_megabytes(operator.id().context("it has ended")?)?;
        println!("| {name} | {memory} MB | {renewals} | {watches} | {others} |");
        misses.extend(
            (memory >= MOST_MEGABYTES || others > 0)
                .then(|| format!("{name}: under {MOST_MEGABYTES} MB, and no other request")),
        );
    }
    Ok(misses)
}

fn resident_megabytes(process: u32) -> Result<u64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status"))?;
    let kibibytes = status.lines().find_map(|line| {
        line.strip_prefix("VmRSS:")?
            .trim()
            .strip_suffix(" kB")?
            .parse::<u64>()
            .ok()
    });
    Ok(kibibytes.context("it has ended")? * 1024 / 1_000_000)
}
