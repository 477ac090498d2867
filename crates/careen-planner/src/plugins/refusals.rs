//! What the plugins have said against nodes, and when they are asked again.

use std::{collections::BTreeMap, time::Duration};

use careen_model::{PendingPostDrain, PostDrainId, after};
use jiff::Timestamp;

use super::retry::backoff;
use crate::Cause;

/// After a "no" for one node, this many others are tried at once. The rest get a second each.
const TRIED_AT_ONCE: usize = 5;

#[derive(Default)]
pub(super) struct Refusals {
    /// The nodes that were between their hooks when these refusals were given.
    pending_then: Vec<PostDrainId>,
    by_node: BTreeMap<String, Refusal>,
    /// The last refusal, with only those of its causes that speak against every node.
    last: Option<Refusal>,
    repeats: u32,
}

struct Refusal {
    time: Timestamp,
    causes: Vec<Cause>,
}

impl Refusals {
    /// A node that has gone or come back is the likeliest thing to change an answer.
    pub(super) fn lapse_if_changed(&mut self, pending: &[PendingPostDrain]) {
        let ids: Vec<_> = pending.iter().map(PendingPostDrain::id).collect();
        if ids != self.pending_then {
            *self = Self {
                pending_then: ids,
                ..Self::default()
            };
        }
    }

    pub(super) fn add(&mut self, node: &str, causes: Vec<Cause>, now: Timestamp) {
        // What was said against every node is outdated by this answer.
        if self
            .last
            .as_ref()
            .is_some_and(|last| !last.causes.is_empty())
        {
            for refusal in self.by_node.values_mut() {
                refusal.causes.retain(|cause| !is_against_every_node(cause));
            }
        }
        let general: Vec<_> = causes
            .iter()
            .filter(|cause| is_against_every_node(cause))
            .cloned()
            .collect();
        let was_refused_before = self
            .by_node
            .insert(node.to_owned(), Refusal { time: now, causes })
            .is_some();
        if self.last.is_some() && (was_refused_before || !general.is_empty()) {
            self.repeats += 1;
        }
        self.last = Some(Refusal {
            time: now,
            causes: general,
        });
    }

    /// When the plugins may be asked about this node. `None` if they have refused nothing.
    pub(super) fn next_question_at(&self, node: &str) -> Option<Timestamp> {
        let last = self.last.as_ref()?;
        let pause = if !last.causes.is_empty() || self.by_node.contains_key(node) {
            backoff(self.repeats)
        } else if self.by_node.len() <= TRIED_AT_ONCE {
            Duration::ZERO
        } else {
            Duration::from_secs(1)
        };
        Some(after(last.time, pause))
    }

    pub(super) fn time_of(&self, node: &str) -> Option<Timestamp> {
        self.by_node.get(node).map(|refusal| refusal.time)
    }

    pub(super) fn against(&self, node: &str) -> Vec<Cause> {
        let own = self
            .by_node
            .get(node)
            .filter(|refusal| !refusal.causes.is_empty());
        own.or(self.last.as_ref())
            .map(|refusal| refusal.causes.clone())
            .unwrap_or_default()
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Cause> {
        self.by_node.values().flat_map(|refusal| &refusal.causes)
    }
}

fn is_against_every_node(cause: &Cause) -> bool {
    matches!(
        cause,
        Cause::PluginVeto { node: None, .. } | Cause::PluginFailed { node: None, .. }
    )
}
