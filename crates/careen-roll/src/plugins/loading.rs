//! Starts the plugins of a setup, and checks them against each other and against the config.

use careen_plugin::host::{Deadlines, Hosted};
use futures::future::join_all;
use serde::Serialize;
use tokio::sync::Mutex;

use super::{
    Backend, PluginError, PluginSetup, Plugins,
    gates::{self, Settings},
};
use crate::Session;

/// Plugins that are initialised, and gates that have yet to meet their cluster.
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
        let checked = self.load_into(&mut found).await;
        if checked.is_err() {
            found.stop().await;
        }
        checked.map(|()| found)
    }

    async fn load_into(&self, found: &mut Found) -> Result<(), PluginError> {
        let unusable = |place: &dyn ToString, cause: &dyn ToString| PluginError::Unusable {
            place: place.to_string(),
            cause: cause.to_string(),
        };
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
        for (index, plugin) in found.hosted.iter().enumerate() {
            if let Some(first) = found.hosted[..index]
                .iter()
                .find(|other| other.id() == plugin.id())
            {
                let (first, second) = (first.source().to_string(), plugin.source().to_string());
                return Err(PluginError::SameId {
                    id: plugin.id().to_owned(),
                    first,
                    second,
                });
            }
            // A run that forgot the flag would turn the gate on instead, and pay this plugin's debts to that.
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
        // A plugin that has a gate's id takes its place. Where one has failed, any section may be its own.
        let is_taken = |id: &&String| found.hosted.iter().any(|plugin| plugin.id() == *id);
        for id in self.sections.keys().filter(|id| !is_taken(id)) {
            match Settings::parse(id, self) {
                _ if !found.failures.is_empty() => {}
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
        for mut plugin in std::mem::take(&mut found.hosted) {
            let Err(failure) = plugin.init(self.config_of(plugin.id())).await else {
                found.hosted.push(plugin);
                continue;
            };
            let config = match self.sections.contains_key(plugin.id()) {
                true => format!(
                    "its config is plugins.{} in {}",
                    plugin.id(),
                    self.file.display()
                ),
                false => format!(
                    "its config would be plugins.{} in the file of --config",
                    plugin.id()
                ),
            };
            found
                .failures
                .push(unusable(plugin.source(), &format!("{failure} ({config})")));
            plugin.stop().await;
        }
        Ok(())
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

    /// With the gates that are not turned on.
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
        let hosted = self.hosted.into_iter().map(|one| {
            (
                one.id().to_owned(),
                Backend::Hosted(Box::new(Mutex::new(one))),
            )
        });
        let mut plugins: Vec<_> = hosted.collect();
        for (id, settings) in self.gates {
            let unusable = |error: careen_plugin::Error| PluginError::Unusable {
                place: id.into(),
                cause: error.to_string(),
            };
            let gate = settings.start(session).await.map_err(unusable)?;
            plugins.push((id.to_owned(), Backend::Gate(Box::new(gate), self.deadlines)));
        }
        Ok(Plugins(plugins))
    }
}
