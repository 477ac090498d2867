//! Waits for kube-proxy's rollout before any pod is moved.
//!
//! kubeadm starts that rollout along with the last member's upgrade. A node on which it is under way
//! keeps its old rules, and goes on sending traffic to pods that have been evicted. That can last for
//! minutes, because after an API server's restart the kubelets back off before they watch again.

use std::time::Duration;

use careen_kube::{Resource, patiently};
use serde::Deserialize;
use tokio::time::{Instant, sleep};

use super::state::Reconciler;
use crate::{error::Result, nodes::Nodes};

/// A rollout that stands still for this long is stuck, perhaps on the very node that is to be replaced.
const LONGEST_STANDSTILL: Duration = Duration::from_secs(3 * 60);
const INTERVAL: Duration = Duration::from_millis(500);

#[derive(Default, Deserialize)]
#[serde(default)]
struct DaemonSet {
    metadata: Metadata,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    generation: i64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    observed_generation: i64,
    desired_number_scheduled: usize,
    updated_number_scheduled: usize,
    number_available: usize,
}

impl DaemonSet {
    /// As `kubectl rollout status` judges it, except that a node that is down need not run its pod.
    fn is_rolled_out(&self, nodes_down: usize) -> bool {
        let status = &self.status;
        status.observed_generation >= self.metadata.generation
            && status.updated_number_scheduled >= status.desired_number_scheduled
            && status.number_available + nodes_down >= status.desired_number_scheduled
    }
}

impl Reconciler<'_> {
    pub(super) async fn await_kube_proxy(&self, nodes: &Nodes) -> Result<()> {
        let resource = Resource::DAEMON_SETS.in_namespace("kube-system");
        let nodes_down = nodes.values().filter(|node| !node.is_ready()).count();
        let mut last_progress: Option<(usize, Instant)> = None;
        loop {
            let found = patiently(|| self.client.find::<DaemonSet>(&resource, "kube-proxy"));
            // Some networks do without kube-proxy.
            let Some(kube_proxy) = found.await? else {
                return Ok(());
            };
            if kube_proxy.is_rolled_out(nodes_down) {
                return Ok(());
            }
            if last_progress.is_none() {
                self.say("waiting for kube-proxy's rollout".into());
            }
            let updated = kube_proxy.status.updated_number_scheduled;
            match last_progress {
                Some((before, since)) if before == updated => {
                    if since.elapsed() > LONGEST_STANDSTILL {
                        self.say("kube-proxy's rollout is stuck; going on without it".into());
                        return Ok(());
                    }
                }
                _ => last_progress = Some((updated, Instant::now())),
            }
            sleep(INTERVAL).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_rollout_is_over_once_every_node_that_is_up_runs_the_new_pod() {
        for (observed, updated, available, nodes_down, is_over) in [
            (2, 3, 3, 0, true),
            (1, 3, 3, 0, false),
            (2, 2, 3, 0, false),
            (2, 3, 2, 0, false),
            (2, 3, 2, 1, true),
            (2, 2, 2, 1, false),
        ] {
            let status = json!({
                "observedGeneration": observed,
                "desiredNumberScheduled": 3,
                "updatedNumberScheduled": updated,
                "numberAvailable": available,
            });
            let object = json!({ "metadata": { "generation": 2 }, "status": status });
            let kube_proxy: DaemonSet = serde_json::from_value(object).unwrap();
            assert_eq!(kube_proxy.is_rolled_out(nodes_down), is_over, "{status}");
        }
    }
}
