//! What the user asked for.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;

use crate::{
    Action, ClusterState, EmptyDirConsent, Halt, Limit, Node, Pod, ReplaceOptions, RollRecord,
    RollRef, Selector, Stored,
};

/// How pods leave a node. `drain` and `roll` share it.
#[derive(Debug, Clone)]
pub struct PodPolicy {
    /// Also evict pods that no controller would replace.
    pub force: bool,
    /// DaemonSet pods stay. Without this they are refused, as kubectl's default is.
    pub ignore_daemon_sets: bool,
    pub delete_emptydir_data: bool,
    /// The `emptyDir` volumes that may be lost.
    pub emptydir_ok: Vec<EmptyDirConsent>,
    /// No pod is moved, and the action runs with the pods on the node.
    pub in_place: bool,
    /// Pods that it does not match stay.
    pub pod_selector: Selector,
    /// Pods that are this long past their deletion time are not waited for.
    pub skip_wait_after: Option<Duration>,
    /// Delete instead of evicting, whatever budgets say.
    pub disable_eviction: bool,
    pub grace_period: Option<Duration>,
    /// Evict pods that ask autoscalers not to, and those whose Job would fail of it.
    pub ignore_holds: bool,
    /// Evict pods that ask autoscalers not to, and only warn of it.
    pub ignore_do_not_disrupt: bool,
    /// Remove finished pods as kubectl does, unless they were to be waited for.
    pub delete_finished_pods: bool,
    /// How long, on each node, the other pods that run to completion get to finish.
    pub finish_wait: Option<Duration>,
    pub surge: bool,
    /// Without this right, pods that another run left detached cannot be reattached.
    pub may_patch_pods: bool,
    /// How long a replacement may look for room.
    pub surge_timeout: Duration,
    /// How long a surged pod is out of its Services before it is evicted.
    pub endpoint_wait: Duration,
    pub allow_downtime: bool,
    /// The ids of the drain plugins, in the order in which they are called.
    pub plugins: Vec<String>,
}

impl PodPolicy {
    /// A kubelet marks a pod as ready again every ten seconds, so a longer wait would never end.
    pub const LONGEST_ENDPOINT_WAIT: Duration = Duration::from_secs(8);

    /// A drain is of nodes that the user has named, and does with their pods what kubectl does.
    #[must_use]
    pub fn for_a_drain(self) -> Self {
        Self {
            ignore_do_not_disrupt: true,
            delete_finished_pods: true,
            ..self
        }
    }

    /// How many of its pods an app with no PDB may lack at a time: a quarter, and at least one.
    /// `None` if there is no limit.
    pub fn implied_max_unavailable(&self, pods: u32) -> Option<u32> {
        if self.allow_downtime || self.disable_eviction {
            return None;
        }
        Some((pods / 4).max(1))
    }

    /// The annotation by which the pod asks not to be disrupted, if that counts.
    pub fn heeded_hold(&self, pod: &Pod, now: Timestamp) -> Option<&'static str> {
        if self.ignore_holds || self.ignore_do_not_disrupt {
            return None;
        }
        pod.hold_annotation(now)
    }
}

#[derive(Debug, Clone)]
pub struct RollSpec {
    pub roll: RollRef,
    pub selection: Selection,
    pub include_control_plane: bool,
    /// `None` keeps the limit of the roll that is continued, and is 1 for a new roll.
    pub max_unavailable: Option<Limit>,
    /// The label whose values are the failure domains. `None` lets nodes of any domains go together.
    pub topology_key: Option<String>,
    pub canaries: usize,
    pub pause_between: Duration,
    pub max_failures: usize,
    /// How long a node may take to drain, and how long the roll waits while no node can start.
    pub node_timeout: Option<Duration>,
    pub health_timeout: Option<Duration>,
    /// For the whole run. It ends as after Ctrl-C.
    pub timeout: Option<Duration>,
    pub min_ready: Duration,
    pub lb_wait: Option<Duration>,
    pub action: Action,
    pub replace: ReplaceOptions,
    /// The nodes that are neither outdated nor old enough to be replaced.
    pub current_nodes: BTreeSet<String>,
    /// After the action, a node is healthy only once its kubelet has renewed its Lease.
    pub awaits_heartbeat: bool,

    /// The user accepts the loss of the PersistentVolumes on machines that the action destroys.
    pub delete_local_volumes: bool,
    /// The roll is a NodeMaintenance's own, so that hold does not keep it away.
    pub is_for_maintenance: bool,

    /// If this is set, the roll spares these nodes, and any node that is under maintenance.
    pub exempt: Option<BTreeSet<String>>,
    /// The roll must exist already: one that has ended does not begin again.
    pub continues_only: bool,
    /// Nodes that failed under an earlier process are not tried again, and count as failures.
    pub keeps_failures: bool,
    pub window: Option<Window>,
    pub has_gate: bool,
    /// The gate is a step of careen's own, and says by itself what it is doing.
    pub gate_reports_progress: bool,
    pub steer: bool,
    /// A node goes last if it or one of its pods matches one of these, as does one with a database's primary.
    pub last: Vec<Selector>,
    /// Nodes and surges are tried even where careen's model of the scheduler finds no room.
    pub ignores_forecast: bool,
}

impl RollSpec {
    pub const ZONE_LABEL: &str = crate::objects::ZONE_LABEL;

    pub fn covers(&self, node: &Node) -> bool {
        let is_named = matches!(self.selection, Selection::Names(_));
        let is_left_out =
            || node.is_virtual() || (node.is_control_plane() && !self.include_control_plane);
        self.selection.matches(node) && (is_named || !is_left_out())
    }

