//! The nodes that a roll covers, and which of them are still to go. It follows the nodes that change, and looks at no others.

use std::collections::{BTreeMap, BTreeSet};

use super::{admission, record_of};
use crate::{Blocker, Cause, Ending, NodeResult, Phase, RollRecord, RollSpec, planner::turn::Turn};

#[derive(Default)]
pub(super) struct Roster {
    pub(super) members: BTreeMap<String, Member>,
    /// The members with no result yet, in the order in which they are tried.
    pub(super) queue: BTreeMap<Rank, BTreeSet<String>>,
    /// The nodes with this roll's done mark, successors included.
    pub(super) done: BTreeSet<String>,
    replaced: BTreeSet<String>,
    /// Deleted while they had a place, and with no result yet.
    missing: BTreeSet<String>,
    cursor: u64,
}

pub(super) struct Member {
    uid: String,
    pub(super) rank: Rank,
    /// The members in its domain, itself included.
    pub(super) peers: usize,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    pub(super) tier: Tier,
    domain: Option<String>,
}

/// A later one starts only when no earlier one has a node left that could go.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tier {
    ControlPlane,
    Worker,
    LooksBlocked,
}

impl Roster {
    /// Those that need nothing more get their result at once.
    pub(super) fn enlist(turn: &mut Turn, spec: &RollSpec, record: &RollRecord) -> Self {
        let Self {
            mut members,
            mut queue,
            ..
        } = Self::default();
        for node in turn.fleet.nodes() {
            let is_done = node.is_done_in(&spec.roll.name, record);
            let is_ours = record_of(spec, node).is_some();
            if !(is_done || is_ours || (spec.covers(node) && node.created <= record.newest_node)) {
                continue;
            }
            let failure = node
                .record
                .get()
                .filter(|it| is_ours && it.phase == Phase::Failed && spec.keeps_failures);
            if let Some(failed) = failure {
                let cause = Cause::ActionFailed {
                    node: node.name.clone(),
                    detail: failed.failure.clone().unwrap_or_default(),
                };
                turn.board.record(
                    &node.name,
                    NodeResult::Failed,
                    vec![Blocker {
                        cause,
                        since: failed.since,
                    }],
                );
            } else if !is_done && !is_ours && !spec.wants(node) {
                turn.board
                    .record(&node.name, NodeResult::NotNeeded, Vec::new());
            } else if record.down_at_start.contains(&node.name) && !is_ours {
                let cause = Cause::NotReady {
                    node: node.name.clone(),
                };
                turn.board.record(
                    &node.name,
                    NodeResult::Skipped,
                    vec![Blocker {
                        cause,
                        since: record.started,
                    }],
                );
            } else if is_done || record.outcome == Some(Ending::Finished) {
                turn.board.record(&node.name, NodeResult::Done, Vec::new());
            }
            let tier = match node.is_control_plane() {
                _ if admission::looks_blocked(turn, node) => Tier::LooksBlocked,
                true => Tier::ControlPlane,
                false => Tier::Worker,
            };
            let rank = Rank {
                tier,
                domain: spec.domain_of(node),
            };
            queue
                .entry(rank.clone())
                .or_default()
                .insert(node.name.clone());
            members.insert(
                node.name.clone(),
                Member {
                    uid: node.uid.clone(),
                    rank,
                    peers: 0,
                },
            );
        }
        let mut sizes = BTreeMap::<_, usize>::new();
        members
            .values()
            .for_each(|member| *sizes.entry(member.rank.domain.clone()).or_default() += 1);
        members
            .values_mut()
            .for_each(|member| member.peers = sizes.get(&member.rank.domain).copied().unwrap_or(1));
        turn.board.total = members.len();
        Self {
            members,
            queue,
            ..Self::default()
        }
    }

    /// Ends the members that are done, and the pending ones that were deleted. True if any is newly done.
    pub(super) fn note_departures(
        &mut self,
        turn: &mut Turn,
        spec: &RollSpec,
        record: &RollRecord,
        own: &[String],
    ) -> bool {
        let (fleet, mut touched, mut any_done) =
            (turn.fleet, std::mem::take(&mut self.missing), false);
        for name in fleet.changed_nodes(&mut self.cursor) {
            let mark = fleet
                .node(name)
                .and_then(|node| node.done_in(&spec.roll.name, &record.id));
            self.done.remove(name);
            self.done.extend(mark.map(|_| name.clone()));
            let predecessor = mark.and_then(|mark| mark.replaces.as_ref());
            self.replaced.extend(predecessor.cloned());
            touched.extend([name].into_iter().chain(predecessor).cloned());
        }
        for (name, member) in touched
            .iter()
            .filter_map(|name| self.members.get_key_value(name))
        {
            match fleet.node(name).filter(|node| node.uid == member.uid) {
                _ if turn.board.result(name).is_some() => {}
                node if (node.is_some() && self.done.contains(name))
                    || self.replaced.contains(name) =>
                {
                    turn.end_node(name, NodeResult::Done, None);
                    any_done = true;
                }
                None if own.contains(name) => drop(self.missing.insert(name.clone())),
                None => turn.end_node(name, NodeResult::Gone, None),
                Some(_) => {}
            }
        }
        for name in std::mem::take(&mut turn.board.newly_ended) {
            if let Some(Member { rank, .. }) = self.members.get(&name)
                && self
                    .queue
                    .get_mut(rank)
                    .is_some_and(|names| names.remove(&name) && names.is_empty())
            {
                self.queue.remove(rank);
            }
        }
        any_done
    }
}
