//! How long a replacement will take to start, judged by how long the running pods took.

use std::{collections::BTreeMap, time::Duration};

use crate::{Fleet, Pod};

/// For a fleet in which no pod tells.
const GUESS: Duration = Duration::from_secs(10);

pub struct Startups {
    by_controller: BTreeMap<String, Duration>,
    overall: Duration,
}

impl Startups {
    pub fn of(fleet: &Fleet) -> Self {
        let mut samples: BTreeMap<String, Vec<Duration>> = BTreeMap::new();
        for pod in fleet.pods.values().filter(|pod| pod.daemon().is_none()) {
            if let Some((home, startup)) = pod.home().zip(pod.startup) {
                samples.entry(home.uid.clone()).or_default().push(startup);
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

    pub(super) fn of_pod(&self, pod: &Pod) -> Duration {
        self.of_controller(pod.home().map_or("", |home| &home.uid))
    }

    pub fn of_controller(&self, uid: &str) -> Duration {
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
