//! Sends each PostDrain that is due, whichever run recorded it.

use std::collections::{BTreeMap, BTreeSet};

use careen_model::{HookStage, PendingPostDrain, PostDrainId, Whereabouts};
use jiff::Timestamp;

use super::retry::Retry;
use crate::{
    Call, Cause, Outcome, PluginCall, Step,
    inputs::Inputs,
    outbox::{Dispatch, Outbox},
    requests::{Request, Requests, Subject},
};

/// A run that is ending spares a plugin the rest once this many of its calls have failed.
const FAILURES_WHEN_ENDING: usize = 3;
/// All pending PostDrains share one annotation, so a failure's text is cut to this length.
const LONGEST_FAILURE: usize = 200;

#[derive(Default)]
pub(super) struct PostDrains {
    /// The entries whose node is back in service, or seems to be.
    back: BTreeMap<PostDrainId, Whereabouts>,
    /// For each node, what the cache showed when the server was last asked about its cordon.
    asked: BTreeMap<String, Question>,
    /// The entry that the call under way is for.
    sent: Option<PostDrainId>,
    delivered: BTreeSet<PostDrainId>,
    failed: BTreeMap<PostDrainId, Retry>,
}

/// An answer about a cordon holds as long as this stays the same.
#[derive(PartialEq)]
struct Question {
    newest_entry: Option<Timestamp>,
    node_version: Option<String>,
}

/// The pending PostDrains of the plugins that this process has.
pub(super) fn deliverable<'c>(
    inputs: &Inputs<'c>,
) -> impl Iterator<Item = &'c PendingPostDrain> + use<'c> {
    let plugins = &inputs.policy.plugins;
    let all = inputs.cluster.pending_post_drains().iter();
    all.filter(move |entry| plugins.contains(&entry.plugin))
}

/// The list as it should be stored.
pub(super) struct Updated {
    pub(super) entries: Vec<PendingPostDrain>,
    /// An unanswered eviction holds back a PostDrain that is due.
    pub(super) awaits_eviction: bool,
}

impl PostDrains {
    /// Finds out which nodes are back in service.
    pub(super) fn survey(&mut self, inputs: &Inputs, out: &mut Outbox) {
        let ids: BTreeSet<_> = deliverable(inputs).map(PendingPostDrain::id).collect();
        self.delivered.retain(|id| ids.contains(id));
        self.failed.retain(|id, _| ids.contains(id));
        self.back.clear();
        for entry in deliverable(inputs) {
            let whereabouts = match entry.whereabouts(inputs.cluster) {
                _ if entry.stage == HookStage::Releasing => Whereabouts::Back,
                Whereabouts::SeemsBack => self.ask_server(inputs, out, &entry.node),
                certain => certain,
            };
            if whereabouts != Whereabouts::Out {
                self.back.insert(entry.id(), whereabouts);
            }
        }
    }

    /// Asks once for each version of the node. It only seems back until the answer is in.
    fn ask_server(&mut self, inputs: &Inputs, out: &mut Outbox, node: &str) -> Whereabouts {
        let of_node = inputs
            .cluster
            .pending_post_drains()
            .iter()
            .filter(|it| it.node == node);
        let question = Question {
            newest_entry: of_node.map(|entry| entry.since).max(),
            node_version: inputs.cluster.node(node).map(|node| node.version.clone()),
        };
        let subject = Subject::cordon(node);
        match out.requests().answered(subject).map(Request::outcome) {
            Some(_) if self.asked.get(node) != Some(&question) => {
                out.requests_mut().forget(subject)
            }
            Some(Some(Outcome::Answer(true))) => return Whereabouts::Out,
            Some(Some(Outcome::Answer(false))) => return Whereabouts::Back,
            _ => {}
        }
        if out.send(
            Step::IsCordoned {
                node: node.to_owned(),
            },
            None,
        ) == Dispatch::Sent
        {
            self.asked.insert(node.to_owned(), question);
        }
        Whereabouts::SeemsBack
    }

    pub(super) fn may_be_back(&self, entry: &PendingPostDrain) -> bool {
        self.back.contains_key(&entry.id())
    }

    pub(super) fn any_may_be_back(&self) -> bool {
        !self.back.is_empty()
    }

