//! What the planner asks of the executor, and what the executor answers.

use std::{fmt, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde::Serialize;

use careen_model::{Key, Lease, Node, Pod, Reboot};

use crate::group_call::{GroupCall, GroupReport, MachineReport};

/// One request, or one command. It leaves the executor nothing to decide.
///
/// Every write is conditional on the version that the planner saw, so a step that was decided on
/// a stale cache fails instead of doing harm.
#[derive(Debug, Clone, PartialEq)]
pub enum Step {
    WriteNode {
        before: Arc<Node>,
        after: Box<Node>,
    },
    WritePod {
        before: Arc<Pod>,
        after: Arc<Pod>,
    },
    /// Creates the Lease if its version is empty.
    WriteLease(Box<Lease>),
    DeleteLease(Arc<Lease>),
    /// Marks a pod as not ready, which takes it out of its Services.
    MarkUnready(Arc<Pod>),
    /// Takes that mark back, without waiting for the kubelet to do so.
    MarkReady(Arc<Pod>),
    Evict(Arc<Pod>),
    /// Asks the server what has come of an eviction. Answered with [`Outcome::Done`] if the pod is
    /// terminating, [`Outcome::Stale`] if it has gone, and [`Outcome::Answer`] if it still runs.
    GetPod(Arc<Pod>),
    /// Whether the server has the version that the cache has, and so has not taken a write that was
    /// decided on it. Answered with [`Outcome::Answer`].
    IsCurrent(Cached),
    /// Creates the pod that reboots a node, which does nothing once the node has another boot ID.
    StartReboot {
        node: Arc<Node>,
        pod: Key,
        reboot: Reboot,
    },
    /// Deletes that pod, if it exists.
    EndReboot {
        node: String,
        pod: Key,
    },
    /// Removes the skip-remediation annotation from the Machine of a node that is not to come back.
    AllowRemediation {
        node: String,
        machine: Key,
    },
    /// Asks the server for a node's pods. Answered with [`Outcome::Pods`].
    ListPods {
        node: String,
    },
    /// Reads the Lease that a node's kubelet renews. Answered with [`Outcome::Heartbeat`].
    ReadHeartbeat {
        node: String,
    },
    /// Whether a node autoscaler is making room for this pod. Answered with [`Outcome::Answer`].
    AskAutoscaler(Arc<Pod>),
    /// Whether a Lease in the pod's namespace names it as its holder. Answered with [`Outcome::Answer`].
    FindLease(Arc<Pod>),
    Run {
        node: String,
        command: Command,
    },
    /// A failure is always [`Outcome::Failed`].
    AskGroup {
        /// The node that is to be replaced. For [`GroupCall::Restore`], it is the group's name.
        node: String,
        call: Box<GroupCall>,
    },
    /// Asks the server. Answered with [`Outcome::Answer`], which is false for a node that is gone.
    IsCordoned {
        node: String,
    },
    /// Answered with [`Outcome::Done`] for yes, [`Outcome::Veto`] or [`Outcome::Failed`].
    CallPlugin(PluginCall),
}

impl Step {
    /// False for a command, and for a call to a plugin or a node group.
    pub fn goes_to_the_api_server(&self) -> bool {
        !matches!(
            self,
            Self::Run { .. } | Self::CallPlugin(_) | Self::AskGroup { .. }
        )
    }

    /// The existing pod that the step is about.
    pub(crate) fn pod(&self) -> Option<&Arc<Pod>> {
        match self {
            Self::WritePod { before: pod, .. }
            | Self::MarkUnready(pod)
            | Self::MarkReady(pod)
            | Self::Evict(pod)
            | Self::GetPod(pod)
            | Self::AskAutoscaler(pod)
            | Self::FindLease(pod)
            | Self::IsCurrent(Cached::Pod(pod)) => Some(pod),
            _ => None,
        }
    }
}

/// An object that careen writes, as the cache has it.
#[derive(Debug, Clone, PartialEq)]
pub enum Cached {
    Node(Arc<Node>),
    Pod(Arc<Pod>),
    Lease { name: String, version: String },
}

impl Cached {
    /// What a conditional write was decided on.
    pub(crate) fn behind(write: &Step) -> Option<Self> {
        let lease = |lease: &Lease| Self::Lease {
            name: lease.name.clone(),
            version: lease.version.clone(),
        };
        match write {
            Step::WriteNode { before, .. } => Some(Self::Node(Arc::clone(before))),
            Step::WritePod { before, .. } => Some(Self::Pod(Arc::clone(before))),
            Step::WriteLease(written) => Some(lease(written)),
            Step::DeleteLease(deleted) => Some(lease(deleted)),
            _ => None,
        }
    }

    /// Empty for an object that does not exist.
    pub fn version(&self) -> &str {
        match self {
            Self::Node(node) => &node.version,
            Self::Pod(pod) => &pod.version,
            Self::Lease { version, .. } => version,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Command {
    GateBefore,
    Action,
    GateAfter,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct PluginCall {
    pub plugin: String,
    pub call: Call,
    /// The node on whose behalf it is made.
    pub node: String,
}

/// Named as in the protocol.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Call {
    IsSupported,
    IsHealthy,
    IsDrainOk,
    PreDrain,
    PostDrain,
}

impl Call {
    pub fn names_a_node(self) -> bool {
        !matches!(self, Self::IsSupported | Self::IsHealthy)
    }

    pub fn is_hook(self) -> bool {
        matches!(self, Self::PreDrain | Self::PostDrain)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Outcome {
    Done,
    Pods(Vec<Pod>),
    Answer(bool),
    /// When the kubelet last renewed its Lease, if it has one.
    Heartbeat(Option<Timestamp>),
    Group(Box<GroupReport>),
    Machine(MachineReport),
    /// The object has changed or gone since the planner saw it.
    Stale,
    /// The server is away or busy. A write may have happened all the same.
    Unavailable {
        detail: String,
        retry_after: Option<Duration>,
    },
    /// A PodDisruptionBudget said no.
    Pdb(String),
    /// An admission webhook said no, which means "not yet".
    Webhook(String),
    /// A plugin said no, perhaps with a reason.
    Veto(Option<String>),
    /// The user's gate failed.
    GateFailed {
        detail: String,
        last_line: Option<String>,
    },
    /// Any other refusal, or a command's failure.
    Failed(String),
}

impl Outcome {
    /// The answer to [`Step::GetPod`], from the pod with that UID.
    pub fn of_get_pod(pod: Option<&Pod>) -> Self {
        pod.map_or(Self::Stale, |pod| {
            if pod.deletion.is_some() {
                Self::Done
            } else {
                Self::Answer(true)
            }
        })
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::WriteNode { before, .. } => write!(f, "write node {}", before.name),
            Self::WritePod { before, .. } => write!(f, "write pod {}", before.key),
            Self::WriteLease(lease) => write!(f, "write Lease {}", lease.name),
            Self::DeleteLease(lease) => write!(f, "delete Lease {}", lease.name),
            Self::MarkUnready(pod) => write!(f, "mark pod {} unready", pod.key),
            Self::MarkReady(pod) => write!(f, "mark pod {} ready", pod.key),
            Self::StartReboot { pod, .. } => write!(f, "create pod {pod}"),
            Self::EndReboot { pod, .. } => write!(f, "delete pod {pod}"),
            Self::AllowRemediation { machine, .. } => {
                write!(f, "allow remediation of Machine {machine}")
            }
            Self::Evict(pod) => write!(f, "evict pod {}", pod.key),
            Self::GetPod(pod) | Self::IsCurrent(Cached::Pod(pod)) => {
                write!(f, "read pod {}", pod.key)
            }
            Self::IsCurrent(Cached::Node(node)) => write!(f, "read node {}", node.name),
            Self::IsCurrent(Cached::Lease { name, .. }) => write!(f, "read Lease {name}"),
            Self::ListPods { node } => write!(f, "list the pods of {node}"),
            Self::ReadHeartbeat { node } => write!(f, "read the Lease of node {node}"),
            Self::AskAutoscaler(pod) => write!(f, "read the Events of pod {}", pod.key),
            Self::FindLease(pod) => write!(f, "look for a Lease held by pod {}", pod.key),
            Self::Run { node, command } => write!(f, "run {command:?} for {node}"),
            Self::AskGroup { node, call } => write!(f, "{call} of {node}"),
            Self::IsCordoned { node } => write!(f, "read node {node}"),
            Self::CallPlugin(PluginCall { plugin, call, node }) => {
                write!(f, "call {call:?} of {plugin} for {node}")
            }
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Done => f.write_str("done"),
            Self::Pods(pods) => write!(f, "{} pods", pods.len()),
            Self::Answer(answer) => write!(f, "{answer}"),
            Self::Heartbeat(Some(renewed)) => write!(f, "renewed at {renewed}"),
            Self::Heartbeat(None) => f.write_str("no Lease"),
            Self::Group(report) => report.settings.group.fmt(f),
            Self::Machine(report) => f.write_str(report.machine.as_deref().unwrap_or("no machine")),
            Self::Stale => f.write_str("stale"),
            Self::Veto(reason) => f.write_str(reason.as_deref().unwrap_or("no")),
            Self::Unavailable { detail, .. }
            | Self::GateFailed { detail, .. }
            | Self::Pdb(detail)
            | Self::Webhook(detail)
            | Self::Failed(detail) => f.write_str(detail),
        }
    }
}
