//! The rules by which kube-scheduler places a pod.

mod affinity;
mod misfit;
mod scheduler;
mod spread;

pub use self::{misfit::Misfit, scheduler::Scheduler, spread::HardSpread};
