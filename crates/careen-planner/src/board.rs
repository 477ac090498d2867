//! Remembers each node's stage, blockers and result, to date them and to announce each only once.

use std::{collections::BTreeMap, time::Duration};

use careen_model::{Ending, HashMap, HashSet, after};
use jiff::Timestamp;

use crate::{
    Blocker, Cause, NodeProgress, NodeReport, NodeResult, Progress, Report, Stage, inputs::NextTime,
};

/// Most waits clear sooner than this, and are not worth a line of output.
const QUIET: Duration = Duration::from_secs(3);
const QUIET_IF_ROUTINE: Duration = Duration::from_secs(45);

#[derive(Default)]
pub(crate) struct Board {
    pub(crate) now: Timestamp,
    /// How many nodes the run covers.
    pub(crate) total: usize,
    /// The PostDrain calls that the run would leave undelivered if it ended now.
    pub(crate) pending_post_drains: Vec<Blocker>,
    under_way: BTreeMap<String, Row>,
    ended: BTreeMap<String, NodeReport>,
    failures: usize,
    /// Some node has failed in a way in which every other would too.
    is_halted: bool,
    newly_ended: Vec<String>,
    run_blockers: Vec<Shown>,
}

struct Row {
    stage: Stage,
    since: Timestamp,
    pods_left: usize,
    blockers: Vec<Shown>,
}

struct Shown {
    blocker: Blocker,
    is_announced: bool,
}

#[derive(Default)]
pub(crate) struct Announcements {
    /// The blockers that have just lasted long enough to be announced.
    pub(crate) due: Vec<Blocker>,
    /// When the next one will have.
    pub(crate) next_at: Option<Timestamp>,
}

impl Board {
    pub(crate) fn result(&self, node: &str) -> Option<NodeResult> {
        self.ended.get(node).map(|report| report.result)
    }

    pub(crate) fn has_ended(&self, node: &str) -> bool {
        self.ended.contains_key(node)
    }

    /// The first blocker of a node that has ended.
    pub(crate) fn reason(&self, node: &str) -> Option<&Cause> {
        Some(&self.ended.get(node)?.blockers.first()?.cause)
    }

    /// What a node under way waits for, the routine waits last.
    pub(crate) fn first_blocker(&self, node: &str) -> Option<&Cause> {
        Some(&self.under_way.get(node)?.blockers.first()?.blocker.cause)
    }

    pub(crate) fn is_halted(&self) -> bool {
        self.is_halted
    }

    pub(crate) fn count(&self, result: NodeResult) -> usize {
        self.ended
            .values()
            .filter(|report| report.result == result)
            .count()
    }

    /// The count of failed nodes. It is kept up to date, because every pass asks for it.
    pub(crate) fn failures(&self) -> usize {
        self.failures
    }

    pub(crate) fn pods_left(&self) -> usize {
        self.under_way.values().map(|row| row.pods_left).sum()
    }

    pub(crate) fn in_stage_since(&self, node: &str, stage: Stage) -> Option<Timestamp> {
        let row = self.under_way.get(node)?;
        (row.stage == stage).then_some(row.since)
    }

    pub(crate) fn progress(&self) -> Progress {
        let under_way = self.under_way.iter().map(|(node, row)| NodeProgress {
            node: node.clone(),
            stage: row.stage,
            since: row.since,
            pods_left: row.pods_left,
            blockers: blockers_of(&row.blockers),
        });
        Progress {
            now: self.now,
            total: self.total,
            ended: self.ended.len(),
            under_way: under_way.collect(),
            blockers: blockers_of(&self.run_blockers),
        }
    }

    pub(crate) fn report(&self, outcome: Ending) -> Report {
        Report {
            outcome,
            nodes: self.ended.values().cloned().collect(),
            pending_post_drains: self.pending_post_drains.clone(),
        }
    }

    pub(crate) fn enter(&mut self, node: &str, stage: Stage) {
        let row = Row {
            stage,
            since: self.now,
            pods_left: 0,
            blockers: Vec::new(),
        };
        self.under_way.insert(node.to_owned(), row);
    }

    /// The node is pending again.
    pub(crate) fn put_back(&mut self, node: &str) {
        self.under_way.remove(node);
    }

    pub(crate) fn set_node_blockers(
        &mut self,
        node: &str,
        pods_left: usize,
        causes: Vec<Cause>,
    ) -> Announcements {
        let Some(row) = self.under_way.get_mut(node) else {
            return Announcements::default();
        };
        row.pods_left = pods_left;
        replace_blockers(&mut row.blockers, causes, self.now)
    }

