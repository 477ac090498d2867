//! What pods count for against a ResourceQuota.

use crate::{Placement, Pod, objects::Resources};

/// What some pods ask for together.
#[derive(Debug, Clone, Default)]
pub(super) struct Usage {
    requests: Resources,
    limits: Resources,
}

impl Usage {
    /// Follows the change of one pod. A pod that is terminating or detached is not counted, because
    /// its share is about to be free.
    pub(super) fn update(&mut self, old: Option<&Pod>, new: Option<&Pod>) {
        let counts = |pod: &&Pod| pod.is_live() && !pod.is_detached();
        let old = old.filter(counts).map(|pod| &pod.placement);
        let new = new.filter(counts).map(|pod| &pod.placement);
        if old == new {
            return;
        }
        if let Some(placement) = old {
            self.merge(placement, u64::saturating_sub);
        }
        if let Some(placement) = new {
            self.merge(placement, u64::saturating_add);
        }
    }

    pub(super) fn merge(&mut self, placement: &Placement, combine: fn(u64, u64) -> u64) {
        self.requests.merge(&placement.requests, combine);
        self.limits.merge(&placement.limits, combine);
    }

    /// `name` is as a quota has it. One that is not about pods gives 0.
    pub(super) fn of(&self, name: &str) -> u64 {
        if let Some(resource) = name.strip_prefix("limits.") {
            return self.limits.get(&resource.into());
        }
        let prefixed = name
            .strip_prefix("requests.")
            .or(name.strip_prefix("count/"));
        self.requests.get(&prefixed.unwrap_or(name).into())
    }
}
