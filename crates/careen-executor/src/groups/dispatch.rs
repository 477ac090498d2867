//! Finds the kind of group that a node or a request belongs to, and has it answer.

use std::collections::BTreeSet;

use careen_model::{Action, ClusterState, GroupRef, Node, Provisioner, RollSpec};
use careen_planner::{GroupCall, MachineRequest, Outcome};

use super::{cluster_api::ClusterApi, commands::UserCommands, outdated::has_older_kubelet};
use crate::{
    Commands, Error, Session, Update,
    node_group::{GroupError, Intent, NodeGroup, Proposal, Result},
};

pub(crate) struct NodeGroups {
    session: Session,
    cluster_api: ClusterApi,
    #[cfg(feature = "aws")]
    aws: super::aws::AutoScaling,
    commands: UserCommands,
    /// The user's commands replace every node, whatever group it is in.
    prefers_commands: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    ClusterApi,
    AutoScaling,
    Commands,
}

impl NodeGroups {
    pub(crate) fn new(session: &Session) -> Self {
        Self {
            session: session.clone(),
            cluster_api: ClusterApi::new(session),
            #[cfg(feature = "aws")]
            aws: super::aws::AutoScaling::default(),
            commands: UserCommands::new(session, Commands::default()),
            prefers_commands: false,
        }
    }

    pub(crate) fn use_commands(&mut self, commands: Commands) {
        self.use_commands_to_take_back(commands);
        self.prefers_commands = true;
    }

    pub(crate) fn use_commands_to_take_back(&mut self, commands: Commands) {
        self.commands = UserCommands::new(&self.session, commands);
    }

    fn of_kind(&self, kind: Kind) -> Result<&dyn NodeGroup> {
        match kind {
            Kind::ClusterApi => Ok(&self.cluster_api),
            Kind::Commands => Ok(&self.commands),
            #[cfg(feature = "aws")]
            Kind::AutoScaling => Ok(&self.aws),
            #[cfg(not(feature = "aws"))]
            Kind::AutoScaling => Err(GroupError::Failed(
                "this careen was built without the feature aws".into(),
            )),
        }
    }

    fn of_group(&self, group: Option<&GroupRef>) -> Result<&dyn NodeGroup> {
        self.of_kind(match group {
            Some(GroupRef::AutoScalingGroup { .. }) => Kind::AutoScaling,
            Some(GroupRef::MachineDeployment { .. } | GroupRef::MachineSet { .. }) => {
                Kind::ClusterApi
            }
            None => Kind::Commands,
        })
    }

    fn of_node(&self, node: &Node) -> Result<&dyn NodeGroup> {
        if self.prefers_commands {
            return Ok(&self.commands);
        }
        self.of_kind(kind_of(node)?)
    }

    /// With `own`, that group answers whatever the node is in.
    pub(crate) async fn answer(
        &self,
        name: &str,
        call: &GroupCall,
        own: Option<&dyn NodeGroup>,
    ) -> Outcome {
        let answer = self.try_to_answer(name, call, own).await;
        answer.unwrap_or_else(|error| Outcome::Failed(error.to_string()))
    }

    async fn try_to_answer(
        &self,
        name: &str,
        call: &GroupCall,
        own: Option<&dyn NodeGroup>,
    ) -> Result<Outcome> {
        let of_request = |request: &MachineRequest| {
            own.map_or_else(|| self.of_group(request.group.as_ref()), Ok)
        };
        match call {
            GroupCall::Inspect(node) => {
                let report = self.of_node(node)?.inspect(node).await?;
                return Ok(Outcome::Group(Box::new(report)));
            }
            GroupCall::Provision(request) => {
                let group = of_request(request)?;
                return group.provision(name, request).await.map(Outcome::Machine);
            }
            GroupCall::Find(request) => {
                let group = of_request(request)?;
                return group.find(request).await.map(Outcome::Machine);
            }
            GroupCall::IsOutdated(node) => {
                let outdated = self.outdated(&[node], self.prefers_commands).await?;
                return Ok(Outcome::Answer(!outdated.is_empty()));
            }
            GroupCall::TakeBack { request, node } => {
                let group = of_request(request)?;
                match group.take_back(request, node.as_deref()).await {
                    Err(GroupError::Busy) => return Ok(Outcome::Answer(false)),
                    result => result?,
                }
            }
            GroupCall::EndMachine { request, node } => {
                let group = if own.is_some() || request.group.is_some() {
                    of_request(request)?
                } else {
                    self.of_node(node)?
                };
                group.end_machine(request, node).await?;
            }
            GroupCall::Restore(before) => {
                let size = self.of_group(Some(&before.group))?.restore(before).await?;
                if size != before.size {
                    let text = format!(
                        "the size of {} is {size}, and was {}; an autoscaler may have changed it, or it has replaced a lost node itself",
                        before.group, before.size
                    );
                    (self.session.observer)(Update::Notice(&text));
                }
            }
        }
        Ok(Outcome::Done)
    }