    pub(super) fn any_awaits_the_server(&self) -> bool {
        self.back.values().any(|it| *it == Whereabouts::SeemsBack)
    }

    pub(super) fn failures(&self) -> impl Iterator<Item = &Cause> {
        self.failed.values().map(|retry| &retry.cause)
    }

    pub(super) fn note_answer(
        &mut self,
        PluginCall { plugin, node, .. }: PluginCall,
        outcome: Outcome,
        now: Timestamp,
    ) {
        let Some(id) = self.sent.take() else { return };
        if outcome == Outcome::Done {
            self.failed.remove(&id);
            self.delivered.insert(id);
        } else {
            let cause = Cause::PostDrainPending {
                plugin,
                node,
                detail: Some(outcome.to_string()),
            };
            let retry = Retry::after(self.failed.get(&id), cause, now);
            self.failed.insert(id, retry);
        }
    }

    /// `is_due_anyway` picks the entries that are due though their node is not back.
    pub(super) fn updated(
        &self,
        inputs: &Inputs,
        requests: &Requests,
        is_due_anyway: impl Fn(&PendingPostDrain) -> bool,
    ) -> Updated {
        let mut entries = inputs.cluster.pending_post_drains().to_vec();
        entries.retain(|entry| !self.delivered.contains(&entry.id()));
        let mut awaits_eviction = false;
        for entry in entries
            .iter_mut()
            .filter(|it| inputs.policy.plugins.contains(&it.plugin))
        {
            let id = entry.id();
            if self.back.get(&id) == Some(&Whereabouts::Back) || is_due_anyway(entry) {
                match requests.eviction_in_flight(inputs.cluster, &entry.node) {
                    Some(_) => awaits_eviction = true,
                    None => entry.stage = HookStage::Releasing,
                }
            }
            if let Some(Retry {
                cause: Cause::PostDrainPending { detail, .. },
                ..
            }) = self.failed.get(&id)
            {
                entry.failure = detail
                    .as_ref()
                    .map(|text| text.chars().take(LONGEST_FAILURE).collect());
            }
        }
        Updated {
            entries,
            awaits_eviction,
        }
    }

    /// The entries that are due and still worth a call. Without `may_retry`, none gets a second one.
    pub(super) fn due<'e>(
        &self,
        inputs: &Inputs,
        entries: &'e [PendingPostDrain],
        may_retry: bool,
    ) -> Vec<&'e PendingPostDrain> {
        let is_given_up = |entry: &PendingPostDrain| {
            let failures_of_plugin = self
                .failed
                .keys()
                .filter(|id| id.plugin == entry.plugin)
                .count();
            !may_retry
                && (self.failed.contains_key(&entry.id())
                    || failures_of_plugin >= FAILURES_WHEN_ENDING)
        };
        let releasing = entries
            .iter()
            .filter(|entry| entry.stage == HookStage::Releasing);
        releasing
            .filter(|entry| inputs.policy.plugins.contains(&entry.plugin) && !is_given_up(entry))
            .collect()
    }

    /// When the entry's PostDrain may be called again, if it has failed.
    pub(super) fn retry_at(&self, entry: &PendingPostDrain) -> Option<Timestamp> {
        self.failed.get(&entry.id()).map(Retry::due_at)
    }

    /// The entry that has waited longest, so that a failing one does not starve the rest.
    pub(super) fn next<'e>(
        &self,
        due: &[&'e PendingPostDrain],
        now: Timestamp,
    ) -> Option<&'e PendingPostDrain> {
        let ready = due
            .iter()
            .filter(|entry| self.retry_at(entry).is_none_or(|time| time <= now));
        ready
            .min_by_key(|entry| self.failed.get(&entry.id()).map(|retry| retry.failed_at))
            .copied()
    }

    /// It is not preceded by `IsSupported`, because a pending PostDrain must not depend on that.
    pub(super) fn send(&mut self, out: &mut Outbox, entry: &PendingPostDrain) {
        self.sent = Some(entry.id());
        let call = PluginCall {
            plugin: entry.plugin.clone(),
            call: Call::PostDrain,
            node: entry.node.clone(),
        };
        out.send(Step::CallPlugin(call), None);
    }
}
