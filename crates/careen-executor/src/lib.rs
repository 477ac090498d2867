//! Carries out the planner's steps against a cluster.
//!
//! Informers keep a [`ClusterState`](careen_model::ClusterState) current, the planner decides, and the executor
//! makes the requests and runs the commands. Nothing here decides what happens to a node or a pod.
//!
//! This crate serves the `careen` program. Its Rust interface is not stable.

mod abandoned;
mod command;
mod control;
mod cordon;
mod drain;
mod error;
mod events;
mod executor;
mod fields;
mod groups;
mod guard;
mod history;
mod holder;
mod http_client;
mod lease_lock;
mod local_volumes;
mod machines;
mod node_group;
mod perform;
mod platform;
mod plugins;
mod post_drains;
mod reboot;
mod resources;
mod rights;
mod roll;
mod snapshot;
mod status;
mod user;
mod view;
mod watchdog;

use std::sync::Arc;

use careen_kube::Client;
use careen_model::App;
use careen_planner::{Note, Progress};
pub use command::{Actor, Commands, InGroup};
pub use control::{Abort, Adjustment};
pub use cordon::{Cordoned, DryRun};
pub use drain::Drain;
pub use error::{Error, Result};
pub use events::event_about;
pub use executor::Review;
pub use fields::of as fields_of;
pub use guard::PreparedGuard;
pub use history::{
    AppDowntime, Attempt, HistoryError, HistoryOptions, NodeHistory, Recorder as HistoryRecorder,
    RollHistory, Run, Software,
};
pub use holder::{digest, identity, is_dead};
pub use lease_lock::{HeldLease, LeaseLock, LeaseLost, LeaseTiming};
pub use machines::Machines;
pub use node_group::{GroupError, Intent, NodeGroup, Proposal};
pub use perform::OWN_EVICTION_LABEL;
pub use platform::ignores_hangup;
pub use plugins::{Found, FoundPlugin, PluginError, PluginSetup, Plugins, Webhook};
pub use roll::{
    APPLY_LABEL, APPLY_PREFIX, OPERATOR_PREFIX, PreparedRoll, check_name, default_name,
};
pub use snapshot::{list_for_snapshot, list_metadata};
pub use status::{
    DetachedPod, DrainStatus, NodeStatus, PostDrainStatus, RollState, RollStatus, Status,
    SuccessorStatus,
};
use tokio_util::sync::CancellationToken;

/// One user's connection to one cluster. Every command is a method of it.
#[derive(Clone)]
pub struct Session {
    pub client: Client,
    /// Where the Leases are.
    pub state_namespace: String,
    pub plugins: Arc<Plugins>,
    pub machines: Arc<Machines>,
    /// Once cancelled, a run starts nothing more and puts back what it can. Dropping the run's
    /// future ends it at once instead, and kills its commands.
    pub stop: CancellationToken,
    pub observer: Arc<dyn Fn(Update) + Send + Sync>,
}

/// What a front end hears while a command runs.
#[derive(Debug)]
pub enum Update<'a> {
    Note(&'a Note),
    Progress(&'a Progress),
    Cordoned(&'a Cordoned),
    /// A pod of this app has begun or ceased to serve. Only after [`PreparedRoll::follow_apps`].
    Serving {
        app: &'a App,
        serves: bool,
    },
    /// A line that an action or a gate printed.
    Output {
        node: &'a str,
        line: &'a str,
    },
    /// Something that the user should know once, such as what a missing right turns off.
    Notice(&'a str),
}
