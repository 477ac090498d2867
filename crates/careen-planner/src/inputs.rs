//! What one reconcile pass reads. Nothing here can send a request or set a timer.

use std::time::Duration;

use careen_model::{ClusterState, Pod, PodPolicy, after};
use jiff::Timestamp;

use crate::disposition::{Disposition, disposition};

#[derive(Clone, Copy)]
pub(crate) struct Inputs<'a> {
    pub(crate) cluster: &'a ClusterState,
    pub(crate) policy: &'a PodPolicy,
    /// The name by which this process holds Leases and surges pods.
    pub(crate) holder: &'a str,
    /// The API server's time.
    pub(crate) now: Timestamp,
    /// The user has asked the run to stop.
    pub(crate) is_stopping: bool,
    /// When a request last found the API server unavailable.
    pub(crate) last_outage: Timestamp,
    /// Whether decisions may go by the model of the scheduler. A drain sees too little of the cluster.
    pub(crate) judges_room: bool,
    pub(crate) tuning: Tuning,
}

/// Settings that only forecasts and tests change.
#[derive(Debug, Clone, Copy)]
pub struct Tuning {
    /// How many writes to nodes may be unanswered at once, and again how many requests about pods.
    /// The client's rate limit is a queue, and in a long one a surge would time out before its
    /// requests were sent.
    pub max_in_flight: usize,
    /// Whether a pod's last decision is reused while its inputs and timers are unchanged, and steady
    /// pods are only counted. The simulation runs a second planner without these shortcuts, and
    /// checks that both decide the same.
    pub takes_shortcuts: bool,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            max_in_flight: 64,
            takes_shortcuts: true,
        }
    }
}

impl Inputs<'_> {
    /// A deadline of `None` never passes.
    pub(crate) fn is_past(&self, deadline: impl Into<Option<Timestamp>>) -> bool {
        deadline.into().is_some_and(|time| time <= self.now)
    }

    pub(crate) fn disposition_of(&self, pod: &Pod) -> Disposition {
        disposition(self.cluster, self.policy, pod, self.now)
    }

    pub(crate) fn has_pods_to_move(&self, node: &str) -> bool {
        let mut pods = self.cluster.pods_on(node);
        pods.any(|pod| !matches!(self.disposition_of(pod), Disposition::Stays(_)))
    }
}

/// When a time limit runs out, if there is one.
pub(crate) fn deadline(since: Timestamp, limit: Option<Duration>) -> Option<Timestamp> {
    limit.map(|limit| after(since, limit))
}

/// The soonest of several times that are still to come.
#[derive(Debug, Clone, Copy)]
pub(crate) struct NextTime {
    now: Timestamp,
    soonest: Option<Timestamp>,
}

impl NextTime {
    pub(crate) fn after(now: Timestamp) -> Self {
        Self { now, soonest: None }
    }

    pub(crate) fn add(&mut self, time: impl Into<Option<Timestamp>>) {
        if let Some(time) = time.into()
            && time > self.now
            && self.soonest.is_none_or(|soonest| time < soonest)
        {
            self.soonest = Some(time);
        }
    }

    pub(crate) fn get(self) -> Option<Timestamp> {
        self.soonest
    }
}
