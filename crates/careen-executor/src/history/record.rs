//! What a history holds. It is stored as this JSON, so fields may be added, and never renamed.

use std::collections::{BTreeMap, BTreeSet};

use careen_model::{Ending, Key, Node, RollRecord};
use careen_planner::{NodeResult, Stage};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::holder::digest;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RollHistory {
    /// The roll's name, and a suffix that tells it from earlier rolls of that name.
    pub id: String,
    pub roll: String,
    pub selection: String,
    pub started: Timestamp,
    /// How many nodes the roll covers.
    pub total: usize,
    /// The oldest comes first.
    pub runs: Vec<Run>,
    /// How many earlier runs were dropped to make the history fit.
    #[serde(default)]
    pub dropped_runs: usize,
}

/// What one process did.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Run {
    /// The cluster's name for the user, if it tells.
    pub user: Option<String>,
    pub host: String,
    pub reason: Option<String>,
    /// Those that are not at their defaults, as flags, and without the text of any command.
    pub options: Vec<String>,
    pub started: Timestamp,
    /// When it ended, or else when it was last heard of.
    pub until: Timestamp,
    /// `None` while it runs, and if it was killed or ended with an error.
    pub outcome: Option<Ending>,
    pub attempts: Vec<Attempt>,
    pub downtime: Vec<AppDowntime>,
}

/// What one run did to one node. It has no stages if the run did not begin the node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub node: String,
    pub stages: Vec<(Timestamp, Stage)>,
    pub ended: Option<Timestamp>,
    pub result: Option<NodeResult>,
    pub failure: Option<String>,
    pub before: Option<Software>,
    pub after: Option<Software>,
    pub successor: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Software {
    pub kubelet: String,
    pub kernel: String,
    pub image: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AppDowntime {
    pub kind: String,
    pub app: Key,
    pub seconds: f64,
}

/// One node over all the runs.
#[derive(Debug, Serialize)]
pub struct NodeHistory<'h> {
    pub name: &'h str,
    /// `None` if its last attempt has no end.
    pub result: Option<NodeResult>,
    /// How many runs have worked on it.
    pub attempts: usize,
    pub started: Option<Timestamp>,
    pub ended: Option<Timestamp>,
    pub failures: Vec<&'h str>,
    pub before: Option<&'h Software>,
    pub after: Option<&'h Software>,
    pub successor: Option<&'h str>,
}

impl Software {
    pub(super) fn of(node: &Node) -> Self {
        Self {
            kubelet: node.kubelet_version.clone(),
            kernel: node.kernel_version.clone(),
            image: node.os_image.clone(),
        }
    }
}

impl Attempt {
    pub(super) fn at(node: &str) -> Self {
        Self {
            node: node.to_owned(),
            stages: Vec::new(),
            ended: None,
            result: None,
            failure: None,
            before: None,
            after: None,
            successor: None,
        }
    }
}

impl RollHistory {
    pub(super) fn new(roll: &str, record: &RollRecord) -> Self {
        Self {
            id: format!("{roll}-{}", digest(&record.id)),
            roll: roll.to_owned(),
            selection: record.selection.clone(),
            started: record.started,
            total: record.nodes,
            runs: Vec::new(),
            dropped_runs: 0,
        }
    }

    /// That of its last run.
    pub fn outcome(&self) -> Option<Ending> {
        self.runs.last()?.outcome
    }

    /// Adds the run, or replaces what was known of it.
    pub(super) fn put_run(&mut self, mut run: Run) {
        self.runs
            .retain(|other| (other.started, &other.host) != (run.started, &run.host));
        // A run also reports the nodes that earlier ones have done, or their successors.
        let earlier = self.runs.iter().flat_map(|run| &run.attempts);
        let done: BTreeSet<&String> = earlier
            .filter(|attempt| attempt.result == Some(NodeResult::Done))
            .flat_map(|attempt| [Some(&attempt.node), attempt.successor.as_ref()])
            .flatten()
            .collect();
        run.attempts
            .retain(|it| !it.stages.is_empty() || !done.contains(&it.node));
        self.runs.push(run);
        self.runs.sort_by_key(|run| run.started);
    }

    /// Gives up the least useful detail that is left. Returns false if there is none.
    pub(super) fn shrink(&mut self) -> bool {
        let last = self.runs.len().saturating_sub(1);
        let attempts = |runs: &[Run]| runs.iter().map(|run| run.attempts.len()).sum::<usize>();
        let before = attempts(&self.runs);
        for run in &mut self.runs[..last] {
            run.attempts
                .retain(|it| !it.stages.is_empty() || it.result != Some(NodeResult::LeftOver));
        }
        if attempts(&self.runs) < before {
            return true;
        }
        if last > 0 {
            self.runs.remove(0);
            self.dropped_runs += 1;
        }
        last > 0
    }

    /// In the order of their names.
    pub fn nodes(&self) -> Vec<NodeHistory<'_>> {
        let mut by_name: BTreeMap<&str, Vec<&Attempt>> = BTreeMap::new();
        for attempt in self.runs.iter().flat_map(|run| &run.attempts) {
            by_name.entry(&attempt.node).or_default().push(attempt);
        }
        let summary = |(name, attempts): (_, Vec<_>)| NodeHistory::of(name, &attempts);
        by_name.into_iter().map(summary).collect()
    }
}

impl<'h> NodeHistory<'h> {
    fn of(name: &'h str, attempts: &[&'h Attempt]) -> Self {
        let all = attempts.iter().copied();
        let begun = all.clone().filter(|it| !it.stages.is_empty());
        let mut failures: Vec<&str> = all.clone().filter_map(|it| it.failure.as_deref()).collect();
        failures.dedup();
        Self {
            name,
            result: attempts.last().and_then(|it| it.result),
            attempts: begun.clone().count(),
            started: begun.clone().find_map(|it| Some(it.stages.first()?.0)),
            ended: begun.clone().next_back().and_then(|it| it.ended),
            failures,
            before: all.clone().find_map(|it| it.before.as_ref()),
            after: all.clone().rev().find_map(|it| it.after.as_ref()),
            successor: all.clone().find_map(|it| it.successor.as_deref()),
        }
    }
}
