//! `agent` and `agent credentials`.

use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use careen_agent::{Agent, Credentials, Security};
use serde_json::json;

use crate::{
    commands::invocation::Invocation,
    exit::UsageError,
    flags::extra::{AgentCommand, AgentFlags},
};

impl Invocation<'_> {
    pub(super) async fn agent(&self, flags: &AgentFlags) -> Result<()> {
        if let Some(AgentCommand::Credentials { name, out, days }) = &flags.command {
            let folder = careen_cluster::private_folder(&flags.state.folder()?)?;
            return self.write_credentials(
                &Credentials::issue(&folder, name, Duration::from_hours(24 * u64::from(*days)))?,
                out,
            );
        }
        if flags.insecure && !flags.listen.ip().is_loopback() {
            bail!(UsageError("--insecure works only on loopback"));
        }
        let mut clusters = self
            .clusters(&flags.state, self.ui.agent_observer())
            .await?;
        clusters.plugins = self.checked_plugins(&flags.plugins).await?;
        let security = if flags.insecure {
            Security::None
        } else {
            Security::MutualTls {
                names: flags.tls_name.clone(),
            }
        };
        let agent = Agent::bind(
            flags.listen,
            security,
            clusters,
            flags.provider(),
            self.stop.clone(),
        )?;
        let how = if flags.insecure {
            "without TLS"
        } else {
            "with mutual TLS"
        };
        self.ui.tell([format!(
            "Serving KubernetesAgent {how} on {}",
            agent.address()
        )]);
        Ok(agent.serve().await?)
    }

    fn write_credentials(&self, credentials: &Credentials, folder: &Path) -> Result<()> {
        let files = [
            (
                "cloudconfig",
                &format!("{:#}\n", credentials.cloud_config()),
            ),
            ("ca.crt", &credentials.authority),
            ("client.crt", &credentials.identity.certificate),
            ("client.key", &credentials.identity.key),
        ]
        .map(|(name, text)| (folder.join(name), text.clone()));
        for (path, _) in &files {
            ensure!(
                !path.exists(),
                "{} exists; remove it, or give another folder",
                path.display()
            );
        }
        fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)
            .with_context(|| format!("cannot make {}", folder.display()))?;
        for (path, text) in &files {
            let file = File::options()
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(path);
            file.and_then(|mut file| file.write_all(text.as_bytes()))
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        let paths = files.map(|(path, _)| path);
        self.ui.result(&json!({ "files": paths }), || {
            paths
                .iter()
                .map(|path| path.display().to_string())
                .collect()
        });
        Ok(())
    }
}
