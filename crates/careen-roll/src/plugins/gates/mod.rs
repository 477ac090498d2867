//! The built-in gates. Each is a [`Plugin`] like any other, and runs inside careen.

mod cloudnative_pg;
mod common;
mod exec;
mod http;
mod prometheus;
mod rook_ceph;
mod web;

use careen_plugin::{
    Answer, Plugin, Result,
    host::{Call, parse_config},
};

pub use self::web::Webhook;
use self::{
    cloudnative_pg::CloudNativePg, exec::Exec, http::Http, prometheus::Prometheus,
    rook_ceph::RookCeph,
};
use super::setup::PluginSetup;
use crate::Session;

pub(super) const IDS: [&str; 5] = [
    Prometheus::ID,
    Http::ID,
    Exec::ID,
    RookCeph::ID,
    CloudNativePg::ID,
];

/// A gate's config, after the checks that need no cluster.
pub(super) enum Settings {
    Prometheus(prometheus::Config),
    Http(web::Endpoint),
    Exec(exec::Config),
    RookCeph(rook_ceph::Config),
    CloudNativePg(cloudnative_pg::Config),
}

pub(super) enum Gate {
    Prometheus(Prometheus),
    Http(Http),
    Exec(Exec),
    RookCeph(RookCeph),
    CloudNativePg(CloudNativePg),
}

impl Settings {
    /// `None` if no gate has this id.
    pub(super) fn parse(
        id: &str,
        setup: &PluginSetup,
    ) -> Option<Result<(&'static str, Self), String>> {
        let id = IDS.into_iter().find(|known| *known == id)?;
        let config = setup.config_of(id);
        let settings = match id {
            Prometheus::ID => prometheus::Config::parse(&config, setup).map(Self::Prometheus),
            Http::ID => parse_config(&config)
                .and_then(|config| web::Endpoint::new(config, setup))
                .map(Self::Http),
            Exec::ID => exec::Config::parse(&config, setup).map(Self::Exec),
            RookCeph::ID => parse_config(&config).map(Self::RookCeph),
            _ => parse_config(&config).map(Self::CloudNativePg),
        };
        Some(settings.map(|settings| (id, settings)))
    }

    pub(super) async fn start(self, session: &Session) -> Result<Gate> {
        Ok(match self {
            Self::Prometheus(config) => Gate::Prometheus(Prometheus::init(config).await?),
            Self::Http(endpoint) => {
                Gate::Http(Http::init((endpoint, session.client.context().to_owned())).await?)
            }
            Self::Exec(config) => Gate::Exec(Exec::init(config).await?),
            Self::RookCeph(config) => {
                Gate::RookCeph(RookCeph::init((config, session.clone())).await?)
            }
            Self::CloudNativePg(config) => {
                Gate::CloudNativePg(CloudNativePg::init((config, session.clone())).await?)
            }
        })
    }
}

impl Gate {
    pub(super) async fn call(&self, call: Call<'_>) -> Result<Answer> {
        match self {
            Self::Prometheus(gate) => call.put_to(gate).await,
            Self::Http(gate) => call.put_to(gate).await,
            Self::Exec(gate) => call.put_to(gate).await,
            Self::RookCeph(gate) => call.put_to(gate).await,
            Self::CloudNativePg(gate) => call.put_to(gate).await,
        }
    }
}
