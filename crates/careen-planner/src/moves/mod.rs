//! Moves one pod off a draining node.
//!
//! ```text
//! Waiting → Claimed → Detached → LeavingServices → Evicting → Terminating → gone
//!    │         └──────────┴→ Reattaching → Waiting     ↑
//!    └──────────────── a plain eviction ───────────────┘
//! ```
//!
//! `state` derives a pod's state, and `decide` says what to do in it. Both only read. `mover` then
//! carries out the decision's actions.

mod app_pods;
mod deadlines;
mod decide;
mod decision;
mod eviction;
mod implied_pdb;
mod leader;
mod memory;
mod mover;
mod pod_move;
mod probes;
mod readiness;
mod reattach;
mod records;
mod room;
mod scale_ups;
mod state;
mod surge;

pub(crate) use self::{
    mover::{Mover, UnchangedPods},
    pod_move::{Circumstances, Permission},
};
