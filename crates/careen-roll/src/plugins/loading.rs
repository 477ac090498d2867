//! Starts the plugins of a setup, and checks them against each other and against the config.

use careen_plugin::host::{Deadlines, Hosted};
use futures::future::join_all;
use serde::Serialize;
use tokio::sync::Mutex;

use super::{
    calls::{Backend, Plugins},
    error::PluginError,
    gates::{self, Settings},
    setup::PluginSetup,
};
use crate::Session;

/// Plugins that are initialised, and gates that are configured but have no client yet.
pub struct Found {
    hosted: Vec<Hosted>,
    gates: Vec<(&'static str, Settings)>,
    deadlines: Deadlines,
    /// Plugins that would not start, or take their config.
    pub failures: Vec<PluginError>,
}

#[derive(Serialize)]
pub struct FoundPlugin {
    pub id: String,
    /// `None` for a built-in gate.
    pub source: Option<String>,
    pub enabled: bool,
}

impl PluginSetup {
    pub async fn load(&self) -> Result<Found, PluginError> {
        let mut found = Found {
            hosted: Vec::new(),
            gates: Vec::new(),
            deadlines: self.deadlines,
            failures: self.missing.clone(),
        };
        if let Err(error) = self.load_into(&mut found).await {
            found.stop().await;
            return Err(error);
        }
        Ok(found)
    }

    async fn load_into(&self, found: &mut Found) -> Result<(), PluginError> {
        self.start_sources(found).await;
        self.check_ids(&found.hosted)?;
        // If a plugin has failed to start, any section of the config may be its own.
        if found.failures.is_empty() {
            self.configure_gates(found)?;
        }
        self.init_plugins(found).await;
        Ok(())
    }

    async fn start_sources(&self, found: &mut Found) {
        let starts = self
            .sources
            .iter()
            .map(|entry| Hosted::start(self.launch(entry)));
        for (started, (source, _)) in join_all(starts).await.into_iter().zip(&self.sources) {
            match started {
                Ok(plugin) => found.hosted.push(plugin),
                Err(failure) => found.failures.push(unusable(source, &failure)),
            }
        }
    }

    fn check_ids(&self, hosted: &[Hosted]) -> Result<(), PluginError> {
        for (index, plugin) in hosted.iter().enumerate() {
            if let Some(first) = hosted[..index].iter().find(|it| it.id() == plugin.id()) {
                return Err(PluginError::SameId {
                    id: plugin.id().to_owned(),
                    first: first.source().to_string(),
                    second: plugin.source().to_string(),
                });
            }
            // A run without the plugin's flag would turn on the gate of that id instead,
            // and send it the plugin's pending PostDrain calls.
            let is_listed = self.sources[..self.listed]
                .iter()
                .any(|(source, _)| source == plugin.source());
            if gates::IDS.contains(&plugin.id())
                && self.sections.contains_key(plugin.id())
                && !is_listed
            {
                let cause = format!(
                    "it has the id of a built-in gate, so list it under `sources` in {}",
                    self.file.display()
                );
                return Err(unusable(plugin.source(), &cause));
            }
        }
        Ok(())
    }

    fn configure_gates(&self, found: &mut Found) -> Result<(), PluginError> {
        for id in self.sections.keys() {
            // A plugin that has a gate's id replaces that gate.
            if found.hosted.iter().any(|plugin| plugin.id() == id) {
                continue;
            }
            match Settings::parse(id, self) {
                Some(Ok(gate)) => found.gates.push(gate),
                Some(Err(cause)) => return Err(self.error(format!("plugins.{id}: {cause}"))),
                None => {
                    let known: Vec<_> = found
                        .hosted
                        .iter()
                        .map(Hosted::id)
                        .chain(gates::IDS)
                        .collect();
                    return Err(self.error(format!(
                        "no plugin has the id {id:?}; there are {}",
                        known.join(", ")
                    )));
                }
            }
        }
        Ok(())
    }

    async fn init_plugins(&self, found: &mut Found) {
        for mut plugin in std::mem::take(&mut found.hosted) {
            let Err(failure) = plugin.init(self.config_of(plugin.id())).await else {
                found.hosted.push(plugin);
                continue;
            };
            let id = plugin.id();
            let hint = if self.sections.contains_key(id) {
                format!("its config is plugins.{id} in {}", self.file.display())
            } else {
                format!("its config would be plugins.{id} in the file of --config")
            };
            let cause = format!("{failure} ({hint})");
            found.failures.push(unusable(plugin.source(), cause));
            plugin.stop().await;
        }
    }
}

fn unusable(plugin: impl ToString, cause: impl ToString) -> PluginError {
    PluginError::Unusable {
        plugin: plugin.to_string(),
        cause: cause.to_string(),
    }
}

impl Found {
    pub async fn without_failures(mut self) -> Result<Self, PluginError> {
        let Some(failure) = self.failures.first().cloned() else {
            return Ok(self);
        };
        self.stop().await;
        Err(failure)
    }

    /// The list includes the gates that are not turned on.
    pub fn list(&self) -> Vec<FoundPlugin> {
        let hosted = self.hosted.iter().map(|plugin| FoundPlugin {
            id: plugin.id().to_owned(),
            source: Some(plugin.source().to_string()),
            enabled: true,
        });
        let gates = gates::IDS
            .into_iter()
            .filter(|id| self.hosted.iter().all(|plugin| plugin.id() != *id));
        let gates = gates.map(|id| FoundPlugin {
            id: id.to_owned(),
            source: None,
            enabled: self.gates.iter().any(|(on, _)| *on == id),
        });
        hosted.chain(gates).collect()
    }

    pub async fn stop(&mut self) {
        join_all(self.hosted.iter_mut().map(Hosted::stop)).await;
    }

    pub async fn attach(self, session: &Session) -> Result<Plugins, PluginError> {
        let mut plugins = Vec::new();
        for plugin in self.hosted {
            let id = plugin.id().to_owned();
            plugins.push((id, Backend::Hosted(Box::new(Mutex::new(plugin)))));
        }
        for (id, settings) in self.gates {
            let started = settings.start(session).await;
            let gate = started.map_err(|error| unusable(id, error))?;
            plugins.push((id.to_owned(), Backend::Gate(Box::new(gate), self.deadlines)));
        }
        Ok(Plugins(plugins))
    }
}
