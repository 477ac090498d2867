//! The calls for one node before it is drained: the questions, and if all plugins agree, PreDrain.

use careen_model::{HookStage, PendingPostDrain, SlotRef};
use jiff::Timestamp;

use super::retry::Retry;
use crate::{Call, Cause, Outcome, PluginCall};

/// A node that needs the plugins' consent.
#[derive(Clone)]
pub(crate) struct Candidate {
    pub(crate) node: String,
    /// A drain takes no slot.
    pub(crate) slot: Option<SlotRef>,
    /// The questions may come before the cordon, and PreDrain only after it.
    pub(crate) is_cordoned: bool,
    /// An earlier action has failed on it or was cut off, and it has no pods to lose.
    pub(crate) is_out_of_service: bool,
}

pub(super) struct Round {
    pub(super) candidate: Candidate,
    began: Timestamp,
    plugins: Vec<(String, Stance)>,
    failed_pre_drain: Option<Retry>,
}

#[derive(PartialEq)]
enum Stance {
    ToAsk(Call),
    /// The plugin says that this cluster is no concern of its.
    Unsupported,
    Refuses(Cause),
    Agrees,
    /// Its PreDrain has succeeded.
    Prepared,
}

impl Round {
    pub(super) fn new(candidate: Candidate, plugins: Vec<String>, now: Timestamp) -> Self {
        let plugins = plugins
            .into_iter()
            .map(|id| (id, Stance::ToAsk(Call::IsSupported)))
            .collect();
        Self {
            candidate,
            began: now,
            plugins,
            failed_pre_drain: None,
        }
    }

    pub(super) fn node(&self) -> &str {
        &self.candidate.node
    }

    pub(super) fn note_answer(
        &mut self,
        PluginCall { plugin, call, node }: PluginCall,
        outcome: Outcome,
        now: Timestamp,
    ) {
        let Some((_, stance)) = self.plugins.iter_mut().find(|(id, _)| *id == plugin) else {
            return;
        };
        let node = call.names_a_node().then_some(node);
        *stance = match (call, outcome) {
            // If the application is unhealthy, that is most likely because this very node is out.
            (Call::IsSupported, Outcome::Done) if self.candidate.is_out_of_service => {
                Stance::ToAsk(Call::IsDrainOk)
            }
            (Call::IsSupported, Outcome::Done) => Stance::ToAsk(Call::IsHealthy),
            (Call::IsSupported, Outcome::Veto(_)) => Stance::Unsupported,
            (Call::IsHealthy, Outcome::Done) => Stance::ToAsk(Call::IsDrainOk),
            (Call::IsDrainOk, Outcome::Done) => Stance::Agrees,
            (Call::PreDrain, Outcome::Done) => {
                self.failed_pre_drain = None;
                Stance::Prepared
            }
            (Call::PreDrain, outcome) => {
                let cause = Cause::PluginFailed {
                    plugin,
                    call,
                    node,
                    detail: outcome.to_string(),
                };
                self.failed_pre_drain =
                    Some(Retry::after(self.failed_pre_drain.as_ref(), cause, now));
                return;
            }
            (_, Outcome::Veto(detail)) => Stance::Refuses(Cause::PluginVeto {
                plugin,
                node,
                detail,
            }),
            (_, outcome) => Stance::Refuses(Cause::PluginFailed {
                plugin,
                call,
                node,
                detail: outcome.to_string(),
            }),
        };
    }

    fn stances(&self) -> impl Iterator<Item = &Stance> {
        self.plugins.iter().map(|(_, stance)| stance)
    }

    /// What the plugins have against the node, once all of them have answered.
    pub(super) fn refusal(&self) -> Option<Vec<Cause>> {
        let mut causes = Vec::new();
        for stance in self.stances() {
            match stance {
                Stance::ToAsk(_) => return None,
                Stance::Refuses(cause) => causes.push(cause.clone()),
                _ => {}
            }
        }
        (!causes.is_empty()).then_some(causes)
    }

    pub(super) fn is_agreed(&self) -> bool {
        !self
            .stances()
            .any(|stance| matches!(stance, Stance::ToAsk(_) | Stance::Refuses(_)))
    }

    /// Whether no call is left to make.
    pub(super) fn is_over(&self) -> bool {
        self.stances()
            .all(|stance| matches!(stance, Stance::Unsupported | Stance::Prepared))
    }

    fn may_prepare(&self) -> bool {
        self.is_agreed() && self.candidate.is_cordoned
    }

    pub(super) fn unsupported(&self) -> impl Iterator<Item = &String> {
        let plugins = self.plugins.iter();
        plugins
            .filter(|(_, stance)| *stance == Stance::Unsupported)
            .map(|(id, _)| id)
    }

    pub(super) fn failed_pre_drain(&self) -> Option<&Retry> {
        self.failed_pre_drain.as_ref()
    }

    /// What must be on record before the next call.
    pub(super) fn pending_post_drains(&self) -> Vec<PendingPostDrain> {
        if !self.may_prepare() {
            return Vec::new();
        }
        let stage = if self.is_over() {
            HookStage::Prepared
        } else {
            HookStage::Preparing
        };
        let concerned = self
            .plugins
            .iter()
            .filter(|(_, stance)| *stance != Stance::Unsupported);
        concerned
            .map(|(plugin, _)| PendingPostDrain {
                node: self.candidate.node.clone(),
                plugin: plugin.clone(),
                since: self.began,
                stage,
                slot: self.candidate.slot.clone(),
                failure: None,
            })
            .collect()
    }

    pub(super) fn next_call(&self, now: Timestamp) -> Option<PluginCall> {
        let is_backing_off = self
            .failed_pre_drain()
            .is_some_and(|retry| retry.due_at() > now);
        let may_prepare = self.may_prepare() && !is_backing_off;
        let (plugin, call) = self.plugins.iter().find_map(|(id, stance)| match stance {
            Stance::ToAsk(question) => Some((id, *question)),
            Stance::Agrees if may_prepare => Some((id, Call::PreDrain)),
            _ => None,
        })?;
        Some(PluginCall {
            plugin: plugin.clone(),
            call,
            node: self.candidate.node.clone(),
        })
    }
}
