//! `cordon` and `uncordon`.

use std::sync::Arc;

use careen_kube::{Resource, Selectors, patiently};
use careen_model::{ClusterState, DrainRecord, Lease, Node, Selection, Stored};
use futures::{StreamExt, TryStreamExt, future::try_join_all};
use serde::{Serialize, de::IgnoredAny};

use crate::{Error, Result, Session, Update, rights::Access};

static NODES: Resource = Resource::NODES;
const AT_ONCE: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DryRun {
    Client,
    /// The server checks each request, and stores nothing.
    Server,
}

#[derive(Debug, Clone, Serialize)]
pub struct Cordoned {
    pub name: String,
    pub cordoned: bool,
    /// False if it was so already.
    pub changed: bool,
}

impl Session {
    /// Cordons or uncordons nodes. Every name and right is checked before the first is changed.
    pub async fn set_cordon(
        &self,
        selection: &Selection,
        cordoned: bool,
        dry_run: Option<DryRun>,
    ) -> Result<Vec<Cordoned>> {
        let access = Access::open(&self.client).await?;
        let nodes = self.find_nodes(selection).await?;
        if dry_run != Some(DryRun::Client) {
            require_node_patches(&access, &nodes).await?;
        }
        self.write_cordons(&nodes, cordoned, None, dry_run).await
    }

    pub(crate) async fn find_nodes(&self, selection: &Selection) -> Result<Vec<Arc<Node>>> {
        let nodes: Vec<Node> = match selection {
            Selection::Names(names) => {
                let gets = names
                    .iter()
                    .map(|name| patiently(|| self.client.find(&NODES, name)));
                try_join_all(gets).await?.into_iter().flatten().collect()
            }
            Selection::Labels(selector) => {
                self.list(&NODES, &Selectors::default().labels(selector.to_string()))
                    .await?
            }
            Selection::All => self.list(&NODES, &Selectors::default()).await?,
        };
        let mut cluster = ClusterState::default();
        nodes.into_iter().for_each(|node| cluster.insert(node));
        Ok(selection.resolve(&cluster)?)
    }

    pub(crate) async fn list<T: careen_model::Kind>(
        &self,
        resource: &Resource,
        selectors: &Selectors,
    ) -> Result<Vec<T>> {
        Ok(patiently(|| self.client.list(resource, selectors)).await?)
    }

    pub(crate) async fn write_cordons(
        &self,
        nodes: &[Arc<Node>],
        cordoned: bool,
        drain: Option<&DrainRecord>,
        dry_run: Option<DryRun>,
    ) -> Result<Vec<Cordoned>> {
        let writes = nodes.iter().map(async |node| {
            let verb = if cordoned { "cordon" } else { "uncordon" };
            let written = self
                .write_cordon(Node::clone(node), cordoned, drain, dry_run)
                .await;
            written.map_err(|cause| Error::Cordon {
                verb,
                node: node.name.clone(),
                cause,
            })?;
            Ok(Cordoned {
                name: node.name.clone(),
                cordoned,
                changed: node.cordoned != cordoned,
            })
        });
        let results = futures::stream::iter(writes).buffered(AT_ONCE);
        results
            .inspect_ok(|result| (self.observer)(Update::Cordoned(result)))
            .try_collect()
            .await
    }

    async fn write_cordon(
        &self,
        mut node: Node,
        cordoned: bool,
        drain: Option<&DrainRecord>,
        dry_run: Option<DryRun>,
    ) -> careen_kube::Result<()> {
        let client = &self.client;
        loop {
            let mut after = node.set_by_hand(cordoned);
            // As with kubectl, draining a cordoned node again writes nothing, unless there is a new reason.
            if let Some(drain) = drain
                && (node.current_drain().is_none() || drain.reason.is_some())
            {
                after.drain = Stored::Valid(drain.clone());
            }
            if after == node {
                return Ok(());
            }
            let written = match dry_run {
                Some(DryRun::Client) => return Ok(()),
                Some(DryRun::Server) => {
                    let patch = node.patch_to(&after);
                    patiently(|| client.patch_dry_run(&NODES, &node.name, &patch)).await
                }
                None => patiently(|| self.write_node(&node, &after)).await,
            };
            match written {
                Ok(()) => {}
                Err(error) if error.is_conflict() => {
                    node = patiently(|| client.get(&NODES, &node.name)).await?;
                    continue;
                }
                Err(error) => return Err(error),
            }
            if let Some(record) = node.record.get()
                && after.record.get().is_none()
                && dry_run.is_none()
            {
                self.free_slot(&record.roll, &node.name).await?;
            }
            return Ok(());
        }
    }

    /// A failed node that a person uncordons no longer counts against any roll's limit.
    async fn free_slot(&self, roll: &careen_model::RollRef, node: &str) -> careen_kube::Result<()> {
        let leases = Resource::LEASES.in_namespace(&roll.namespace);
        loop {
            let found = patiently(|| self.client.find::<Lease>(&leases, Lease::SLOT_TABLE)).await?;
            let Some(lease) = found.and_then(|lease| lease.without_slot(&roll.name, node)) else {
                return Ok(());
            };
            let patch = lease.manifest();
            match patiently(|| {
                self.client
                    .patch::<IgnoredAny>(&leases, Lease::SLOT_TABLE, &patch)
            })
            .await
            {
                Err(error) if error.is_conflict() || error.is_not_found() => {}
                result => return result.map(drop),
            }
        }
    }
}

/// A role may allow some nodes by name, and no others.
pub(crate) async fn require_node_patches(access: &Access, nodes: &[Arc<Node>]) -> Result<()> {
    let right = [("patch", Resource::NODES)];
    if !access.has(&right).await? {
        for node in nodes {
            access.require(&right, Some(&node.name)).await?;
        }
    }
    Ok(())
}
