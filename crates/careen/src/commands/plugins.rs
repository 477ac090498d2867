//! `plugin list`, `check` and `forget`, and the plugins of the other commands.

use std::{io::Write, path::Path, sync::Arc};

use anyhow::Result;
use careen_executor::{PluginSetup, Session};
use careen_plugin::host::{self, Verdict};
use serde_json::json;

use super::invocation::Invocation;
use crate::{
    config,
    exit::Exit,
    flags::{ConfigFlag, PluginCommand, PluginFlags},
    ui::{counted, plugins},
};

/// What a plugin that does not start means for a command.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum IfBroken {
    Refuse,
    /// Putting nodes back must not wait for a plugin.
    GoOn,
}

impl Invocation<'_> {
    pub(super) async fn plugin(&self, command: PluginCommand) -> Result<Exit> {
        match command {
            PluginCommand::List(flags) => self.list_plugins(&flags).await,
            PluginCommand::Check { path, node, config } => {
                self.check_plugin(&path, node.as_deref(), &config).await
            }
            PluginCommand::Forget { id } => {
                let session = self.session().await?;
                let dropped = self.interruptibly(session.forget_post_drains(&id)).await?;
                self.reattach_abandoned_pods(&session).await;
                let nodes: Vec<_> = dropped.iter().map(|call| &call.node).collect();
                let line = format!(
                    "Dropped {} for plugin {id}.",
                    counted(nodes.len(), "pending PostDrain call")
                );
                self.ui.result(&json!({ "nodes": nodes }), || vec![line]);
                Ok(Exit::Done)
            }
        }
    }

    async fn list_plugins(&self, flags: &PluginFlags) -> Result<Exit> {
        let mut setup = config::plugin_setup(flags)?;
        self.point_at_cluster(&mut setup, None)?;
        let mut found = self.interruptibly(setup.load()).await?;
        found.stop().await;
        self.ui.result(&json!({ "plugins": found.list() }), || {
            plugins::list(&found.list())
        });
        found
            .failures
            .iter()
            .for_each(|failure| self.ui.error(&failure.to_string()));
        Ok(if found.failures.is_empty() {
            Exit::Done
        } else {
            Exit::Error
        })
    }

    async fn check_plugin(
        &self,
        path: &Path,
        node: Option<&str>,
        config: &ConfigFlag,
    ) -> Result<Exit> {
        let mut setup = config::from_file(config)?;
        self.point_at_cluster(&mut setup, None)?;
        let launch = setup.launch_of(path)?;
        let check = host::check(&launch, |id| setup.config_of(id), node);
        // With a node, a PreDrain may be waiting for its PostDrain.
        let findings = if node.is_some() {
            check.await
        } else {
            self.interruptibly(async { anyhow::Ok(check.await) })
                .await?
        };
        let conforms = findings
            .iter()
            .all(|finding| finding.verdict != Verdict::Fail);
        self.ui
            .result(&json!({ "conforms": conforms, "steps": findings }), || {
                plugins::check(&findings, conforms)
            });
        Ok(if conforms { Exit::Done } else { Exit::Error })
    }

    pub(super) async fn session_with(
        &self,
        flags: &PluginFlags,
        if_broken: IfBroken,
    ) -> Result<Session> {
        let setup = config::plugin_setup(flags)?;
        self.add_plugins(self.session().await?, setup, if_broken)
            .await
    }

    pub(super) async fn add_plugins(
        &self,
        session: Session,
        mut setup: PluginSetup,
        if_broken: IfBroken,
    ) -> Result<Session> {
        if setup.is_empty() {
            return Ok(session);
        }
        self.point_at_cluster(&mut setup, Some(&session))?;
        let mut found = self.interruptibly(setup.load()).await?;
        if if_broken == IfBroken::Refuse {
            found = found.without_failures().await?;
        }
        found
            .failures
            .iter()
            .for_each(|failure| self.ui.notice(&failure.to_string()));
        let plugins = Arc::new(found.attach(&session).await?);
        self.plugins.replace(Arc::clone(&plugins));
        Ok(Session { plugins, ..session })
    }

    /// Plugins find their cluster as kubectl does, and must stay on careen's even if the user switches contexts meanwhile.
    pub(super) fn point_at_cluster(
        &self,
        setup: &mut PluginSetup,
        session: Option<&Session>,
    ) -> Result<()> {
        let mut files = self.connection.kubeconfigs();
        // With no such file, or with `--server`, careen's cluster has no context's name.
        let in_use = session.map(|session| session.client.context());
        let in_use =
            in_use.filter(|name| !name.contains("://") && files.iter().any(|file| file.exists()));
        let context = self.connection.context().or(in_use);
        if let Some(context) = context {
            // Of several kubeconfigs, the first that names a current context wins.
            let mut file = tempfile::Builder::new()
                .prefix("careen-context")
                .tempfile()?;
            write!(
                file,
                "{}",
                json!({ "apiVersion": "v1", "kind": "Config", "current-context": context })
            )?;
            files.insert(0, file.path().to_owned());
            self.context_file.replace(Some(file));
        }
        if context.is_some() || self.connection.kubeconfig().is_some() {
            setup
                .environment
                .push(("KUBECONFIG".into(), std::env::join_paths(files)?));
        }
        setup.environment.extend(
            session.map(|session| ("CAREEN_CONTEXT".into(), session.client.context().into())),
        );
        Ok(())
    }
}
