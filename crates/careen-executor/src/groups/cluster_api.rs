//! Cluster API. With no surge, a node's Machine is deleted, and its owner makes another.
//!
//! With a surge, the MachineDeployment gets one more replica, and loses it again once the old
//! Machine is marked as the one to delete. Each of those writes also adds or removes an annotation
//! with the request's token, so neither can happen twice.

use std::sync::Arc;

use async_trait::async_trait;
use careen_kube::{DeleteOptions, Resource, Selectors, patiently};
use careen_model::{GroupRef, GroupSettings, Key, Labels, Node, Selector};
use careen_planner::{GroupReport, MachineReport, MachineRequest};
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use crate::node_group::{GroupError, Intent, NodeGroup, Proposal, Result};
use crate::{
    Machines, Session,
    machines::{ELSEWHERE, Machine},
};

const SURGE_PREFIX: &str = "careen.dev/surge.";
/// A MachineSet that shrinks takes such a Machine first.
const DELETE_FIRST: &str = "cluster.x-k8s.io/delete-machine";
const OF_A_TOPOLOGY: &str = "topology.cluster.x-k8s.io/owned";
const AT_ONCE: usize = 16;

pub(super) struct ClusterApi(Arc<Machines>);

/// A MachineDeployment, or a MachineSet that has none.
struct Owner {
    resource: Resource,
    name: String,
    object: Value,
}

impl Owner {
    fn replicas(&self) -> i32 {
        i32::deserialize(&self.object["spec"]["replicas"]).unwrap_or(1)
    }

    /// v1beta2 has moved the strategy.
    fn updates_on_delete(&self) -> bool {
        let spec = &self.object["spec"];
        spec["strategy"]["type"] == "OnDelete" || spec["rollout"]["strategy"]["type"] == "OnDelete"
    }

    fn has_token(&self, token: &str) -> bool {
        let annotations = &self.object["metadata"]["annotations"];
        annotations.get(format!("{SURGE_PREFIX}{token}")).is_some()
    }
}

fn controller_of(metadata: &Value) -> Option<(&str, &str)> {
    let mut owners = metadata["ownerReferences"].as_array()?.iter();
    let owner = owners.find(|owner| owner["controller"] == true)?;
    owner["kind"].as_str().zip(owner["name"].as_str())
}

fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

impl ClusterApi {
    pub(super) fn new(session: &Session) -> Self {
        Self(Arc::clone(&session.machines))
    }

    async fn resource(&self, plural: &str, namespace: &str) -> Result<Resource> {
        let found = patiently(|| self.0.resource(plural, namespace)).await?;
        found
            .ok_or_else(|| GroupError::Failed(format!("Cluster API is not installed; {ELSEWHERE}")))
    }

    async fn machine_of(&self, node: &Node) -> Result<(Key, Machine)> {
        let unowned = || GroupError::unsuitable(node, "no Machine owns it");
        let key = node.machine.clone().ok_or_else(unowned)?;
        let Some(machine) = patiently(|| self.0.of(&node.name, &key)).await? else {
            let why = format!("there is no Machine {key} that has it; {ELSEWHERE}");
            return Err(GroupError::unsuitable(node, why));
        };
        Ok((key, machine))
    }

    async fn read(&self, group: Option<&GroupRef>) -> Result<Owner> {
        let (plural, key) = match group {
            Some(GroupRef::MachineDeployment { key }) => ("machinedeployments", key),
            Some(GroupRef::MachineSet { key }) => ("machinesets", key),
            _ => return Err(GroupError::Failed("no MachineSet is on record".into())),
        };
        let resource = self.resource(plural, &key.namespace).await?;
        let object = patiently(|| self.0.client.get(&resource, &key.name)).await?;
        Ok(Owner {
            resource,
            name: key.name.to_string(),
            object,
        })
    }

    /// The group whose replicas careen may change.
    async fn group_of(&self, node: &Node) -> Result<(GroupRef, Owner)> {
        let (key, machine) = self.machine_of(node).await?;
        let Some(("MachineSet", name)) = controller_of(&machine.metadata) else {
            let why = "only a MachineSet's Machine can get its successor first; give --max-surge 0";
            return Err(GroupError::unsuitable(node, why));
        };
        let in_namespace = |name: &str| Key::new(&key.namespace, name);
        let mut group = GroupRef::MachineSet {
            key: in_namespace(name),
        };
        let mut owner = self.read(Some(&group)).await?;
        if let Some(("MachineDeployment", name)) = controller_of(&owner.object["metadata"]) {
            group = GroupRef::MachineDeployment {
                key: in_namespace(name),
            };
            owner = self.read(Some(&group)).await?;
        }
        if owner.object["metadata"]["labels"]
            .get(OF_A_TOPOLOGY)
            .is_some()
        {
            let why = format!(
                "its Cluster's topology would undo a change to {group}; give --max-surge 0"
            );
            return Err(GroupError::unsuitable(node, why));
        }
        // A MachineDeployment that shrinks chooses among its sets by age, and only then by the mark.
        let machines = self.machines_of(&owner).await?;
        let is_of_another_set =
            |it: &Value| controller_of(&it["metadata"]) != controller_of(&machine.metadata);
        if owner.updates_on_delete() || machines.iter().any(is_of_another_set) {
            let why = format!(
                "{group} is rolling out, or has the strategy OnDelete, and could shrink by another Machine; give --max-surge 0"
            );
            return Err(GroupError::unsuitable(node, why));
        }
        Ok((group, owner))
    }

