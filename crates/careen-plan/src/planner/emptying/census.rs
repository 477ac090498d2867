//! What surge needs to know of an app's pods. Each of its moving pods asks, so they are counted once a turn, and again after a request about one.

use std::{rc::Rc, sync::Arc};

use super::withdrawal;
use crate::{
    Pod, Workload,
    planner::{requests::Subject, turn::Turn},
};

#[derive(Default)]
pub(in crate::planner) struct Census<'a> {
    /// Of those that stay: how many have been ready for `minReadySeconds`, and the others.
    pub(super) available: usize,
    pub(super) waiting: Vec<&'a Arc<Pod>>,
    /// Claimed or detached, and not being deleted.
    pub(super) marked: Vec<&'a Arc<Pod>>,
    /// A first mark is on its way to a pod. Until it shows, the marks that keep other runs away must stay.
    pub(super) has_unseen_mark: bool,
    /// Pods beyond the app's replicas, those to come from claims included. As in a rollout, stopping pods do not count.
    pub(super) extra: u32,
}

impl<'a> Census<'a> {
    pub(super) fn of(turn: &mut Turn<'a>, app: &Workload) -> Rc<Self> {
        if let Some(known) = turn.censuses.get(&app.uid) {
            return Rc::clone(known);
        }
        let (mut census, mut live) = (Self::default(), 0_u32);
        for pod in turn.fleet.pods_of(app) {
            let is_marked = pod.surge_record().is_some();
            let is_being_marked =
                !is_marked && turn.is_unconfirmed(Subject::Pod(&pod.uid), &pod.version);
            census.has_unseen_mark |= is_being_marked;
            census
                .marked
                .extend((is_marked && pod.deletion.is_none()).then_some(pod));
            live += u32::from(pod.is_live());
            census.extra += u32::from(pod.is_live() && (is_marked || is_being_marked));
            match is_available(turn, app, pod) {
                Some(true) => census.available += 1,
                Some(false) => census.waiting.push(pod),
                None => {}
            }
        }
        census.extra = census.extra.max(live.saturating_sub(app.replicas));
        Rc::clone(
            turn.censuses
                .entry(app.uid.clone())
                .or_insert(Rc::new(census)),
        )
    }
}

/// `None` for a pod that is on its way out.
pub(super) fn is_available(turn: &mut Turn, app: &Workload, pod: &Pod) -> Option<bool> {
    let stays = pod.is_live() && !turn.is_leaving(pod) && !withdrawal::is_unseen(turn, pod);
    stays.then(|| {
        pod.ready_since
            .is_some_and(|since| app.min_ready.is_zero() || turn.elapsed(since, app.min_ready))
    })
}
