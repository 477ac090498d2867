//! Answers the planner's calls for the nodes of Auto Scaling groups.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    time::Duration,
};

use async_trait::async_trait;
use aws_sdk_autoscaling::types::{Instance, LifecycleState};
use careen_model::{GroupRef, GroupSettings, MaxSize, Node, between};
use careen_planner::{GroupReport, MachineReport, MachineRequest};
use jiff::Timestamp;
use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};

use super::{
    api::{Api, Termination},
    group::{Group, MANAGED_BY_EKS, REBALANCING, id_of, is_live},
    instance::InstanceRef,
};
use crate::node_group::{GroupError, Intent, NodeGroup, Proposal, Result};

/// For this long, a client token is relied on to prevent a second launch.
const TOKEN_LIFETIME: Duration = Duration::from_secs(60 * 60);
/// For this long after a launch, the group's list may lack the instance.
const LONGEST_LAG: Duration = Duration::from_secs(2 * 60);
/// How long a group may take to launch the instances that others have asked it for.
const LONGEST_SHORTAGE: Duration = Duration::from_secs(5 * 60);

#[derive(Default)]
pub(in crate::groups) struct AutoScaling {
    /// By region.
    apis: Mutex<BTreeMap<String, Api>>,
    /// A desired capacity is read and then written. No other change of ours may come in between.
    resizing: Mutex<()>,
}

/// A group, and those of some nodes that are in it.
struct Members<'n> {
    api: Api,
    region: String,
    group: Group,
    nodes: Vec<&'n Node>,
}

fn instance_of(node: &Node) -> Result<InstanceRef<'_>> {
    InstanceRef::parse(&node.provider_id).ok_or_else(|| {
        GroupError::unsuitable(node, "its provider ID names no EC2 instance and zone")
    })
}

fn zone_of(request: &MachineRequest) -> &str {
    InstanceRef::parse(&request.profile.provider_id).map_or("", |it| it.zone)
}

fn in_no_group(node: &Node) -> GroupError {
    let why = "its instance is in no Auto Scaling group of this account; other nodes need --provision and --exec";
    GroupError::unsuitable(node, why)
}

fn report_of(instance: &Instance) -> MachineReport {
    let state = instance
        .lifecycle_state()
        .filter(|it| **it != LifecycleState::InService);
    MachineReport {
        machine: Some(id_of(instance).to_owned()),
        status: state.map(|state| format!("{} is {}", id_of(instance), state.as_str())),
        failure: None,
    }
}

/// A group replaces an instance that fails its health checks, so the successor may be another by now.
fn successor_in<'g>(group: &'g Group, request: &MachineRequest) -> Option<&'g Instance> {
    let known = request.machine.as_ref().and_then(|id| group.instance(id));
    let known = known.filter(|it| is_live(it));
    known.or_else(|| group.new_instance(zone_of(request), &request.other_machines))
}

fn age_of(request: &MachineRequest) -> Duration {
    between(request.since, Timestamp::now())
}

/// In a group of one zone, only a shortage shows that a request has got through. So there must be none before it.
async fn once_complete(api: &Api, mut group: Group) -> Result<Group> {
    let start = Instant::now();
    while !group.has_several_zones() && group.is_short() {
        let failure = api
            .last_failure(group.name(), Timestamp::UNIX_EPOCH)
            .await?;
        if failure.is_some() || start.elapsed() > LONGEST_SHORTAGE {
            let why = failure.unwrap_or("it launches none".into());
            return Err(GroupError::Failed(format!(
                "{} lacks instances already: {why}",
                group.name()
            )));
        }
        sleep(Duration::from_secs(2)).await;
        group = api.group(group.name()).await?;
    }
    Ok(group)
}

