//! Typed operations on the kinds that a node's life cycle touches.

use k8s_openapi::{
    api::{
        apps::v1::{DaemonSet, Deployment},
        core::v1::{Node, Pod, ServiceAccount},
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use serde::Deserialize;

use crate::{Client, DeleteOptions, Resource, Result, Selectors};

/// Lists nodes. Code that needs no more than this can take any implementation.
pub trait NodeLister {
    fn list_nodes_by(
        &self,
        selectors: &Selectors,
    ) -> impl Future<Output = Result<Vec<Node>>> + Send;

    fn list_nodes(&self) -> impl Future<Output = Result<Vec<Node>>> + Send
    where
        Self: Sync,
    {
        async { self.list_nodes_by(&Selectors::default()).await }
    }
}

impl NodeLister for Client {
    async fn list_nodes_by(&self, selectors: &Selectors) -> Result<Vec<Node>> {
        self.list(&Resource::NODES, selectors).await
    }
}

impl Client {
    pub async fn list_pods_on_node(&self, node: &str) -> Result<Vec<Pod>> {
        self.list(&Resource::PODS, &Selectors::on_node(node)).await
    }

    pub async fn list_all_pods(&self) -> Result<Vec<Pod>> {
        self.list(&Resource::PODS, &Selectors::default()).await
    }

    pub async fn get_node(&self, name: &str) -> Result<Node> {
        self.get(&Resource::NODES, name).await
    }

    /// See [`update`](Self::update): `change` runs again after a conflict.
    pub async fn update_node(&self, name: &str, change: impl FnMut(&mut Node)) -> Result<Node> {
        self.update(&Resource::NODES, name, change).await
    }

    pub async fn delete_node(&self, name: &str) -> Result<()> {
        self.delete(&Resource::NODES, name, &DeleteOptions::default())
            .await
    }

    pub async fn list_service_accounts(&self, namespace: &str) -> Result<Vec<ServiceAccount>> {
        self.list(
            &Resource::SERVICE_ACCOUNTS.in_namespace(namespace),
            &Selectors::default(),
        )
        .await
    }

    pub async fn delete_service_account(&self, namespace: &str, name: &str) -> Result<()> {
        self.delete(
            &Resource::SERVICE_ACCOUNTS.in_namespace(namespace),
            name,
            &DeleteOptions::default(),
        )
        .await
    }

    /// Each policy's metadata and spec. Kubernetes served the kind up to 1.24; later it is empty.
    pub async fn list_pod_security_policies(&self) -> Result<Vec<(ObjectMeta, serde_json::Value)>> {
        #[derive(Deserialize)]
        struct Policy {
            metadata: ObjectMeta,
            spec: serde_json::Value,
        }
        let resource = Resource::new("policy", "v1beta1", "podsecuritypolicies");
        match self.list::<Policy>(&resource, &Selectors::default()).await {
            Err(error) if error.is_not_found() => Ok(Vec::new()),
            result => Ok(result?
                .into_iter()
                .map(|policy| (policy.metadata, policy.spec))
                .collect()),
        }
    }

    pub async fn get_daemon_set(&self, namespace: &str, name: &str) -> Result<DaemonSet> {
        self.get(&Resource::DAEMON_SETS.in_namespace(namespace), name)
            .await
    }

    pub async fn delete_daemon_set(&self, namespace: &str, name: &str) -> Result<()> {
        self.delete(
            &Resource::DAEMON_SETS.in_namespace(namespace),
            name,
            &DeleteOptions::default(),
        )
        .await
    }

    pub async fn get_deployment(&self, namespace: &str, name: &str) -> Result<Deployment> {
        self.get(&Resource::DEPLOYMENTS.in_namespace(namespace), name)
            .await
    }

    /// See [`update`](Self::update): `change` runs again after a conflict.
    pub async fn update_deployment(
        &self,
        namespace: &str,
        name: &str,
        change: impl FnMut(&mut Deployment),
    ) -> Result<Deployment> {
        self.update(&Resource::DEPLOYMENTS.in_namespace(namespace), name, change)
            .await
    }

    pub async fn delete_deployment(&self, namespace: &str, name: &str) -> Result<()> {
        self.delete(
            &Resource::DEPLOYMENTS.in_namespace(namespace),
            name,
            &DeleteOptions::default(),
        )
        .await
    }

    pub async fn delete_cluster_role(&self, name: &str) -> Result<()> {
        self.delete(&Resource::CLUSTER_ROLES, name, &DeleteOptions::default())
            .await
    }
}
