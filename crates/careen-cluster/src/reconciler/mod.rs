//! The one reconciler. It looks, takes the next step, and looks again, so it can be cut off
//! anywhere.

pub(crate) mod autoscaler;
mod changes;
pub(crate) mod checks;
mod contents;
mod converge;
mod kube_proxy;
mod machines;
pub(crate) mod protection;
mod renewal;
mod retirement;
mod rolls;
mod snapshot;
mod state;

pub use self::changes::{Changes, PoolChange};
pub(crate) use self::{changes::compare, state::Reconciler};