impl AutoScaling {
    async fn api(&self, region: &str) -> Api {
        match self.apis.lock().await.entry(region.to_owned()) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(free) => free.insert(Api::connect(region).await).clone(),
        }
    }

    async fn read(&self, group: Option<&GroupRef>) -> Result<(Api, Group)> {
        let Some(GroupRef::AutoScalingGroup { region, name }) = group else {
            return Err(GroupError::Failed(
                "no Auto Scaling group is on record".into(),
            ));
        };
        let api = self.api(region).await;
        let group = api.group(name).await?;
        Ok((api, group))
    }

    /// It leaves out the nodes that are in no group.
    async fn groups_of<'n>(&self, nodes: &[&'n Node]) -> Result<Vec<Members<'n>>> {
        let mut by_region: BTreeMap<&str, Vec<(&str, &Node)>> = BTreeMap::new();
        for node in nodes {
            if let Some(instance) = InstanceRef::parse(&node.provider_id) {
                by_region
                    .entry(instance.region())
                    .or_default()
                    .push((instance.id, node));
            }
        }
        let mut all = Vec::new();
        for (region, nodes) in by_region {
            let api = self.api(region).await;
            let ids: Vec<&str> = nodes.iter().map(|(id, _)| *id).collect();
            let names = api.groups_of(&ids).await?;
            let mut by_group: BTreeMap<&String, Vec<&Node>> = BTreeMap::new();
            for (id, node) in nodes {
                if let Some(name) = names.get(id) {
                    by_group.entry(name).or_default().push(node);
                }
            }
            for (name, nodes) in by_group {
                all.push(Members {
                    api: api.clone(),
                    region: region.to_owned(),
                    group: api.group(name).await?,
                    nodes,
                });
            }
        }
        Ok(all)
    }

    /// Returns false if the instance had left its group already. A group's lists lag behind a
    /// launch, so only a refusal of the request itself is taken to mean that.
    async fn terminate(
        &self,
        api: &Api,
        group: &Group,
        id: &str,
        how: Termination,
    ) -> Result<bool> {
        if group.instance(id).is_some_and(|it| !is_live(it)) {
            return Ok(false);
        }
        let Err(refusal) = api.terminate(id, how).await else {
            return Ok(true);
        };
        let group = api.group(group.name()).await?;
        if refusal.is_invalid() && !group.instance(id).is_some_and(is_live) {
            return Ok(false);
        }
        Err(refusal.into())
    }
}

#[async_trait(?Send)]
impl NodeGroup for AutoScaling {
    async fn check(&self, proposal: &Proposal) -> Result<()> {
        for node in &proposal.nodes {
            if node.labels.contains_key("eks.amazonaws.com/nodegroup") {
                return Err(GroupError::unsuitable(node, MANAGED_BY_EKS));
            }
            instance_of(node)?;
        }
        let groups = self.groups_of(&proposal.nodes).await?;
        let is_in_a_group = |node: &Node| {
            groups
                .iter()
                .any(|it| it.group.instance(node.machine_name()).is_some())
        };
        if let Some(node) = proposal.nodes.iter().find(|node| !is_in_a_group(node)) {
            return Err(in_no_group(node));
        }
        for Members {
            api, group, nodes, ..
        } in &groups
        {
            let to_surge = || group.obstacle_to_surge().filter(|_| proposal.surges);
            if let Some((why, node)) = group.obstacle().or_else(to_surge).zip(nodes.first()) {
                return Err(GroupError::unsuitable(node, why));
            }
            if proposal.intent == Intent::Roll {
                api.try_right_to_terminate(group.name()).await?;
                if proposal.surges {
                    api.try_rights_to_surge(group).await?;
                }
            }
        }
        Ok(())
    }

