//! An admission webhook with no backend refuses the very pods that a drain needs made. So when
//! all its backends are on nodes being emptied, one of them moves first, on its own.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use crate::{
    Cause, Key, Pod,
    fate::{Fate, fate},
    fleet::in_namespace,
    planner::turn::Turn,
};

/// A backend that cannot move must not hold up every other pod for good.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Default)]
pub(super) struct BackendsFirst {
    /// By Service: the UID of the backend that goes first, and since when.
    moving: BTreeMap<Key, (String, Timestamp)>,
    /// The Service that the other pods wait for.
    awaited: Option<Key>,
}

impl BackendsFirst {
    pub(super) fn update(&mut self, turn: &mut Turn, emptying: &[&String]) {
        let fleet = turn.fleet;
        let services = fleet
            .webhooks
            .values()
            .flat_map(|webhooks| &webhooks.services);
        let mut moving = BTreeMap::new();
        for key in services.filter(|_| !emptying.is_empty()) {
            let Some(selector) = fleet
                .services
                .get(key)
                .and_then(|service| service.selector.as_ref())
            else {
                continue;
            };
            let pods = in_namespace(&fleet.pods, &key.namespace);
            let backends: Vec<_> = pods
                .filter(|pod| pod.is_serving() && selector.matches(&pod.labels))
                .collect();
            let must_leave = |pod: &Pod| {
                pod.node
                    .as_ref()
                    .is_some_and(|node| emptying.contains(&node))
                    && fate(fleet, turn.policy, pod, turn.now) == Fate::Leaves
            };
            if backends.iter().all(|pod| must_leave(pod)) {
                let first = self
                    .moving
                    .get(key)
                    .cloned()
                    .or(backends.first().map(|pod| (pod.uid.clone(), turn.now)));
                moving.extend(first.map(|first| (key.clone(), first)));
            }
        }
        self.awaited = moving
            .iter()
            .find(|(_, (_, since))| !turn.elapsed(*since, PATIENCE))
            .map(|(key, _)| key.clone());
        self.moving = moving;
    }

    pub(super) fn goes_first(&self, pod: &Pod) -> bool {
        self.moving.values().any(|(uid, _)| *uid == pod.uid)
    }

    pub(super) fn holds_back(&self, pod: &Pod) -> Option<Cause> {
        self.awaited
            .clone()
            .filter(|_| !self.goes_first(pod))
            .map(|service| Cause::WebhookBackendFirst { service })
    }
}
