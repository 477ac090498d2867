//! What happens next, and why not. No I/O, no clock, no async.
//!
//! A [`Planner`] looks at a [`Fleet`] and the time, and returns [`Step`]s. Whoever carries them out
//! feeds each [`Outcome`] back and asks again. `careen-roll` does that against a cluster, and
//! [`forecast`] against a model of one.
//!
//! This crate serves the `careen` program. Its Rust interface is not stable.

mod blocker;
mod completion;
mod debt;
mod documents;
mod fate;
mod fleet;
mod forecast;
mod kinds;
mod model;
mod planner;
mod policy;
mod record;
mod report;
mod selector;
mod snapshot;
mod spread;
mod step;
#[cfg(test)]
mod tests;
mod text;
mod units;

pub use blocker::{Blocker, Cause, Unready, some_of};
pub use debt::{Debt, Debts};
pub use documents::{ContentError, DocumentError, SyntaxError, for_each_object};
pub use fate::{NoSurge, Stay};
pub use fleet::{
    App, Attachment, BatchJob, Budget, Claim, Container, DETACHED_LABEL, Fleet, Key, Kind, Lease,
    NetworkPolicy, Node, Pod, Service, Volume, Webhooks, Workload,
};
pub use forecast::{
    Answers, Assumptions, Downtime, Forecast, NoRoom, NodeForecast, PodFate, PodForecast, Work,
    WorkFate, forecast,
};
pub use kinds::{ApiResource, DecodedObject, IfAbsent, KindVisitor, Scope, WatchedKind};
pub use model::capacity::{Unplaced, unplaced_apps};
pub use model::{Misfit, Startups};
pub use planner::{Decision, LeaseState, Planner};
pub use policy::{Expect, Job, PodPolicy, Reboot, RollSpec, Selection, SelectionError, Window};
pub use record::{
    Ending, Ledger, MaintenanceRecord, NodeRecord, Phase, Place, RebootReport, RollRecord, RollRef,
    Stored, SurgeRecord, Waiting,
};
pub use report::{Halt, NodeProgress, NodeReport, NodeResult, Note, Progress, Report, Stage};
pub use selector::Selector;
pub use snapshot::{
    Essentials, InputError, ListedKind, Listing, ObjectError, Snapshot, SnapshotError, Unchecked,
    snapshot_kinds,
};
pub use step::{Cached, Call, Command, Outcome, PluginCall, Step};
pub use text::{TextError, TextReader, input_name, read_text};
pub use units::{Limit, ParseError, between, format_duration, parse_duration, parse_quantity};

/// Its order differs from run to run, so no decision may depend on it.
type HashMap<K, V> = std::collections::HashMap<K, V, foldhash::fast::RandomState>;
