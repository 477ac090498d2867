//! What the operator tells the outside: metrics, probes and notifications.

mod metrics;
mod notifier;
mod server;

pub(crate) use self::{
    metrics::{Metrics, Snapshot},
    notifier::{Notifier, Occasion},
    server::{Probes, listen},
};
