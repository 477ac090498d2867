//! A cluster in miniature, on a clock of its own: the API server's rules, the controllers, the
//! scheduler and the kubelets.

mod api;
mod cluster;
mod group;
mod pods;
mod startup;

pub(crate) use self::cluster::{Event, Model};
pub use self::startup::Startups;
