//! The built-in gates. Each is a [`Plugin`] like any other, and runs inside careen.

mod cloudnative_pg;
mod exec;
mod http;
mod prometheus;
mod rook_ceph;
mod web;

use careen_kube::{Client, Resource, Selectors};
use careen_plan::{Debt, Selector};
use careen_plugin::{
    Answer, Plugin, Result,
    host::{Call, parse_config},
};
use serde::de::DeserializeOwned;

pub use self::web::Webhook;
use self::{
    cloudnative_pg::CloudNativePg, exec::Exec, http::Http, prometheus::Prometheus,
    rook_ceph::RookCeph,
};
use super::PluginSetup;
use crate::Session;

pub(super) const IDS: [&str; 5] = [
    Prometheus::ID,
    Http::ID,
    Exec::ID,
    RookCeph::ID,
    CloudNativePg::ID,
];

/// A gate's config, checked as far as that takes no cluster.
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
        let (id, config) = (
            IDS.into_iter().find(|known| *known == id)?,
            setup.config_of(id),
        );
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

/// A label selector in a gate's config.
#[derive(Default, serde::Deserialize)]
#[serde(try_from = "String")]
struct Labels(Selectors);

impl TryFrom<String> for Labels {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse::<Selector>()
            .map(|_| Self(Selectors::default().labels(text)))
            .map_err(|error| error.to_string())
    }
}

/// `None` where the kind does not exist.
async fn list_custom<T: DeserializeOwned>(
    client: &Client,
    kind: &Resource,
    labels: &Labels,
) -> Result<Option<Vec<T>>> {
    match client.list(kind, &labels.0).await {
        Err(error) if error.is_not_found() => Ok(None),
        listed => Ok(Some(listed?)),
    }
}

/// The nodes that any run has between this gate's hooks. Their pods may not have been touched yet.
async fn nodes_out(session: &Session, gate: &str) -> Result<Vec<Debt>> {
    match session.debts().await {
        // Only a forecast runs without this right.
        Err(error) if error.is_forbidden() => Ok(Vec::new()),
        debts => Ok(debts?
            .into_iter()
            .filter(|debt| debt.plugin == gate)
            .collect()),
    }
}

fn unless_any(reasons: Vec<String>) -> Answer {
    if reasons.is_empty() {
        Answer::Yes
    } else {
        Answer::No(reasons.join("; "))
    }
}

/// For the gates that treat the calls alike: implements [`Plugin`]'s five calls by one method.
macro_rules! calls_go_to {
    ($method:ident) => {
        async fn is_supported(&self) -> Result<bool> {
            Ok(self.$method(Call::IsSupported).await? == Answer::Yes)
        }

        async fn is_healthy(&self) -> Result<Answer> {
            self.$method(Call::IsHealthy).await
        }

        async fn is_drain_ok(&self, node: &str) -> Result<Answer> {
            self.$method(Call::IsDrainOk(node)).await
        }

        async fn pre_drain(&self, node: &str) -> Result<()> {
            self.$method(Call::PreDrain(node)).await.map(drop)
        }

        async fn post_drain(&self, node: &str) -> Result<()> {
            self.$method(Call::PostDrain(node)).await.map(drop)
        }
    };
}
use calls_go_to;
