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

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(
    tag = "kind",
    rename_all = "camelCase",
    rename_all_fields = "camelCase"
)]
pub enum Cause {
    // A pod that careen refuses to evict.
    Unmanaged {
        pod: Key,
    },
    EmptyDir {
        pod: Key,
        app: Key,
        volumes: Vec<String>,
    },
    DaemonSetPod {
        pod: Key,
    },
    Held {
        pod: Key,
        mark: &'static str,
    },
    WaitCompleted {
        pod: Key,
    },
    JobWouldFail {
        pod: Key,
        job: Key,
    },
    Finishing {
        pod: Key,
    },
    ComesBack {
        pod: Key,
    },

    // A pod that may not go yet.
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
    BudgetNotComputed {
        pod: Key,
        budget: Key,
        detail: Option<String>,
    },
    TwoBudgets {
        pod: Key,
        budgets: Vec<Key>,
    },
    ImpliedBudget {
        pod: Key,
        app: Key,
        serving: u32,
        expected: u32,
        unready: Option<Unready>,
    },
    Webhook {
        pod: Key,
        detail: String,
    },
    EvictionRefused {
        pod: Key,
        detail: String,
    },
    WebhookBackendFirst {
        service: Key,
    },

    GoesLast {
        pod: Key,
    },

    // A pod that is being surged.
    ReplacementStarting {
        pod: Key,
    },
    ReplacementNeverReady {
        pod: Key,
        replacement: Unready,
    },
    NoRoom {
        pod: Key,
        detail: String,
        /// It is `None` if the detail is from the scheduler or the ReplicaSet.
        #[serde(skip)]
        forecast: Option<Box<RoomForecast>>,
    },
    SurgeLimit {
        app: Key,
        max_surge: u32,
    },
    RateLimit,
    SurgedByOther {
        app: Key,
        holder: String,
    },
    RollingOut {
        pod: Key,
        app: Key,
    },
    SpreadUnsettled {
        pod: Key,
    },
    LeavingServices {
        pod: Key,
    },

    // A pod or volume on its way out.
    Stopping {
        pod: Key,
    },
    Overdue {
        pod: Key,
    },
    Finalizer {
        pod: Key,
        finalizers: Vec<String>,
    },
    DeadKubelet {
        pod: Key,
        node: String,
    },
    Volume {
        volume: String,
        driver: String,
        detail: Option<String>,
    },

    // A node that may not start.
    #[serde(rename = "noPlace")]
    NoSlot {
        limit: usize,
        out: Vec<String>,
    },
    OtherDomain {
        out: Vec<String>,
    },
    Owned {
        node: String,
        roll: String,
    },
    ControlPlane {
        node: String,
        detail: String,
    },
    DisplacedFailing {
        app: Key,
        unready: Unready,
    },
    Maintenance {
        node: String,
        holder: String,
        reason: Option<String>,
    },
    BeingRemoved {
        node: String,
        taint: Option<&'static str>,
    },
    LocalVolume {
        node: String,
        claim: Key,
    },
    // Users' programs know this as a kind of gate.
    #[serde(rename = "gate")]
    Provisioning {
        node: String,
        detail: String,
    },
    // With no detail, it has not answered yet.
    Gate {
        node: String,
        detail: Option<String>,
        /// The last line that it printed. This could be a secret, so it is only for the user's terminal.
        #[serde(skip)]
        last_line: Option<String>,
    },
    Window {
        node: String,
        needs: String,
    },
    Paused {
        roll: String,
    },
    OtherHolder {
        roll: String,
        holder: String,
    },

    // A node's successor.
    SuccessorStarting {
        node: String,
        detail: Option<String>,
    },
    NoSuccessor {
        node: String,
        detail: String,
    },
    OutdatedSuccessor {
        node: String,
        successor: String,
    },
    SuccessorLeft {
        node: String,
        detail: String,
    },
    SurgeUsedUp {
        nodes: Vec<String>,
    },
    UnknownMachine {
        node: String,
        token: String,
    },

    // A drain plugin. With no node, it speaks of them all.
    PluginVeto {
        plugin: String,
        node: Option<String>,
        detail: Option<String>,
    },
    PluginFailed {
        plugin: String,
        call: Call,
        node: Option<String>,
        detail: String,
    },
    PluginWorking(PluginCall),
    PluginsBusy {
        holder: String,
    },
    #[serde(rename = "postDrainOwed")]
    PostDrainPending {
        plugin: String,
        node: String,
        detail: Option<String>,
    },

    // A node after its action.
    NotReady {
        node: String,
    },
    NoHeartbeat {
        node: String,
    },
    NotRebooted {
        node: String,
    },
    RebootPod {
        node: String,
        pod: Key,
        detail: String,
    },
    NotReplaced {
        node: String,
    },
    DaemonNotReady {
        node: String,
        daemon: Key,
    },
    ActionFailed {
        node: String,
        detail: String,
    },

    // Anywhere.
    Uncordoned {
        node: String,
    },
    UnreadableRecord {
        object: String,
        detail: String,
    },
    WriteRefused {
        object: String,
        detail: String,
    },
    ApiServer {
        detail: String,
    },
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
