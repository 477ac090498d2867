//! Remembers each node's stage and blockers, to date them and to announce each once.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::turn::Turn;
use crate::{
    Blocker, Cause, Ending, NodeProgress, NodeReport, NodeResult, Note, Progress, Report, Stage,
};

/// Most waits clear sooner than this, and are not worth a line.
const QUIET: Duration = Duration::from_secs(3);
const QUIET_IF_ROUTINE: Duration = Duration::from_secs(45);

#[derive(Default)]
pub(super) struct Board {
    pub(super) now: Timestamp,
    pub(super) total: usize,
    pub(super) owed: Vec<Blocker>,
    under_way: BTreeMap<String, Row>,
    ended: BTreeMap<String, NodeReport>,
    pub(super) failures: usize,
    /// For the roll to take.
    pub(super) newly_ended: Vec<String>,
    run: Vec<Shown>,
}

struct Row {
    stage: Stage,
    since: Timestamp,
    pods_left: usize,
    blockers: Vec<Shown>,
}

struct Shown {
    blocker: Blocker,
    announced: bool,
}

fn blockers(shown: &[Shown]) -> Vec<Blocker> {
    shown.iter().map(|shown| shown.blocker.clone()).collect()
}

impl Board {
    pub(super) fn result(&self, node: &str) -> Option<NodeResult> {
        self.ended.get(node).map(|report| report.result)
    }

    pub(super) fn reason(&self, node: &str) -> Option<&Cause> {
        Some(&self.ended.get(node)?.blockers.first()?.cause)
    }

    pub(super) fn pods_left(&self) -> usize {
        self.under_way.values().map(|row| row.pods_left).sum()
    }

    pub(super) fn count(&self, result: NodeResult) -> usize {
        self.ended
            .values()
            .filter(|report| report.result == result)
            .count()
    }

    /// Enters a result without announcing it.
    pub(super) fn record(&mut self, node: &str, result: NodeResult, blockers: Vec<Blocker>) {
        let earlier = self.ended.insert(
            node.to_owned(),
            NodeReport {
                name: node.to_owned(),
                result,
                blockers,
            },
        );
        self.failures += usize::from(result == NodeResult::Failed);
        self.failures -=
            usize::from(earlier.is_some_and(|earlier| earlier.result == NodeResult::Failed));
        self.newly_ended.push(node.to_owned());
    }

    /// The node is pending again.
    pub(super) fn put_back(&mut self, node: &str) {
        self.under_way.remove(node);
    }

    pub(super) fn progress(&self) -> Progress {
        let under_way = self.under_way.iter().map(|(node, row)| NodeProgress {
            node: node.clone(),
            stage: row.stage,
            since: row.since,
            pods_left: row.pods_left,
            blockers: blockers(&row.blockers),
        });
        Progress {
            now: self.now,
            total: self.total,
            ended: self.ended.len(),
            under_way: under_way.collect(),
            blockers: blockers(&self.run),
        }
    }

    pub(super) fn report(&self, outcome: Ending) -> Report {
        Report {
            outcome,
            nodes: self.ended.values().cloned().collect(),
            owed: self.owed.clone(),
        }
    }
}

impl Turn<'_> {
    /// Says where a node is, and returns since when.
    pub(super) fn enter(&mut self, node: &str, stage: Stage) -> Timestamp {
        if let Some(row) = self
            .board
            .under_way
            .get(node)
            .filter(|row| row.stage == stage)
        {
            return row.since;
        }
        self.board.under_way.insert(
            node.to_owned(),
            Row {
                stage,
                since: self.now,
                pods_left: 0,
                blockers: Vec::new(),
            },
        );
        self.note(Note::Entered {
            node: node.to_owned(),
            stage,
        });
        self.now
    }

    /// Says what a node under way waits for.
    pub(super) fn show(
        &mut self,
        node: &str,
        pods_left: usize,
        causes: impl IntoIterator<Item = Cause>,
    ) {
        let Some((name, row)) = self.board.under_way.remove_entry(node) else {
            return;
        };
        let blockers = self.update(Some(node), &row.blockers, causes);
        self.board.under_way.insert(
            name,
            Row {
                pods_left,
                blockers,
                ..row
            },
        );
    }

    pub(super) fn show_run(&mut self, causes: Vec<Cause>) {
        let before = std::mem::take(&mut self.board.run);
        self.board.run = self.update(None, &before, causes);
    }

    fn update(
        &mut self,
        node: Option<&str>,
        before: &[Shown],
        causes: impl IntoIterator<Item = Cause>,
    ) -> Vec<Shown> {
        let mut shown: Vec<Shown> = Vec::new();
        for cause in causes {
            if shown
                .iter()
                .any(|other| other.blocker.cause.is_same(&cause))
            {
                continue;
            }
            let known = before.iter().find(|old| old.blocker.cause.is_same(&cause));
            let (since, was_announced) =
                known.map_or((self.now, false), |old| (old.blocker.since, old.announced));
            let announced = was_announced
                || self.elapsed(
                    since,
                    if cause.is_routine() {
                        QUIET_IF_ROUTINE
                    } else {
                        QUIET
                    },
                );
            let blocker = Blocker { cause, since };
            if announced && !was_announced {
                self.note(Note::Blocked {
                    node: node.map(String::from),
                    blocker: blocker.clone(),
                });
            }
            shown.push(Shown { blocker, announced });
        }
        shown.sort_by_key(|shown| shown.blocker.cause.is_routine());
        shown
    }

    /// This run is through with a node. One that did not succeed keeps the blockers shown for it.
    pub(super) fn end_node(&mut self, node: &str, result: NodeResult, cause: Option<Cause>) {
        let row = self
            .board
            .under_way
            .remove(node)
            .filter(|_| matches!(result, NodeResult::LeftOver | NodeResult::Failed));
        let shown = row.map(|row| blockers(&row.blockers)).unwrap_or_default();
        let all = cause
            .map(|cause| Blocker {
                cause,
                since: self.now,
            })
            .into_iter()
            .chain(shown)
            .collect();
        self.board.record(node, result, all);
        self.decision
            .notes
            .extend(self.board.ended.get(node).cloned().map(Note::Ended));
    }
}