    async fn outdated(&self, nodes: &[&Node]) -> Result<BTreeMap<String, bool>> {
        let mut verdicts = BTreeMap::new();
        for Members {
            api, group, nodes, ..
        } in self.groups_of(nodes).await?
        {
            let mut numbers = BTreeMap::new();
            for node in nodes {
                let Some(instance) = group.instance(node.machine_name()) else {
                    continue;
                };
                let Some(wanted) = group.template_for(instance) else {
                    let wanted = group.0.launch_configuration_name();
                    verdicts.insert(
                        node.name.clone(),
                        instance.launch_configuration_name() != wanted,
                    );
                    continue;
                };
                let id = wanted.launch_template_id().unwrap_or_default();
                let version = wanted.version().unwrap_or("$Default");
                let number = match numbers.entry((id, version)) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(free) => free.insert(api.version_number(id, version).await?),
                };
                let is_current = instance.launch_template().is_some_and(|own| {
                    own.launch_template_id() == Some(id) && own.version() == Some(number)
                });
                verdicts.insert(node.name.clone(), !is_current);
            }
        }
        Ok(verdicts)
    }

    async fn inspect(&self, node: &Node) -> Result<GroupReport> {
        let found = self.groups_of(&[node]).await?.pop();
        let Members {
            api, region, group, ..
        } = found.ok_or_else(|| in_no_group(node))?;
        if let Some(why) = group.obstacle().or_else(|| group.obstacle_to_surge()) {
            return Err(GroupError::unsuitable(node, why));
        }
        let group = once_complete(&api, group).await?;
        Ok(GroupReport {
            settings: GroupSettings {
                group: GroupRef::AutoScalingGroup {
                    region,
                    name: group.name().to_owned(),
                },
                size: group.desired(),
                max_size: Some(MaxSize {
                    own: group.max_size(),
                    raised_to: group.max_size().saturating_add(1),
                }),
                rebalances: group.rebalances(),
            },
            machines: group
                .live_instances()
                .map(|it| id_of(it).to_owned())
                .collect(),
        })
    }

    async fn provision(&self, _: &str, request: &MachineRequest) -> Result<MachineReport> {
        let _alone = self.resizing.lock().await;
        let (api, group) = self.read(request.group.as_ref()).await?;
        // An earlier try may have got through.
        if let Some(instance) = successor_in(&group, request) {
            // Only the token tells its instance from one that an autoscaler has asked for.
            if group.has_several_zones()
                && age_of(request) < TOKEN_LIFETIME
                && let Ok(report) = api
                    .launch(group.name(), zone_of(request), &request.token)
                    .await
            {
                return Ok(report);
            }
            return Ok(report_of(instance));
        }
        if !group.has_several_zones() && group.is_short() {
            return Ok(MachineReport::default());
        }

        let desired = group.desired().saturating_add(1);
        if group.rebalances() {
            api.suspend_rebalancing(group.name()).await?;
        }
        if desired > group.max_size() {
            api.set_max_size(group.name(), desired).await?;
        }
        if group.has_several_zones() {
            return Ok(api
                .launch(group.name(), zone_of(request), &request.token)
                .await?);
        }
        api.set_desired_capacity(group.name(), desired).await?;
        Ok(MachineReport::default())
    }

    async fn find(&self, request: &MachineRequest) -> Result<MachineReport> {
        let (api, group) = self.read(request.group.as_ref()).await?;
        let is_unlisted = |id: &String| group.instance(id).is_none();
        if request.machine.as_ref().is_some_and(is_unlisted) && age_of(request) < LONGEST_LAG {
            return Ok(MachineReport::default());
        }
        if let Some(instance) = successor_in(&group, request) {
            return Ok(report_of(instance));
        }
        Ok(MachineReport {
            machine: None,
            status: Some(format!("{} has launched no instance yet", group.name())),
            failure: api.last_failure(group.name(), request.since).await?,
        })
    }

    async fn take_back(&self, request: &MachineRequest, _: Option<&Node>) -> Result<()> {
        let _alone = self.resizing.lock().await;
        let (api, group) = self.read(request.group.as_ref()).await?;
        let unjoined = || {
            group
                .new_instance(zone_of(request), &request.other_machines)
                .map(id_of)
        };
        if let Some(id) = request.machine.as_deref().or_else(unjoined)
            && self
                .terminate(&api, &group, id, Termination::TakeBack)
                .await?
        {
            return Ok(());
        }
        // A lower capacity would otherwise make the group end an instance of its own choice.
        let group = api.group(group.name()).await?;
        let has_asked_for_capacity = request.machine.is_some() || !group.has_several_zones();
        if has_asked_for_capacity && group.is_short() {
            api.set_desired_capacity(group.name(), group.desired() - 1)
                .await?;
        }
        Ok(())
    }

    async fn end_machine(&self, request: &MachineRequest, node: &Node) -> Result<()> {
        let _alone = self.resizing.lock().await;
        let id = instance_of(node)?.id;
        // An instance that an earlier try has ended is in no group any more.
        if let Some(Members { api, group, .. }) = self.groups_of(&[node]).await?.pop() {
            let how = match request.group {
                Some(_) => Termination::Shrink,
                None => Termination::Replace,
            };
            self.terminate(&api, &group, id, how).await?;
        }
        Ok(())
    }

    async fn restore(&self, before: &GroupSettings) -> Result<i32> {
        let _alone = self.resizing.lock().await;
        let (api, group) = self.read(Some(&before.group)).await?;
        if let Some(max_size) = before.max_size.and_then(|it| group.max_size_to_restore(it)) {
            api.set_max_size(group.name(), max_size).await?;
        }
        if before.rebalances && group.is_suspended(REBALANCING) {
            api.resume_rebalancing(group.name()).await?;
        }
        Ok(group.desired())
    }
}
