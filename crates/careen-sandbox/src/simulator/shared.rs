//! What the simulated kubelet and attacher have in common.

use std::{collections::HashMap, sync::Arc, time::Duration};

use careen_kube::{Client, Event, Informer, Informers};
use tokio_util::task::AbortOnDropHandle;

use super::objects::{Metadata, Object};

/// On a pod: the seconds that it takes to become ready, or `never`, or `crash`.
pub const START_ANNOTATION: &str = "sandbox.careen.dev/start";
/// On a pod: the seconds that it takes to stop. On a PersistentVolume: to detach. Also `never`.
pub const STOP_ANNOTATION: &str = "sandbox.careen.dev/stop";

/// On a node: the seconds that it takes to reboot once careen's reboot pod runs on it, or `never`.
pub const REBOOT_ANNOTATION: &str = "sandbox.careen.dev/reboot";
/// The name of the simulated CSI driver.
pub const DRIVER: &str = "sandbox.careen.dev";

/// How long simulated things take, unless an annotation says otherwise.
#[derive(Debug, Clone, Copy, Default)]
pub struct Delays {
    pub pod_start: Duration,
    pub pod_stop: Duration,
    pub attach: Duration,
    pub detach: Duration,
}

pub(super) struct Shared {
    pub(super) client: Client,
    pub(super) informers: Informers,
    pub(super) delays: Delays,
}

/// Keeps one task running for each object that has a `goal`, and replaces it when the goal changes.
pub(super) async fn run_per_object<
    Spec,
    Status,
    Goal: PartialEq + Copy,
    Work: Future<Output = careen_kube::Result<()>> + Send + 'static,
>(
    informer: Informer<Object<Spec, Status>>,
    goal: impl Fn(&Object<Spec, Status>) -> Option<Goal>,
    work: impl Fn(Arc<Object<Spec, Status>>, Goal) -> Work,
) {
    let mut running: HashMap<String, (Goal, AbortOnDropHandle<()>)> = HashMap::new();
    let mut events = informer.subscribe();
    while let Some(event) = events.next().await {
        let (goal, object) = match event {
            Event::Added(object) | Event::Updated { new: object, .. } => (goal(&object), object),
            Event::Deleted(object) => (None, object),
            _ => continue,
        };
        let uid = object.metadata.uid.clone();
        match goal {
            None => {
                running.remove(&uid);
            }
            Some(goal)
                if running
                    .get(&uid)
                    .is_some_and(|(current, _)| *current == goal) => {}
            Some(goal) => {
                let work = work(object, goal);
                let task = tokio::spawn(async {
                    // The usual cause is an object that has gone meanwhile.
                    if let Err(error) = work.await {
                        tracing::debug!(%error, "a simulated step was refused");
                    }
                });
                running.insert(uid, (goal, AbortOnDropHandle::new(task)));
            }
        }
    }
}

/// Sleeps for as long as the annotation says, or for `default` without one.
pub(super) async fn annotated_delay(metadata: &Metadata, annotation: &str, default: Duration) {
    let seconds = |text: &String| Duration::try_from_secs_f64(text.parse().ok()?).ok();
    match metadata
        .annotations
        .get(annotation)
        .map_or(Some(default), seconds)
    {
        Some(delay) => tokio::time::sleep(delay).await,
        None => std::future::pending().await,
    }
}

/// Waits for a condition on the local caches, which costs the API server nothing.
pub(super) async fn until(condition: impl Fn() -> bool) {
    while !condition() {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
