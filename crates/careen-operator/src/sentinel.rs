//! The agent on each node. It checks whether a reboot is needed, and says so on its Node when that changes.

use std::{path::PathBuf, process::Stdio, time::Duration};

use careen_kube::{Client, Informers, Resource, Selectors};
use careen_plan::{Node, RebootReport, SelectionError};
use serde::de::IgnoredAny;

use crate::Result;

const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);

pub enum Sentinel {
    /// A reboot is needed while it exists.
    File(PathBuf),
    /// A reboot is needed while it succeeds.
    Command(String),
}

impl Sentinel {
    async fn check(&self) -> Result<bool, String> {
        let script = match self {
            Self::File(path) => {
                return path
                    .try_exists()
                    .map_err(|error| format!("cannot look for {}: {error}", path.display()));
            }
            Self::Command(script) => script,
        };
        let mut shell = tokio::process::Command::new("sh");
        shell
            .args(["-c", script])
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .kill_on_drop(true);
        let status = tokio::time::timeout(COMMAND_TIMEOUT, shell.status())
            .await
            .map_err(|_| "the command timed out")?;
        let status = status.map_err(|error| format!("cannot run sh: {error}"))?;
        match status.code() {
            // The shell exits with these if it cannot execute the command, or cannot find it.
            Some(126 | 127) | None => Err("the command could not be run to its end".into()),
            Some(code) => Ok(code == 0),
        }
    }
}

/// Runs until it is dropped, or is refused.
pub async fn report(
    client: &Client,
    name: &str,
    sentinel: &Sentinel,
    period: Duration,
) -> Result<()> {
    let informers = Informers::new(client.clone());
    let nodes = informers.informer::<Node>(Resource::NODES, Selectors::named(name));
    nodes.synced().await?;
    loop {
        // The boot ID is read first, so that an answer never counts for a later boot than its own.
        let Some(node) = nodes.get(None, name) else {
            let unknown = SelectionError::Unknown(vec![name.into()]);
            return Err(careen_roll::Error::from(unknown).into());
        };
        match sentinel.check().await {
            Ok(required) => write_report(client, &node, required).await?,
            Err(why) => tracing::warn!("cannot tell whether a reboot is needed: {why}"),
        }
        tokio::time::sleep(period).await;
    }
}

async fn write_report(client: &Client, node: &Node, required: bool) -> Result<()> {
    let report = RebootReport {
        boot_id: node.boot_id.clone(),
        required,
    };
    if node.report.get() == Some(&report) {
        return Ok(());
    }
    let patch = Node::patch_with(report);
    let written = client
        .patch::<IgnoredAny>(&Resource::NODES, &node.name, &patch)
        .await;
    match written {
        Ok(_) => tracing::info!(
            node = node.name,
            required,
            "reported whether a reboot is needed"
        ),
        Err(error) if error.is_transient() => tracing::warn!("cannot report: {error}"),
        Err(error) => return Err(error.into()),
    }
    Ok(())
}
