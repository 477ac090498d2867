//! What a pod's containers ask for, and how they stop.

use std::time::Duration;

use serde::Deserialize;

use super::resources::{Port, Resources};
use crate::parse_duration;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub(super) resources: Requirements,
    restart_policy: String,
    ports: Vec<Port>,
    lifecycle: Lifecycle,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Requirements {
    pub(super) requests: Resources,
    pub(super) limits: Resources,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Lifecycle {
    pre_stop: Hook,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Hook {
    exec: Exec,
    sleep: Sleep,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Exec {
    command: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Sleep {
    seconds: i64,
}

impl Container {
    /// For an init container: whether it goes on running beside the others.
    pub(super) fn is_sidecar(&self) -> bool {
        self.restart_policy == "Always"
    }

    pub(super) fn host_ports(&self) -> impl Iterator<Item = Port> {
        self.ports
            .iter()
            .filter(|port| port.host_port != 0)
            .cloned()
    }

    /// How long its `preStop` hook sleeps: by the `sleep` action, or by a `sleep` in its command.
    pub fn pre_stop_sleep(&self) -> Duration {
        let Hook { exec, sleep } = &self.lifecycle.pre_stop;
        let is_separator = |c: char| c.is_whitespace() || ";&|'\"()".contains(c);
        let words = exec
            .command
            .iter()
            .flat_map(|argument| argument.split(is_separator));
        let words = Vec::from_iter(words.filter(|word| !word.is_empty()));
        let in_command = words.windows(2).filter_map(|pair| match pair {
            [program, time] if program.rsplit('/').next() == Some("sleep") => {
                // Without a unit, it is seconds.
                parse_duration(time)
                    .or_else(|_| parse_duration(&format!("{time}s")))
                    .ok()
            }
            _ => None,
        });
        in_command.fold(
            Duration::from_secs(sleep.seconds.try_into().unwrap_or(0)),
            Duration::max,
        )
    }
}

/// A pod's requests or limits, whichever `pick` takes, as Kubernetes sums them.
pub(super) fn sum_over_pod(
    containers: &[Container],
    init: &[Container],
    of_pod: &Requirements,
    pick: fn(&Requirements) -> &Resources,
) -> Resources {
    // Init containers start in order. Each runs beside the sidecars before it, and only sidecars stay.
    let mut total = Resources::default();
    let mut peak_while_starting = Resources::default();
    for container in init {
        let mut running = total.clone();
        running.merge(pick(&container.resources), u64::saturating_add);
        peak_while_starting.merge(&running, u64::max);
        if container.is_sidecar() {
            total = running;
        }
    }
    for container in containers {
        total.merge(pick(&container.resources), u64::saturating_add);
    }
    total.merge(&peak_while_starting, u64::max);
    // What the pod as a whole asks for takes the place of its containers' sum.
    total.merge(pick(of_pod), |_, of_pod| of_pod);

    total
}
