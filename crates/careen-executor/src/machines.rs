//! Cluster API's Machines. One has the skip-remediation annotation while its node is out, and is
//! deleted for `--replace`.

use std::sync::atomic::{AtomicBool, Ordering};

use careen_kube::{Client, DeleteOptions, Resource, patiently};
use careen_model::{Action, ClusterState, Key, Node, RollSpec};
use careen_planner::{Command, Outcome};
use futures::{StreamExt, TryStreamExt};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::{Actor, Error, Result, Session, Update};

const GROUP: &str = "cluster.x-k8s.io";
/// Health checks go by its presence. The value tells careen's from one that a person has set.
const SKIP_REMEDIATION: &str = "cluster.x-k8s.io/skip-remediation";
const OURS: &str = "careen";
const ELSEWHERE: &str =
    "if the Machines are in another cluster, give --management-kubeconfig or --management-context";
const AT_ONCE: usize = 16;

/// The cluster that has the Machines.
pub struct Machines {
    client: Client,
    version: OnceCell<Option<String>>,
    has_warned: AtomicBool,
}

struct Machine {
    resource: Resource,
    name: String,
    metadata: Value,
}

impl Machines {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            version: OnceCell::new(),
            has_warned: AtomicBool::new(false),
        }
    }

    /// A kubelet can write its Node's annotations, so the Machine must name the node too.
    async fn of(&self, node: &str, key: &Key) -> careen_kube::Result<Option<Machine>> {
        let preferred = async || {
            self.client
                .group_versions(GROUP)
                .await
                .map(|versions| versions.into_iter().next())
        };
        let Some(version) = self.version.get_or_try_init(preferred).await? else {
            return Ok(None);
        };
        let resource = Resource::new(GROUP, version, "machines").in_namespace(&key.namespace);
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

    /// Finds out before any node is drained whether each would get a successor.
    pub(crate) async fn rehearse(&self, cluster: &ClusterState, spec: &RollSpec) -> Result<()> {
        // A roll that goes on has Machines that are half gone, and others that are half made.
        if spec.action != Action::DeleteMachine || cluster.roll_lease(&spec.roll.name).is_some() {
            return Ok(());
        }
        let members = cluster
            .nodes()
            .filter(|node| node.is_control_plane())
            .count();
        let checks = futures::stream::iter(cluster.nodes().filter(|node| spec.wants(node))).map(async |node| {
            let refuse = |why: String| Err(Error::CannotReplace { node: node.name.clone(), why });
            let Some(key) = &node.machine else { return refuse("no Machine owns it".into()) };
            let Some(Machine { resource, name, metadata }) = patiently(|| self.of(&node.name, key)).await? else {
                return refuse(format!("there is no Machine {key} that has it; {ELSEWHERE}"));
            };
            let mut owners = metadata["ownerReferences"].as_array().into_iter().flatten();
            if !owners.any(|owner| owner["controller"] == true && owner["kind"] != "Cluster") {
                return refuse(format!(
                    "no MachineSet or control plane owns its Machine {key}, so none would follow it"
                ));
            }
            if self.is_paused(&key.namespace, &metadata).await {
                return refuse(format!("its Machine {key}, or the Cluster of that, is paused"));
            }
            if node.is_control_plane() && members < 3 {
                return refuse("a control plane of fewer than 3 members cannot do without one".into());
            }
            let mut options = DeleteOptions::default();
            options.dry_run = true;
            patiently(|| self.client.delete(&resource, &name, &options))
                .await
                .or_else(|error| refuse(error.to_string()))
        });
        checks.buffered(AT_ONCE).try_collect().await
    }

    /// Without the right to read the Cluster, it is taken to be at work.
    async fn is_paused(&self, namespace: &str, machine: &Value) -> bool {
        let cluster = async {
            let version = self.version.get()?.as_ref()?;
            let name = machine["labels"]["cluster.x-k8s.io/cluster-name"].as_str()?;
            self.client
                .get::<Value>(
                    &Resource::new(GROUP, version, "clusters").in_namespace(namespace),
                    name,
                )
                .await
                .ok()
        };
        machine["annotations"]
            .get("cluster.x-k8s.io/paused")
            .is_some()
            || cluster.await.is_some_and(|it| it["spec"]["paused"] == true)
    }

    async fn delete(&self, node: &Node) -> careen_kube::Result<bool> {
        let Some(key) = &node.machine else {
            return Ok(false);
        };
        let Some(Machine {
            resource,
            name,
            metadata,
        }) = self.of(&node.name, key).await?
        else {
            return Ok(false);
        };
        let mut options = DeleteOptions::default();
        options.uid = metadata["uid"].as_str().map(String::from);
        match self.client.delete(&resource, &name, &options).await {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(true),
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

/// The action of `--replace`, with another actor's gate.
pub(crate) struct Replacer<'a, A> {
    pub(crate) session: Session,
    pub(crate) gate: &'a A,
}

impl<A: Actor> Actor for Replacer<'_, A> {
    async fn act(&self, command: Command, node: &str) -> Outcome {
        if command != Command::Action {
            return self.gate.act(command, node).await;
        }
        let Session {
            client, machines, ..
        } = &self.session;
        let deletion = async || match client.find::<Node>(&Resource::NODES, node).await? {
            Some(node) => machines.delete(&node).await,
            None => Ok(true),
        };
        match patiently(deletion).await {
            Ok(true) => Outcome::Done,
            Ok(false) => Outcome::Failed(format!("its Machine is not to be found; {ELSEWHERE}")),
            Err(error) => Outcome::Failed(format!("cannot delete its Machine: {error}")),
        }
    }

    async fn before_cordon(&self, node: &str) -> Result<(), String> {
        self.gate.before_cordon(node).await
    }
}
