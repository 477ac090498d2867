//! Decides which pending nodes get a slot, and says why the others do not.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use careen_model::{Action, Expect, Node, Phase, Provisioner, Slot, SlotTable};

use super::{
    feasibility::{Feasibility, Feasible, Refusal},
    members::Tier,
    objections,
    successors::profile_of,
    view::RollView,
};
use crate::{Cause, NodeResult, board::Board, draining::Drainer, outbox::Outbox, plugins::Plugins};

pub(super) struct Admission<'a> {
    view: RollView<'a>,
    /// The slot table as it is to be written.
    slots: SlotTable,
    /// Every node that counts against the limit, whether or not it has a slot.
    nodes_out: BTreeSet<String>,
    /// Why each node that was considered cannot start.
    reasons: BTreeMap<String, Vec<Cause>>,
    /// The nodes whose drain could not finish, however long the roll waited.
    infeasible: BTreeSet<String>,
}

/// What the search for the next node has met so far.
struct Search<'f> {
    feasibility: &'f mut Feasibility,
    /// The roll has nodes under way, so nobody asks why the others wait.
    is_busy: bool,
    /// The tier of the first node that had nothing against it.
    first_tier: Option<Tier>,
    /// Why a control-plane node cannot start. That holds back the workers too.
    control_plane_blocker: Option<Cause>,
}

#[derive(PartialEq)]
enum Verdict {
    Starts,
    Waits,
    /// It is over the limit, and so is every other node of its rank.
    OverLimit,
}

impl<'a> Admission<'a> {
    /// `slots` is the stored table, less the slots that were just given up.
    pub(super) fn new(view: RollView<'a>, slots: SlotTable) -> Self {
        let record = view.record;
        let is_out = |node: &Node| {
            let is_taken = node
                .record
                .get()
                .is_some_and(|it| it.phase != Phase::Abandoned);
            let is_down = !node.ready || node.is_being_removed();
            is_taken
                || (is_down && !record.down_at_start.contains(&node.name))
                || (node.cordoned && !record.cordoned_at_start.contains(&node.name))
        };
        // Nodes with a slot count even if this roll does not cover them. Otherwise a second roll
        // would undo the first one's caution.
        let mut nodes_out: BTreeSet<String> = slots.out.keys().cloned().collect();
        for node in view.inputs.cluster.unusual_nodes() {
            if view.members.contains(&node.name) && is_out(node) {
                nodes_out.insert(node.name.clone());
            }
        }
        Self {
            view,
            slots,
            nodes_out,
            reasons: BTreeMap::new(),
            infeasible: BTreeSet::new(),
        }
    }

    pub(super) fn slots(&self) -> &SlotTable {
        &self.slots
    }

    pub(super) fn slots_mut(&mut self) -> &mut SlotTable {
        &mut self.slots
    }

    pub(super) fn nodes_out(&self) -> &BTreeSet<String> {
        &self.nodes_out
    }

    pub(super) fn all_reasons(&self) -> impl Iterator<Item = &Cause> {
        self.reasons.values().flatten()
    }

    pub(super) fn refuse_all(&mut self, board: &Board, cause: &Cause) {
        let pending = self.pending(board);
        self.reasons = pending
            .map(|node| (node.name.clone(), vec![cause.clone()]))
            .collect();
    }

    pub(super) fn take_reasons(&mut self, node: &str) -> Vec<Cause> {
        self.reasons.remove(node).unwrap_or_default()
    }

