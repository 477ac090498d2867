//! An admission webhook with no backend refuses the very pods that a drain needs created. So when
//! all its backends are on draining nodes, one of them moves first, on its own.

use std::{collections::BTreeMap, time::Duration};

use careen_model::{HashSet, Key, Pod, Uid, after};
use jiff::Timestamp;

use crate::{Disposition, inputs::Inputs};

/// A backend that cannot move must not hold up every other pod for good.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Default)]
pub(super) struct WebhookBackends {
    /// The backend that goes first, by its Service.
    first: BTreeMap<Key, FirstBackend>,
    /// The Service that the other pods wait for.
    awaited: Option<Key>,
}

#[derive(Clone)]
struct FirstBackend {
    pod: Uid,
    patience_ends: Timestamp,
}

impl WebhookBackends {
    pub(super) fn update(&mut self, inputs: &Inputs, draining: &HashSet<&str>) {
        let mut first = BTreeMap::new();
        if !draining.is_empty() {
            for service in inputs.cluster.webhook_services() {
                if let Some(backend) = self.first_backend(inputs, draining, service) {
                    first.insert(service.clone(), backend);
                }
            }
        }
        let awaited = first
            .iter()
            .find(|(_, backend)| !inputs.is_past(backend.patience_ends));
        self.awaited = awaited.map(|(service, _)| service.clone());
        self.first = first;
    }

    /// `None` if the Service has a backend that stays.
    fn first_backend(
        &self,
        inputs: &Inputs,
        draining: &HashSet<&str>,
        service: &Key,
    ) -> Option<FirstBackend> {
        let mut backends = Vec::new();
        for pod in inputs
            .cluster
            .pods_of_service(service)?
            .filter(|pod| pod.is_serving())
        {
            let is_on_draining_node = pod
                .node
                .as_deref()
                .is_some_and(|node| draining.contains(node));
            if !is_on_draining_node || inputs.disposition_of(pod) != Disposition::Leaves {
                return None;
            }
            backends.push(pod);
        }
        if let Some(chosen_earlier) = self.first.get(service) {
            return Some(chosen_earlier.clone());
        }
        let pod = backends.into_iter().min_by_key(|pod| &pod.key)?;
        Some(FirstBackend {
            pod: pod.uid.clone(),
            patience_ends: after(inputs.now, PATIENCE),
        })
    }

    pub(super) fn patience_ends(&self) -> Option<Timestamp> {
        Some(self.first.get(self.awaited.as_ref()?)?.patience_ends)
    }

    pub(super) fn goes_first(&self, pod: &Pod) -> bool {
        self.first.values().any(|backend| backend.pod == pod.uid)
    }

    /// The Service whose backend this pod must wait for.
    pub(super) fn awaited_by(&self, pod: &Pod) -> Option<&Key> {
        if self.goes_first(pod) {
            return None;
        }
        self.awaited.as_ref()
    }
}
