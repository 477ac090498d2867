//! How long a run still takes, by its plan and by how the nodes so far compare with that.

use std::time::Duration;

use careen_forecast::Forecast;
use careen_model::Ending;
use careen_planner::{Blocker, Progress, Stage};

#[derive(Default)]
pub(super) struct TimeLeft {
    /// When each node is planned to end, in order, in seconds. It is empty if there is no plan.
    planned_ends: Vec<f64>,
    /// The plan has waits for blocked nodes in it, which [`Self::working`] leaves out.
    has_planned_waits: bool,
    /// The time so far, without the waits that have no known end.
    working: f64,
    last_update: Duration,
    /// How many nodes had ended when this run began. `None` until it has counted them.
    ended_before: Option<usize>,
    ended: usize,
    working_at_last_end: f64,
    most_at_once: usize,
}

/// Whether all that is under way waits for something whose end nobody knows.
pub(super) fn is_held_up(progress: &Progress) -> bool {
    let is_blocked = |blockers: &[Blocker]| blockers.iter().any(|it| !it.cause.is_routine());
    match progress.under_way.as_slice() {
        [] => is_blocked(&progress.blockers),
        nodes => nodes.iter().all(|node| {
            // From its action on, a node is expected to be down for a while.
            let is_in_action = matches!(
                node.stage,
                Stage::Acting | Stage::Rebooting | Stage::Recovering
            );
            !is_in_action && node.blockers.iter().any(|it| is_long(it, progress))
        }),
    }
}

/// A PDB's wait for a pod that is starting is part of the plan, and brief.
fn is_long(blocker: &Blocker, progress: &Progress) -> bool {
    !blocker.cause.is_routine()
        && careen_model::between(blocker.since, progress.now) > Duration::from_secs(30)
}

impl TimeLeft {
    pub(super) fn by_plan(forecast: &Forecast) -> Self {
        let ends = forecast.nodes.iter().filter_map(|node| node.end);
        let mut planned_ends: Vec<f64> = ends.map(|end| end.as_secs_f64()).collect();
        planned_ends.sort_by(f64::total_cmp);
        Self {
            planned_ends,
            has_planned_waits: forecast.outcome != Ending::Finished,
            ..Self::default()
        }
    }

    pub(super) fn update(&mut self, progress: &Progress, elapsed: Duration) -> Option<Duration> {
        let step = elapsed.saturating_sub(std::mem::replace(&mut self.last_update, elapsed));
        if !is_held_up(progress) {
            self.working += step.as_secs_f64();
        }
        if progress.total == 0 {
            return None;
        }
        let ended_before = *self.ended_before.get_or_insert(progress.ended);
        let ended = progress.ended.saturating_sub(ended_before);
        if ended != self.ended {
            (self.ended, self.working_at_last_end) = (ended, self.working);
        }
        self.most_at_once = self.most_at_once.max(progress.under_way.len());
        let to_do = match self.planned_ends.len() {
            0 => progress.total.saturating_sub(ended_before),
            planned => planned,
        };
        Duration::try_from_secs_f64(self.seconds_left(to_do)?).ok()
    }

    /// What the plan misses is mostly the action's time, which is the same for each node. So the
    /// difference is added for each batch that is left. As a factor it would be far too large
    /// after a first node that was planned to take no time.
    fn seconds_left(&self, to_do: usize) -> Option<f64> {
        let batches = |nodes: usize| nodes.div_ceil(self.most_at_once.max(1)) as f64;
        let planned_total = self.planned_ends.last().copied();
        let Some(last) = self.ended.checked_sub(1) else {
            return Some(planned_total? - self.working);
        };
        let planned_so_far = self
            .planned_ends
            .get(last)
            .copied()
            .or(planned_total)
            .unwrap_or(0.0);
        let mut overrun = (self.working_at_last_end - planned_so_far) / batches(self.ended);
        if self.has_planned_waits {
            overrun = overrun.max(0.0);
        }
        let batches_left = batches(to_do) - batches(self.ended);
        let left_at_last_end =
            planned_total.unwrap_or(0.0) - planned_so_far + overrun * batches_left;
        Some(left_at_last_end - (self.working - self.working_at_last_end))
    }
}

#[cfg(test)]
mod tests {
    use careen_planner::{Cause, NodeProgress};
    use jiff::Timestamp;

    use super::*;

    fn minutes_left(
        estimate: &mut TimeLeft,
        minute: u64,
        ended: usize,
        is_blocked: bool,
    ) -> Option<u64> {
        let blocker = Blocker {
            cause: Cause::Paused { roll: "r".into() },
            since: Timestamp::UNIX_EPOCH,
        };
        let node = NodeProgress {
            node: "n".into(),
            stage: Stage::Draining,
            since: Timestamp::UNIX_EPOCH,
            pods_left: 0,
            blockers: Vec::from_iter(is_blocked.then_some(blocker)),
        };
        let progress = Progress {
            now: Timestamp::MAX,
            total: 10,
            ended,
            under_way: vec![node],
            blockers: Vec::new(),
        };
        let left = estimate.update(&progress, Duration::from_secs(minute * 60))?;
        Some(left.as_secs() / 60)
    }

    /// An hour for ten nodes, of which the first is empty.
    fn planned() -> TimeLeft {
        TimeLeft {
            planned_ends: (0..10).map(|node| f64::from(node) * 400.0 + 0.1).collect(),
            ..TimeLeft::default()
        }
    }

    #[test]
    fn it_begins_at_the_plan_and_adds_what_each_node_takes_longer() {
        let mut estimate = planned();
        assert_eq!(minutes_left(&mut estimate, 0, 0, false), Some(60));
        assert_eq!(minutes_left(&mut estimate, 1, 1, false), Some(68));
    }

    #[test]
    fn a_wait_with_no_known_end_neither_uses_time_up_nor_counts_for_later_nodes() {
        let mut estimate = planned();
        minutes_left(&mut estimate, 0, 0, false);
        assert_eq!(minutes_left(&mut estimate, 25, 0, true), Some(60));
        assert_eq!(minutes_left(&mut estimate, 25, 1, false), Some(59));
    }

    #[test]
    fn with_no_plan_it_goes_by_the_pace_so_far() {
        let mut estimate = TimeLeft::default();
        assert_eq!(minutes_left(&mut estimate, 0, 0, false), None);
        assert_eq!(minutes_left(&mut estimate, 4, 2, false), Some(16));
    }
}
