//! Watches a pool while a tool works on it, and says what its apps went through.
//! It learns everything from the API server and shares no state with the tool.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use careen_kube::{Client, Event, Informers, Resource, Selectors};
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    error::{Error, Result},
    fleet::POOL_LABEL,
    simulator::objects::{Attachment, Node, Pod},
};

#[derive(Debug, Clone, Default)]
pub struct Verdict {
    /// Apps are keyed by their pods' `app` label. DaemonSets are left out.
    pub apps: BTreeMap<String, AppVerdict>,
    /// Each set of nodes that were cordoned together, in order.
    pub cordoned: Vec<BTreeSet<String>>,
}

#[derive(Debug, Clone, Default)]
pub struct AppVerdict {
    pub ready_at_start: u32,
    pub fewest_ready: u32,
    /// The most pods at once, not counting those that were stopping.
    pub most_pods: u32,
    /// The time with no ready pod.
    pub outage: Duration,
    pub pods_created: u32,
    ready: u32,
    pods: u32,
    down_since: Option<Instant>,
}

impl Verdict {
    pub fn most_cordoned(&self) -> usize {
        self.cordoned.iter().map(BTreeSet::len).max().unwrap_or(0)
    }

    /// Summed over the apps.
    pub fn outage(&self) -> Duration {
        self.apps.values().map(|app| app.outage).sum()
    }

    pub fn moves_per_pod(&self) -> f64 {
        let sum =
            |count: fn(&AppVerdict) -> u32| f64::from(self.apps.values().map(count).sum::<u32>());
        sum(|app| app.pods_created) / sum(|app| app.ready_at_start).max(1.0)
    }

    /// The pods that were there from the start do not count as created.
    fn start_counting(&mut self) {
        for app in self.apps.values_mut() {
            app.ready_at_start = app.ready;
            app.fewest_ready = app.ready;
            app.pods_created = 0;
        }
    }

    fn pod_changed(&mut self, old: Option<&Pod>, new: Option<&Pod>) {
        let Some(pod) = new.or(old).filter(|pod| !is_daemon(pod)) else {
            return;
        };
        let Some(name) = pod.metadata.labels.get("app") else {
            return;
        };
        let app = self.apps.entry(name.clone()).or_default();
        let live = |pod: Option<&Pod>| {
            u32::from(pod.is_some_and(|pod| pod.metadata.deletion_timestamp.is_none()))
        };
        let ready = |pod: Option<&Pod>| live(pod.filter(|pod| pod.is_ready()));
        app.pods = app.pods + live(new) - live(old);
        app.ready = app.ready + ready(new) - ready(old);
        app.pods_created += u32::from(old.is_none());
        app.most_pods = app.most_pods.max(app.pods);
        app.fewest_ready = app.fewest_ready.min(app.ready);
        if app.ready > 0 {
            app.end_outage();
        } else if app.ready_at_start > 0 {
            app.down_since.get_or_insert_with(Instant::now);
        }
    }

    fn node_changed(&mut self, node: &Node, exists: bool) {
        let mut cordoned = self.cordoned.last().cloned().unwrap_or_default();
        let name = &node.metadata.name;
        let has_changed = if exists && node.spec.unschedulable {
            cordoned.insert(name.clone())
        } else {
            cordoned.remove(name)
        };
        if has_changed {
            self.cordoned.push(cordoned);
        }
    }
}

impl AppVerdict {
    fn end_outage(&mut self) {
        if let Some(since) = self.down_since.take() {
            self.outage += since.elapsed();
        }
    }
}

fn is_daemon(pod: &Pod) -> bool {
    pod.metadata
        .owner_references
        .iter()
        .any(|owner| owner.kind == "DaemonSet")
}

pub struct Referee {
    finish: oneshot::Sender<()>,
    task: AbortOnDropHandle<Verdict>,
}

impl Referee {
    /// Starts to watch the pool and the namespace of this name.
    pub async fn start(client: &Client, namespace: &str) -> Result<Self> {
        let informers = Informers::new(client.clone());
        let pool = Selectors::default().labels(format!("{POOL_LABEL}={namespace}"));
        let nodes = informers.informer::<Node>(Resource::NODES, pool);
        let pods =
            informers.informer::<Pod>(Resource::PODS.in_namespace(namespace), Selectors::default());
        nodes.synced().await?;
        pods.synced().await?;
        let mut nodes = nodes.subscribe();
        let mut pods = pods.subscribe();
        let (finish, mut finished) = oneshot::channel();
        let task = tokio::spawn(async move {
            let _keep_watching = informers;
            let mut verdict = Verdict::default();
            loop {
                tokio::select! {
                    biased;
                    Some(event) = pods.next() => match event {
                        Event::Added(new) => verdict.pod_changed(None, Some(&new)),
                        Event::Updated { old, new } => verdict.pod_changed(Some(&old), Some(&new)),
                        Event::Deleted(old) => verdict.pod_changed(Some(&old), None),
                        Event::Synced => verdict.start_counting(),
                        _ => {}
                    },
                    Some(event) = nodes.next() => match event {
                        Event::Added(node) | Event::Updated { new: node, .. } => verdict.node_changed(&node, true),
                        Event::Deleted(node) => verdict.node_changed(&node, false),
                        _ => {}
                    },
                    _ = &mut finished => break,
                }
            }
            for app in verdict.apps.values_mut() {
                app.end_outage();
            }
            verdict
        });
        Ok(Self {
            finish,
            task: AbortOnDropHandle::new(task),
        })
    }

    pub async fn finish(self) -> Result<Verdict> {
        drop(self.finish);
        self.task
            .await
            .map_err(|_| Error::Timeout("the referee's verdict".into()))
    }

    /// The pods, DaemonSets' aside, and the volumes that an action on this node would hit right
    /// now.
    pub async fn still_on(client: &Client, node: &str) -> Result<Vec<String>> {
        let pods = client
            .list::<Pod>(&Resource::PODS, &Selectors::on_node(node))
            .await?;
        let attachments = client
            .list::<Attachment>(&Resource::VOLUME_ATTACHMENTS, &Selectors::default())
            .await?;
        let pods = pods
            .into_iter()
            .filter(|pod| !is_daemon(pod))
            .map(|pod| pod.metadata.name);
        let volumes = attachments
            .into_iter()
            .filter(|attachment| attachment.spec.node_name == node);
        Ok(pods
            .chain(volumes.map(|attachment| attachment.spec.source.persistent_volume_name))
            .collect())
    }
}
