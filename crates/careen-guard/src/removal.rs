//! `careen guard remove`, which the chart runs before Helm takes the guard's rights away.

use std::time::Duration;

use careen_executor::Session;
use careen_kube::{Resource, Selectors, patiently};
use careen_model::{DETACHED_LABEL, Pod, PodPolicy};
use careen_planner::GuardSpec;
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{error::Result, registration};

/// The record of a guard that has died expires within 90 seconds. One that lasts longer is of a roll that is at work.
const LONGEST_WAIT: Duration = Duration::from_secs(100);

/// Deletes the webhook's configuration, upon which each replica reattaches its pods and ends. Those
/// that a dead replica has left are reattached here.
pub async fn remove(session: &Session) -> Result<()> {
    registration::delete(&session.client).await?;
    let session = Session {
        stop: CancellationToken::new(),
        ..session.clone()
    };
    let spec = GuardSpec {
        max_hold: Duration::ZERO,
        observes: false,
    };
    let engine = session.prepare_guard(spec, PodPolicy::default()).await?;
    let (_, no_reviews) = mpsc::channel(1);
    let waiting = async {
        let waited = timeout(LONGEST_WAIT, until_no_pod_is_surged(&session)).await;
        session.stop.cancel();
        waited.unwrap_or_else(|_| {
            tracing::warn!("some pods are still surged; `careen status` shows by whom");
            Ok(())
        })
    };
    let (engine, waited) = tokio::join!(engine.run(no_reviews), waiting);
    engine?;
    waited
}

async fn until_no_pod_is_surged(session: &Session) -> Result<()> {
    let pods = Resource::PODS;
    let surged = Selectors::default().labels(DETACHED_LABEL);
    loop {
        let found: Vec<Pod> = patiently(|| session.client.list(&pods, &surged)).await?;
        if !found.iter().any(Pod::is_live) {
            return Ok(());
        }
        sleep(Duration::from_secs(1)).await;
    }
}
