//! The Kubernetes objects that careen reads. Each decodes straight from the API's JSON, and keeps
//! only the fields that a decision needs.

mod container;
mod job;
mod lease;
mod network;
mod node;
mod pdb;
mod placement;
mod pod;
mod pod_decoding;
mod quota;
mod resources;
mod storage;
mod well_known;
mod workload;

pub use self::{
    container::Container,
    job::{BatchJob, Disruption},
    lease::Lease,
    network::{NetworkPolicy, Service, Webhooks},
    node::{Node, Taint},
    pdb::Pdb,
    placement::{NodeSelector, Placement},
    pod::{
        DETACHED_LABEL, Deletion, DrainLabel, HASH_LABEL, Hold, Pod, PodPhase, PodVolumes, Role,
        Trouble,
    },
    pod_decoding::{ACCEPT_ANNOTATION, SAFE_VOLUMES_ANNOTATION},
    quota::ResourceQuota,
    storage::{Attachment, Claim, Volume},
    well_known::{Component, PdbOperator},
    workload::{Deployment, ReplicaSet, StatefulSet, Workload, WorkloadKind},
};
pub(crate) use self::{
    node::{HOSTNAME_LABEL, ZONE_LABEL},
    placement::{PodTerm, Spread},
    resources::Resources,
};
