//! What a step is about. Each subject has at most one request under way.

use careen_model::Uid;

use crate::{Cached, Command, GroupCall, Step};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Subject<'a> {
    /// Something about the node or the Lease of this name.
    Named(Topic, &'a str),
    OfPod(PodTopic, &'a Uid),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Topic {
    Node,
    Lease,
    PodList,
    Command(Command),
    Cordon,
    RebootPod,
    Remediation,
    Heartbeat,
    Plugins,
    Group,
    Provision,
    Successor,
    TakeBack,
    Outdated,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum PodTopic {
    Write,
    Readiness,
    Eviction,
    Leadership,
    Autoscaler,
}

impl PodTopic {
    pub(super) const COUNT: usize = Self::Autoscaler as usize + 1;
}

impl<'a> Subject<'a> {
    /// All calls to plugins share one subject, because they go one at a time.
    pub(crate) const PLUGINS: Self = Self::Named(Topic::Plugins, "");

    pub(crate) fn node(name: &'a str) -> Self {
        Self::Named(Topic::Node, name)
    }

    pub(crate) fn lease(name: &'a str) -> Self {
        Self::Named(Topic::Lease, name)
    }

    pub(crate) fn pod_list(node: &'a str) -> Self {
        Self::Named(Topic::PodList, node)
    }

    pub(crate) fn command(node: &'a str, command: Command) -> Self {
        Self::Named(Topic::Command(command), node)
    }

    pub(crate) fn cordon(node: &'a str) -> Self {
        Self::Named(Topic::Cordon, node)
    }

    pub(crate) fn reboot_pod(node: &'a str) -> Self {
        Self::Named(Topic::RebootPod, node)
    }

    pub(crate) fn remediation(node: &'a str) -> Self {
        Self::Named(Topic::Remediation, node)
    }

    pub(crate) fn heartbeat(node: &'a str) -> Self {
        Self::Named(Topic::Heartbeat, node)
    }

    pub(crate) fn group(name: &'a str) -> Self {
        Self::Named(Topic::Group, name)
    }

    pub(crate) fn provision(node: &'a str) -> Self {
        Self::Named(Topic::Provision, node)
    }

    pub(crate) fn successor(node: &'a str) -> Self {
        Self::Named(Topic::Successor, node)
    }

    pub(crate) fn take_back(node: &'a str) -> Self {
        Self::Named(Topic::TakeBack, node)
    }

    pub(crate) fn outdated(node: &'a str) -> Self {
        Self::Named(Topic::Outdated, node)
    }

    pub(crate) fn pod(uid: &'a Uid) -> Self {
        Self::OfPod(PodTopic::Write, uid)
    }

    pub(crate) fn readiness(uid: &'a Uid) -> Self {
        Self::OfPod(PodTopic::Readiness, uid)
    }

    pub(crate) fn eviction(uid: &'a Uid) -> Self {
        Self::OfPod(PodTopic::Eviction, uid)
    }

    pub(crate) fn autoscaler(uid: &'a Uid) -> Self {
        Self::OfPod(PodTopic::Autoscaler, uid)
    }

    pub(crate) fn leadership(uid: &'a Uid) -> Self {
        Self::OfPod(PodTopic::Leadership, uid)
    }

    pub(crate) fn of(step: &'a Step) -> Self {
        match step {
            Step::WriteNode { before, .. } => Self::node(&before.name),
            Step::WritePod { before, .. } => Self::pod(&before.uid),
            Step::WriteLease(lease) => Self::lease(&lease.name),
            Step::DeleteLease(lease) => Self::lease(&lease.name),
            Step::MarkUnready(pod) | Step::MarkReady(pod) => Self::readiness(&pod.uid),
            Step::Evict(pod) | Step::GetPod(pod) => Self::eviction(&pod.uid),
            Step::AskAutoscaler(pod) => Self::autoscaler(&pod.uid),
            Step::FindLease(pod) => Self::leadership(&pod.uid),
            Step::StartReboot { node, .. } => Self::reboot_pod(&node.name),
            Step::EndReboot { node, .. } => Self::reboot_pod(node),
            Step::AllowRemediation { node, .. } => Self::remediation(node),
            Step::ReadHeartbeat { node } => Self::heartbeat(node),
            Step::ListPods { node } => Self::pod_list(node),
            Step::Run { node, command } => Self::command(node, *command),
            Step::AskGroup { node, call } => match **call {
                GroupCall::Inspect(_) | GroupCall::Restore(_) => Self::group(node),
                GroupCall::Provision(_) => Self::provision(node),
                GroupCall::Find(_) => Self::successor(node),
                GroupCall::TakeBack { .. } => Self::take_back(node),
                GroupCall::EndMachine { .. } => Self::command(node, Command::Action),
                GroupCall::IsOutdated(_) => Self::outdated(node),
            },
            Step::IsCordoned { node } => Self::cordon(node),
            Step::CallPlugin(_) => Self::PLUGINS,
            Step::IsCurrent(Cached::Node(node)) => Self::node(&node.name),
            Step::IsCurrent(Cached::Pod(pod)) => Self::pod(&pod.uid),
            Step::IsCurrent(Cached::Lease { name, .. }) => Self::lease(name),
        }
    }
}
