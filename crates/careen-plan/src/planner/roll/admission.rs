//! Decides which nodes may start, and says why the others may not.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{Context, objections, roster::Tier, successor};
use crate::{
    Cause, Expect, Ledger, Node, NodeResult, Phase, Place, Pod,
    fate::{Fate, fate, may_surge},
    planner::{emptying::Emptier, plugins::Plugins, turn::Turn},
};

pub(super) struct Admission<'a> {
    context: &'a Context<'a>,
    /// The ledger as it is to be written.
    pub(super) ledger: Ledger,
    /// Every node that counts against the limit.
    pub(super) out: BTreeSet<String>,

    pub(super) waiting: BTreeMap<String, Vec<Cause>>,
}

/// What the search for the next node has met so far.
#[derive(Default)]
struct Search {
    /// The roll has nodes under way.
    is_busy: bool,
    first_tier: Option<Tier>,
    held_control_plane: Option<Cause>,
}

#[derive(PartialEq)]
enum Verdict {
    Starts,
    Waits,
    Crowded,
}

impl<'a> Admission<'a> {
    /// `next` is the stored ledger less the places just given up.
    pub(super) fn new(turn: &Turn<'a>, context: &'a Context<'a>, next: Ledger) -> Self {
        let record = context.record;
        let members = turn
            .fleet
            .unusual_nodes()
            .filter(|node| context.roster.members.contains_key(&node.name));
        let unavailable = members.filter(|node| {
            node.record
                .get()
                .is_some_and(|found| found.phase != Phase::Abandoned)
                || ((!node.ready || node.is_being_removed())
                    && !record.down_at_start.contains(&node.name))
                || (node.cordoned && !record.closed_at_start.contains(&node.name))
        });
        let out = unavailable
            .map(|node| &node.name)
            .chain(next.out.keys())
            .cloned()
            .collect();
        Self {
            context,
            ledger: next,
            out,
            waiting: BTreeMap::new(),
        }
    }

