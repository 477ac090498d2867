//! Why something waits, and what would clear it. Made once here, and rendered by every front end.

use std::fmt;

use jiff::Timestamp;
use serde::{Serialize, Serializer};

use crate::{Call, Key, PluginCall, Pod, fleet::Trouble};

#[derive(Debug, Clone, PartialEq)]
pub struct Blocker {
    pub cause: Cause,
    pub since: Timestamp,
}

impl Serialize for Blocker {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Rendered<'a> {
            #[serde(flatten)]
            cause: &'a Cause,
            message: String,
            remedy: String,
            since: Timestamp,
        }
        let Self { cause, since } = self;
        Rendered {
            cause,
            message: cause.to_string(),
            remedy: cause.remedy(),
            since: *since,
        }
        .serialize(serializer)
    }
}

/// A pod that is not ready, and the reason where Kubernetes gives one.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Unready {
    pub pod: Key,
    pub reason: Option<String>,
}

impl Unready {
    pub(crate) fn of(pod: &Pod) -> Self {
        let reason = pod
            .trouble
            .clone()
            .map(|(Trouble::Unschedulable(why) | Trouble::Container(why))| why);
        Self {
            pod: pod.key.clone(),
            reason,
        }
    }
}

impl fmt::Display for Unready {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is not ready", self.pod.name)?;
        self.reason
            .iter()
            .try_for_each(|reason| write!(f, " ({reason})"))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(
    tag = "kind",
    rename_all = "camelCase",
    rename_all_fields = "camelCase"
)]
#[non_exhaustive]
pub enum Cause {
    // A pod that careen refuses to evict.
    Unmanaged {
        pod: Key,
    },
    EmptyDir {
        pod: Key,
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
    NoPlace {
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
    // With no detail, it has not answered yet.
    Gate {
        node: String,
        detail: Option<String>,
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
    PostDrainOwed {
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

#[derive(PartialEq)]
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

    /// Whether it is the same wait, whatever its details say by now.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        std::mem::discriminant(self) == std::mem::discriminant(other)
            && self.about() == other.about()
    }

    fn about(&self) -> About<'_> {
        use Cause::*;
        match self {
            Budget { budget, .. } | BudgetNotComputed { budget, .. } => About::Key(budget),
            ImpliedBudget { app, .. } | SurgeLimit { app, .. } | SurgedByOther { app, .. } => {
                About::Key(app)
            }
            RollingOut { app, .. } | DisplacedFailing { app, .. } => About::Key(app),
            Unmanaged { pod } | EmptyDir { pod, .. } | DaemonSetPod { pod } | Held { pod, .. } => {
                About::Key(pod)
            }
            WaitCompleted { pod }
            | ComesBack { pod }
            | TwoBudgets { pod, .. }
            | Webhook { pod, .. } => About::Key(pod),
            EvictionRefused { pod, .. } | ReplacementStarting { pod } | NoRoom { pod, .. } => {
                About::Key(pod)
            }
            ReplacementNeverReady { pod, .. } | Stopping { pod } | Overdue { pod } => {
                About::Key(pod)
            }
            JobWouldFail { pod, .. } | Finishing { pod } | SpreadUnsettled { pod } => {
                About::Key(pod)
            }
            LocalVolume { claim, .. } => About::Key(claim),
            Maintenance { node, .. } | BeingRemoved { node, .. } | NoHeartbeat { node } => {
                About::Name(node)
            }
            LeavingServices { pod }
            | RebootPod { pod, .. }
            | Finalizer { pod, .. }
            | DeadKubelet { pod, .. } => About::Key(pod),
            WebhookBackendFirst { service: key } | DaemonNotReady { daemon: key, .. } => {
                About::Key(key)
            }
            Window { node, .. }
            | Owned { node, .. }
            | ControlPlane { node, .. }
            | Gate { node, .. }
            | NotReady { node } => About::Name(node),
            NotRebooted { node }
            | NotReplaced { node }
            | ActionFailed { node, .. }
            | Uncordoned { node } => About::Name(node),
            UnreadableRecord { object, .. }
            | WriteRefused { object, .. }
            | Volume { volume: object, .. } => About::Name(object),
            PluginVeto { plugin, node, .. } | PluginFailed { plugin, node, .. } => {
                About::Call(plugin, node.as_deref().unwrap_or_default())
            }
            PluginWorking(PluginCall { plugin, node, .. }) | PostDrainOwed { plugin, node, .. } => {
                About::Call(plugin, node)
            }
            PluginsBusy { holder } => About::Name(holder),
            NoPlace { .. }
            | OtherDomain { .. }
            | Paused { .. }
            | OtherHolder { .. }
            | ApiServer { .. }
            | RateLimit => About::Name(""),
        }
    }

    /// Part of every healthy drain, and worth a word only when it lasts.
    pub fn is_routine(&self) -> bool {
        use Cause::*;
        matches!(
            self,
            Stopping { .. }
                | ReplacementStarting { .. }
                | SurgeLimit { .. }
                | Volume { detail: None, .. }
        ) || matches!(
            self,
            LeavingServices { .. } | PluginWorking(_) | PluginsBusy { .. } | RateLimit
        ) || matches!(self, Gate { detail: None, .. } | NoHeartbeat { .. })
    }

    /// Waiting will not clear it: a person must act, or give another flag.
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
        )
    }

