//! What the operator tells the outside: metrics, probes and notifications.

mod metrics;
mod notifier;
mod server;

pub(crate) use self::{
    metrics::{Gauges, Metrics, NodePhase},
    notifier::{Event, Notifier},
    server::{Probes, listen},
};