    /// The members that have neither a result nor a slot, in the order in which they are tried.
    pub(super) fn pending(&self, board: &Board) -> impl Iterator<Item = &'a Arc<Node>> {
        self.view
            .members
            .queue()
            .flatten()
            .filter_map(|name| self.if_pending(board, name))
    }

    fn if_pending(&self, board: &Board, name: &str) -> Option<&'a Arc<Node>> {
        let view = &self.view;
        let has_slot =
            view.own_slot(view.slots, name).is_some() || view.own_slot(&self.slots, name).is_some();
        if has_slot || !view.members.contains(name) || board.has_ended(name) {
            return None;
        }
        let node = view.inputs.cluster.node(name)?;
        node.record_of(&view.spec.roll).is_none().then_some(node)
    }

    /// Gives slots to as many nodes as may have one. `active` are this roll's nodes under way.
    pub(super) fn admit(
        &mut self,
        out: &mut Outbox,
        drainer: &Drainer,
        plugins: &Plugins,
        feasibility: &mut Feasibility,
        active: &[&String],
    ) {
        let RollView {
            inputs,
            spec,
            record,
            ..
        } = self.view;
        if self.pending(out.board()).next().is_none() {
            return;
        }
        if record.paused {
            return out.block_run(Cause::Paused {
                roll: spec.roll.name.clone(),
            });
        }
        if !inputs.policy.allow_downtime
            && let Some(cause) = drainer.failing_app(inputs, out, spec.delete_local_volumes)
        {
            if active.is_empty() {
                self.refuse_all(out.board(), &cause);
            }
            return out.block_run(cause);
        }

        let mut under_way: Vec<_> = active
            .iter()
            .filter_map(|name| inputs.cluster.node(name))
            .collect();
        let most = self
            .view
            .canaries_left()
            .unwrap_or(usize::MAX)
            .saturating_sub(active.len());
        for _ in 0..most {
            // A control-plane node goes alone.
            if under_way.iter().any(|node| node.is_control_plane()) {
                break;
            }
            // While plugins refuse, they are asked about one node at a time.
            let has_node_yet_to_be_cordoned =
                under_way.iter().any(|node| node.record.get().is_none());
            if has_node_yet_to_be_cordoned && plugins.objections().next().is_some() {
                break;
            }
            let Some(node) = self.choose(out, plugins, feasibility, !under_way.is_empty()) else {
                break;
            };
            if !plugins.are_ready_for(inputs, &node.name) {
                out.wake_at(plugins.next_question_at(&node.name));
                break;
            }
            self.slots
                .out
                .insert(node.name.clone(), self.slot_for(node));
            self.nodes_out.insert(node.name.clone());
            under_way.push(node);
        }
    }

    fn slot_for(&self, node: &Node) -> Slot {
        let RollView { inputs, spec, .. } = self.view;
        let youngest = inputs.cluster.youngest_nodes_first().next();
        let is_replaced = spec.action.expect() == Some(Expect::Replacement);
        Slot {
            roll: spec.roll.name.clone(),
            uid: node.uid.clone(),
            since: inputs.now,
            limit: self.own_limit(&node.name),
            domain: spec.domain_of(node),
            newest_node: youngest.map(|node| node.created).unwrap_or_default(),
            is_control_plane: node.is_control_plane(),
            machine_owner: match spec.action {
                Action::Replace(Provisioner::NodeGroup) => node.machine_owner.clone(),
                _ => None,
            },
            machine: node.machine.clone(),
            profile: is_replaced.then(|| profile_of(inputs.cluster, node)),
        }
    }

    fn choose(
        &mut self,
        out: &mut Outbox,
        plugins: &Plugins,
        feasibility: &mut Feasibility,
        is_busy: bool,
    ) -> Option<&'a Arc<Node>> {
        if self.view.spec.surge_limit().is_some() {
            return self.choose_by_successor(out, plugins, feasibility, is_busy);
        }
        let members = self.view.members;
        // A node that someone else has cordoned is out already, so it goes first and at no cost.
        let names_out = self.nodes_out.iter();
        let mut preferred: Vec<_> = names_out
            .filter_map(|name| self.if_pending(out.board(), name))
            .collect();
        // In most passes every slot is taken.
        let is_full = |names: &BTreeSet<String>| {
            names
                .first()
                .is_none_or(|name| self.nodes_out.len() >= self.own_limit(name))
        };
        if is_busy && preferred.is_empty() && members.queue().all(is_full) {
            return None;
        }

        // Nodes that a plugin has refused come after the others, so with plugins all are sorted anew.
        let has_plugins = !self.view.inputs.policy.plugins.is_empty();
        if has_plugins {
            preferred = self.pending(out.board()).collect();
        }
        preferred.sort_by_cached_key(|node| {
            let rank = members.rank_of(&node.name);
            let is_in_service = !self.nodes_out.contains(&node.name);
            let is_worker = rank.is_some_and(|rank| rank.tier != Tier::ControlPlane);
            (
                is_in_service,
                is_worker,
                plugins.last_refusal_of(&node.name),
                self.goes_last(feasibility, node),
                rank,
            )
        });
        let mut search = Search {
            feasibility,
            is_busy,
            first_tier: None,
            control_plane_blocker: None,
        };
        for node in preferred {
            if self.consider(out, node, &mut search) == Verdict::Starts {
                return Some(node);
            }
        }
        if has_plugins {
            return None;
        }

        self.search_queue(out, &mut search)
    }

    /// With a surge, the nodes' order was settled when their successors were asked for.
    fn choose_by_successor(
        &mut self,
        out: &mut Outbox,
        plugins: &Plugins,
        feasibility: &mut Feasibility,
        is_busy: bool,
    ) -> Option<&'a Arc<Node>> {
        let view = self.view;
        let mut ready = Vec::new();
        for (name, stored) in view.slots.successors_of(view.name()) {
            let is_unchanged = self.slots.successors.get(name) == Some(stored);
            if is_unchanged && view.has_ready_successor(name) {
                ready.extend(
                    self.if_pending(out.board(), name)
                        .map(|node| (stored.since, node)),
                );
            }
        }
        ready.sort_by_key(|(since, node)| (plugins.last_refusal_of(&node.name), *since));
        let mut search = Search {
            feasibility,
            is_busy,
            first_tier: None,
            control_plane_blocker: None,
        };
        for (_, node) in ready {
            if self.consider(out, node, &mut search) == Verdict::Starts {
                return Some(node);
            }
            // Its successor must not keep the other nodes from getting theirs.
            if self.is_refused_for_good(out.board(), &node.name) {
                out.block_node(&node.name, self.take_reasons(&node.name));
                out.end_node(&node.name, NodeResult::LeftOver, None);
            }
        }
        None
    }

    /// The next pending node that has no successor, and nothing against it that one would not clear.
    pub(super) fn next_to_get_a_successor(
        &mut self,
        out: &mut Outbox,
        feasibility: &mut Feasibility,
    ) -> Option<&'a Arc<Node>> {
        let view = self.view;
        let has_successors = view.slots.successors_of(view.name()).next().is_some()
            || self.slots.successors_of(view.name()).next().is_some();
        let mut last = Vec::new();
        for name in view.members.queue().flatten() {
            let Some(node) = self.if_pending(out.board(), name) else {
                continue;
            };
            let is_requested = self
                .slots
                .successors
                .get(name)
                .is_some_and(|it| it.roll == *view.name());
            if is_requested || view.successor_of(name).is_some() {
                continue;
            }
            if node.is_control_plane() && has_successors {
                // A control-plane node goes alone, and before the workers.
                return None;
            } else if self.goes_last(feasibility, node) {
                last.push(node);
            } else if self.may_get_a_successor(out, feasibility, node) {
                return Some(node);
            }
        }
        last.into_iter()
            .find(|node| self.may_get_a_successor(out, feasibility, node))
    }

    fn may_get_a_successor(
        &mut self,
        out: &mut Outbox,
        feasibility: &mut Feasibility,
        node: &Node,
    ) -> bool {
        if self.view.spec.spares(node) {
            out.end_node(&node.name, NodeResult::NotNeeded, None);
            return false;
        }
        let found = objections::against_starting(&self.view, node, &self.slots);
        out.wake_at(found.recheck_at);
        let mut causes = found.causes;
        if causes.is_empty() {
            match self.feasibility_of(out, node, feasibility) {
                Feasible::Yes => return true,
                Feasible::No(refusal) => causes = self.note_refusal(node, refusal),
                Feasible::NotKnownYet => {}
            }
        }
        self.reasons.insert(node.name.clone(), causes);
        false
    }

    fn note_refusal(&mut self, node: &Node, refusal: Refusal) -> Vec<Cause> {
        if refusal.is_final {
            self.infeasible.insert(node.name.clone());
        }
        refusal.causes
    }

    /// Goes through the members in the order of their ranks, but leaves some until the end.
    fn search_queue(&mut self, out: &mut Outbox, search: &mut Search) -> Option<&'a Arc<Node>> {
        let mut last = Vec::new();
        for names in self.view.members.queue() {
            for name in names {
                let Some(node) = self.if_pending(out.board(), name) else {
                    continue;
                };
                if self.nodes_out.contains(name) {
                    continue;
                }
                if self.goes_last(search.feasibility, node) {
                    last.push(node);
                    continue;
                }
                match self.consider(out, node, search) {
                    Verdict::Starts => return Some(node),
                    Verdict::Waits => {}
                    Verdict::OverLimit => break,
                }
            }
        }
        // Some other node only waits for a slot, or for the nodes that are out to return.
        if search.is_busy && search.first_tier.is_some() {
            return None;
        }
        search.first_tier = None;
        last.into_iter()
            .find(|node| self.consider(out, node, search) == Verdict::Starts)
    }

    /// A primary that goes last fails over only once. It moves, so this is judged afresh each time.
    fn goes_last(&self, feasibility: &Feasibility, node: &Node) -> bool {
        let is_put_last = || self.view.spec.puts_last(self.view.inputs.cluster, node);
        !node.is_control_plane() && (feasibility.is_deferred(&node.name) || is_put_last())
    }

    fn consider(&mut self, out: &mut Outbox, node: &Node, search: &mut Search) -> Verdict {
        let over_limit = self.limit_blocker(node);
        if over_limit.is_some() && search.first_tier.is_some() && search.is_busy {
            return Verdict::OverLimit;
        }
        let mut causes = match self.slots.out.get(&node.name) {
            // Its slot shows that another roll has it, even before the cordon does.
            Some(slot) => vec![Cause::Owned {
                node: node.name.clone(),
                roll: slot.roll.clone(),
            }],
            None => {
                let found = objections::against_starting(&self.view, node, &self.slots);
                out.wake_at(found.recheck_at);
                found.causes
            }
        };
        match &causes[..] {
            [cause @ Cause::ControlPlane { .. }] => {
                search.control_plane_blocker = Some(cause.clone())
            }
            [] if !node.is_control_plane() => causes.extend(search.control_plane_blocker.clone()),
            _ => {}
        }
        if causes.is_empty()
            && let Some(rank) = self.view.members.rank_of(&node.name)
        {
            let is_next = self.nodes_out.contains(&node.name)
                || search.first_tier.is_none_or(|tier| tier == rank.tier);
            let mut holds_back_later_nodes = true;
            if is_next && over_limit.is_none() {
                match self.feasibility_of(out, node, search.feasibility) {
                    Feasible::Yes => return Verdict::Starts,
                    Feasible::No(refusal) => {
                        causes = self.note_refusal(node, refusal);
                        holds_back_later_nodes = search.is_busy;
                    }
                    Feasible::NotKnownYet => {}
                }
            }
            if holds_back_later_nodes && !self.nodes_out.contains(&node.name) {
                search.first_tier.get_or_insert(rank.tier);
            }
            causes.extend(over_limit);
        }
        self.reasons.insert(node.name.clone(), causes);
        Verdict::Waits
    }

    fn feasibility_of(
        &self,
        out: &mut Outbox,
        node: &Node,
        feasibility: &mut Feasibility,
    ) -> Feasible {
        // With a gate it is judged later, once the gate has agreed.
        if self.view.spec.has_gate || self.view.spec.spares(node) {
            return Feasible::Yes;
        }
        let mut others = self.nodes_out.clone();
        others.remove(&node.name);
        feasibility.of(&self.view, out, node, others)
    }

    fn own_limit(&self, node: &str) -> usize {
        self.view
            .record
            .max_unavailable
            .of(self.view.members.domain_size(node))
    }

    /// Why this node may not be out beside those that are.
    pub(super) fn limit_blocker(&self, node: &Node) -> Option<Cause> {
        let spec = self.view.spec;
        let cluster = self.view.inputs.cluster;
        let others = || self.nodes_out.iter().filter(|name| **name != node.name);

        // The strictest limit among the rolls under way holds for all of them.
        let mut limit = self.own_limit(&node.name);
        for (name, slot) in &self.slots.out {
            let record = cluster.node(name).and_then(|node| node.record.get());
            let has_failed = record.is_some_and(|it| it.phase == Phase::Failed);
            if slot.roll != spec.roll.name && !has_failed {
                limit = limit.min(slot.limit);
            }
        }
        if others().count() >= limit {
            return Some(Cause::NoSlot {
                limit,
                out: others().cloned().collect(),
            });
        }

        let own_domain = spec.domain_of(node);
        let domain_of = |name: &str| match cluster.node(name) {
            Some(other) => spec.domain_of(other),
            None if spec.topology_key.is_none() => None,
            None => self.slots.out.get(name)?.domain.clone(),
        };
        let elsewhere: Vec<_> = others()
            .filter(|name| domain_of(name) != own_domain)
            .cloned()
            .collect();
        (!elsewhere.is_empty()).then_some(Cause::OtherDomain { out: elsewhere })
    }

    /// Whether no pending node could start, however long the roll waited.
    pub(super) fn is_hopeless(&self, board: &Board) -> bool {
        self.pending(board)
            .all(|node| self.is_refused_for_good(board, &node.name))
    }

    fn is_refused_for_good(&self, board: &Board, node: &str) -> bool {
        let stays_out = |name: &String| board.result(name) == Some(NodeResult::Failed);
        let is_final = |cause: &Cause| match cause {
            Cause::NoSlot { out, limit } => {
                out.iter().filter(|name| stays_out(name)).count() >= *limit
            }
            Cause::OtherDomain { out } => out.iter().any(stays_out),
            other => other.is_final(),
        };
        let causes = self.reasons.get(node);
        self.infeasible.contains(node) || causes.is_some_and(|causes| causes.iter().any(is_final))
    }
}
