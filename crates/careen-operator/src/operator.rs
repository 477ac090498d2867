//! What all controllers share while this process leads.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use careen_kube::Client;
use careen_roll::{Machines, Session};
use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use crate::{
    Result, Settings,
    caches::Caches,
    resources::BlockerStatus,
    telemetry::{Notifier, Probes},
};

pub(crate) struct Operator {
    pub(crate) client: Client,
    pub(crate) settings: Settings,
    pub(crate) caches: Caches,
    pub(crate) probes: Arc<Probes>,
    pub(crate) notifier: Notifier,
    pub(crate) stop: CancellationToken,
    /// One entry for each running controller, by the name of its object's roll.
    pub(crate) activities: RefCell<BTreeMap<String, Activity>>,
}

/// What one controller is doing. The nodes' conditions and the metrics are derived from this.
#[derive(Default)]
pub(crate) struct Activity {
    /// False until the controller has reconciled its object once.
    pub(crate) is_known: bool,
    /// The message for the conditions of the nodes below.
    pub(crate) message: String,
    pub(crate) planned: BTreeSet<String>,
    pub(crate) draining: Option<String>,
    pub(crate) drained: Option<String>,
    pub(crate) blockers: Vec<BlockerStatus>,
}

impl Operator {
    /// The time that windows and cooldowns go by.
    pub(crate) fn now(&self) -> Timestamp {
        self.injected_time().unwrap_or_else(|| self.client.now())
    }

    fn injected_time(&self) -> Option<Timestamp> {
        let text = std::fs::read_to_string(self.settings.clock.as_ref()?).ok()?;
        text.trim().parse().ok()
    }

    /// A session with no plugins and no observer.
    pub(crate) fn session(&self) -> Session {
        Session {
            client: self.client.clone(),
            state_namespace: self.settings.state_namespace.clone(),
            plugins: Arc::default(),
            machines: Arc::new(Machines::new(self.settings.management.clone())),
            stop: self.stop.child_token(),
            observer: Arc::new(|_| {}),
        }
    }

    /// The plugins run only for as long as there is work.
    pub(crate) async fn with_plugins<T>(
        &self,
        mut session: Session,
        work: impl AsyncFnOnce(&Session) -> Result<T>,
    ) -> Result<T> {
        if !self.settings.plugins.is_empty() {
            let found = self.settings.plugins.load().await?;
            let found = found.without_failures().await?;
            session.plugins = Arc::new(found.attach(&session).await?);
        }
        let result = work(&session).await;
        session.plugins.stop().await;
        result
    }
}
