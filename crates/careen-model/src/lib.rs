//! A cluster as careen sees it: the objects and their indexes, the scheduler's rules, the records
//! that careen writes, and the options that users set. There is no I/O here, and no clock.
//!
//! This crate serves the `careen` program. Its Rust interface is not stable.

mod action;
mod empty_dir;
mod halt;
mod hash;
mod holder;
mod interned;
mod kinds;
mod lease_expiry;
mod meta;
mod objects;
mod options;
mod policy;
mod post_drain;
mod record;
mod replacement;
mod scheduling;
mod selector;
mod state;
mod successor;
mod units;

pub use action::{Action, ActionOptions, Expect, Provisioner, Reboot};
pub use empty_dir::EmptyDirConsent;
pub use halt::Halt;
pub use hash::{HashMap, HashSet};
pub use holder::describe_holder;
pub use interned::{Name, Shared, Uid};
pub use kinds::{ApiResource, DecodedObject, IfAbsent, KindVisitor, Scope, WatchedKind};
pub use lease_expiry::{LeaseExpiry, Observation};
pub use meta::{Key, Owner};
pub use objects::{
    ACCEPT_ANNOTATION, Attachment, BatchJob, Claim, Component, Container, DETACHED_LABEL, Deletion,
    Deployment, Disruption, DrainLabel, HASH_LABEL, Hold, Lease, NetworkPolicy, Node, NodeSelector,
    Pdb, PdbOperator, Placement, Pod, PodPhase, PodVolumes, ReplicaSet, ResourceQuota, Role,
    SAFE_VOLUMES_ANNOTATION, Service, StatefulSet, Taint, Trouble, Volume, Webhooks, Workload,
    WorkloadKind,
};
pub use options::{PodOptions, RollOptions, none_if_zero, option_text};
pub use policy::{InPlaceReplacement, PodPolicy, RollSpec, Selection, SelectionError, Window};
pub use post_drain::{HookStage, PendingPostDrain, PendingPostDrains, PostDrainId, SlotRef};
pub use record::{
    Daemon, DoneRecord, DrainRecord, Ending, MaintenanceRecord, Mark, NodeRecord, Phase, Readiness,
    RebootReport, RollRecord, RollRef, Slot, SlotTable, Stored, SurgeRecord, Undo, Waiting,
};
pub use replacement::{MaxSurge, ReplaceOptions};
pub use scheduling::{HardSpread, Misfit, Misfits, Scheduler, Shortfall, WhatIf, must_be_near};
pub use selector::{Labels, Selector};
pub use state::{App, ClusterState, ExceededQuota, Kind, SelectorOnHash, SplitPods, Whereabouts};
pub use successor::{
    ChangedGroup, GroupRef, GroupSettings, MaxSize, NodeProfile, Successor, SuccessorPhase,
};
pub use units::{
    Limit, ParseError, Share, after, between, format_duration, parse_duration, parse_quantity,
};
