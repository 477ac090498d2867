//! Keeps count of what each app has lost, for the budget that careen implies where there is none.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

use crate::{Cause, Pod, Unready, Workload, planner::turn::Turn, spread::HardSpread, units::after};

pub(super) struct Apps {
    /// Pods that were unready by then are not careen's doing.
    began: Timestamp,
    /// How many pods each displaced app would have serving without careen, by UID.
    expected: BTreeMap<String, u32>,
}

pub(super) fn serving(turn: &Turn, app: &Workload) -> u32 {
    turn.fleet
        .pods_of(app)
        .filter(|pod| pod.is_serving() && !turn.is_leaving(pod))
        .count() as u32
}

/// The replacements that a hard spread keeps pending until a cordoned node is back.
fn awaiting_a_cordoned_node(turn: &Turn, app: &Workload) -> u32 {
    let pending = turn
        .fleet
        .pods_of(app)
        .filter(|pod| pod.is_live() && pod.is_unschedulable());
    pending
        .filter(|pod| {
            HardSpread::all_of(turn.fleet, pod).any(|spread| spread.awaits_a_cordoned_node())
        })
        .count() as u32
}

impl Apps {
    pub(super) fn new(began: Timestamp) -> Self {
        Self {
            began,
            expected: BTreeMap::new(),
        }
    }

    /// An earlier process may have displaced any pod that has been waiting since it began.
    pub(super) fn inherit(&mut self, turn: &Turn, began: Timestamp) {
        self.began = began;
        for pod in turn.fleet.unready_pods().filter(|pod| pod.created > began) {
            self.track(turn, pod);
        }
    }

    /// Call it before a pod is moved.
    pub(super) fn track(&mut self, turn: &Turn, pod: &Pod) {
        let Some(app) = turn
            .fleet
            .app_of(pod)
            .filter(|app| self.expected.get(&app.uid) != Some(&app.replicas))
        else {
            return;
        };
        // One that is still starting may be the work of the drain just before this one.
        let is_starting = |pod: &Pod| {
            pod.created > self.began
                || (pod.trouble.is_none() && turn.now < after(pod.created, Pod::LONGEST_START))
        };
        let was_sound = |pod: &&Arc<Pod>| {
            !pod.is_finished()
                && (pod.ready_since.is_some() || pod.deletion.is_some() || is_starting(pod))
        };
        let at_first = || turn.fleet.pods_of(app).filter(was_sound).count() as u32;
        let expected = self
            .expected
            .get(&app.uid)
            .copied()
            .unwrap_or_else(at_first);
        self.expected.insert(
            app.uid.clone(),
            expected.max(serving(turn, app)).min(app.replicas),
        );
    }

    /// An app with no budget loses at most a quarter of its serving pods at a time, and at least one.
    pub(super) fn implied_budget(&self, turn: &Turn, pod: &Pod) -> Option<Cause> {
        let is_exempt =
            turn.policy.allow_downtime || turn.policy.disable_eviction || !pod.is_serving();
        let app = turn
            .fleet
            .app_of(pod)
            .filter(|_| !is_exempt && turn.fleet.budgets_of(pod).is_empty())?;
        let (expected, serving) = (*self.expected.get(&app.uid)?, serving(turn, app));
        let (missing, most) = (expected.saturating_sub(serving), (expected / 4).max(1));
        // Waiting for those would be for ever, because they wait for this drain to end.
        let excused = || {
            if serving > 1 {
                awaiting_a_cordoned_node(turn, app)
            } else {
                0
            }
        };
        (missing >= most && missing.saturating_sub(excused()) >= most).then(|| {
            Cause::ImpliedBudget {
                pod: pod.key.clone(),
                app: app.key.clone(),
                serving,
                expected,
                unready: turn
                    .fleet
                    .pods_of(app)
                    .find(|pod| pod.is_live() && !pod.is_serving())
                    .map(|pod| Unready::of(pod)),
            }
        })
    }

    /// With `accepts_lost_volumes`, a pod whose local volume went with its node is no failure: the user expects that.
    pub(super) fn failing(&self, turn: &mut Turn, accepts_lost_volumes: bool) -> Option<Cause> {
        let fleet = turn.fleet;
        let displaced = fleet.unready_pods().filter(|pod| {
            fleet
                .app_of(pod)
                .is_some_and(|app| self.expected.contains_key(&app.uid))
        });
        let troubled = displaced
            .filter(|pod| pod.trouble.is_some() || turn.elapsed(pod.created, Pod::LONGEST_START));
        let mut suspects = BTreeSet::from_iter(
            troubled
                .filter_map(|pod| fleet.app_of(pod))
                .map(|app| &app.uid),
        );
        suspects.extend(
            fleet
                .failing_workloads()
                .map(|it| it.deployment.as_ref().unwrap_or(&it.uid)),
        );
        suspects
            .into_iter()
            .filter_map(|uid| self.expected.get_key_value(uid))
            .find_map(|(uid, expected)| {
                let app = fleet
                    .workloads
                    .get(uid)
                    .filter(|app| serving(turn, app) < app.replicas.min(*expected))?;
                let waiting = fleet
                    .pods_of(app)
                    .filter(|pod| pod.is_live() && !pod.is_serving());
                let mut waiting =
                    waiting.filter(|pod| !(accepts_lost_volumes && fleet.has_lost_a_volume(pod)));
                let failing = waiting.find(|pod| {
                    pod.trouble.is_some() || turn.elapsed(pod.created, Pod::LONGEST_START)
                });
                let uncreated = || {
                    let reason = fleet
                        .replica_sets_of(app)
                        .chain([app])
                        .find_map(|set| set.failure.clone())?;
                    Some(Unready {
                        pod: app.key.clone(),
                        reason: Some(reason),
                    })
                };
                let unready = failing.map(|pod| Unready::of(pod)).or_else(uncreated)?;
                Some(Cause::DisplacedFailing {
                    app: app.key.clone(),
                    unready,
                })
            })
    }
}
