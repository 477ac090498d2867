//! The nodes that a roll covers, and which of them are still to go. It follows the nodes that
//! change, and looks at no others.

use std::collections::{BTreeMap, BTreeSet};

use careen_model::{Ending, HashMap, HashSet, Node, Phase, Pod, RollRecord, RollSpec};

use crate::{
    Blocker, Cause, Disposition, NodeResult, board::Board, inputs::Inputs, may_surge,
    outbox::Outbox,
};

#[derive(Default)]
pub(super) struct Members {
    by_name: HashMap<String, Member>,
    /// The members with no result yet, in the order in which they are tried.
    queue: BTreeMap<Rank, BTreeSet<String>>,
    /// How many members each failure domain has.
    domain_sizes: BTreeMap<Option<String>, usize>,
    /// The nodes that have this roll's done record, successors included.
    done: HashSet<String>,
    /// The members that a successor's done record names.
    replaced: HashSet<String>,
    /// The members that were deleted while they had a slot, and that have no result yet.
    missing: BTreeSet<String>,
    /// The cluster's revision when its nodes were last looked at.
    seen_revision: u64,
}

struct Member {
    uid: String,
    rank: Rank,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    pub(super) tier: Tier,
    domain: Option<String>,
}

/// A later tier starts only when no earlier one has a node left that could go.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tier {
    /// The version skew policy demands that the control plane goes before the workers.
    ControlPlane,
    Worker,
    /// A PDB that allows no disruption now would hold one of the node's pods.
    LooksBlocked,
}

impl Members {
    /// The members that need nothing more get their result at once.
    pub(super) fn enlist(
        inputs: &Inputs,
        board: &mut Board,
        spec: &RollSpec,
        record: &RollRecord,
    ) -> Self {
        let mut members = Self::default();
        for node in inputs.cluster.nodes() {
            let is_member = node.is_done_in(&spec.roll.name, record)
                || node.record_of(&spec.roll).is_some()
                || (spec.covers(node) && node.created <= record.newest_node);
            if !is_member {
                continue;
            }
            if let Some((result, blocker)) = result_at_start(node, spec, record) {
                board.record(&node.name, result, Vec::from_iter(blocker));
            }
            members.add(
                node,
                Rank {
                    tier: tier_of(inputs, node),
                    domain: spec.domain_of(node),
                },
            );
        }
        board.total = members.by_name.len();
        members
    }

    fn add(&mut self, node: &Node, rank: Rank) {
        *self.domain_sizes.entry(rank.domain.clone()).or_default() += 1;
        self.queue
            .entry(rank.clone())
            .or_default()
            .insert(node.name.clone());
        self.by_name.insert(
            node.name.clone(),
            Member {
                uid: node.uid.clone(),
                rank,
            },
        );
    }