    /// What would clear it.
    pub fn remedy(&self) -> String {
        use Cause::*;
        const SKIP: &str = "label it cluster.x-k8s.io/drain=skip to leave it there";
        match self {
            Unmanaged { .. } => format!("give --force to delete it for good, or {SKIP}"),
            EmptyDir { volumes, .. } => {
                format!("give --emptydir-ok {} or --delete-emptydir-data if that data may go", volumes.join(","))
            }
            DaemonSetPod { .. } => "leave out --ignore-daemonsets=false".into(),
            Held { .. } => "wait until its owner removes the mark, or give --ignore-holds".into(),
            WaitCompleted { .. } => "wait for it to complete, or remove its label cluster.x-k8s.io/drain".into(),
            JobWouldFail { .. } => "wait for it to complete, or give --ignore-holds".into(),
            SpreadUnsettled { .. } => "it clears once they have nodes; or give --allow-downtime".into(),
            Finishing { .. } => "it clears when the pod completes, or after --finish-wait".into(),
            Maintenance { .. } => "run the same command again once that maintenance is over".into(),
            BeingRemoved { .. } => "nothing is needed: the node goes away".into(),
            LocalVolume { .. } => "move the data and delete the claim, or give --delete-local-volumes".into(),
            ComesBack { .. } => format!("remove the toleration or node name from its template, or {SKIP}"),
            Budget { unready: Some(unready), .. } => format!("the budget opens once {} is ready", unready.pod.name),
            Budget { booked: Some(pod), .. } => {
                format!("it counts an eviction of {pod} that has not happened, for two minutes at most")
            }
            Budget { .. } => "add a replica, or relax the budget".into(),
            BudgetNotComputed { budget, .. } => {
                format!("see `kubectl describe pdb -n {} {}`", budget.namespace, budget.name)
            }
            TwoBudgets { .. } => "change their selectors so that only one matches".into(),
            ImpliedBudget { .. } => "wait for the replacement, give the app a budget, or give --allow-downtime".into(),
            Webhook { .. } => "careen keeps asking; the webhook's owner decides".into(),
            EvictionRefused { .. } | WriteRefused { .. } => "careen keeps trying; remove what refuses it".into(),
            WebhookBackendFirst { .. } => "it clears once a backend is ready on another node".into(),
            RateLimit => "it clears by itself; a higher --kube-api-qps makes that sooner".into(),
            ReplacementStarting { .. } | SurgeLimit { .. } => "it clears once a replacement is available".into(),
            ReplacementNeverReady { .. } => "fix the replacement, or give --allow-downtime".into(),
            NoRoom { .. } => "make room for one more pod, or give --allow-downtime".into(),
            SurgedByOther { .. } => "it clears once that run has moved its pods, or has expired".into(),
            RollingOut { .. } => "let the rollout finish or undo it, or give --allow-downtime".into(),
            Stopping { .. } => "it clears within the pod's grace period; --grace-period shortens that".into(),
            Overdue { .. } => "see the kubelet's log, or give --skip-wait-for-delete-timeout".into(),
            Finalizer { .. } => "the finalizer's controller must remove it; careen never does".into(),
            DeadKubelet { .. } => "bring the node back; if it is powered off for good, taint it \
                                   node.kubernetes.io/out-of-service; or give --skip-wait-for-delete-timeout"
                .into(),
            Volume { driver, .. } => format!("if this lasts, see the controller of the CSI driver {driver}"),
            NoPlace { .. } => "bring those nodes back (see `careen status`), or raise --max-unavailable".into(),
            OtherDomain { .. } => "bring those nodes back (see `careen status`), or give --any-domain".into(),
            Owned { roll, .. } => format!("let that roll finish, or end it with `careen abort {roll}`"),
            ControlPlane { .. } => "make the rest of the control plane healthy".into(),
            DisplacedFailing { unready, .. } => format!("get {} ready, or give --allow-downtime", unready.pod.name),
            Gate { detail: None, .. } => {
                "it clears when the gate succeeds; --exec-timeout limits each run of it".into()
            }
            Gate { .. } => "careen runs it again until it succeeds".into(),
            PluginVeto { .. } => "careen asks again until the plugin agrees".into(),
            PluginFailed { .. } => {
                "careen keeps trying; see the plugin's log and config, or try a program with `careen plugin check PATH`"
                    .into()
            }
            PluginWorking(_) => "it clears when the plugin answers, or at the call's deadline".into(),
            PluginsBusy { .. } => "it clears once that run is through with its node, or has expired".into(),
            PostDrainOwed { plugin, .. } => {
                format!(
                    "any drain, roll, uncordon or abort with the plugin sends it; `careen plugin forget {plugin}` drops it"
                )
            }
            Paused { roll } => format!("`careen resume {roll}`"),
            OtherHolder { .. } => "careen takes over if that process stops renewing its Lease".into(),
            NotReady { .. } | NoHeartbeat { .. } => "check the machine and its kubelet".into(),
            NotRebooted { .. } => "it clears once the machine is back; otherwise see its console".into(),
            RebootPod { .. } => "give --reboot-image an image with sh and nsenter that the node can pull".into(),
            Window { .. } => "it goes in the next window; a longer one has room for more".into(),
            LeavingServices { .. } => "it clears after --endpoint-wait".into(),
            NotReplaced { .. } => {
                "the Node must go, and a like one must join, with no new taint and its daemons ready".into()
            }
            DaemonNotReady { .. } => "see that pod's events and logs".into(),
            ActionFailed { node, .. } => {
                format!("fix the cause and run the same command again, or give it back with `careen uncordon {node}`")
            }
            Uncordoned { .. } => "run the same command again to take it up".into(),
            UnreadableRecord { .. } => "use the careen that wrote it, or remove its careen.dev/ annotation".into(),
            ApiServer { .. } => "careen waits for it".into(),
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use Cause::*;
        match self {
            Unmanaged { pod } => write!(f, "{pod} has no controller, so nothing would replace it"),
            EmptyDir { pod, volumes } => write!(
                f,
                "{pod} would lose the data in its emptyDir {}",
                some_of(volumes)
            ),
            DaemonSetPod { pod } => write!(f, "{pod} belongs to a DaemonSet"),
            Held { pod, mark } => write!(f, "{pod} is marked {mark}"),
            WaitCompleted { pod } => write!(f, "{pod} asks to run to completion"),
            JobWouldFail { pod, job } => {
                write!(
                    f,
                    "{pod} is still running, and its eviction would fail Job {}",
                    job.name
                )
            }
            SpreadUnsettled { pod } => {
                write!(
                    f,
                    "{pod} is its app's last pod, and others of its topology spread have no node yet"
                )
            }
            Finishing { pod } => write!(f, "{pod} is given time to finish"),
            ComesBack { pod } => write!(
                f,
                "{pod} ignores the cordon, and came back to this node when it was moved"
            ),
            Budget {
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
                    "{pod}: budget {} needs {needed} healthy {pods}, has {healthy}",
                    budget.name
                )?;
                then(f, unready)
            }
            BudgetNotComputed {
                pod,
                budget,
                detail,
            } => {
                write!(
                    f,
                    "{pod}: Kubernetes has not computed budget {}",
                    budget.name
                )?;
                then(f, detail)
            }
            TwoBudgets { pod, budgets } => {
                let names = some_of(budgets.iter().map(|budget| &budget.name));
                write!(
                    f,
                    "{pod} is under more than one budget ({names}), which the Eviction API refuses"
                )
            }
            ImpliedBudget {
                pod,
                app,
                serving,
                expected,
                unready,
            } => {
                write!(
                    f,
                    "{pod}: {} has no budget and is down to {serving} of {expected} pods",
                    app.name
                )?;
                then(f, unready)
            }
            Webhook { pod, detail } | EvictionRefused { pod, detail } => {
                write!(f, "{pod}: {detail}")
            }
            WebhookBackendFirst { service } => write!(
                f,
                "the last backend of admission webhook {service} moves first"
            ),
            ReplacementStarting { pod } => {
                write!(f, "{pod} serves until its replacement is available")
            }
            ReplacementNeverReady { pod, replacement } => {
                write!(f, "{pod}: its replacement {replacement}")
            }
            NoRoom { pod, detail } => write!(f, "{pod}: its replacement finds no room: {detail}"),
            RateLimit => f.write_str("its pods wait their turn under the limit on requests"),
            SurgeLimit { app, max_surge } => write!(f, "{app} is at its maxSurge of {max_surge}"),
            SurgedByOther { app, holder } => write!(f, "{app} is being surged by {holder}"),
            RollingOut { pod, app } => write!(f, "{pod}: {} is in mid-rollout", app.name),
            Stopping { pod } => write!(f, "{pod} is stopping"),
            Window { node, needs } => write!(
                f,
                "{node} takes about {needs}, and the window closes sooner"
            ),
            LeavingServices { pod } => write!(f, "{pod} is leaving its Services"),
            RebootPod { pod, detail, .. } => write!(
                f,
                "{pod}, which is to reboot the node, does not start: {detail}"
            ),
            Overdue { pod } => write!(f, "{pod} has not stopped, though its grace period is over"),
            Finalizer { pod, finalizers } => {
                write!(f, "{pod} is kept by the finalizer {}", some_of(finalizers))
            }
            DeadKubelet { pod, node } => {
                write!(f, "{pod} cannot stop: the kubelet on {node} is not ready")
            }
            Volume { volume, detail, .. } => {
                write!(f, "volume {volume} is still attached")?;
                then(f, detail)
            }
            NoPlace { limit, out } => {
                write!(f, "the limit is {limit}, and out already: {}", some_of(out))
            }
            OtherDomain { out } => write!(f, "out in another failure domain: {}", some_of(out)),
            Owned { node, roll } => write!(f, "{node} belongs to roll {roll}"),
            ControlPlane { node, detail } => write!(f, "control-plane node {node} {detail}"),
            DisplacedFailing { app, unready } => {
                write!(f, "{app} has not recovered from being moved: {unready}")
            }
            Maintenance {
                node,
                holder,
                reason,
            } => {
                write!(f, "{node} is held for maintenance by {holder}")?;
                reason.iter().try_for_each(|reason| write!(f, ": {reason}"))
            }
            BeingRemoved {
                node,
                taint: Some(taint),
            } => write!(f, "{node} is being removed: it has the taint {taint}"),
            BeingRemoved { node, taint: None } => write!(f, "{node} is being deleted"),
            LocalVolume { node, claim } => write!(
                f,
                "the data of claim {claim} would be destroyed with {node}"
            ),
            Gate {
                detail: Some(detail),
                ..
            } => write!(f, "the gate said no: {detail}"),
            Gate { node, detail: None } => write!(f, "the gate for {node} has not answered"),
            PluginVeto {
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
                detail.iter().try_for_each(|detail| write!(f, ": {detail}"))
            }
            PluginFailed {
                plugin,
                call,
                node,
                detail,
            } => {
                write!(f, "plugin {plugin} failed in {call:?}")?;
                node.iter().try_for_each(|node| write!(f, " for {node}"))?;
                write!(f, ": {detail}")
            }
            PluginWorking(PluginCall { plugin, call, node }) => {
                write!(f, "plugin {plugin} is in {call:?} for {node}")
            }
            PluginsBusy { holder } => write!(f, "the plugins are being asked by {holder}"),
            PostDrainOwed {
                plugin,
                node,
                detail,
            } => {
                write!(f, "plugin {plugin} has not had its PostDrain for {node}")?;
                detail.iter().try_for_each(|detail| write!(f, ": {detail}"))
            }
            Paused { .. } => f.write_str("the roll is paused"),
            OtherHolder { roll, holder } => write!(f, "roll {roll} is held by {holder}"),
            NotReady { node } => write!(f, "{node} is not Ready"),
            NoHeartbeat { node } => write!(
                f,
                "the kubelet of {node} has sent no heartbeat since the action"
            ),
            NotRebooted { node } => write!(f, "{node} still has its old boot ID"),
            NotReplaced { node } => write!(f, "{node} has not given way to a Ready successor"),
            DaemonNotReady { node, daemon } => {
                write!(
                    f,
                    "{daemon} was ready on {node} before, and has not become ready again"
                )
            }
            ActionFailed { detail, .. } => f.write_str(detail),
            Uncordoned { node } => write!(f, "someone uncordoned {node}, so careen let go of it"),
            UnreadableRecord { object, detail } => {
                write!(f, "cannot read careen's record on {object}: {detail}")
            }
            WriteRefused { object, detail } => write!(f, "cannot change {object}: {detail}"),
            ApiServer { detail } => f.write_str(detail),
        }
    }
}

fn then(f: &mut fmt::Formatter<'_>, more: &Option<impl fmt::Display>) -> fmt::Result {
    more.iter().try_for_each(|more| write!(f, "; {more}"))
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
