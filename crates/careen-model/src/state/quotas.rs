//! Whether a namespace's ResourceQuotas allow one more pod.

use super::{cluster::ClusterState, usage::Usage};
use crate::{Key, Name, Pod};

/// A ResourceQuota that one more pod would exceed.
#[derive(Debug, Clone, PartialEq)]
pub struct ExceededQuota {
    pub quota: Key,
    pub resource: Name,
}

impl ClusterState {
    /// The quota that would refuse one more pod like this one. `also_counted` are pods that take up
    /// quota besides the attached, live ones.
    pub fn exceeded_quota<'a>(
        &self,
        pod: &Pod,
        also_counted: impl IntoIterator<Item = &'a Pod>,
    ) -> Option<ExceededQuota> {
        let namespace = self.namespaces.get(&pod.key.namespace)?;
        if namespace.quotas.is_empty() {
            return None;
        }
        let mut own = Usage::default();
        own.merge(&pod.placement, u64::saturating_add);
        let mut total = namespace.usage.clone();
        total.merge(&pod.placement, u64::saturating_add);
        for other in also_counted {
            if other.key.namespace == pod.key.namespace {
                total.merge(&other.placement, u64::saturating_add);
            }
        }

        for quota in namespace.quotas.values().filter(|quota| !quota.is_scoped) {
            for (resource, most) in quota.hard.iter() {
                if own.of(resource) > 0 && total.of(resource) > most {
                    return Some(ExceededQuota {
                        quota: quota.key.clone(),
                        resource: resource.clone(),
                    });
                }
            }
        }
        None
    }
}
