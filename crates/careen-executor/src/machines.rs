//! Cluster API's Machines. One has the skip-remediation annotation while its node is out.

use std::sync::atomic::{AtomicBool, Ordering};

use careen_kube::{Client, Resource};
use careen_model::{Key, Node};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::{Session, Update};

const GROUP: &str = "cluster.x-k8s.io";
/// Health checks go by its presence. The value tells careen's from one that a person has set.
const SKIP_REMEDIATION: &str = "cluster.x-k8s.io/skip-remediation";
const OURS: &str = "careen";
pub(crate) const ELSEWHERE: &str =
    "if the Machines are in another cluster, give --management-kubeconfig or --management-context";

/// The cluster that has the Machines.
pub struct Machines {
    pub(crate) client: Client,
    version: OnceCell<Option<String>>,
    has_warned: AtomicBool,
}

pub(crate) struct Machine {
    pub(crate) resource: Resource,
    pub(crate) name: String,
    pub(crate) metadata: Value,
}

impl Machines {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            version: OnceCell::new(),
            has_warned: AtomicBool::new(false),
        }
    }

    /// One of Cluster API's kinds, by its plural. `None` if the cluster serves none of them.
    pub(crate) async fn resource(
        &self,
        plural: &str,
        namespace: &str,
    ) -> careen_kube::Result<Option<Resource>> {
        let preferred = async || {
            let versions = self.client.group_versions(GROUP).await;
            versions.map(|versions| versions.into_iter().next())
        };
        let version = self.version.get_or_try_init(preferred).await?.as_ref();
        Ok(version.map(|version| Resource::new(GROUP, version, plural).in_namespace(namespace)))
    }

    /// A kubelet can write its Node's annotations, so the Machine must name the node too.
    pub(crate) async fn of(&self, node: &str, key: &Key) -> careen_kube::Result<Option<Machine>> {
        let Some(resource) = self.resource("machines", &key.namespace).await? else {
            return Ok(None);
        };
        let found = self.client.find::<Value>(&resource, &key.name).await?;
        let found = found.filter(|machine| machine["status"]["nodeRef"]["name"] == node);
        Ok(found.map(|mut machine| Machine {
            resource,
            name: key.name.to_string(),
            metadata: machine["metadata"].take(),
        }))
    }

    /// False if there is no such Machine.
    async fn set_skip_remediation(
        &self,
        node: &str,
        key: &Key,
        is_wanted: bool,
    ) -> careen_kube::Result<bool> {
        loop {
            let Some(Machine {
                resource,
                name,
                metadata,
            }) = self.of(node, key).await?
            else {
                return Ok(false);
            };
            let (before, after) = if is_wanted {
                (Value::Null, json!(OURS))
            } else {
                (json!(OURS), Value::Null)
            };
            if metadata["annotations"][SKIP_REMEDIATION] != before {
                return Ok(true);
            }
            let patch = json!({ "metadata": { "resourceVersion": metadata["resourceVersion"], "annotations": { SKIP_REMEDIATION: after } } });
            match self
                .client
                .patch::<IgnoredAny>(&resource, &name, &patch)
                .await
            {
                Err(error) if error.is_conflict() || error.is_not_found() => {}
                result => return result.map(|_| true),
            }
        }
    }
}

impl Session {
    /// The Machine has its skip-remediation annotation only while the node has its record, so no crash leaves one behind.
    /// Every write from the cordon to the fence makes sure of it, so none lets an action start without one.
    pub(crate) async fn write_node(&self, before: &Node, after: &Node) -> careen_kube::Result<()> {
        if before.skips_remediation() {
            self.set_skip_remediation(before, after.skips_remediation())
                .await?;
        }
        self.client
            .patch::<IgnoredAny>(&Resource::NODES, &before.name, &before.patch_to(after))
            .await?;
        if after.skips_remediation()
            && !before.skips_remediation()
            && let Err(error) = self.set_skip_remediation(after, true).await
        {
            tracing::debug!("the Machine of {} is annotated later: {error}", after.name);
        }
        Ok(())
    }

    /// For a node that is gone or going, whose Machine may well be gone too.
    pub(crate) async fn allow_remediation(
        &self,
        node: &str,
        machine: &Key,
    ) -> careen_kube::Result<()> {
        self.machines
            .set_skip_remediation(node, machine, false)
            .await
            .map(drop)
    }

    async fn set_skip_remediation(&self, node: &Node, is_wanted: bool) -> careen_kube::Result<()> {
        let Some(key) = &node.machine else {
            return Ok(());
        };
        let why = match self
            .machines
            .set_skip_remediation(&node.name, key, is_wanted)
            .await
        {
            Ok(true) => return Ok(()),
            Ok(false) => format!("it is not to be found; {ELSEWHERE}"),
            Err(error) if error.is_forbidden() => error.to_string(),
            Err(error) => return Err(error),
        };
        if !self.machines.has_warned.swap(true, Ordering::Relaxed) {
            let what = if is_wanted {
                "hold off health checks for"
            } else {
                "let health checks act again on"
            };
            (self.observer)(Update::Notice(&format!(
                "careen cannot {what} Machine {key}: {why}"
            )));
        }
        Ok(())
    }
}