    /// The names of those that are outdated. With `by_kubelet` no group is asked.
    async fn outdated(&self, nodes: &[&Node], by_kubelet: bool) -> Result<BTreeSet<String>> {
        let mut verdicts = std::collections::BTreeMap::new();
        for kind in [Kind::ClusterApi, Kind::AutoScaling] {
            let mut of_kind = nodes.to_vec();
            of_kind.retain(|node| !by_kubelet && kind_of(node).is_ok_and(|it| it == kind));
            if !of_kind.is_empty() {
                verdicts.extend(self.of_kind(kind)?.outdated(&of_kind).await?);
            }
        }
        let client = &self.session.client;
        let server = careen_kube::patiently(|| client.server_version()).await?;
        let is_outdated = |node: &&&Node| match verdicts.get(&node.name) {
            Some(verdict) => *verdict,
            None => has_older_kubelet(node, &server),
        };
        let outdated = nodes.iter().filter(is_outdated);
        Ok(outdated.map(|node| node.name.clone()).collect())
    }

    /// Fits the spec to the cluster, and checks that its nodes can be replaced.
    pub(crate) async fn prepare(
        &self,
        cluster: &ClusterState,
        spec: &mut RollSpec,
        intent: Intent,
    ) -> crate::Result<()> {
        let by_groups = spec.action == Action::Replace(Provisioner::NodeGroup);
        let mut outdated = BTreeSet::new();
        if spec.replace.outdated {
            let covered = cluster.nodes().filter(|node| spec.covers(node));
            let covered: Vec<&Node> = covered.map(|node| &**node).collect();
            outdated = self.outdated(&covered, !by_groups).await?;
        }
        spec.fit_to(cluster, &outdated, self.session.client.now());
        if !by_groups {
            return Ok(());
        }
        match self.check(cluster, spec, intent).await {
            Err(error) if intent == Intent::Plan => {
                (self.session.observer)(Update::Notice(&format!(
                    "the roll would not begin: {error}"
                )));
                Ok(())
            }
            result => Ok(result?),
        }
    }

    async fn check(&self, cluster: &ClusterState, spec: &RollSpec, intent: Intent) -> Result<()> {
        // A roll that goes on has machines that are half gone, and others that are half made.
        let earlier = spec.check_records(cluster).ok().flatten();
        let is_untouched = |node: &Node| {
            node.record.get().is_none()
                && earlier.is_none_or(|roll| {
                    node.created <= roll.newest_node && !node.is_done_in(&spec.roll.name, roll)
                })
        };
        let nodes = cluster.nodes().map(|node| &**node);
        let nodes: Vec<&Node> = nodes
            .filter(|node| spec.wants(node) && node.ready && is_untouched(node))
            .collect();
        let Some(first) = nodes.first() else {
            return Ok(());
        };
        let kind = kind_of(first)?;
        for node in &nodes {
            if kind_of(node)? != kind {
                let why = format!(
                    "it is in another kind of group than {}; roll them apart",
                    first.name
                );
                return Err(GroupError::unsuitable(node, why));
            }
        }
        let proposal = Proposal {
            nodes,
            intent,
            surges: spec.surge_limit().is_some(),
            control_plane_size: cluster.nodes().filter(|it| it.is_control_plane()).count(),
            is_continued: earlier.is_some(),
        };
        self.of_kind(kind)?.check(&proposal).await
    }
}

fn kind_of(node: &Node) -> Result<Kind> {
    if node.machine.is_some() {
        Ok(Kind::ClusterApi)
    } else if node.is_karpenters() {
        let why = "Karpenter owns it, and replaces it once its NodePool or node class has changed; `careen guard` keeps the apps up meanwhile";
        Err(GroupError::unsuitable(node, why))
    } else if node.is_on_aws() {
        Ok(Kind::AutoScaling)
    } else {
        let why =
            "no Machine owns it, and it is not on AWS; other nodes need --provision and --exec";
        Err(GroupError::unsuitable(node, why))
    }
}

impl From<GroupError> for Error {
    fn from(error: GroupError) -> Self {
        match error {
            GroupError::Unsuitable { node, why } => Self::CannotReplace { node, why },
            GroupError::Kube(error) => Self::Kube(error),
            GroupError::Failed(_) | GroupError::Unsupported | GroupError::Busy => {
                Self::NodeGroup(error.to_string())
            }
        }
    }
}

impl Session {
    /// The names of those that differ from what their group would start now.
    pub async fn outdated_nodes(&self, nodes: &[&Node]) -> crate::Result<BTreeSet<String>> {
        Ok(NodeGroups::new(self).outdated(nodes, false).await?)
    }
}
