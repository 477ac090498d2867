//! `status`: what the records in the cluster say.

use careen_kube::{Resource, Selectors};
use careen_model::{
    ClusterState, DETACHED_LABEL, Ending, Key, Lease, Limit, Node, Phase, Pod, RollRecord,
    SuccessorPhase, Waiting,
};
use careen_planner::Cause;
use jiff::Timestamp;
use serde::Serialize;

use crate::{
    APPLY_LABEL, APPLY_PREFIX, Error, Result, Session, Update, holder, rights::Access,
    view::our_leases,
};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub rolls: Vec<RollStatus>,
    /// The nodes that a roll has left cordoned, though it is over.
    #[serde(rename = "closedNodes")]
    pub cordoned_nodes: Vec<NodeStatus>,
    /// The nodes that `careen drain` has cordoned.
    pub drains: Vec<DrainStatus>,
    pub detached_pods: Vec<DetachedPod>,
    #[serde(rename = "owed")]
    pub pending_post_drains: Vec<PostDrainStatus>,
}

#[derive(Debug, Serialize)]
pub struct DrainStatus {
    pub node: String,
    pub user: Option<String>,
    pub host: String,
    pub reason: Option<String>,
    pub since: Timestamp,
}

impl DrainStatus {
    fn of(node: &Node) -> Option<Self> {
        let record = node.current_drain()?.clone();
        Some(Self {
            node: node.name.clone(),
            user: record.user,
            host: record.host,
            reason: record.reason,
            since: record.since,
        })
    }
}

