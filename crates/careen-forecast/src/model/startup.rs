//! How long a replacement will take to start, judged by how long the running pods took.

use std::time::Duration;

use careen_model::{ClusterState, HashMap, Pod, Uid};

/// For a cluster in which no pod tells how long it took.
const GUESS: Duration = Duration::from_secs(10);

pub struct Startups {
    by_controller: HashMap<Uid, Duration>,
    overall: Duration,
}

impl Startups {
    pub fn of(cluster: &ClusterState) -> Self {
        let mut samples: HashMap<Uid, Vec<Duration>> = HashMap::default();
        for pod in cluster.pods().filter(|pod| pod.daemon().is_none()) {
            if let Some((owner, startup)) = pod.original_controller().zip(pod.startup) {
                samples.entry(owner.uid.clone()).or_default().push(startup);
            }
        }
        let overall = typical(samples.values().flatten().copied().collect()).unwrap_or(GUESS);
        let by_controller = samples
            .into_iter()
            .filter_map(|(uid, samples)| Some((uid, typical(samples)?)))
            .collect();
        Self {
            by_controller,
            overall,
        }
    }

    pub(crate) fn of_pod(&self, pod: &Pod) -> Duration {
        let controller = pod.original_controller();
        controller.map_or(self.overall, |owner| self.of_controller(&owner.uid))
    }

    pub fn of_controller(&self, uid: &Uid) -> Duration {
        self.by_controller.get(uid).copied().unwrap_or(self.overall)
    }
}

/// The mean of the middle half. Timestamps are whole seconds, which a mean evens out; and a pod
/// that was unready for a moment last week looks as if it took days to start, so samples of over
/// an hour are dropped.
fn typical(mut samples: Vec<Duration>) -> Option<Duration> {
    samples.retain(|sample| *sample <= Duration::from_secs(3600));
    samples.sort();
    let trim = (samples.len() + 1) / 4;
    let middle = samples.get(trim..samples.len() - trim)?;
    middle
        .iter()
        .sum::<Duration>()
        .checked_div(middle.len().try_into().ok()?)
}
