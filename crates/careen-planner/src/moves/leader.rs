//! An app whose pod is Ready only while it is the leader.
//!
//! Its replacement never becomes ready beside the old pod. The app's own rollout gets by because its
//! `maxUnavailable` lets the old pod go first. careen does the same, but only with proof, because a
//! replacement that is simply broken looks no different.

use std::{sync::Arc, time::Duration};

use careen_model::{Pod, PodPhase, after};
use jiff::Timestamp;

use super::{
    decision::PodAction,
    pod_move::{PodMove, Surge},
};
use crate::{Outcome, requests::Subject};

const SHORTEST_TRIAL: Duration = Duration::from_secs(20);
/// The old pod may itself have waited for days to become the leader.
const LONGEST_TRIAL: Duration = Duration::from_secs(5 * 60);

pub(super) enum Leadership {
    /// The old pod holds a Lease, and its replacement runs well and waits.
    Proven,
    /// The action, if there is one, is the next step towards the proof.
    Unproven(Option<PodAction>),
}

impl PodMove<'_, '_> {
    pub(super) fn leadership(&self, surge: Surge, replacement: &Pod) -> Leadership {
        let available = self.available_without_this_pod(surge.app) as u32;
        let strategy_allows_it =
            surge.app.replicas.saturating_sub(available) <= surge.app.max_unavailable_pods();
        if !strategy_allows_it || !is_standing_by(replacement) {
            return Leadership::Unproven(None);
        }
        let standby = self.remembered().and_then(|it| it.standby.as_ref());
        if standby.is_none_or(|(uid, _)| *uid != replacement.uid) {
            return Leadership::Unproven(Some(PodAction::NoteStandby(replacement.uid.clone())));
        }
        if !self.inputs.is_past(self.standby_trial_end()) {
            return Leadership::Unproven(None);
        }
        match self.requests.outcome(Subject::leadership(&self.pod.uid)) {
            Some(Outcome::Answer(true)) => Leadership::Proven,
            _ => Leadership::Unproven(Some(PodAction::FindLease(Arc::clone(self.pod)))),
        }
    }

    /// When the replacement has run for longer than the app usually takes to start.
    pub(super) fn standby_trial_end(&self) -> Option<Timestamp> {
        let (_, since) = self.remembered()?.standby.as_ref()?;
        let usual_start = self.pod.startup.unwrap_or_default();
        Some(after(
            *since,
            usual_start.clamp(SHORTEST_TRIAL, LONGEST_TRIAL),
        ))
    }
}

/// Whether it runs and has never crashed, but is not ready.
fn is_standing_by(pod: &Pod) -> bool {
    pod.phase == PodPhase::Running
        && pod.container_started.is_some()
        && pod.restarts == 0
        && pod.trouble.is_none()
        && !pod.is_serving()
}
