//! Sends each PostDrain that is due, whichever run made the debt.

use std::collections::{BTreeMap, BTreeSet};

use super::Retry;
use crate::{
    Call, Cause, Debt, Outcome, PluginCall, Step,
    debt::{DebtId, DebtStage, Whereabouts},
    planner::{requests::Subject, turn::Turn},
};

/// A run that is leaving spares a plugin the rest once this many of its calls have failed.
const FAILURES_WHEN_LEAVING: usize = 3;
/// All debts share one annotation.
const LONGEST_FAILURE: usize = 200;

#[derive(Default)]
pub(super) struct Deliveries {
    /// The debts whose node is back, or with `false` seems to be.
    back: BTreeMap<DebtId, bool>,
    /// The debt that the call under way is for.
    sent: Option<DebtId>,
    delivered: BTreeSet<DebtId>,
    failed: BTreeMap<DebtId, Retry>,
}

/// The debts to the plugins that this process has.
pub(super) fn payable<'f>(turn: &Turn<'f>) -> impl Iterator<Item = &'f Debt> + use<'f> {
    let plugins = &turn.policy.plugins;
    turn.fleet
        .debts()
        .iter()
        .filter(move |debt| plugins.contains(&debt.plugin))
}

impl Deliveries {
    pub(super) fn survey(&mut self, turn: &mut Turn) {
        let ids: BTreeSet<_> = payable(turn).map(Debt::id).collect();
        self.delivered.retain(|id| ids.contains(id));
        self.failed.retain(|id, _| ids.contains(id));
        self.back = BTreeMap::from_iter(payable(turn).filter_map(|debt| {
            let is_sure = match debt.whereabouts(turn.fleet) {
                _ if debt.stage == DebtStage::Releasing => true,
                Whereabouts::Back => true,
                Whereabouts::Out => return None,
                Whereabouts::SeemsBack => match is_cordoned_on_server(turn, debt) {
                    Some(true) => return None,
                    answer => answer.is_some(),
                },
            };
            Some((debt.id(), is_sure))
        }));
    }

    pub(super) fn is_back(&self, debt: &Debt) -> bool {
        self.back.contains_key(&debt.id())
    }

    pub(super) fn any_back(&self) -> bool {
        !self.back.is_empty()
    }

    pub(super) fn any_in_doubt(&self) -> bool {
        self.back.values().any(|is_sure| !is_sure)
    }

    pub(super) fn hear(
        &mut self,
        turn: &Turn,
        PluginCall { plugin, node, .. }: PluginCall,
        outcome: Outcome,
    ) {
        let Some(id) = self.sent.take() else { return };
        if outcome == Outcome::Done {
            self.failed.remove(&id);
            self.delivered.insert(id);
        } else {
            let cause = Cause::PostDrainOwed {
                plugin,
                node,
                detail: Some(outcome.to_string()),
            };
            self.failed.insert(
                id.clone(),
                Retry::after(self.failed.get(&id), cause, turn.now),
            );
        }
    }

    pub(super) fn troubles(&self) -> impl Iterator<Item = &Cause> {
        self.failed.values().map(|retry| &retry.cause)
    }

    /// The debts as they should be stored, and whether an eviction holds back one that is due.
    /// `is_over` picks those that are due though their node is not back.
    pub(super) fn update(&self, turn: &Turn, is_over: impl Fn(&Debt) -> bool) -> (Vec<Debt>, bool) {
        let (mut debts, mut is_held_back) = (turn.fleet.debts().to_vec(), false);
        debts.retain(|debt| !self.delivered.contains(&debt.id()));
        for debt in debts
            .iter_mut()
            .filter(|debt| turn.policy.plugins.contains(&debt.plugin))
        {
            if self.back.get(&debt.id()) == Some(&true) || is_over(debt) {
                match turn.eviction_under_way(&debt.node) {
                    Some(_) => is_held_back = true,
                    None => debt.stage = DebtStage::Releasing,
                }
            }
            if let Some(Retry {
                cause: Cause::PostDrainOwed { detail, .. },
                ..
            }) = self.failed.get(&debt.id())
            {
                debt.failure = detail
                    .as_ref()
                    .map(|text| text.chars().take(LONGEST_FAILURE).collect());
            }
        }
        (debts, is_held_back)
    }

    /// Those that are still worth a call. Without `retries`, none gets a second one.
    pub(super) fn open<'d>(&self, turn: &Turn, debts: &'d [Debt], retries: bool) -> Vec<&'d Debt> {
        let failures =
            |plugin: &String| self.failed.keys().filter(|(_, of, _)| of == plugin).count();
        let is_given_up = |debt: &Debt| {
            self.failed.contains_key(&debt.id()) || failures(&debt.plugin) >= FAILURES_WHEN_LEAVING
        };
        let releasing = debts
            .iter()
            .filter(|debt| debt.stage == DebtStage::Releasing);
        releasing
            .filter(|debt| {
                turn.policy.plugins.contains(&debt.plugin) && (retries || !is_given_up(debt))
            })
            .collect()
    }

    /// The one that has waited longest, so that a failing one does not starve the rest.
    pub(super) fn next<'d>(&self, turn: &mut Turn, open: &[&'d Debt]) -> Option<&'d Debt> {
        let last_try = |debt: &Debt| self.failed.get(&debt.id());
        let ready = open
            .iter()
            .filter(|debt| last_try(debt).is_none_or(|retry| retry.is_due(turn)));
        ready
            .min_by_key(|debt| last_try(debt).map(|retry| retry.time))
            .copied()
    }

    pub(super) fn send(&mut self, turn: &mut Turn, debt: &Debt) {
        self.sent = Some(debt.id());
        let call = PluginCall {
            plugin: debt.plugin.clone(),
            call: Call::PostDrain,
            node: debt.node.clone(),
        };
        turn.send(Step::CallPlugin(call), "");
    }
}

/// Asks once for each version of the node. `None` until the answer is in.
fn is_cordoned_on_server(turn: &mut Turn, debt: &Debt) -> Option<bool> {
    let newest = turn
        .fleet
        .debts()
        .iter()
        .filter(|other| other.node == debt.node)
        .map(|other| other.since)
        .max();
    let basis = format!(
        "{newest:?} {:?}",
        turn.fleet.node(&debt.node).map(|node| &node.version)
    );
    let subject = Subject::Cordon(&debt.node);
    match turn
        .requests
        .get(subject)
        .filter(|request| !request.in_flight)
    {
        Some(request) if request.basis != basis => turn.requests.forget(subject),
        Some(request) if let Some(Outcome::Answer(is_cordoned)) = request.outcome() => {
            return Some(*is_cordoned);
        }
        _ => {}
    }
    turn.send(
        Step::IsCordoned {
            node: debt.node.clone(),
        },
        &basis,
    );
    None
}