    /// Whether it leaves over the nodes that have a local PersistentVolume.
    pub fn protects_local_volumes(&self) -> bool {
        self.action.destroys_machines() && !self.delete_local_volumes
    }

    /// Whether the roll covers the node and does not spare it.
    pub fn wants(&self, node: &Node) -> bool {
        self.covers(node) && !self.spares(node)
    }

    pub fn spares(&self, node: &Node) -> bool {
        let is_held = node.maintenance != Stored::Absent;
        let is_exempt = self
            .exempt
            .as_ref()
            .is_some_and(|names| is_held || names.contains(&node.name));
        is_exempt
            || self.current_nodes.contains(&node.name)
            || (self.action.is_only_if_reboot_required() && node.needs_reboot() != Some(true))
    }

    pub fn puts_last(&self, cluster: &ClusterState, node: &Node) -> bool {
        let matches = |selector: &Selector| {
            let mut pods = cluster.pods_on(&node.name);
            selector.matches(&node.labels)
                || pods.any(|pod| pod.is_live() && selector.matches(&pod.labels))
        };
        cluster.has_database_primary_on(&node.name) || self.last.iter().any(matches)
    }

    pub fn domain_of(&self, node: &Node) -> Option<String> {
        node.labels.get(self.topology_key.as_ref()?).cloned()
    }

    /// The selection as it would be typed.
    pub fn describe_selection(&self) -> String {
        format!(
            "{}{}",
            self.selection,
            if self.include_control_plane {
                " --include-control-plane"
            } else {
                ""
            }
        )
    }

    pub fn check_action(&self, policy: &PodPolicy) -> Result<(), InPlaceReplacement> {
        if policy.in_place && self.action.destroys_machines() {
            return Err(InPlaceReplacement);
        }
        Ok(())
    }

    /// Checks that a new roll would cover some node. One that goes on may have replaced or relabelled them all.
    pub fn check_selection(&self, cluster: &ClusterState) -> Result<(), SelectionError> {
        if cluster.roll_lease(&self.roll.name).is_some() {
            return Ok(());
        }
        let selected = self.selection.resolve(cluster)?;
        if selected.iter().any(|node| self.covers(node)) {
            Ok(())
        } else if selected.iter().all(|node| node.is_virtual()) {
            Err(SelectionError::OnlyVirtual)
        } else {
            Err(SelectionError::OnlyControlPlane)
        }
    }

    /// The record of the roll that this one would continue, if the Leases allow it to run at all.
    pub fn check_records<'a>(
        &self,
        cluster: &'a ClusterState,
    ) -> Result<Option<&'a RollRecord>, Halt> {
        cluster.readable_slot_table()?;
        let Some(lease) = cluster.roll_lease(&self.roll.name) else {
            return Ok(None);
        };
        match lease.readable_roll()? {
            record if record.abort || record.selection == self.describe_selection() => {
                Ok(Some(record))
            }
            record => Err(Halt::OtherSelection {
                roll: self.roll.name.clone(),
                selection: record.selection.clone(),
            }),
        }
    }

    /// The control-plane nodes and the virtual nodes that the selection matches, but that the roll leaves out.
    pub fn left_out<'a>(&self, cluster: &'a ClusterState) -> impl Iterator<Item = &'a Arc<Node>> {
        cluster
            .nodes()
            .filter(|node| self.selection.matches(node) && !self.covers(node))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("pods cannot stay in place on a machine that is replaced")]
pub struct InPlaceReplacement;

/// No node starts that is not expected to be done when it closes.
#[derive(Debug, Clone, PartialEq)]
pub struct Window {
    pub closes: Timestamp,
    /// How long each node is expected to be out.
    pub durations: BTreeMap<String, Duration>,
    /// For the others.
    pub usual: Duration,
}

impl Window {
    pub fn duration_of(&self, node: &str) -> Duration {
        self.durations.get(node).copied().unwrap_or(self.usual)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Selection {
    All,
    Names(BTreeSet<String>),
    Labels(Selector),
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum SelectionError {
    #[error("there is no node named {}", .0.iter().map(|name| format!("{name:?}")).collect::<Vec<_>>().join(", "))]
    Unknown(Vec<String>),
    #[error("no node matches {0}")]
    NoMatch(String),
    #[error("only control-plane nodes match; name them, or give --include-control-plane")]
    OnlyControlPlane,
    #[error("only virtual nodes match, and they have no machine to act on")]
    OnlyVirtual,
}

impl Selection {
    pub fn matches(&self, node: &Node) -> bool {
        match self {
            Self::All => true,
            Self::Names(names) => names.contains(&node.name),
            Self::Labels(selector) => selector.matches(&node.labels),
        }
    }

    /// The selected nodes: at least one, and every one that was named.
    pub fn resolve(&self, cluster: &ClusterState) -> Result<Vec<Arc<Node>>, SelectionError> {
        if let Self::Names(names) = self {
            let unknown: Vec<_> = names
                .iter()
                .filter(|name| cluster.node(name).is_none())
                .cloned()
                .collect();
            if !unknown.is_empty() {
                return Err(SelectionError::Unknown(unknown));
            }
        }
        let nodes: Vec<_> = cluster
            .nodes()
            .filter(|node| self.matches(node))
            .cloned()
            .collect();
        if nodes.is_empty() {
            Err(SelectionError::NoMatch(self.to_string()))
        } else {
            Ok(nodes)
        }
    }
}

impl fmt::Display for Selection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => f.write_str("--all"),
            Self::Names(names) => {
                f.write_str(&Vec::from_iter(names.iter().map(String::as_str)).join(" "))
            }
            Self::Labels(selector) => write!(f, "-l {selector}"),
        }
    }
}
