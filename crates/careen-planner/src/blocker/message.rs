//! How a blocker reads to a person.

use std::fmt;

use careen_model::describe_holder;

use super::cause::{Cause, Unready};
use crate::PluginCall;

impl fmt::Display for Unready {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is not ready", self.pod.name)?;
        if let Some(reason) = &self.reason {
            write!(f, " ({reason})")?;
        }
        Ok(())
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unmanaged { pod } => {
                write!(f, "{pod} has no controller, so nothing would replace it")
            }
            Self::EmptyDir { pod, volumes, .. } => write!(
                f,
                "{pod} would lose the data in its emptyDir {} {}",
                if volumes.len() == 1 {
                    "volume"
                } else {
                    "volumes"
                },
                some_of(volumes.iter().map(|name| format!("\"{name}\"")))
            ),
            Self::DaemonSetPod { pod } => write!(f, "{pod} belongs to a DaemonSet"),
            Self::Held { pod, mark } => write!(f, "{pod} is marked {mark}"),
            Self::WaitCompleted { pod } => write!(f, "{pod} asks to run to completion"),
            Self::JobWouldFail { pod, job } => {
                write!(
                    f,
                    "{pod} is still running, and its eviction would fail Job {}",
                    job.name
                )
            }
            Self::SpreadUnsettled { pod } => {
                write!(
                    f,
                    "{pod} is its app's last pod, \
                     and others of its topology spread have no node yet"
                )
            }
            Self::Finishing { pod } => write!(f, "{pod} is given time to finish"),
            Self::ComesBack { pod } => write!(
                f,
                "{pod} ignores the cordon, and came back to this node when it was moved"
            ),
            Self::Budget {
                pod,
                budget,
                healthy,
                needed,
                unready,
                ..
            } => {
                let pods = if *needed == 1 { "pod" } else { "pods" };
                write!(
                    f,
                    "{pod}: PDB {} needs {needed} healthy {pods}, has {healthy}",
                    budget.name
                )?;
                append(f, "; ", unready)
            }
            Self::BudgetNotComputed {
                pod,
                budget,
                detail,
            } => {
                write!(f, "{pod}: Kubernetes has not computed PDB {}", budget.name)?;
                append(f, "; ", detail)
            }
            Self::TwoBudgets { pod, budgets } => {
                let names = some_of(budgets.iter().map(|budget| &budget.name));
                write!(
                    f,
                    "{pod} is under more than one PDB ({names}), which the Eviction API refuses"
                )
            }
            Self::ImpliedBudget {
                pod,
                app,
                serving,
                expected,
                unready,
            } => {
                write!(
                    f,
                    "{pod}: {} has no PDB and is down to {serving} of {expected} pods",
                    app.name
                )?;
                append(f, "; ", unready)
            }
            Self::Webhook { pod, detail } | Self::EvictionRefused { pod, detail } => {
                write!(f, "{pod}: {detail}")
            }
            Self::WebhookBackendFirst { service } => write!(
                f,
                "the last backend of admission webhook {service} moves first"
            ),
            Self::ReplacementStarting { pod } => {
                write!(f, "{pod} serves until its replacement is available")
            }
            Self::ReplacementNeverReady { pod, replacement } => {
                write!(f, "{pod}: its replacement {replacement}")
            }
            Self::GoesLast { pod } => write!(f, "{pod} goes after the node's other pods"),
            Self::NoRoom { pod, detail, .. } => {
                write!(f, "{pod}: its replacement finds no room: {detail}")
            }
            Self::RateLimit => f.write_str("its pods are queued behind the rate limit on requests"),
            Self::SurgeLimit { app, max_surge } => {
                write!(f, "{app} is at its maxSurge of {max_surge}")
            }
            Self::SurgedByOther { app, holder } => {
                write!(f, "{app} is being surged by {}", describe_holder(holder))
            }
            Self::RollingOut { pod, app } => write!(f, "{pod}: {} is in mid-rollout", app.name),
            Self::Stopping { pod } => write!(f, "{pod} is stopping"),
            Self::Window { node, needs } => write!(
                f,
                "{node} takes about {needs}, and the window closes sooner"
            ),
            Self::LeavingServices { pod } => write!(f, "{pod} is leaving its Services"),
            Self::RebootPod { pod, detail, .. } => write!(
                f,
                "{pod}, which is to reboot the node, does not start: {detail}"
            ),
            Self::Overdue { pod } => {
                write!(f, "{pod} has not stopped, though its grace period is over")
            }
            Self::Finalizer { pod, finalizers } => {
                write!(f, "{pod} is kept by the finalizer {}", some_of(finalizers))
            }
            Self::DeadKubelet { pod, node } => {
                write!(f, "{pod} cannot stop: the kubelet on {node} is not ready")
            }
            Self::Volume { volume, detail, .. } => {
                write!(f, "volume {volume} is still attached")?;
                append(f, "; ", detail)
            }
            Self::NoSlot { limit, out } => {
                write!(f, "the limit is {limit}, and out already: {}", some_of(out))
            }
            Self::OtherDomain { out } => {
                write!(f, "out in another failure domain: {}", some_of(out))
            }
            Self::Owned { node, roll } => write!(f, "{node} belongs to roll {roll}"),
            Self::ControlPlane { node, detail } => write!(f, "control-plane node {node} {detail}"),
            Self::DisplacedFailing { app, unready } => {
                write!(f, "{app} has not recovered from being moved: {unready}")
            }
            Self::Maintenance {
                node,
                holder,
                reason,
            } => {
                write!(f, "{node} is held for maintenance by {holder}")?;
                append(f, ": ", reason)
            }
            Self::BeingRemoved {
                node,
                taint: Some(taint),
            } => write!(f, "{node} is being removed: it has the taint {taint}"),
            Self::BeingRemoved { node, taint: None } => write!(f, "{node} is being deleted"),
            Self::LocalVolume { node, claim } => write!(
                f,
                "the data of claim {claim} would be destroyed with {node}"
            ),
            Self::Provisioning { node, detail } => {
                write!(f, "the new capacity for {node} is not up: {detail}")
            }
            Self::Gate {
                detail: Some(detail),
                ..
            } => write!(f, "the gate said no: {detail}"),
            Self::Gate {
                node, detail: None, ..
            } => write!(f, "the gate for {node} has not answered"),
            Self::PluginVeto {
                plugin,
                node,
                detail,
            } => {
                match node {
                    Some(node) => write!(f, "plugin {plugin} does not let {node} go"),
                    None => write!(
                        f,
                        "plugin {plugin} says that its application is not healthy"
                    ),
                }?;
                append(f, ": ", detail)
            }
            Self::PluginFailed {
                plugin,
                call,
                node,
                detail,
            } => {
                write!(f, "plugin {plugin} failed in {call:?}")?;
                append(f, " for ", node)?;
                write!(f, ": {detail}")
            }
            Self::PluginWorking(PluginCall { plugin, call, node }) => {
                write!(f, "plugin {plugin} is in {call:?} for {node}")
            }
            Self::PluginsBusy { holder } => write!(
                f,
                "the plugins are being asked by {}",
                describe_holder(holder)
            ),
            Self::PostDrainPending {
                plugin,
                node,
                detail,
            } => {
                write!(f, "plugin {plugin} has a pending PostDrain for {node}")?;
                append(f, ": ", detail)
            }
            Self::Paused { .. } => f.write_str("the roll is paused"),
            Self::OtherHolder { roll, holder } => {
                write!(f, "roll {roll} is being run by {}", describe_holder(holder))
            }
            Self::NotReady { node } => write!(f, "{node} is not Ready"),
            Self::NoHeartbeat { node } => write!(
                f,
                "the kubelet of {node} has sent no heartbeat since the action"
            ),
            Self::NotRebooted { node } => write!(f, "{node} still has its old boot ID"),
            Self::SuccessorStarting { node, detail } => {
                write!(f, "the successor of {node} is not ready")?;
                detail.iter().try_for_each(|detail| write!(f, ": {detail}"))
            }
            Self::NoSuccessor { node, detail } => {
                write!(f, "{node} has got no successor: {detail}")
            }
            Self::OutdatedSuccessor { node, successor } => {
                write!(f, "{successor}, the successor of {node}, is outdated too")
            }
            Self::SuccessorLeft { node, detail } => {
                write!(f, "the extra machine for {node} is still there: {detail}")
            }
            Self::SurgeUsedUp { nodes } => write!(
                f,
                "all extra machines are kept for failed nodes: {}",
                some_of(nodes)
            ),
            Self::UnknownMachine { node, token } => write!(
                f,
                "a machine may have been made for {node}, with the token {token}, and has not joined"
            ),
            Self::NotReplaced { node } => {
                write!(f, "{node} has not given way to a Ready successor")
            }
            Self::DaemonNotReady { node, daemon } => {
                write!(
                    f,
                    "{daemon} was ready on {node} before, and has not become ready again"
                )
            }
            Self::ActionFailed { detail, .. } => f.write_str(detail),
            Self::Uncordoned { node } => {
                write!(f, "someone uncordoned {node}, so careen let go of it")
            }
            Self::UnreadableRecord { object, detail } => {
                write!(f, "cannot read careen's record on {object}: {detail}")
            }
            Self::WriteRefused { object, detail } => write!(f, "cannot change {object}: {detail}"),
            Self::ApiServer { detail } => f.write_str(detail),
        }
    }
}

impl Cause {
    /// The message, with a failed gate's own words. Records and Events must not have those.
    pub fn for_the_terminal(&self) -> String {
        match self {
            Self::Gate {
                detail: Some(detail),
                last_line: Some(line),
                ..
            } => format!("the gate said no: {line} ({detail})"),
            _ => self.to_string(),
        }
    }
}

/// Adds a detail to the message, if there is one.
fn append(
    f: &mut fmt::Formatter<'_>,
    separator: &str,
    detail: &Option<impl fmt::Display>,
) -> fmt::Result {
    match detail {
        Some(detail) => write!(f, "{separator}{detail}"),
        None => Ok(()),
    }
}

/// The first few of a list, and a count of the rest.
pub fn some_of(items: impl IntoIterator<Item: fmt::Display>) -> String {
    let mut items = items.into_iter();
    let shown: Vec<_> = items
        .by_ref()
        .take(5)
        .map(|item| item.to_string())
        .collect();
    match items.count() {
        0 => shown.join(", "),
        rest => format!("{} and {rest} more", shown.join(", ")),
    }
}
