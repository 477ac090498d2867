//! Counts an app's pods, taking into account the requests that the cache does not show yet.

use std::{cell::RefCell, sync::Arc};

use careen_model::{HashMap, Pod, SplitPods, Uid, Workload, after};
use jiff::Timestamp;

use crate::{
    inputs::{Inputs, NextTime},
    requests::{Request, Requests, Subject},
};

#[derive(Default)]
pub(super) struct AppPods {
    /// The ready pods that are not leaving.
    pub(super) serving: u32,
    /// The same, but a pod whose eviction is unconfirmed counts too, because it may still serve.
    pub(super) serving_at_most: u32,
    /// The pods that stay and have been ready for `minReadySeconds`.
    pub(super) available: usize,
    /// The pods that stay and have not.
    pub(super) unavailable: Vec<Arc<Pod>>,
    /// When `minReadySeconds` makes the next of those available.
    pub(super) next_available_at: Option<Timestamp>,
    /// The pods that some careen process has claimed or detached, unless they are terminating.
    pub(super) surged: Vec<Arc<Pod>>,
    /// A first surge record is on its way to one of the pods. Until it shows, the records that
    /// keep other runs away from the app must stay.
    pub(super) has_unconfirmed_record: bool,
    /// The pods beyond the app's replicas, including those that claims will bring about. As in a
    /// rollout, terminating pods do not count.
    pub(super) extra: u32,
    /// When the last of the attached pods that have restarted became ready.
    pub(super) last_ready_after_restart: Option<Timestamp>,
}

#[derive(PartialEq)]
pub(super) enum Availability {
    Available,
    NotYet,
    /// It is finished, terminating or being evicted, or may have been marked unready.
    Leaving,
}

pub(super) fn availability(
    inputs: &Inputs,
    requests: &Requests,
    app: &Workload,
    pod: &Pod,
) -> Availability {
    if !pod.is_live() || requests.is_leaving(pod) || requests.has_unconfirmed_readiness(pod) {
        Availability::Leaving
    } else if has_been_ready_long_enough(inputs, app, pod) {
        Availability::Available
    } else {
        Availability::NotYet
    }
}

fn has_been_ready_long_enough(inputs: &Inputs, app: &Workload, pod: &Pod) -> bool {
    // The time is the node's, whose clock may be ahead. With no `minReadySeconds` it does not matter.
    pod.ready_since
        .is_some_and(|since| app.min_ready.is_zero() || inputs.is_past(after(since, app.min_ready)))
}

/// How many of the app's pods are surely available, and the pods that must be looked at.
fn split<'a>(
    inputs: &Inputs<'a>,
    requests: &'a Requests,
    app: &Workload,
) -> (u32, Vec<&'a Arc<Pod>>) {
    let cluster = inputs.cluster;
    // With `minReadySeconds`, even a steady pod may not be available yet.
    if !app.min_ready.is_zero() || !inputs.tuning.takes_shortcuts {
        return (0, cluster.pods_of(app).collect());
    }
    let SplitPods {
        mut steady,
        mut others,
    } = cluster.split_pods_of(app);
    for controller in cluster
        .replica_sets_of(app)
        .map(|set| &set.uid)
        .chain([&app.uid])
    {
        for pod in requests
            .pods_of_controller(controller)
            .iter()
            .filter(|pod| pod.is_steady())
        {
            steady -= 1;
            others.push(pod);
        }
    }
    (steady as u32, others)
}

impl AppPods {
    pub(super) fn count(inputs: &Inputs, requests: &Requests, app: &Workload) -> Self {
        let (untouched, others) = split(inputs, requests, app);
        let mut counts = Self {
            serving: untouched,
            serving_at_most: untouched,
            available: untouched as usize,
            ..Self::default()
        };
        let mut live = untouched;
        for pod in others {
            live += u32::from(pod.is_live());
            counts.add(inputs, requests, app, pod);
        }
        counts.extra = counts.extra.max(live.saturating_sub(app.replicas));

        let mut next_available_at = NextTime::after(inputs.now);
        for since in counts.unavailable.iter().filter_map(|pod| pod.ready_since) {
            next_available_at.add(after(since, app.min_ready));
        }
        counts.next_available_at = next_available_at.get();
        counts
    }

    fn add(&mut self, inputs: &Inputs, requests: &Requests, app: &Workload, pod: &Arc<Pod>) {
        if pod.restarts > 0 && pod.is_serving() && !pod.is_detached() {
            self.last_ready_after_restart = self.last_ready_after_restart.max(pod.ready_since);
        }
        let has_record = pod.surge_record().is_some();
        let is_getting_record = !has_record && requests.has_unconfirmed_write(pod);
        self.has_unconfirmed_record |= is_getting_record;
        if has_record && pod.deletion.is_none() {
            self.surged.push(Arc::clone(pod));
        }
        if pod.is_live() && (has_record || is_getting_record) {
            self.extra += 1;
        }
        if pod.is_serving() {
            let is_evicted = requests
                .get(Subject::eviction(&pod.uid))
                .is_some_and(Request::has_succeeded);
            self.serving += u32::from(!requests.is_leaving(pod));
            self.serving_at_most += u32::from(!is_evicted);
        }
        match availability(inputs, requests, app, pod) {
            Availability::Available => self.available += 1,
            Availability::NotYet => self.unavailable.push(Arc::clone(pod)),
            Availability::Leaving => {}
        }
    }
}

/// Every moving pod of an app needs the same counts. So they are kept for the rest of the pass, or
/// until a request about a pod of that namespace changes.
#[derive(Default)]
pub(super) struct AppPodsCache(RefCell<HashMap<Uid, (u64, Arc<AppPods>)>>);

impl AppPodsCache {
    pub(super) fn clear(&mut self) {
        self.0.get_mut().clear();
    }

    pub(super) fn get(&self, inputs: &Inputs, requests: &Requests, app: &Workload) -> Arc<AppPods> {
        let revision = requests.revision_of(&app.key.namespace);
        let mut cache = self.0.borrow_mut();
        if let Some((counted_at, counts)) = cache.get(&app.uid)
            && *counted_at == revision
        {
            return Arc::clone(counts);
        }
        let counts = Arc::new(AppPods::count(inputs, requests, app));
        cache.insert(app.uid.clone(), (revision, Arc::clone(&counts)));
        counts
    }

    /// The counts that a decision in this pass has last gone by, if any has needed them.
    pub(super) fn last_used(&self, app: &Workload) -> Option<Arc<AppPods>> {
        self.0
            .borrow()
            .get(&app.uid)
            .map(|(_, counts)| Arc::clone(counts))
    }
}
