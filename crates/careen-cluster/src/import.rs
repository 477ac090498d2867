//! Adopts a cluster that careen did not make. It is watched and never changed.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    api,
    clusters::Clusters,
    error::{Doing, Error, Result},
    nodes,
    proposal::Proposal,
    reconciler::Changes,
    record::{Provisioning, Record},
    spec::{Cluster, NodePool, Problem, Problems, Secret, Version},
};

/// What a cluster says of itself.
pub struct Discovery {
    pub version: Version,
    /// Its nodes, grouped by type, image and size.
    pub pools: Vec<NodePool>,
    kubeconfig: Secret,
}

impl Discovery {
    pub async fn of(kubeconfig: Secret) -> Result<Self> {
        let client = api::connect(&kubeconfig, None, Some(Duration::from_secs(20))).await;
        let client =
            client.map_err(|error| Problems(vec![Problem::at("kubeConfig", error.to_string())]))?;
        let reported = client.server_version().await?;
        let version = Version::reported(&reported)
            .ok_or("it is not that of Kubernetes 1")
            .doing("read the server's version")?;
        let mut counts = BTreeMap::<_, u32>::new();
        for node in nodes::list(&client).await?.values() {
            *counts
                .entry((node.role(), node.image().to_owned(), node.size()))
                .or_default() += 1;
        }
        let mut pools = Vec::<NodePool>::new();
        for ((role, image, size), replicas) in counts {
            pools.push(NodePool {
                hosts: Vec::new(),
                name: NodePool::free_name(role, &pools),
                role,
                replicas,
                image,
                size,
            });
        }
        Ok(Self {
            version,
            pools,
            kubeconfig,
        })
    }
}

impl Clusters {
    pub async fn propose_import(
        &self,
        cluster: Cluster,
        discovery: Discovery,
    ) -> Result<Proposal<'_>> {
        let key = cluster.key();
        let (ownership, None) = self.take_own_copy(&key).await? else {
            return Err(Error::Exists(key));
        };
        let record = Record {
            kubeconfig: Some(discovery.kubeconfig),
            ..Record::new(cluster, Provisioning::Imported)
        };
        Ok(Proposal::new(
            self,
            record,
            ownership,
            Changes {
                creates: true,
                ..Changes::default()
            },
        ))
    }
}
