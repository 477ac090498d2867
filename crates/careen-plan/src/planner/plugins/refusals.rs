//! What the plugins have said against nodes, and when they are asked again.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::backoff;
use crate::{Cause, Debt, debt::DebtId, planner::turn::Turn};

/// After a "no" for one node, this many others are tried at once. The rest get a second each.
const TRIED_AT_ONCE: usize = 5;

#[derive(Default)]
pub(super) struct Refusals {
    /// The nodes that were between their hooks meanwhile.
    basis: Vec<DebtId>,
    by_node: BTreeMap<String, (Timestamp, Vec<Cause>)>,
    /// When the last one came, and what in it speaks against any node.
    last: Option<(Timestamp, Vec<Cause>)>,
    repeats: u32,
}

impl Refusals {
    /// A node that has gone or come back is the likeliest thing to change an answer.
    pub(super) fn lapse_if_changed(&mut self, debts: &[Debt]) {
        let basis: Vec<_> = debts.iter().map(Debt::id).collect();
        if basis != self.basis {
            *self = Self {
                basis,
                ..Self::default()
            };
        }
    }

    pub(super) fn add(&mut self, node: &str, causes: Vec<Cause>, now: Timestamp) {
        let is_general = |cause: &&Cause| {
            matches!(
                cause,
                Cause::PluginVeto { node: None, .. } | Cause::PluginFailed { node: None, .. }
            )
        };
        let general: Vec<_> = causes.iter().filter(is_general).cloned().collect();
        if self
            .last
            .as_ref()
            .is_some_and(|(_, before)| !before.is_empty())
        {
            self.by_node
                .values_mut()
                .for_each(|(_, causes)| causes.retain(|cause| !is_general(&cause)));
        }
        let is_repeat = self
            .by_node
            .insert(node.to_owned(), (now, causes))
            .is_some();
        self.repeats += u32::from(self.last.is_some() && (is_repeat || !general.is_empty()));
        self.last = Some((now, general));
    }

    pub(super) fn may_ask(&self, turn: &mut Turn, node: &str) -> bool {
        let Some((time, general)) = &self.last else {
            return true;
        };
        let pause = match self.by_node.len() {
            _ if !general.is_empty() || self.by_node.contains_key(node) => backoff(self.repeats),
            ..=TRIED_AT_ONCE => Duration::ZERO,
            _ => Duration::from_secs(1),
        };
        turn.elapsed(*time, pause)
    }

    pub(super) fn time_of(&self, node: &str) -> Option<Timestamp> {
        self.by_node.get(node).map(|(time, _)| *time)
    }

    pub(super) fn against(&self, node: &str) -> Vec<Cause> {
        let own = self
            .by_node
            .get(node)
            .map(|(_, causes)| causes)
            .filter(|causes| !causes.is_empty());
        own.or(self.last.as_ref().map(|(_, general)| general))
            .cloned()
            .unwrap_or_default()
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Cause> {
        self.by_node.values().flat_map(|(_, causes)| causes)
    }
}