    /// The members that have neither ended nor a place.
    pub(super) fn pending<'f>(&self, turn: &Turn<'f>) -> impl Iterator<Item = &'f Arc<Node>> {
        self.context
            .roster
            .queue
            .values()
            .flatten()
            .filter_map(|name| self.if_pending(turn, name))
    }

    fn if_pending<'f>(&self, turn: &Turn<'f>, name: &str) -> Option<&'f Arc<Node>> {
        let context = self.context;
        let has_place = |ledger: &Ledger| {
            ledger
                .out
                .get(name)
                .is_some_and(|place| place.roll == context.spec.roll.name)
        };
        let is_due = !has_place(context.ledger)
            && !has_place(&self.ledger)
            && context.roster.members.contains_key(name)
            && turn.board.result(name).is_none();
        is_due
            .then(|| turn.fleet.node(name))?
            .filter(|node| context.own_record(node).is_none())
    }

    /// Gives places to as many nodes as may have one. `active` are this roll's nodes under way.
    pub(super) fn admit(
        &mut self,
        turn: &mut Turn,
        emptier: &mut Emptier,
        plugins: &Plugins,
        active: &[&String],
    ) {
        if self.pending(turn).next().is_none() {
            return;
        }
        if self.context.record.paused {
            turn.holds.push(Cause::Paused {
                roll: self.context.spec.roll.name.clone(),
            });
            return;
        }
        if !turn.policy.allow_downtime
            && let Some(cause) = emptier.failing_app(turn, self.context.spec.delete_local_volumes)
        {
            if active.is_empty() {
                self.waiting = self
                    .pending(turn)
                    .map(|node| (node.name.clone(), vec![cause.clone()]))
                    .collect();
            }
            turn.holds.push(cause);
            return;
        }
        let mut under_way: Vec<_> = active
            .iter()
            .filter_map(|name| turn.fleet.node(name))
            .collect();
        let room = self
            .context
            .canaries_left()
            .unwrap_or(usize::MAX)
            .saturating_sub(active.len());
        for _ in 0..room {
            // The control plane goes alone, and before the workers, as version skew demands.
            if under_way.iter().any(|node| node.is_control_plane()) {
                break;
            }
            // While plugins refuse, one node at a time tries its luck.
            if plugins.objections().next().is_some()
                && under_way.iter().any(|node| node.record.get().is_none())
            {
                break;
            }
            let chosen = self.choose(turn, plugins, &under_way);
            let Some(node) = chosen.filter(|node| plugins.would_hear(turn, &node.name)) else {
                break;
            };
            let is_replaced = self.context.spec.action.expect() == Some(Expect::Replacement);
            let place = Place {
                roll: self.context.spec.roll.name.clone(),
                uid: node.uid.clone(),
                since: turn.now,
                limit: self.own_limit(&node.name),
                domain: self.context.spec.domain_of(node),
                newest_node: turn
                    .fleet
                    .youngest_nodes_first()
                    .next()
                    .map(|node| node.created)
                    .unwrap_or_default(),
                is_control_plane: node.is_control_plane(),
                machine_owner: node
                    .machine_owner
                    .clone()
                    .filter(|_| self.context.spec.action == crate::Action::DeleteMachine),
                machine: node.machine.clone(),
                profile: is_replaced.then(|| successor::profile_of(turn.fleet, node)),
            };
            self.ledger.out.insert(node.name.clone(), place);
            self.out.insert(node.name.clone());

            under_way.push(node);
        }
    }

    fn choose<'f>(
        &mut self,
        turn: &mut Turn<'f>,
        plugins: &Plugins,
        under_way: &[&Arc<Node>],
    ) -> Option<&'f Arc<Node>> {
        let (roster, mut search) = (
            self.context.roster,
            Search {
                is_busy: !under_way.is_empty(),
                ..Search::default()
            },
        );
        // One that someone else has closed is out already, so it needs no further place.
        let mut first = Vec::from_iter(
            self.out
                .iter()
                .filter_map(|name| self.if_pending(turn, name)),
        );
        // In most turns every place is taken, and then nobody asks why a node waits.
        let is_full = |names: &BTreeSet<String>| {
            names
                .first()
                .is_none_or(|name| self.out.len() >= self.own_limit(name))
        };
        if search.is_busy && first.is_empty() && roster.queue.values().all(is_full) {
            return None;
        }
        // Those that a plugin has refused take turns, after the others. Otherwise the queue is in order as it is.
        let is_queue_in_order = turn.policy.plugins.is_empty();
        if !is_queue_in_order {
            first = self.pending(turn).collect();
        }
        first.sort_by_cached_key(|node| {
            let rank = roster.members.get(&node.name).map(|member| &member.rank);
            let is_worker = rank.is_some_and(|rank| rank.tier != Tier::ControlPlane);
            (
                !self.out.contains(&node.name),
                is_worker,
                plugins.last_refusal_of(&node.name),
                rank,
            )
        });
        if let Some(node) = first
            .into_iter()
            .find(|node| self.consider(turn, node, &mut search) == Verdict::Starts)
        {
            return Some(node);
        }
        for names in roster.queue.values().filter(|_| is_queue_in_order) {
            for name in names {
                let Some(node) = self
                    .if_pending(turn, name)
                    .filter(|_| !self.out.contains(name))
                else {
                    continue;
                };
                match self.consider(turn, node, &mut search) {
                    Verdict::Starts => return Some(node),
                    Verdict::Waits => {}
                    // So is every other of its rank.
                    Verdict::Crowded => break,
                }
            }
        }
        None
    }

    fn consider(&mut self, turn: &mut Turn, node: &Node, search: &mut Search) -> Verdict {
        let crowding = self.crowding(turn, node);
        if crowding.is_some() && search.first_tier.is_some() && search.is_busy {
            return Verdict::Crowded;
        }
        let mut causes = match self.ledger.out.get(&node.name) {
            // Its place shows that another roll has it, even before the cordon does.
            Some(place) => vec![Cause::Owned {
                node: node.name.clone(),
                roll: place.roll.clone(),
            }],
            None => objections::to_starting(turn, node, self.context.spec, &self.ledger),
        };
        match &causes[..] {
            [cause @ Cause::ControlPlane { .. }] => search.held_control_plane = Some(cause.clone()),
            [] if !node.is_control_plane() => causes.extend(search.held_control_plane.clone()),
            _ => {}
        }
        if let (true, Some(member)) = (
            causes.is_empty(),
            self.context.roster.members.get(&node.name),
        ) {
            let is_its_turn = self.out.contains(&node.name)
                || *search.first_tier.get_or_insert(member.rank.tier) == member.rank.tier;
            causes.extend(crowding);
            if is_its_turn && causes.is_empty() {
                return Verdict::Starts;
            }
        }
        self.waiting.insert(node.name.clone(), causes);
        Verdict::Waits
    }

    fn own_limit(&self, node: &str) -> usize {
        self.context.record.max_unavailable.of(self
            .context
            .roster
            .members
            .get(node)
            .map_or(1, |member| member.peers))
    }

    /// Why this node may not be out beside those that are.
    pub(super) fn crowding(&self, turn: &Turn, node: &Node) -> Option<Cause> {
        let (spec, fleet) = (self.context.spec, turn.fleet);
        let others = || self.out.iter().filter(|name| **name != node.name);
        let has_failed = |name| {
            fleet
                .node(name)
                .and_then(|node| node.record.get())
                .is_some_and(|r| r.phase == Phase::Failed)
        };
        let of_other_rolls = self
            .ledger
            .out
            .iter()
            .filter(|(name, place)| place.roll != spec.roll.name && !has_failed(name));
        let limit = of_other_rolls
            .map(|(_, place)| place.limit)
            .fold(self.own_limit(&node.name), usize::min);
        if others().count() >= limit {
            return Some(Cause::NoPlace {
                limit,
                out: others().cloned().collect(),
            });
        }
        let domain_of = |name: &str| match fleet.node(name) {
            Some(other) => spec.domain_of(other),
            None => spec
                .topology_key
                .as_ref()
                .and(self.ledger.out.get(name)?.domain.clone()),
        };
        let elsewhere: Vec<_> = others()
            .filter(|name| domain_of(name) != spec.domain_of(node))
            .cloned()
            .collect();
        (!elsewhere.is_empty()).then_some(Cause::OtherDomain { out: elsewhere })
    }

    /// Whether no pending node could start, however long the roll waited.
    pub(super) fn is_hopeless(&self, turn: &Turn) -> bool {
        let stays_out = |name: &String| turn.board.result(name) == Some(NodeResult::Failed);
        let is_final = |cause: &Cause| match cause {
            Cause::NoPlace { out, limit } => {
                out.iter().filter(|name| stays_out(name)).count() >= *limit
            }
            Cause::OtherDomain { out } => out.iter().any(stays_out),
            other => other.is_final(),
        };
        self.pending(turn).all(|node| {
            self.waiting
                .get(&node.name)
                .is_some_and(|causes| causes.iter().any(is_final))
        })
    }
}

fn leaving_pods<'f>(turn: &Turn<'f>, node: &Node) -> impl Iterator<Item = &'f Arc<Pod>> + use<'f> {
    let (fleet, policy, now) = (turn.fleet, turn.policy, turn.now);
    fleet
        .pods_on(&node.name)
        .filter(move |pod| pod.is_serving() && fate(fleet, policy, pod, now) == Fate::Leaves)
}

/// Whether a budget that is shut now would hold one of its pods. Such a node is tried last.
pub(super) fn looks_blocked(turn: &Turn, node: &Node) -> bool {
    !turn.policy.disable_eviction
        && leaving_pods(turn, node).any(|pod| match turn.fleet.budgets_of(pod)[..] {
            [] => false,
            [budget] => {
                budget.allowed == 0
                    && (budget.healthy < budget.needed
                        || may_surge(turn.fleet, turn.policy, pod).is_err())
            }
            _ => true,
        })
}
