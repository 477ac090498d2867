//! Stands in for what needs a machine: every node's kubelet, and a CSI attacher.

mod attacher;
mod kubelet;
pub(crate) mod objects;

use std::{collections::HashMap, sync::Arc, time::Duration};

use careen_kube::{Client, Event, Informer, Informers};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use self::objects::{Metadata, Object};
use crate::Result;

/// On a pod: the seconds that it takes to become ready, or `never`, or `crash`.
pub const START_ANNOTATION: &str = "sandbox.careen.dev/start";
/// On a pod: the seconds that it takes to stop. On a PersistentVolume: to detach. Also `never`.
pub const STOP_ANNOTATION: &str = "sandbox.careen.dev/stop";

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

pub(crate) struct Simulator {
    _tasks: JoinSet<()>,
}

struct World {
    client: Client,
    informers: Informers,
    delays: Delays,
}

impl Simulator {
    pub(crate) async fn start(client: Client, delays: Delays) -> Result<Self> {
        let world = Arc::new(World {
            informers: Informers::new(client.clone()),
            client,
            delays,
        });
        world.informers.pods::<objects::Pod>().synced().await?;
        let mut tasks = JoinSet::new();
        tasks.spawn(kubelet::run(Arc::clone(&world)));
        tasks.spawn(kubelet::follow_reboots(Arc::clone(&world)));
        tasks.spawn(attacher::run(world));
        Ok(Self { _tasks: tasks })
    }
}

/// Keeps one task running for each object that has a `goal`, and replaces it when the goal changes.
async fn pursue<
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
            None => drop(running.remove(&uid)),
            Some(goal)
                if running
                    .get(&uid)
                    .is_some_and(|(current, _)| *current == goal) => {}
            Some(goal) => {
                let work = work(object, goal);
                let task = tokio::spawn(async {
                    // Mostly an object that went away meanwhile.
                    work.await.unwrap_or_else(
                        |error| tracing::debug!(%error, "a simulated step was refused"),
                    );
                });
                running.insert(uid, (goal, AbortOnDropHandle::new(task)));
            }
        }
    }
}

/// Sleeps for as long as the annotation says, or for `default` without one.
async fn take_time(metadata: &Metadata, annotation: &str, default: Duration) {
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
async fn until(condition: impl Fn() -> bool) {
    while !condition() {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
