//! Wins the election, and then keeps a controller running for each object.

use std::{cell::RefCell, collections::btree_map::Entry, sync::Arc, time::Duration};

use careen_kube::Client;
use futures::{StreamExt, stream::FuturesUnordered};
use tokio::time::{MissedTickBehavior, interval, sleep};
use tokio_util::sync::CancellationToken;

use crate::{
    Result, Settings,
    caches::Caches,
    controllers::{self, janitor, nodes},
    election::Leadership,
    operator::{Activity, Operator},
    resources::{Kind, Object},
    settings::TICK,
    telemetry::{self, Notifier, Probes},
};

/// This is within a pod's usual grace period.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(15);

/// The election has a client of its own, so that a busy roll cannot use up its rate limit.
pub async fn serve(
    client: Client,
    for_election: Client,
    settings: Settings,
    stop: CancellationToken,
) -> Result<()> {
    let probes = Arc::new(Probes::new(client.clone()));
    let _server = telemetry::listen(settings.listen, Arc::clone(&probes)).await?;
    let election = Leadership::win(for_election, &settings.state_namespace, || {
        probes.become_ready();
        tracing::info!("on standby");
    });
    let Some(mut leadership) = stop.run_until_cancelled(election).await.transpose()? else {
        return Ok(());
    };
    // Losing the Lease drops the work wherever it is. All of it is made to go on after a crash.
    let result = tokio::select! {
        biased;
        lost = leadership.keep() => return Err(lost),
        result = lead(client, settings, probes, &stop) => result,
    };
    leadership.resign().await;
    result
}

async fn lead(
    client: Client,
    mut settings: Settings,
    probes: Arc<Probes>,
    stop: &CancellationToken,
) -> Result<()> {
    let syncing = Caches::watch(&client, &settings);
    let Some(caches) = stop.run_until_cancelled(syncing).await.transpose()? else {
        return Ok(());
    };
    tracing::info!("leading");
    let notifier = Notifier::new(settings.webhook.take(), settings.cluster_name.clone());
    let operator = Operator {
        client,
        settings,
        caches,
        probes,
        notifier,
        stop: CancellationToken::new(),
        activities: RefCell::default(),
    };
    let background = async { tokio::join!(janitor::run(&operator), nodes::run(&operator)) };
    tokio::select! {
        biased;
        () = shut_down(&operator, stop) => {}
        () = run_controllers(&operator) => {}
        _ = background => {}
    }
    Ok(())
}

/// Returns once the operator has been stopped, and its controllers have put back what they can.
async fn run_controllers(operator: &Operator) {
    let mut running = FuturesUnordered::new();
    let mut ticks = interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    while !(operator.stop.is_cancelled() && running.is_empty()) {
        if !operator.stop.is_cancelled() {
            for (kind, object) in register_new_objects(operator) {
                running.push(controllers::run(operator, kind, object));
            }
        }
        loop {
            tokio::select! {
                Some(roll) = running.next() => {
                    operator.activities.borrow_mut().remove(&roll);
                }
                _ = ticks.tick() => break,
            }
        }
    }
}

/// Returns the objects that have no controller yet, and gives each an [`Activity`].
fn register_new_objects(operator: &Operator) -> Vec<(Kind, Arc<Object>)> {
    let mut activities = operator.activities.borrow_mut();
    let mut new = Vec::new();
    for kind in Kind::ALL {
        for object in operator.caches.all(kind) {
            if let Entry::Vacant(entry) = activities.entry(object.roll_name()) {
                entry.insert(Activity::default());
                new.push((kind, object));
            }
        }
    }
    new
}

/// A leader that its own drain evicts leaves all as it is: the next one goes on from there.
async fn shut_down(operator: &Operator, stop: &CancellationToken) {
    stop.cancelled().await;
    let own_name = operator.settings.node.as_ref();
    let own_node = own_name.and_then(|name| operator.caches.node(name));
    let is_being_drained = own_node.is_some_and(|node| node.core.cordoned);
    if !is_being_drained {
        operator.stop.cancel();
        sleep(SHUTDOWN_TIMEOUT).await;
    }
}