    pub(crate) fn set_run_blockers(&mut self, causes: Vec<Cause>) -> Announcements {
        replace_blockers(&mut self.run_blockers, causes, self.now)
    }

    /// Ends a node that was under way. If it did not succeed, it keeps the blockers shown for it.
    pub(crate) fn end(
        &mut self,
        node: &str,
        result: NodeResult,
        cause: Option<Cause>,
    ) -> NodeReport {
        let mut blockers = Vec::from_iter(cause.map(|cause| Blocker {
            cause,
            since: self.now,
        }));
        if let Some(row) = self.under_way.remove(node)
            && matches!(result, NodeResult::LeftOver | NodeResult::Failed)
        {
            blockers.extend(row.blockers.into_iter().map(|shown| shown.blocker));
        }
        self.record(node, result, blockers.clone());
        NodeReport {
            name: node.to_owned(),
            result,
            blockers,
        }
    }

    /// The node may have a result already, and then keeps the blockers of that.
    pub(crate) fn fail(&mut self, node: &str, cause: Cause) -> NodeReport {
        self.is_halted |= matches!(cause, Cause::OutdatedSuccessor { .. });
        self.under_way.remove(node);
        let earlier = self.ended.get(node);
        let mut blockers = earlier.map(|it| it.blockers.clone()).unwrap_or_default();
        blockers.push(Blocker {
            cause,
            since: self.now,
        });
        self.record(node, NodeResult::Failed, blockers.clone());
        NodeReport {
            name: node.to_owned(),
            result: NodeResult::Failed,
            blockers,
        }
    }

    /// Enters a result that is not to be announced.
    pub(crate) fn record(&mut self, node: &str, result: NodeResult, blockers: Vec<Blocker>) {
        if self.result(node) == Some(NodeResult::Failed) {
            self.failures -= 1;
        }
        if result == NodeResult::Failed {
            self.failures += 1;
        }
        let report = NodeReport {
            name: node.to_owned(),
            result,
            blockers,
        };
        self.ended.insert(node.to_owned(), report);
        self.newly_ended.push(node.to_owned());
    }

    /// The nodes that have got a result since the last call.
    pub(crate) fn take_newly_ended(&mut self) -> Vec<String> {
        std::mem::take(&mut self.newly_ended)
    }
}

fn blockers_of(shown: &[Shown]) -> Vec<Blocker> {
    shown.iter().map(|it| it.blocker.clone()).collect()
}

/// A cause that was shown before keeps its date, and is not announced a second time.
fn replace_blockers(shown: &mut Vec<Shown>, causes: Vec<Cause>, now: Timestamp) -> Announcements {
    let are_the_same = shown.len() == causes.len()
        && shown
            .iter()
            .zip(&causes)
            .all(|(old, new)| old.blocker.cause == *new);
    if !are_the_same {
        *shown = carry_over(shown, causes, now);
    }

    let mut due = Vec::new();
    let mut next_at = NextTime::after(now);
    for it in shown.iter_mut().filter(|it| !it.is_announced) {
        let quiet = if it.blocker.cause.is_routine() {
            QUIET_IF_ROUTINE
        } else {
            QUIET
        };
        let announce_at = after(it.blocker.since, quiet);
        next_at.add(announce_at);
        if announce_at <= now {
            it.is_announced = true;
            due.push(it.blocker.clone());
        }
    }
    shown.sort_by_key(|it| it.blocker.cause.is_routine());
    Announcements {
        due,
        next_at: next_at.get(),
    }
}

/// Of several causes with one identity, such as two pods under one PDB, only the first is kept.
fn carry_over(before: &[Shown], causes: Vec<Cause>, now: Timestamp) -> Vec<Shown> {
    let known: HashMap<_, _> = before
        .iter()
        .map(|it| (it.blocker.cause.id(), it))
        .collect();
    let mut seen = HashSet::with_capacity_and_hasher(causes.len(), Default::default());
    let is_first: Vec<bool> = causes.iter().map(|cause| seen.insert(cause.id())).collect();
    let mut shown = Vec::with_capacity(seen.len());
    drop(seen);
    for (cause, _) in causes
        .into_iter()
        .zip(is_first)
        .filter(|(_, is_first)| *is_first)
    {
        let (since, is_announced) = match known.get(&cause.id()) {
            Some(old) => (old.blocker.since, old.is_announced),
            None => (now, false),
        };
        shown.push(Shown {
            blocker: Blocker { cause, since },
            is_announced,
        });
    }
    shown
}
