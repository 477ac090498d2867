//! Keeps a roll from starting a node whose drain could not finish.

use std::{collections::BTreeSet, time::Duration};

use careen_model::{HashMap, HashSet, Labels, Node, Phase, Pod, after};
use jiff::Timestamp;

use super::view::RollView;
use crate::{
    Cause,
    lookahead::{Lookahead, Obstacle},
    outbox::Outbox,
};

/// A refusal is looked at again after this long, because pods come and go.
const LIFETIME: Duration = Duration::from_secs(2);
/// A node that has just come back may keep its not-ready taint for a few seconds.
const SETTLING: Duration = Duration::from_secs(10);
/// A node that is not Ready and no older than this is taken to be joining.
const LONGEST_JOIN: Duration = Duration::from_secs(15 * 60);
/// A refusal has gone through every node, so in a large cluster they are spread over several passes.
const MOST_NEW_REFUSALS_IN_A_PASS: usize = 50;
const MOST_RENEWALS_IN_A_PASS: usize = 10;
/// After so many refusals beside the nodes that are out, the roll waits for one of those to return.
const MOST_REFUSALS_BESIDE_OTHERS: usize = 20;

pub(super) enum Feasible {
    Yes,
    No(Refusal),
    /// It is looked at in a later pass.
    NotKnownYet,
}

#[derive(Clone)]
pub(super) struct Refusal {
    pub(super) causes: Vec<Cause>,
    /// No node is about to come back or to join, so waiting would not help.
    pub(super) is_final: bool,
    made: Timestamp,
}

#[derive(Default)]
pub(super) struct Feasibility {
    refusals: HashMap<String, Refusal>,
    /// The other nodes that were out when those refusals were made.
    others: BTreeSet<String>,
    /// When a node last came back, until it has settled.
    last_return: Option<Timestamp>,
    /// The nodes that were refused even with no other node out. They are tried after the rest.
    deferred: HashSet<String>,
    /// The pools in which a pending pod has brought no new node.
    pools_without_autoscaler: BTreeSet<Labels>,
    new_refusals_in_this_pass: usize,
    renewals_in_this_pass: usize,
}

impl Feasibility {
    /// `has_node_returned` says whether a node has been done since the last pass.
    pub(super) fn begin_pass(&mut self, now: Timestamp, has_node_returned: bool) {
        self.new_refusals_in_this_pass = 0;
        self.renewals_in_this_pass = 0;
        let has_settled = self
            .last_return
            .is_some_and(|time| after(time, SETTLING) <= now);
        if has_node_returned || has_settled {
            self.last_return = has_node_returned.then_some(now);
            self.refusals.clear();
        }
    }

    pub(super) fn is_deferred(&self, node: &str) -> bool {
        self.deferred.contains(node)
    }

    pub(super) fn note_failed_probe(&mut self, node: &Node) {
        self.pools_without_autoscaler.insert(node.pool_labels());
    }

    /// `others` are the other nodes that are out, or that have just been admitted.
    pub(super) fn of(
        &mut self,
        view: &RollView,
        out: &mut Outbox,
        node: &Node,
        others: BTreeSet<String>,
    ) -> Feasible {
        let inputs = view.inputs;
        // The capacity that such an action brings up is not there yet.
        if !inputs.judges_room || view.spec.action.provisions_first() {
            return Feasible::Yes;
        }
        if others != self.others {
            self.others = others;
            self.refusals.clear();
        }

        let will_others_return = self.others.iter().any(|name| will_return(view, name));
        match self.refusals.get(&node.name) {
            Some(known) => {
                let expiry = after(known.made, LIFETIME);
                out.wake_at(expiry);
                if !inputs.is_past(expiry) || self.renewals_in_this_pass == MOST_RENEWALS_IN_A_PASS
                {
                    return Feasible::No(known.clone());
                }
                self.renewals_in_this_pass += 1;
            }
            None if will_others_return && self.refusals.len() >= MOST_REFUSALS_BESIDE_OTHERS => {
                return Feasible::NotKnownYet;
            }
            None if self.new_refusals_in_this_pass >= MOST_NEW_REFUSALS_IN_A_PASS => {
                out.wake_at(after(inputs.now, Duration::from_millis(1)));
                return Feasible::NotKnownYet;
            }
            None => {}
        }

        let found = self.obstacles_to(view, node, will_others_return);
        if found.is_empty() {
            self.refusals.remove(&node.name);
            return Feasible::Yes;
        }
        if !will_others_return {
            self.deferred.insert(node.name.clone());
        }
        let awaits_new_node = found
            .iter()
            .all(|it| it.is_cleared_by_new_node && is_a_node_joining_for(view, &it.pod));
        let refusal = Refusal {
            causes: found.into_iter().map(|obstacle| obstacle.cause).collect(),
            is_final: !will_others_return && self.last_return.is_none() && !awaits_new_node,
            made: inputs.now,
        };
        self.new_refusals_in_this_pass += 1;
        self.refusals.insert(node.name.clone(), refusal.clone());
        out.wake_at(after(inputs.now, LIFETIME));
        Feasible::No(refusal)
    }

    /// Beside other nodes, a node starts only if it needs no luck, because waiting for them costs
    /// little. On its own it starts if it has a chance.
    fn obstacles_to(
        &self,
        view: &RollView,
        node: &Node,
        will_others_return: bool,
    ) -> Vec<Obstacle> {
        let inputs = view.inputs;
        let may_autoscale = inputs.cluster.may_autoscale(node)
            && !self.pools_without_autoscaler.contains(&node.pool_labels());
        let others: Vec<&Node> = self
            .others
            .iter()
            .filter_map(|name| Some(&**inputs.cluster.node(name)?))
            .collect();
        let may_get_a_node = may_autoscale || view.awaits_successor(node);
        let lasts = |it: &Obstacle| !(may_get_a_node && it.is_cleared_by_new_node);

        let lookahead = Lookahead::new(inputs, node, &others);
        let mut found = lookahead.possible_obstacles();
        found.retain(lasts);
        if !found.is_empty() && !will_others_return {
            found = lookahead.certain_obstacles();
            found.retain(lasts);
        }
        found
    }
}

/// For a node that is out. One that is gone may be about to get a successor.
pub(super) fn will_return(view: &RollView, name: &str) -> bool {
    let Some(node) = view.inputs.cluster.node(name) else {
        return true;
    };
    let has_failed = node
        .record
        .get()
        .is_some_and(|it| matches!(it.phase, Phase::Failed | Phase::Abandoned));
    !has_failed && !node.is_being_removed()
}

/// A joining node's taints are not looked at, because most of them go once it has started.
fn is_a_node_joining_for(view: &RollView, pod: &Pod) -> bool {
    let inputs = view.inputs;
    let nodes = inputs.cluster.youngest_nodes_first();
    let mut young = nodes.take_while(|node| !inputs.is_past(after(node.created, LONGEST_JOIN)));
    young.any(|node| {
        let is_joining = !node.ready && !view.record.down_at_start.contains(&node.name);
        is_joining && (pod.placement.selects(node) || node.awaits_cloud_provider())
    })
}
