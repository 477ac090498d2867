use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::options::{Labels, PodFields, ReplaceFields, RollFields, Span};

/// The state that one node is to be in. Deleting this uncordons the node.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct MaintenanceSpec {
    /// The node. It cannot change.
    #[schemars(length(min = 1, max = 253))]
    #[schemars(extend("x-kubernetes-validations" = [{ "rule": "self == oldSelf", "message": "it cannot change" }]))]
    pub(crate) node_name: String,
    /// The state that the node is to be in.
    pub(crate) state: State,
    /// Why, for people to read. The node's conditions show it.
    #[schemars(length(max = 500))]
    pub(crate) reason: Option<String>,
    #[serde(default)]
    pub(crate) pods: PodFields,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
pub(crate) enum State {
    Active,
    Cordoned,
    Drained,
    RebootIfRequired,
}

/// One roll. Deleting this aborts it.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    { "rule": "has(self.nodeNames) != has(self.nodeSelector)", "message": "give either nodeNames or nodeSelector" },
    { "rule": "has(self.job) || has(self.reboot) || has(self.expect) || (has(self.replace) && self.replace)", "message": "give an action: job or reboot, or replace" },
    { "rule": "!has(self.replace) || !self.replace || !(has(self.job) || has(self.reboot) || has(self.expect))", "message": "replace is an action of its own" },
    {
        "rule": "(has(self.replace) && self.replace) || !(has(self.maxSurge) || has(self.olderThan) || (has(self.outdated) && self.outdated))",
        "message": "maxSurge, outdated and olderThan need replace",
    },
    { "rule": "!has(self.reboot) || !has(self.expect)", "message": "reboot says already what to expect" },
    {
        "rule": "has(self.nodeNames) == has(oldSelf.nodeNames) && (has(self.includeControlPlane) && self.includeControlPlane) == (has(oldSelf.includeControlPlane) && oldSelf.includeControlPlane)",
        "message": "a roll's nodes cannot change",
    },
]))]
pub(crate) struct RollResourceSpec {
    /// The nodes by name, in place of nodeSelector.
    #[schemars(length(min = 1, max = 1000), inner(length(min = 1, max = 253)))]
    #[schemars(extend("x-kubernetes-validations" = [{ "rule": "self == oldSelf", "message": "a roll's nodes cannot change" }]))]
    pub(crate) node_names: Vec<String>,
    /// {} is every node but the control plane's.
    #[schemars(extend("x-kubernetes-validations" = [{ "rule": "self == oldSelf", "message": "a roll's nodes cannot change" }]))]
    pub(crate) node_selector: Labels,
    pub(crate) job: Option<JobAction>,
    pub(crate) reboot: Option<RebootAction>,
    /// Replace each node through its Auto Scaling group or its Cluster API Machine.
    pub(crate) replace: bool,
    #[serde(flatten)]
    pub(crate) replacement: ReplaceFields,
    /// Also replace nodes that have local PersistentVolumes, whose data is then lost.
    pub(crate) delete_local_volumes: bool,
    /// What the job does to the machine, and so what to wait for after it.
    pub(crate) expect: Option<Expectation>,
    /// Start no more nodes.
    pub(crate) paused: bool,
    /// Raise it to try the nodes again that are left over or have failed.
    pub(crate) attempt: u16,
    /// For each attempt as a whole.
    pub(crate) timeout: Option<Span>,
    #[serde(flatten)]
    pub(crate) options: RollFields,
}

/// A privileged Job on each drained node, with the node's files under /host.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub(crate) struct JobAction {
    /// The Job's image.
    #[schemars(length(min = 1))]
    pub(crate) image: String,
    /// By default the image's entrypoint.
    #[serde(default)]
    pub(crate) command: Vec<String>,
    /// CAREEN_NODE is set too.
    #[serde(default)]
    pub(crate) env: BTreeMap<String, String>,
    /// For each node's Job. By default 1h.
    pub(crate) timeout: Option<Span>,
}

/// Reboots each drained node, after the job if there is one.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct RebootAction {
    /// Only the nodes that report that they need it.
    pub(crate) if_required: bool,
    /// In place of the operator's own. This is allowed only where Jobs are.
    pub(crate) image: Option<String>,
    /// In place of the operator's own. This is allowed only where Jobs are.
    pub(crate) command: Option<String>,
}

#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
pub(crate) enum Expectation {
    Reboot,
    Replacement,
}

/// Reboots nodes whenever they report that they need it, or replaces them once they are outdated.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["nodeSelector"]))]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.replace) || has(self.replace.olderThan) || (has(self.replace.outdated) && self.replace.outdated)",
    "message": "replace needs outdated or olderThan",
}]))]
pub(crate) struct PolicySpec {
    /// {} is every node but the control plane's.
    pub(crate) node_selector: Labels,
    /// Replace nodes through their groups, and reboot none.
    pub(crate) replace: Option<ReplaceFields>,
    /// Start no node, whatever the window.
    pub(crate) suspend: bool,
    /// An IANA zone, for the windows and blackouts. By default UTC.
    pub(crate) time_zone: Option<String>,
    /// With none, any time will do.
    #[schemars(length(max = 50))]
    pub(crate) windows: Vec<Window>,
    /// Days on which no window is open.
    #[schemars(length(max = 200))]
    pub(crate) blackouts: Vec<Blackout>,
    /// How long a reboot takes until the node is healthy, for telling whether it fits the window. By default 5m.
    pub(crate) reboot_time: Option<Span>,
    /// A node is not rebooted again within this, whatever it reports. By default 1h.
    pub(crate) cooldown: Option<Span>,
    #[serde(flatten)]
    pub(crate) options: RollFields,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub(crate) struct Window {
    /// The days on which it opens. By default all.
    #[serde(default)]
    pub(crate) days: Vec<Day>,
    /// The time at which it opens, such as 22:00.
    #[schemars(regex(pattern = "^([01][0-9]|2[0-3]):[0-5][0-9]$"))]
    pub(crate) start: String,
    /// If it is not after the start, it is on the next day.
    #[schemars(regex(pattern = "^(([01][0-9]|2[0-3]):[0-5][0-9]|24:00)$"))]
    pub(crate) end: String,
}

#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
pub(crate) enum Day {
    Mon,
    Tue,
    Wed,
    Thu,
    Fri,
    Sat,
    Sun,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{ "rule": "!has(self.to) || self.from <= self.to", "message": "it ends before it begins" }]))]
pub(crate) struct Blackout {
    /// The first day, such as 2027-12-24.
    #[schemars(length(max = 10), extend("format" = "date"))]
    pub(crate) from: String,
    /// The last day. By default the first.
    #[schemars(length(max = 10), extend("format" = "date"))]
    pub(crate) to: Option<String>,
}
