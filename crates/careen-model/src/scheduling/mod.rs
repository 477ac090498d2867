//! The rules by which kube-scheduler places a pod.

mod affinity;
mod filter;
mod misfit;
mod scheduler;
mod spread;
mod what_if;

pub use self::{
    affinity::must_be_near,
    misfit::{Misfit, Shortfall},
    scheduler::{Misfits, Scheduler},
    spread::HardSpread,
    what_if::WhatIf,
};
