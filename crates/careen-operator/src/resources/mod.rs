//! The custom resources. Doc comments on their fields are the descriptions in the CRDs.

mod crds;
mod kind;
mod object;
mod options;
mod reason;
mod specs;
mod status;

pub use self::crds::{cluster_crd, crds};
pub(crate) use self::{
    kind::Kind,
    object::Object,
    options::duration,
    reason::Reason,
    specs::{Expectation, JobAction, MaintenanceSpec, PolicySpec, RollResourceSpec, State},
    status::{BlockerKind, BlockerStatus, MAX_BLOCKERS, NodeCount, Rebooted, Status},
};
