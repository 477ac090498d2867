//! Every reason for which careen waits.

use careen_model::{ClusterState, ExceededQuota, Key, Misfits, Pdb, Pod, Share, Trouble};
use serde::Serialize;

use crate::{Call, PluginCall};

/// A pod that is not ready, and the reason where Kubernetes gives one.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Unready {
    pub pod: Key,
    pub reason: Option<String>,
    /// It is pending until a node that is out comes back.
    #[serde(skip)]
    pub awaits_a_node: bool,
}

/// Why a PDB allows no disruption.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PdbLimit {
    /// Its spec forbids it, however many pods there are.
    Never,
    /// Its `minAvailable` takes all the pods that there are. A percentage names no number that would do.
    TooFewPods { enough: Option<u32> },
    /// Some of its pods are missing or unready for now.
    UsedUp,
}

impl PdbLimit {
    fn of(pdb: &Pdb) -> Self {
        if pdb.says_never() {
            Self::Never
        } else if !pdb.needs_every_pod() {
            Self::UsedUp
        } else if let Some(Share::Count(needed)) = pdb.min_available {
            Self::TooFewPods {
                enough: Some(needed.saturating_add(1)),
            }
        } else {
            Self::TooFewPods { enough: None }
        }
    }
}

impl Unready {
    pub fn of(pod: &Pod) -> Self {
        let reason = pod
            .trouble
            .clone()
            .map(|(Trouble::Unschedulable(why) | Trouble::Container(why))| why);
        Self {
            pod: pod.key.clone(),
            reason,
            awaits_a_node: false,
        }
    }
}

/// What careen's own model says of a replacement that would find no room.
#[derive(Debug, Clone, PartialEq)]
pub struct RoomForecast {
    pub nodes: Misfits,
    pub hint: RoomHint,
}

/// What would most likely help.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RoomHint {
    MakeRoom,
    RaiseQuota,
    /// The pod has no other node to go to.
    StayInPlace,
    /// Its topology spread keeps a share of its pods for the cordoned node.
    HonorTaints,
}

