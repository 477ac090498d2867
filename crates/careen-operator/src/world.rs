//! The leader's caches. There are no pods among them but detached ones: a run watches the rest while it lasts.

use std::{collections::BTreeMap, sync::Arc};

use careen_kube::{Client, Informer, Informers, Resource, Selectors};
use careen_plan::{DETACHED_LABEL, Lease, NodeRecord, Phase, Pod, RollRecord};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    Error, Result, Settings,
    resources::{Kind, Object},
};

#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct Node {
    pub(crate) core: careen_plan::Node,

    /// The conditions that careen has set to True, with their messages.
    pub(crate) conditions: BTreeMap<String, String>,
}

pub(crate) const CONDITION_REASON: &str = "Careen";

impl TryFrom<Value> for Node {
    type Error = serde_json::Error;

    fn try_from(node: Value) -> Result<Self, Self::Error> {
        let conditions = node["status"]["conditions"]
            .as_array()
            .into_iter()
            .flatten();
        let ours =
            conditions.filter(|it| it["status"] == "True" && it["reason"] == CONDITION_REASON);
        Ok(Self {
            conditions: ours
                .filter_map(|it| {
                    Some((it["type"].as_str()?.into(), it["message"].as_str()?.into()))
                })
                .collect(),
            core: serde_json::from_value(node)?,
        })
    }
}

pub(crate) struct World {
    pub(crate) nodes: Informer<Node>,
    pub(crate) leases: Informer<Lease>,
    pub(crate) detached: Informer<Pod>,
    objects: BTreeMap<Kind, Informer<Object>>,
    _informers: Informers,
}

impl World {
    pub(crate) async fn watch(client: &Client, settings: &Settings) -> Result<Self> {
        let (informers, labelled) = (Informers::new(client.clone()), |label| {
            Selectors::default().labels(label)
        });
        let kinds = Kind::ALL
            .into_iter()
            .filter(|kind| *kind != Kind::Cluster || settings.clusters.is_some());
        let this = Self {
            nodes: informers.nodes(),
            leases: informers.informer(
                Resource::LEASES.in_namespace(&settings.state_namespace),
                labelled(Lease::LABEL),
            ),
            detached: informers.informer(Resource::PODS, labelled(DETACHED_LABEL)),
            objects: kinds
                .map(|kind| {
                    (
                        kind,
                        informers
                            .informer(kind.resource(&settings.namespace), Selectors::default()),
                    )
                })
                .collect(),
            _informers: informers,
        };
        for (kind, informer) in &this.objects {
            informer.synced().await.map_err(|cause| Error::Watch {
                kind: format!("{kind:?}"),
                cause,
            })?;
        }
        tokio::try_join!(
            this.nodes.synced(),
            this.leases.synced(),
            this.detached.synced()
        )?;
        Ok(this)
    }

    pub(crate) fn all(&self, kind: Kind) -> Vec<Arc<Object>> {
        self.objects
            .get(&kind)
            .map(Informer::list)
            .unwrap_or_default()
    }

    /// The same object as it is now.
    pub(crate) fn current(
        &self,
        kind: Kind,
        namespace: &str,
        known: &Object,
    ) -> Option<Arc<Object>> {
        let found = self.objects.get(&kind)?.get(
            (kind == Kind::Cluster).then_some(namespace),
            &known.metadata.name,
        );
        found.filter(|found| found.metadata.uid == known.metadata.uid)
    }

    pub(crate) fn node(&self, name: &str) -> Option<Arc<Node>> {
        self.nodes.get(None, name)
    }

    pub(crate) fn has_nodes_under_way(&self, roll: &str) -> bool {
        let is_under_way = |it: &NodeRecord| {
            it.roll.name == roll && !matches!(it.phase, Phase::Failed | Phase::Abandoned)
        };
        self.nodes
            .list()
            .iter()
            .any(|node| node.core.record.get().is_some_and(is_under_way))
    }

    pub(crate) fn roll(&self, name: &str) -> Option<RollRecord> {
        self.leases
            .list()
            .iter()
            .find(|lease| lease.roll_name() == Some(name))?
            .roll
            .get()
            .cloned()
    }
}
