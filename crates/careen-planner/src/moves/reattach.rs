//! What becomes of each surged pod at the end of a pass.
//!
//! A surged pod that no draining node is moving goes back to its ReplicaSet. Ctrl-C, timeouts,
//! rollouts and failed surges all take this one way out, and so do the pods of a run that has died.

use careen_model::{SurgeRecord, after};
use jiff::Timestamp;

use super::pod_move::{PodMove, Surge};

pub(super) enum Aftercare {
    /// It is being evicted. Were it reattached too, its ReplicaSet might drop the replacement.
    AwaitEviction,
    /// It was marked unready, and its replacement has failed since.
    MarkReady,
    /// Its move goes on.
    Nothing,
    /// It is to be reattached, but not yet.
    Wait {
        until: Option<Timestamp>,
    },
    /// Its ReplicaSet will stop an unready pod as soon as it has it back, so the proxies first get
    /// their time to forget it. Who marked it does not matter, because that process may be gone.
    AwaitProxies {
        until: Timestamp,
    },
    Reattach,
}

impl PodMove<'_, '_> {
    pub(super) fn aftercare(&self, record: &SurgeRecord, is_moving: bool) -> Aftercare {
        if self.requests.is_leaving(self.pod) {
            return Aftercare::AwaitEviction;
        }
        let app = || self.inputs.cluster.app_of(self.pod);
        if self.may_mark_ready()
            && !app().is_some_and(|app| self.is_reliably_replaced(Surge { app, record }))
        {
            return Aftercare::MarkReady;
        }
        if is_moving {
            return Aftercare::Nothing;
        }
        if let Some(app) = app() {
            if self.pods_of(app).has_unconfirmed_record {
                return Aftercare::Wait { until: None };
            }
            if let Some(until) = self.wait_for_min_ready(Surge { app, record }) {
                return Aftercare::Wait { until: Some(until) };
            }
        }
        if record.detached && !self.pod.is_serving() && self.needs_endpoint_wait() {
            let until = self.endpoint_wait_end();
            if !self.inputs.is_past(until) {
                return Aftercare::AwaitProxies { until };
            }
        }
        Aftercare::Reattach
    }

    /// Between two ready pods a ReplicaSet may drop either, so a replacement that is ready must
    /// first become available. The wait ends when the record expires.
    fn wait_for_min_ready(&self, Surge { app, record }: Surge) -> Option<Timestamp> {
        if !record.detached || app.min_ready.is_zero() || self.inputs.is_past(record.expires) {
            return None;
        }
        let live = self.inputs.cluster.pods_of(app).filter(|pod| pod.is_live());
        let available_at = live.filter_map(|pod| Some(after(pod.ready_since?, app.min_ready)));
        let next = available_at
            .filter(|time| !self.inputs.is_past(*time))
            .min()?;
        Some(next.min(record.expires))
    }
}
