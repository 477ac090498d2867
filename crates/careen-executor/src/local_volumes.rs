//! Looks up the claims that have their data on nodes, outside a roll.

use std::collections::BTreeMap;

use careen_kube::{Resource, Selectors};
use careen_model::{Claim, ClusterState, Key, Kind, Node, Pod, Volume};

use crate::{Result, Session};

impl Session {
    /// Only the nodes that have any are in the result. A machine whose Node is gone is found by its name.
    pub async fn local_claims(&self, nodes: &[&String]) -> Result<BTreeMap<String, Vec<Key>>> {
        let mut cluster = ClusterState::default();
        if self
            .list_into::<Volume>(&mut cluster, Resource::PERSISTENT_VOLUMES)
            .await?
            == 0
        {
            return Ok(BTreeMap::new());
        }
        self.list_into::<Claim>(&mut cluster, Resource::CLAIMS)
            .await?;
        nodes
            .iter()
            .for_each(|name| cluster.insert(Node::named(name)));
        self.list_into::<Node>(&mut cluster, Resource::NODES)
            .await?;
        if cluster.has_volumes_on_unnamed_hosts() {
            self.list_into::<Pod>(&mut cluster, Resource::PODS).await?;
        }
        let nodes = nodes.iter().filter_map(|name| cluster.node(name));
        let claims = nodes.map(|node| {
            (
                node.name.clone(),
                Vec::from_iter(cluster.local_claims(node).into_iter().cloned()),
            )
        });
        Ok(claims.filter(|(_, claims)| !claims.is_empty()).collect())
    }

    /// Returns how many there are.
    async fn list_into<T: Kind>(
        &self,
        cluster: &mut ClusterState,
        resource: Resource,
    ) -> Result<usize> {
        let objects: Vec<T> = self.list(&resource, &Selectors::default()).await?;
        let count = objects.len();
        objects
            .into_iter()
            .for_each(|object| cluster.insert(object));
        Ok(count)
    }
}
