//! Each object has a controller for as long as it exists. An error shows in that object's
//! condition, and holds up no other object.

mod cluster;
mod cluster_deletion;
mod controller;
pub(crate) mod janitor;
mod maintenance;
pub(crate) mod nodes;
mod policy;
mod policy_decision;
mod roll;
mod supervision;

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};

use self::controller::Controller;
use crate::{
    Error, Result,
    operator::Operator,
    resources::{Kind, Object, Reason},
    settings::TICK,
};

const FIRST_RETRY: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_secs(5 * 60);

/// The wait after a failure. It holds only for the generation that failed.
#[derive(Clone, Copy)]
struct Backoff {
    generation: i64,
    wait: Duration,
    until: Instant,
}

impl Backoff {
    fn after(previous: Option<Self>, generation: i64) -> Self {
        let wait = previous.map_or(FIRST_RETRY, |it| LONGEST_RETRY.min(it.wait * 2));
        Self {
            generation,
            wait,
            until: Instant::now() + wait,
        }
    }
}

/// Reconciles an object at each tick until it is gone, and then returns the name of its roll.
pub(crate) async fn run(operator: &Operator, kind: Kind, object: Arc<Object>) -> String {
    let roll = object.roll_name();
    let controller = Controller::new(operator, kind, object);
    let mut backoff: Option<Backoff> = None;
    while !operator.stop.is_cancelled()
        && let Some(object) = controller.current()
    {
        let generation = object.metadata.generation;
        backoff = backoff.filter(|it| it.generation == generation);
        if backoff.is_none_or(|it| it.until <= Instant::now()) {
            controller.object.replace(Arc::clone(&object));
            let result = reconcile(&controller, kind, &object).await;
            // The next leader goes on, so the status stays as it was.
            if operator.stop.is_cancelled() {
                break;
            }
            backoff = match result {
                Ok(()) => None,
                Err(error) => {
                    handle_error(&controller, &roll, &error).await;
                    Some(Backoff::after(backoff, generation))
                }
            };
        }
        controller.publish().await;
        sleep(TICK).await;
    }
    roll
}

async fn reconcile(controller: &Controller<'_>, kind: Kind, object: &Object) -> Result<()> {
    // The futures are large, and an idle controller should not hold room for them.
    match kind {
        Kind::NodeMaintenance => Box::pin(controller.reconcile_maintenance(object)).await,
        Kind::Roll => Box::pin(controller.reconcile_roll(object)).await,
        Kind::MaintenancePolicy => Box::pin(controller.reconcile_policy(object)).await,
        Kind::Cluster => Box::pin(controller.reconcile_cluster(object)).await,
    }
}

async fn handle_error(controller: &Controller<'_>, roll: &str, error: &Error) {
    let object = controller.title();
    let reason = Reason::from(error);
    // A spec that can no longer be carried out must not keep nodes cordoned.
    if matches!(reason, Reason::Invalid | Reason::TurnedOff)
        && controller.operator.caches.has_nodes_under_way(roll)
        && let Err(error) = Box::pin(controller.abort_roll()).await
    {
        tracing::warn!(object, "cannot abort its roll: {error}");
    }
    tracing::warn!(object, "{error}");
    controller.set_condition(reason, &error.to_string());
}
