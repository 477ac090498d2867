//! The leader's caches. There are no pods among them but detached ones: a run watches the rest while it lasts.

use std::{collections::BTreeMap, sync::Arc};

use careen_kube::{Client, Informer, Informers, Resource, Selectors};
use careen_model::{DETACHED_LABEL, Lease, NodeRecord, Phase, Pod, RollRecord, SuccessorPhase};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    Error, Result, Settings,
    node_condition::{self, NodeCondition, NodeConditions},
    resources::{Kind, Object},
};

#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct Node {
    pub(crate) core: careen_model::Node,

    /// The conditions that the operator has set.
    pub(crate) conditions: NodeConditions,
}

impl TryFrom<Value> for Node {
    type Error = serde_json::Error;

    fn try_from(node: Value) -> Result<Self, Self::Error> {
        let mut conditions = NodeConditions::new();
        let all = node["status"]["conditions"].as_array();
        for condition in all.into_iter().flatten() {
            if condition["status"] == "True"
                && condition["reason"] == node_condition::REASON
                && let Ok(kind) = NodeCondition::deserialize(&condition["type"])
                && let Some(message) = condition["message"].as_str()
            {
                conditions.insert(kind, message.to_owned());
            }
        }
        Ok(Self {
            conditions,
            core: serde_json::from_value(node)?,
        })
    }
}

pub(crate) struct Caches {
    pub(crate) nodes: Informer<Node>,
    pub(crate) leases: Informer<Lease>,
    pub(crate) detached: Informer<Pod>,
    objects: BTreeMap<Kind, Informer<Object>>,
    _informers: Informers,
}

impl Caches {
    pub(crate) async fn watch(client: &Client, settings: &Settings) -> Result<Self> {
        let informers = Informers::new(client.clone());
        let labelled = |label| Selectors::default().labels(label);
        let mut objects = BTreeMap::new();
        for kind in Kind::ALL {
            if kind != Kind::Cluster || settings.clusters.is_some() {
                let resource = kind.resource(&settings.namespace);
                objects.insert(kind, informers.informer(resource, Selectors::default()));
            }
        }
        let this = Self {
            nodes: informers.nodes(),
            leases: informers.informer(
                Resource::LEASES.in_namespace(&settings.state_namespace),
                labelled(Lease::LABEL),
            ),
            detached: informers.informer(Resource::PODS, labelled(DETACHED_LABEL)),
            objects,
            _informers: informers,
        };
        for (kind, informer) in &this.objects {
            informer.synced().await.map_err(|cause| Error::Watch {
                kind: kind.to_string(),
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
        let namespace = (kind == Kind::Cluster).then_some(namespace);
        let informer = self.objects.get(&kind)?;
        let found = informer.get(namespace, &known.metadata.name);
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

    pub(crate) fn has_successors_under_way(&self, roll: &str) -> bool {
        let leases = self.leases.list();
        let tables = leases.iter().filter_map(|lease| lease.slot_table.get());
        let mut successors = tables.flat_map(|table| table.successors_of(roll));
        successors
            .any(|(_, it)| matches!(it.phase, SuccessorPhase::Starting | SuccessorPhase::Ready))
    }

    pub(crate) fn roll(&self, name: &str) -> Option<RollRecord> {
        let leases = self.leases.list();
        let lease = leases.iter().find(|it| it.roll_name() == Some(name))?;
        lease.roll.get().cloned()
    }
}
