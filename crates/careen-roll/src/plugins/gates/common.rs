//! What several gates share.

use careen_kube::{Client, Resource, Selectors};
use careen_plan::{Debt, Selector};
use careen_plugin::{Answer, Result};
use serde::de::DeserializeOwned;

use crate::Session;

/// A label selector in a gate's config.
#[derive(Default, serde::Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Labels(Selectors);

impl TryFrom<String> for Labels {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse::<Selector>()
            .map(|_| Self(Selectors::default().labels(text)))
            .map_err(|error| error.to_string())
    }
}

/// Lists a custom resource. Returns `None` if the cluster does not have that kind.
pub(super) async fn list_custom<T: DeserializeOwned>(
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
pub(super) async fn pending_for_gate(session: &Session, gate: &str) -> Result<Vec<Debt>> {
    match session.debts().await {
        // Only a forecast runs without this right.
        Err(error) if error.is_forbidden() => Ok(Vec::new()),
        debts => Ok(debts?
            .into_iter()
            .filter(|debt| debt.plugin == gate)
            .collect()),
    }
}

pub(super) fn yes_unless(reasons: Vec<String>) -> Answer {
    if reasons.is_empty() {
        Answer::Yes
    } else {
        Answer::No(reasons.join("; "))
    }
}

/// For the gates that treat the calls alike: implements `Plugin`'s five calls by one method.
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
            self.$method(Call::PreDrain(node)).await?;
            Ok(())
        }

        async fn post_drain(&self, node: &str) -> Result<()> {
            self.$method(Call::PostDrain(node)).await?;
            Ok(())
        }
    };
}
pub(super) use calls_go_to;