    async fn machines_resource(&self, owner: &Owner) -> Result<Resource> {
        let namespace = owner.object["metadata"]["namespace"].as_str();
        self.resource("machines", namespace.unwrap_or_default())
            .await
    }

    /// Those that are not being deleted.
    async fn machines_of(&self, owner: &Owner) -> Result<Vec<Value>> {
        let selector = Selector::deserialize(&owner.object["spec"]["selector"]);
        let selector = selector.ok().filter(|it| !it.matches(&Labels::new()));
        let selector = selector
            .ok_or_else(|| GroupError::Failed(format!("{} has no selector", owner.name)))?;
        let resource = self.machines_resource(owner).await?;
        let selectors = Selectors::default().labels(selector.to_string());
        let mut machines: Vec<Value> =
            patiently(|| self.0.client.list(&resource, &selectors)).await?;
        machines.retain(|machine| machine["metadata"]["deletionTimestamp"].is_null());
        Ok(machines)
    }

    /// Adds or removes the replica of this token, unless that has been done.
    async fn set_extra_replica(&self, request: &MachineRequest, is_wanted: bool) -> Result<()> {
        loop {
            let owner = self.read(request.group.as_ref()).await?;
            if owner.has_token(&request.token) == is_wanted {
                return Ok(());
            }
            let replicas = owner
                .replicas()
                .saturating_add(if is_wanted { 1 } else { -1 })
                .max(0);
            let metadata = json!({
                "resourceVersion": owner.object["metadata"]["resourceVersion"],
                "annotations": { format!("{SURGE_PREFIX}{}", request.token): is_wanted.then_some("") },
            });
            let patch = json!({ "metadata": metadata, "spec": { "replicas": replicas } });
            let write = || {
                self.0
                    .client
                    .patch::<IgnoredAny>(&owner.resource, &owner.name, &patch)
            };
            match patiently(write).await {
                Err(error) if error.is_conflict() => {}
                result => return Ok(result.map(drop)?),
            }
        }
    }

    async fn shrink_by(
        &self,
        request: &MachineRequest,
        machines: &Resource,
        name: &str,
    ) -> Result<()> {
        let mark = json!({ "metadata": { "annotations": { DELETE_FIRST: "careen" } } });
        let marking = patiently(|| self.0.client.patch::<IgnoredAny>(machines, name, &mark));
        unless_gone(marking.await)?;
        self.set_extra_replica(request, false).await
    }

    async fn delete(&self, machines: &Resource, name: &str, uid: Option<&str>) -> Result<()> {
        let mut options = DeleteOptions::default();
        options.uid = uid.map(String::from);
        unless_gone(patiently(|| self.0.client.delete(machines, name, &options)).await)
    }

    async fn check_node(&self, node: &Node, proposal: &Proposal<'_>) -> Result<()> {
        let refuse = |why: String| Err(GroupError::unsuitable(node, why));
        let (key, machine) = self.machine_of(node).await?;
        if controller_of(&machine.metadata).is_none_or(|(kind, _)| kind == "Cluster") {
            return refuse(format!(
                "no MachineSet or control plane owns its Machine {key}, so none would follow it"
            ));
        }
        if self.is_paused(&key.namespace, &machine.metadata).await {
            return refuse(format!(
                "its Machine {key}, or the Cluster of that, is paused"
            ));
        }
        // In a roll that goes on, a member may be between two machines.
        if node.is_control_plane() && proposal.control_plane_size < 3 && !proposal.is_continued {
            return refuse("a control plane of fewer than 3 members cannot do without one".into());
        }
        if proposal.surges {
            let (_, owner) = self.group_of(node).await?;
            for (resource, name) in [
                (&owner.resource, &owner.name),
                (&machine.resource, &machine.name),
            ] {
                let nothing = json!({});
                patiently(|| self.0.client.patch_dry_run(resource, name, &nothing)).await?;
            }
        }
        let mut options = DeleteOptions::default();
        options.dry_run = true;
        patiently(|| {
            self.0
                .client
                .delete(&machine.resource, &machine.name, &options)
        })
        .await
        .or_else(|error| refuse(error.to_string()))
    }

