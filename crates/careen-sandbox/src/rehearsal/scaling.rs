//! Makes a roll's options fit for a rehearsal, in which every time is divided by `speed`.

use std::time::Duration;

use careen_forecast::Assumptions;
use careen_model::{Action, PodPolicy, RollSpec};

use crate::simulator::Delays;

/// Nothing of the user's is left to run: no gate, no reboot and no deletion of machines.
pub fn as_rehearsed(spec: RollSpec, policy: PodPolicy, speed: f64) -> (RollSpec, PodPolicy) {
    let scaled = |time: Duration| time.div_f64(speed);
    let spec = RollSpec {
        action: Action::Rehearsal(Box::new(spec.action)),
        has_gate: false,
        pause_between: scaled(spec.pause_between),
        min_ready: scaled(spec.min_ready),
        lb_wait: spec.lb_wait.map(scaled),
        node_timeout: spec.node_timeout.map(scaled),
        health_timeout: spec.health_timeout.map(scaled),
        timeout: spec.timeout.map(scaled),
        ..spec
    };
    let policy = PodPolicy {
        surge_timeout: scaled(policy.surge_timeout),
        endpoint_wait: scaled(policy.endpoint_wait),
        finish_wait: policy.finish_wait.map(scaled),
        ..policy
    };
    (spec, policy)
}

/// Attaching gets no delay, because a pod's measured start includes the wait for its volumes.
pub fn delays(assumed: &Assumptions, speed: f64) -> Delays {
    Delays {
        pod_stop: assumed.stop.div_f64(speed),
        detach: assumed.detach.div_f64(speed),
        ..Delays::default()
    }
}
