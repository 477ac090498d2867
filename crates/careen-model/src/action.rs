//! What a roll does to a node once it is drained.

use std::time::Duration;

use serde::Serialize;

#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    /// Run the user's command or Job.
    Run { expect: Option<Expect> },
    /// Run nothing, and wait for something else to bring this about.
    Await(Expect),
    /// Reboot the node from a pod on it.
    Reboot {
        pod: Reboot,
        /// The user's command or Job runs first.
        after_command: bool,
        /// Only nodes that report that they need a reboot are taken. The others still count
        /// against the limit if they are out.
        if_required: bool,
    },
    /// End the node's machine, and wait for the Node to go and its successor to be healthy.
    Replace(Provisioner),
    /// Destroy a machine of one of careen's own clusters. Its successor, if it has one, was
    /// provisioned before the cordon.
    Retire,
    /// Take the same nodes as this action would, but only run a stand-in command on them.
    Rehearsal(Box<Action>),
}

/// What makes and ends the machines.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Provisioner {
    /// Each node's Auto Scaling group, or the owner of its Cluster API Machine.
    NodeGroup,
    /// The user's `--provision` and `--exec`.
    Commands,
}

/// What the user has said about the action, in flags or in a custom resource.
#[derive(Debug, Clone, Default)]
pub struct ActionOptions {
    /// The user has given a command or a Job.
    pub has_command: bool,
    pub reboot: Option<Reboot>,
    /// This counts only together with `reboot`.
    pub if_required: bool,
    pub replace: Option<Provisioner>,
    pub expect: Option<Expect>,
}

impl Default for Action {
    /// A command after which nothing is expected. Forecasts assume this if they are given no action.
    fn default() -> Self {
        Self::Run { expect: None }
    }
}

impl Action {
    /// Returns `None` if the options ask for no action. Options that contradict each other have
    /// been refused by then, by the flag parser or by the API server.
    pub fn from_options(options: ActionOptions) -> Option<Self> {
        if let Some(provisioner) = options.replace {
            return Some(Self::Replace(provisioner));
        }
        if let Some(pod) = options.reboot {
            return Some(Self::Reboot {
                pod,
                after_command: options.has_command,
                if_required: options.if_required,
            });
        }
        if options.has_command {
            return Some(Self::Run {
                expect: options.expect,
            });
        }
        options.expect.map(Self::Await)
    }

    /// Whether the executor has something to run for [`Command::Action`](crate::Command::Action).
    pub fn runs_command(&self) -> bool {
        match self {
            Self::Run { .. } | Self::Replace(_) | Self::Retire | Self::Rehearsal(_) => true,
            Self::Reboot { after_command, .. } => *after_command,
            Self::Await(_) => false,
        }
    }

    /// What must happen to the machine before the node counts as healthy again.
    pub fn expect(&self) -> Option<Expect> {
        match self {
            Self::Run { expect } => *expect,
            Self::Await(expect) => Some(*expect),
            Self::Reboot { .. } => Some(Expect::Reboot),
            Self::Replace(_) => Some(Expect::Replacement),
            Self::Retire | Self::Rehearsal(_) => None,
        }
    }

    pub fn reboot_pod(&self) -> Option<&Reboot> {
        match self {
            Self::Reboot { pod, .. } => Some(pod),
            _ => None,
        }
    }

    /// Whether capacity is asked for before a node is cordoned.
    pub fn provisions_first(&self) -> bool {
        *self == Self::Retire
    }

    /// Whether the machine is lost, and with it the data on its disks.
    pub fn destroys_machines(&self) -> bool {
        match self {
            Self::Retire => true,
            Self::Rehearsal(action) => action.destroys_machines(),
            _ => self.expect() == Some(Expect::Replacement),
        }
    }

    pub fn is_only_if_reboot_required(&self) -> bool {
        match self {
            Self::Reboot { if_required, .. } => *if_required,
            Self::Rehearsal(action) => action.is_only_if_reboot_required(),
            _ => false,
        }
    }
}

/// How a node is rebooted from a pod on it.
#[derive(Debug, Clone, PartialEq)]
pub struct Reboot {
    /// `None` leaves the choice to the executor.
    pub image: Option<String>,
    pub command: String,
}

impl Reboot {
    /// The pod exits with this if the command fails and the node stays up.
    pub const FAILED: i32 = 99;
    /// After this the kubelet no longer starts the pod, so one that a crash has left behind cannot
    /// reboot the node hours later.
    pub const LIFETIME: Duration = Duration::from_secs(5 * 60);
}

/// What the action does to the machine, and so what to wait for after it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Expect {
    Reboot,
    Replacement,
}