/// The comments on its variants are also the text of docs/reference/blockers.md.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(
    tag = "kind",
    rename_all = "camelCase",
    rename_all_fields = "camelCase"
)]
pub enum Cause {
    // A pod that careen refuses to evict.
    /// The pod has no controller, so nothing would replace it.
    Unmanaged { pod: Key },
    /// The pod would lose the data in its `emptyDir` volumes.
    EmptyDir {
        pod: Key,
        app: Key,
        volumes: Vec<String>,
    },
    /// The pod belongs to a DaemonSet, and `--ignore-daemonsets=false` was given.
    DaemonSetPod { pod: Key },
    /// The pod has an annotation that asks autoscalers not to disrupt it.
    Held { pod: Key, mark: &'static str },
    /// The pod has a label that asks to let it run to completion.
    WaitCompleted { pod: Key },
    /// An eviction would fail the pod's Job.
    JobWouldFail { pod: Key, job: Key },
    /// The pod runs to completion, and `--finish-wait` has not run out.
    Finishing { pod: Key },
    /// The pod tolerates the cordon or names the node, and came back when it was moved.
    ComesBack { pod: Key },

    // A pod that may not go yet.
    /// The pod's PodDisruptionBudget (PDB) allows no disruption. `booked` names a pod whose eviction
    /// the PDB counts, although that pod is still there.
    Budget {
        pod: Key,
        budget: Key,
        healthy: u32,
        needed: u32,
        unready: Option<Unready>,
        booked: Option<String>,
        #[serde(skip)]
        limit: PdbLimit,
    },
    /// The status of the pod's PDB is stale, or Kubernetes cannot compute it.
    BudgetNotComputed {
        pod: Key,
        budget: Key,
        detail: Option<String>,
    },
    /// The pod is under more than one PDB, and Kubernetes refuses to evict such pods.
    TwoBudgets { pod: Key, budgets: Vec<Key> },
    /// The pod's app has no PDB, and already lacks a quarter of its pods.
    ImpliedBudget {
        pod: Key,
        app: Key,
        serving: u32,
        expected: u32,
        unready: Option<Unready>,
    },
    /// An admission webhook denied the eviction.
    Webhook { pod: Key, detail: String },
    /// The API server refused the eviction for any other reason.
    EvictionRefused { pod: Key, detail: String },
    /// The node has the last backend of an admission webhook, which moves before the other pods.
    WebhookBackendFirst { service: Key },

    /// The pod is system-critical or its app's only one, so it waits for the node's other pods.
    GoesLast { pod: Key },

    // A pod that is being surged.
    /// The pod serves until its replacement is available.
    ReplacementStarting { pod: Key },
    /// The pod's replacement is failing or late.
    ReplacementNeverReady { pod: Key, replacement: Unready },
    /// The pod's replacement was not created or not scheduled, or would not be.
    NoRoom {
        pod: Key,
        detail: String,
        /// It is `None` if the detail is from the scheduler or the ReplicaSet.
        #[serde(skip)]
        forecast: Option<Box<RoomForecast>>,
    },
    /// The app has as many extra pods as its `maxSurge` allows.
    SurgeLimit { app: Key, max_surge: u32 },
    /// 64 requests about pods are under way, so no further pod begins to move.
    RateLimit,
    /// Another careen process is moving this app's pods.
    SurgedByOther { app: Key, holder: String },
    /// The app is in the middle of a rollout.
    RollingOut { pod: Key, app: Key },
    /// The pod is its app's last, and cannot be surged until the other pods of its topology spread have nodes.
    SpreadUnsettled { pod: Key },
    /// The pod is marked as not ready, and is about to be evicted.
    LeavingServices { pod: Key },

    // A pod or volume on its way out.
    /// The pod is stopping, within its grace period.
    Stopping { pod: Key },
    /// The pod has not stopped, although its grace period is over.
    Overdue { pod: Key },
    /// The pod has stopped, and a finalizer keeps it.
    Finalizer { pod: Key, finalizers: Vec<String> },
    /// The pod cannot stop, because its node is down.
    DeadKubelet { pod: Key, node: String },
    /// A volume is still attached to the node.
    Volume {
        volume: String,
        driver: String,
        detail: Option<String>,
    },

    // A node that may not start.
    /// As many nodes are out of service as `--max-unavailable` allows.
    #[serde(rename = "noPlace")]
    NoSlot { limit: usize, out: Vec<String> },
    /// Nodes of another failure domain are out of service.
    OtherDomain { out: Vec<String> },
    /// Another roll is working on the node.
    Owned { node: String, roll: String },
    /// Another control-plane node is unhealthy.
    ControlPlane { node: String, detail: String },
    /// An app has not recovered from being moved.
    DisplacedFailing { app: Key, unready: Unready },
    /// A NodeMaintenance holds the node.
    Maintenance {
        node: String,
        holder: String,
        reason: Option<String>,
    },
    /// An autoscaler or a cloud is removing the node.
    BeingRemoved {
        node: String,
        taint: Option<&'static str>,
    },
    /// The claim's data would be destroyed with the machine.
    LocalVolume { node: String, claim: Key },
    // Users' programs know this as a kind of gate.
    /// In a cluster that careen has built, the node's successor cannot be made, or etcd is unhealthy.
    #[serde(rename = "gate")]
    Provisioning { node: String, detail: String },
    /// The `--gate` command fails. With no `detail`, it has not answered yet.
    Gate {
        node: String,
        detail: Option<String>,
        /// The last line that it printed. This could be a secret, so it is only for the user's terminal.
        #[serde(skip)]
        last_line: Option<String>,
    },
    /// The node would not be done before the window of its MaintenancePolicy closes.
    Window { node: String, needs: String },
    /// The roll is paused.
    Paused { roll: String },
    /// Another process is running the roll.
    OtherHolder { roll: String, holder: String },

    // A node's successor.
    /// The node's successor is not ready yet.
    SuccessorStarting {
        node: String,
        detail: Option<String>,
    },
    /// The node's successor has not come, or was not ready in time.
    NoSuccessor { node: String, detail: String },
    /// With `--outdated`, the new node is outdated too.
    OutdatedSuccessor { node: String, successor: String },
    /// The extra machine is no longer needed, and could not be removed.
    SuccessorLeft { node: String, detail: String },
    /// The successors of failed nodes take up all of `--max-surge`.
    SurgeUsedUp { nodes: Vec<String> },
    /// `--provision` may have made a machine, which has not joined and which it has not named.
    UnknownMachine { node: String, token: String },

    // A drain plugin.
    /// A plugin says no. With no `node`, it says so of them all.
    PluginVeto {
        plugin: String,
        node: Option<String>,
        detail: Option<String>,
    },
    /// A call to a plugin ended in an error, a hang or a crash.
    PluginFailed {
        plugin: String,
        call: Call,
        node: Option<String>,
        detail: String,
    },
    /// A plugin has yet to answer a call.
    PluginWorking(PluginCall),
    /// Another careen process is calling the plugins.
    PluginsBusy { holder: String },
    /// A plugin has yet to get its `PostDrain` call for the node.
    #[serde(rename = "postDrainOwed")]
    PostDrainPending {
        plugin: String,
        node: String,
        detail: Option<String>,
    },

    // A node after its action.
    /// The node is not Ready after its action.
    NotReady { node: String },
    /// The node's kubelet has not renewed its Lease since the action.
    NoHeartbeat { node: String },
    /// The node still has its old boot ID.
    NotRebooted { node: String },
    /// The pod that is to reboot the node does not start.
    RebootPod {
        node: String,
        pod: Key,
        detail: String,
    },
    /// The node has not given way to a Ready successor.
    NotReplaced { node: String },
    /// A DaemonSet pod or static pod, or with `--in-place` any pod, was ready before the action and is not now.
    DaemonNotReady { node: String, daemon: Key },
    /// The action failed, timed out or was cut off.
    ActionFailed { node: String, detail: String },

    // Anywhere.
    /// Someone uncordoned the node, so careen let go of it.
    Uncordoned { node: String },
    /// careen's record on the object is damaged, or from a newer careen.
    UnreadableRecord { object: String, detail: String },
    /// The API server refuses a change to the object.
    WriteRefused { object: String, detail: String },
    /// The API server is away or throttling, or a watch on it has fallen behind.
    ApiServer { detail: String },
}

/// What tells one blocker from another, whatever its details say by now.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct CauseId<'a>(std::mem::Discriminant<Cause>, About<'a>);

#[derive(PartialEq, Eq, Hash)]
enum About<'a> {
    Key(&'a Key),
    Name(&'a str),
    Call(&'a str, &'a str),
}

impl Cause {
    /// The object that it is about. With the kind, this tells one blocker from another.
    pub fn object(&self) -> String {
        match self.about() {
            About::Key(key) => key.to_string(),
            About::Name(name) => name.to_owned(),
            About::Call(plugin, node) => format!("{plugin} {node}"),
        }
    }

    /// The pod that cannot leave its node, if that is what it is about.
    pub fn pod(&self) -> Option<&Key> {
        use Cause::*;
        match self {
            Unmanaged { pod }
            | EmptyDir { pod, .. }
            | Held { pod, .. }
            | WaitCompleted { pod }
            | JobWouldFail { pod, .. }
            | ComesBack { pod }
            | Budget { pod, .. }
            | BudgetNotComputed { pod, .. }
            | TwoBudgets { pod, .. }
            | ImpliedBudget { pod, .. }
            | ReplacementNeverReady { pod, .. }
            | NoRoom { pod, .. }
            | RollingOut { pod, .. }
            | Overdue { pod }
            | Finalizer { pod, .. } => Some(pod),
            _ => None,
        }
    }

    pub(crate) fn id(&self) -> CauseId<'_> {
        CauseId(std::mem::discriminant(self), self.about())
    }

    pub(crate) fn watch_is_behind() -> Self {
        Self::ApiServer {
            detail: "a watch on the API server has fallen behind".into(),
        }
    }

    /// For a pod whose PDB allows no disruption.
    pub(crate) fn of_pdb(cluster: &ClusterState, pdb: &Pdb, pod: &Pod) -> Self {
        let namespace = &pdb.key.namespace;
        let unready = cluster
            .unready_pods_in(namespace)
            .find(|other| pdb.covers(other));
        let still_runs = |name: &&String| {
            cluster
                .pod(&Key::new(namespace, *name))
                .is_some_and(|it| it.is_live())
        };
        Self::Budget {
            pod: pod.key.clone(),
            budget: pdb.key.clone(),
            // The status's count lags behind the evictions that have used the PDB up.
            healthy: pdb.healthy.min(pdb.needed),
            needed: pdb.needed,
            unready: unready.map(|other| Unready::of(other)),
            booked: pdb.disrupted.iter().find(still_runs).cloned(),
            limit: PdbLimit::of(pdb),
        }
    }

    pub(crate) fn of_quota(pod: &Pod, ExceededQuota { quota, resource }: &ExceededQuota) -> Self {
        let forecast = RoomForecast {
            nodes: Misfits::new(),
            hint: RoomHint::RaiseQuota,
        };
        Self::NoRoom {
            pod: pod.key.clone(),
            detail: format!("it would exceed {resource} in ResourceQuota {}", quota.name),
            forecast: Some(Box::new(forecast)),
        }
    }

    fn about(&self) -> About<'_> {
        use Cause::*;
        match self {
            Unmanaged { pod }
            | EmptyDir { pod, .. }
            | DaemonSetPod { pod }
            | Held { pod, .. }
            | WaitCompleted { pod }
            | JobWouldFail { pod, .. }
            | Finishing { pod }
            | GoesLast { pod }
            | ComesBack { pod }
            | TwoBudgets { pod, .. }
            | Webhook { pod, .. }
            | EvictionRefused { pod, .. }
            | ReplacementStarting { pod }
            | ReplacementNeverReady { pod, .. }
            | NoRoom { pod, .. }
            | SpreadUnsettled { pod }
            | LeavingServices { pod }
            | Stopping { pod }
            | Overdue { pod }
            | Finalizer { pod, .. }
            | DeadKubelet { pod, .. }
            | RebootPod { pod, .. } => About::Key(pod),
            ImpliedBudget { app, .. }
            | SurgeLimit { app, .. }
            | SurgedByOther { app, .. }
            | RollingOut { app, .. }
            | DisplacedFailing { app, .. } => About::Key(app),
            Budget { budget, .. } | BudgetNotComputed { budget, .. } => About::Key(budget),
            LocalVolume { claim, .. } => About::Key(claim),
            WebhookBackendFirst { service } => About::Key(service),
            DaemonNotReady { daemon, .. } => About::Key(daemon),
            Maintenance { node, .. }
            | BeingRemoved { node, .. }
            | Window { node, .. }
            | Owned { node, .. }
            | ControlPlane { node, .. }
            | Provisioning { node, .. }
            | Gate { node, .. }
            | SuccessorStarting { node, .. }
            | NoSuccessor { node, .. }
            | OutdatedSuccessor { node, .. }
            | SuccessorLeft { node, .. }
            | UnknownMachine { node, .. }
            | NotReady { node }
            | NoHeartbeat { node }
            | NotRebooted { node }
            | NotReplaced { node }
            | ActionFailed { node, .. }
            | Uncordoned { node } => About::Name(node),
            UnreadableRecord { object, .. } | WriteRefused { object, .. } => About::Name(object),
            Volume { volume, .. } => About::Name(volume),
            PluginVeto { plugin, node, .. } | PluginFailed { plugin, node, .. } => {
                About::Call(plugin, node.as_deref().unwrap_or_default())
            }
            PluginWorking(PluginCall { plugin, node, .. })
            | PostDrainPending { plugin, node, .. } => About::Call(plugin, node),
            PluginsBusy { holder } => About::Name(holder),
            NoSlot { .. }
            | SurgeUsedUp { .. }
            | OtherDomain { .. }
            | Paused { .. }
            | OtherHolder { .. }
            | ApiServer { .. }
            | RateLimit => About::Name(""),
        }
    }

    /// Whether it is part of every healthy drain, and so is shown only when it lasts.
    pub fn is_routine(&self) -> bool {
        use Cause::*;
        matches!(
            self,
            Stopping { .. }
                | ReplacementStarting { .. }
                | SurgeLimit { .. }
                | Volume { detail: None, .. }
                | LeavingServices { .. }
                | GoesLast { .. }
                | PluginWorking(_)
                | PluginsBusy { .. }
                | RateLimit
                | Gate { detail: None, .. }
                | NoHeartbeat { .. }
                | SuccessorStarting { .. }
        )
    }

    /// Whether only a person or another flag can clear it, so that waiting is of no use.
    pub(crate) fn is_final(&self) -> bool {
        use Cause::*;
        matches!(
            self,
            Unmanaged { .. }
                | EmptyDir { .. }
                | DaemonSetPod { .. }
                | ComesBack { .. }
                | UnreadableRecord { .. }
                | Window { .. }
                | Maintenance { .. }
                | BeingRemoved { .. }
                | LocalVolume { .. }
                | SurgeUsedUp { .. }
        )
    }
}