/// A PostDrain that a plugin has yet to get.
#[derive(Debug, Serialize)]
pub struct PostDrainStatus {
    pub node: String,
    pub plugin: String,
    /// `None` for a drain.
    pub roll: Option<String>,
    pub since: Timestamp,
    /// False while the node is still out.
    pub due: bool,
    pub failure: Option<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RollStatus {
    pub name: String,
    pub selection: String,
    pub state: RollState,
    pub paused: bool,
    pub holder: Option<String>,
    /// The holder's process ID, while the state is [`RollState::Stopped`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stopped_pid: Option<i32>,
    pub started: Timestamp,
    pub max_unavailable: Limit,
    pub total: usize,
    pub done: usize,
    /// Those that are out.
    pub nodes: Vec<NodeStatus>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub successors: Vec<SuccessorStatus>,
    pub waiting: Vec<Waiting>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum RollState {
    Running,
    Aborting,
    /// Its process is on this machine, and is stopped, as by Ctrl-Z.
    Stopped,
    /// Its process died without a word.
    Orphaned,
    #[serde(untagged)]
    Ended(Ending),
}

#[derive(Debug, Serialize)]
pub struct NodeStatus {
    pub name: String,
    pub roll: String,
    pub phase: Phase,
    pub since: Timestamp,
    pub failure: Option<String>,
}

/// An extra machine.
#[derive(Debug, Serialize)]
pub struct SuccessorStatus {
    pub replaces: String,
    pub phase: SuccessorPhase,
    pub since: Timestamp,
    pub machine: Option<String>,
    pub node: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct DetachedPod {
    pub pod: Key,
    pub node: Option<String>,
    pub holder: String,
    pub since: Timestamp,
    /// Its holder is gone, so the next run or `abort` reattaches it.
    pub expired: bool,
}

impl Session {
    pub async fn status(&self, name: Option<&str>) -> Result<Status> {
        Access::open(&self.client).await?;
        // The lists of a large cluster can outlast a Lease, so expiry is judged as of their start.
        let now = self.client.now();
        let mut cluster = self.read_records().await?;
        match self
            .list::<Pod>(
                &Resource::PODS,
                &Selectors::default().labels(DETACHED_LABEL),
            )
            .await
        {
            Err(Error::Kube(error)) if error.is_forbidden() => {
                (self.observer)(Update::Notice(
                    "for lack of rights, careen cannot look for detached pods",
                ));
            }
            pods => pods?.into_iter().for_each(|pod| cluster.insert(pod)),
        }
        let mut rolls = Vec::new();
        for (roll, lease) in cluster
            .leases()
            .filter_map(|lease| Some((lease.roll_name()?, lease)))
        {
            match lease.readable_roll() {
                _ if name.is_some_and(|name| name != roll) => {}
                Ok(record) => rolls.push(self.roll_status(&cluster, roll, lease, record, now)),
                Err(halt) => (self.observer)(Update::Notice(&halt.to_string())),
            }
        }
        if name.is_some() && rolls.is_empty() {
            return Err(Error::NoRoll {
                name: name.map(String::from),
                namespace: self.state_namespace.clone(),
            });
        }
        let is_left = |node: &NodeStatus| {
            node.phase == Phase::Abandoned || cluster.roll_lease(&node.roll).is_none()
        };
        let detached = cluster.surged_pods().filter_map(|pod| {
            let record = pod.surge_record()?;
            let expired = record.expires <= now || holder::is_dead(&record.holder);
            Some(DetachedPod {
                pod: pod.key.clone(),
                node: pod.node.as_ref().map(String::from),
                holder: record.holder.to_string(),
                since: record.since,
                expired,
            })
        });
        if let Err(halt) = cluster.check_pending_post_drains() {
            (self.observer)(Update::Notice(&halt.to_string()));
        }
        let pending = cluster
            .pending_post_drains()
            .iter()
            .map(|call| PostDrainStatus {
                node: call.node.clone(),
                plugin: call.plugin.clone(),
                roll: call.roll().map(String::from),
                since: call.since,
                due: call.is_due(&cluster),
                failure: call.failure.clone(),
            });
        Ok(Status {
            rolls,
            pending_post_drains: pending.collect(),
            cordoned_nodes: self.nodes_out(&cluster).filter(is_left).collect(),
            drains: cluster
                .nodes()
                .filter_map(|node| DrainStatus::of(node))
                .collect(),
            detached_pods: detached.collect(),
        })
    }

    /// The rolls that have a Lease.
    pub async fn roll_names(&self) -> Result<Vec<String>> {
        Ok(self
            .read_leases()
            .await?
            .leases()
            .filter_map(|lease| Some(lease.roll_name()?.to_owned()))
            .collect())
    }

    pub(crate) async fn read_leases(&self) -> Result<ClusterState> {
        let mut cluster = ClusterState::default();
        self.list::<Lease>(&self.leases(), &our_leases())
            .await?
            .into_iter()
            .for_each(|lease| cluster.insert(lease));
        Ok(cluster)
    }

    /// The Leases and the nodes.
    pub(crate) async fn read_records(&self) -> Result<ClusterState> {
        let mut cluster = self.read_leases().await?;
        let nodes: Vec<Node> = self.list(&Resource::NODES, &Selectors::default()).await?;
        nodes.into_iter().for_each(|node| cluster.insert(node));
        Ok(cluster)
    }

    fn nodes_out(&self, cluster: &ClusterState) -> impl Iterator<Item = NodeStatus> {
        cluster.nodes().filter_map(|node| {
            let record = node
                .record
                .get()
                .filter(|record| record.roll.namespace == self.state_namespace)?;
            let roll = record.roll.name.clone();
            let failure = record.failure.clone();
            Some(NodeStatus {
                name: node.name.clone(),
                roll,
                phase: record.phase,
                since: record.since,
                failure,
            })
        })
    }

    pub(crate) fn roll_status(
        &self,
        cluster: &ClusterState,
        name: &str,
        lease: &Lease,
        record: &RollRecord,
        now: Timestamp,
    ) -> RollStatus {
        let is_alive = lease.is_fresh(now) && !lease.holder.as_deref().is_some_and(holder::is_dead);
        let stopped_pid = match (&lease.holder, record.outcome) {
            (Some(name), None) => holder::stopped_process(name),
            _ => None,
        };
        let state = match record.outcome {
            Some(ending) => RollState::Ended(ending),
            None if stopped_pid.is_some() => RollState::Stopped,
            None if !is_alive => RollState::Orphaned,
            None if record.abort => RollState::Aborting,
            None => RollState::Running,
        };
        // A node that an apply has removed leaves no mark.
        let labelled = cluster
            .nodes()
            .filter(|node| {
                node.labels
                    .get(APPLY_LABEL)
                    .is_some_and(|roll| roll == name)
            })
            .count();
        let removed = if name.starts_with(APPLY_PREFIX) {
            record.nodes.saturating_sub(labelled)
        } else {
            0
        };
        // The holder publishes its blockers only every few seconds, so some may have cleared.
        let pause = Cause::Paused {
            roll: name.to_owned(),
        }
        .to_string();
        let is_current = |waiting: &&Waiting| {
            let is_done = |node: &String| match cluster.node(node) {
                Some(node) => node.is_done_in(name, record),
                None => removed > 0,
            };
            !waiting.node.as_ref().is_some_and(is_done)
                && (record.paused || waiting.message != pause)
        };
        let table = cluster.slot_table().get();
        let successors = table.into_iter().flat_map(|it| it.successors_of(name));
        let successors = successors.map(|(node, successor)| SuccessorStatus {
            replaces: node.clone(),
            phase: successor.phase,
            since: successor.since,
            machine: successor.machine.clone(),
            node: successor.node.clone(),
        });
        RollStatus {
            successors: successors.collect(),
            name: name.to_owned(),
            selection: record.selection.clone(),
            state,
            paused: record.paused,
            holder: lease.holder.clone(),
            stopped_pid,
            started: record.started,
            max_unavailable: record.max_unavailable,
            total: record.nodes,
            done: removed
                + cluster
                    .nodes()
                    .filter(|node| node.is_done_in(name, record))
                    .count(),
            nodes: self
                .nodes_out(cluster)
                .filter(|node| node.roll == name && node.phase != Phase::Abandoned)
                .collect(),
            waiting: record.waiting.iter().filter(is_current).cloned().collect(),
        }
    }
}