    pub(super) fn contains(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    pub(super) fn rank_of(&self, name: &str) -> Option<&Rank> {
        self.by_name.get(name).map(|member| &member.rank)
    }

    /// How many members are in this node's failure domain, the node included.
    pub(super) fn domain_size(&self, name: &str) -> usize {
        let size = self
            .rank_of(name)
            .and_then(|rank| self.domain_sizes.get(&rank.domain));
        size.copied().unwrap_or(1)
    }

    /// The members with no result yet, in groups of equal rank.
    pub(super) fn queue(&self) -> impl Iterator<Item = &BTreeSet<String>> {
        self.queue.values()
    }

    pub(super) fn done_count(&self) -> usize {
        self.done.len()
    }

    /// Ends the members that are done, and the pending ones that were deleted. `taken` are the
    /// nodes that have a slot or a record. Returns how many are newly done.
    pub(super) fn note_departures(
        &mut self,
        inputs: &Inputs,
        out: &mut Outbox,
        spec: &RollSpec,
        record: &RollRecord,
        taken: &[String],
    ) -> usize {
        let mut newly_done = 0;
        for name in self.follow_changed_nodes(inputs, spec, record) {
            let Some(member) = self.by_name.get(&name) else {
                continue;
            };
            if out.board().has_ended(&name) {
                continue;
            }
            let exists = inputs
                .cluster
                .node(&name)
                .is_some_and(|node| node.uid == member.uid);
            if (exists && self.done.contains(&name)) || self.replaced.contains(&name) {
                out.end_node(&name, NodeResult::Done, None);
                newly_done += 1;
            } else if !exists && taken.contains(&name) {
                self.missing.insert(name);
            } else if !exists {
                out.end_node(&name, NodeResult::Gone, None);
            }
        }
        for name in out.board_mut().take_newly_ended() {
            self.dequeue(&name);
        }
        newly_done
    }

    /// Returns the names of the nodes that are worth another look.
    fn follow_changed_nodes(
        &mut self,
        inputs: &Inputs,
        spec: &RollSpec,
        record: &RollRecord,
    ) -> BTreeSet<String> {
        let cluster = inputs.cluster;
        let mut names = std::mem::take(&mut self.missing);
        for name in cluster.nodes_changed_since(self.seen_revision) {
            names.insert(name.clone());
            self.done.remove(name);
            let done = cluster
                .node(name)
                .and_then(|node| node.done_in(&spec.roll.name, &record.id));
            let Some(done) = done else { continue };
            self.done.insert(name.clone());
            if let Some(predecessor) = &done.replaces {
                self.replaced.insert(predecessor.clone());
                names.insert(predecessor.clone());
            }
        }
        self.seen_revision = cluster.revision();
        names
    }

    fn dequeue(&mut self, name: &str) {
        if let Some(member) = self.by_name.get(name)
            && let Some(names) = self.queue.get_mut(&member.rank)
        {
            names.remove(name);
            if names.is_empty() {
                self.queue.remove(&member.rank);
            }
        }
    }
}

fn result_at_start(
    node: &Node,
    spec: &RollSpec,
    roll: &RollRecord,
) -> Option<(NodeResult, Option<Blocker>)> {
    let is_done = node.is_done_in(&spec.roll.name, roll);
    let own_record = node.record_of(&spec.roll);
    if let Some(record) = own_record.filter(|it| it.phase == Phase::Failed && spec.keeps_failures) {
        Some((
            NodeResult::Failed,
            Some(Blocker::of_failure(&node.name, record)),
        ))
    } else if !is_done && own_record.is_none() && !spec.wants(node) {
        Some((NodeResult::NotNeeded, None))
    } else if roll.down_at_start.contains(&node.name) && own_record.is_none() {
        // One dead node must not keep the roll unfinished. Every later run of the same command
        // would then try only that node.
        let cause = Cause::NotReady {
            node: node.name.clone(),
        };
        Some((
            NodeResult::Skipped,
            Some(Blocker {
                cause,
                since: roll.started,
            }),
        ))
    } else if is_done || roll.outcome == Some(Ending::Finished) {
        Some((NodeResult::Done, None))
    } else {
        None
    }
}

fn tier_of(inputs: &Inputs, node: &Node) -> Tier {
    let mut pods = inputs.cluster.pods_on(&node.name);
    if !inputs.policy.disable_eviction && pods.any(|pod| is_held_by_pdb(inputs, pod)) {
        Tier::LooksBlocked
    } else if node.is_control_plane() {
        Tier::ControlPlane
    } else {
        Tier::Worker
    }
}

fn is_held_by_pdb(inputs: &Inputs, pod: &Pod) -> bool {
    if !pod.is_serving() || inputs.disposition_of(pod) != Disposition::Leaves {
        return false;
    }
    match inputs.cluster.pdbs_of(pod)[..] {
        [] => false,
        [pdb] if pdb.allowed > 0 => false,
        // A replacement would make it allow a disruption, unless it is short of pods already.
        [pdb] => pdb.healthy < pdb.needed || may_surge(inputs.cluster, inputs.policy, pod).is_err(),
        _ => true,
    }
}