    /// Without the right to read the Cluster, it is taken to be at work.
    async fn is_paused(&self, namespace: &str, machine: &Value) -> bool {
        let cluster = async {
            let clusters = self.resource("clusters", namespace).await.ok()?;
            let name = machine["labels"]["cluster.x-k8s.io/cluster-name"].as_str()?;
            self.0.client.get::<Value>(&clusters, name).await.ok()
        };
        machine["annotations"]
            .get("cluster.x-k8s.io/paused")
            .is_some()
            || cluster.await.is_some_and(|it| it["spec"]["paused"] == true)
    }
}

fn unless_gone<T>(result: careen_kube::Result<T>) -> Result<()> {
    match result {
        Err(error) if !error.is_not_found() => Err(error.into()),
        _ => Ok(()),
    }
}

fn report_of(machine: &Value) -> MachineReport {
    let status = &machine["status"];
    let text = |value: &Value| value.as_str().map(String::from);
    // v1beta2 has moved the message.
    let failure = text(&status["failureMessage"])
        .or(text(&status["deprecated"]["v1beta1"]["failureMessage"]));
    let name = name_of(machine);
    MachineReport {
        machine: Some(name.to_owned()),
        status: text(&status["phase"]).map(|phase| format!("Machine {name} is {phase}")),
        failure,
    }
}

#[async_trait(?Send)]
impl NodeGroup for ClusterApi {
    async fn check(&self, proposal: &Proposal) -> Result<()> {
        // A plan is given no management cluster.
        if proposal.intent == Intent::Plan {
            return Ok(());
        }
        let checks = Vec::from_iter(
            proposal
                .nodes
                .iter()
                .map(|node| self.check_node(node, proposal)),
        );
        futures::stream::iter(checks)
            .buffered(AT_ONCE)
            .try_collect()
            .await
    }

    async fn inspect(&self, node: &Node) -> Result<GroupReport> {
        let (group, owner) = self.group_of(node).await?;
        let machines = self.machines_of(&owner).await?;
        Ok(GroupReport {
            settings: GroupSettings {
                group,
                size: owner.replicas(),
                max_size: None,
                rebalances: false,
            },
            machines: machines.iter().map(|it| name_of(it).to_owned()).collect(),
        })
    }

    async fn provision(&self, _: &str, request: &MachineRequest) -> Result<MachineReport> {
        self.set_extra_replica(request, true).await?;
        Ok(MachineReport::default())
    }

    async fn find(&self, request: &MachineRequest) -> Result<MachineReport> {
        let owner = self.read(request.group.as_ref()).await?;
        if !owner.has_token(&request.token) {
            return Ok(MachineReport::default());
        }
        let mut machines = self.machines_of(&owner).await?;
        machines.retain(|it| !request.other_machines.contains(name_of(it)));
        let known = machines
            .iter()
            .find(|it| Some(name_of(it)) == request.machine.as_deref());
        Ok(known
            .or(machines.first())
            .map(report_of)
            .unwrap_or_default())
    }

    async fn take_back(&self, request: &MachineRequest, _: Option<&Node>) -> Result<()> {
        let machine = match &request.machine {
            Some(machine) => Some(machine.clone()),
            None => self.find(request).await?.machine,
        };
        let Some(machine) = machine else {
            return self.set_extra_replica(request, false).await;
        };
        let owner = self.read(request.group.as_ref()).await?;
        let machines = self.machines_resource(&owner).await?;
        self.shrink_by(request, &machines, &machine).await?;
        self.delete(&machines, &machine, None).await
    }

    async fn end_machine(&self, request: &MachineRequest, node: &Node) -> Result<()> {
        let (_, machine) = match self.machine_of(node).await {
            Ok(found) => found,
            // An earlier try has got through.
            Err(GroupError::Unsuitable { .. }) if request.group.is_some() => {
                return self.set_extra_replica(request, false).await;
            }
            Err(error) => return Err(error),
        };
        if request.group.is_some() {
            self.shrink_by(request, &machine.resource, &machine.name)
                .await?;
        }
        // A set that shrinks may prefer an unhealthy Machine even to a marked one.
        let uid = machine.metadata["uid"].as_str();
        self.delete(&machine.resource, &machine.name, uid).await
    }

    /// A token stays behind if its old node went by other means.
    async fn restore(&self, before: &GroupSettings) -> Result<i32> {
        let owner = self.read(Some(&before.group)).await?;
        let annotations = owner.object["metadata"]["annotations"].as_object();
        let keys = annotations.into_iter().flat_map(|it| it.keys());
        let left = keys.filter(|key| key.starts_with(SURGE_PREFIX));
        let removals = serde_json::Map::from_iter(left.map(|key| (key.clone(), Value::Null)));
        if removals.is_empty() {
            return Ok(owner.replicas());
        }
        let patch = json!({ "metadata": { "annotations": removals } });
        patiently(|| {
            self.0
                .client
                .patch::<IgnoredAny>(&owner.resource, &owner.name, &patch)
        })
        .await?;
        Ok(owner.replicas())
    }
}
