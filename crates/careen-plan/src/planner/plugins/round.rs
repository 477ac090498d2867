//! One node's turn with the plugins: the questions, and if all agree, PreDrain.

use jiff::Timestamp;

use super::{Applicant, Retry};
use crate::{Call, Cause, Debt, Outcome, PluginCall, debt::DebtStage, planner::turn::Turn};

pub(super) struct Round {
    pub(super) applicant: Applicant,
    began: Timestamp,
    plugins: Vec<(String, Stance)>,
    failed_hook: Option<Retry>,
}

#[derive(PartialEq)]
enum Stance {
    ToAsk(Call),
    Unconcerned,
    Refuses(Cause),
    Agrees,
    Prepared,
}

impl Round {
    pub(super) fn new(applicant: Applicant, plugins: Vec<String>, now: Timestamp) -> Self {
        let plugins = plugins
            .into_iter()
            .map(|id| (id, Stance::ToAsk(Call::IsSupported)))
            .collect();
        Self {
            applicant,
            began: now,
            plugins,
            failed_hook: None,
        }
    }

    pub(super) fn node(&self) -> &str {
        &self.applicant.node
    }

    pub(super) fn hear(
        &mut self,
        PluginCall { plugin, call, node }: PluginCall,
        outcome: Outcome,
        now: Timestamp,
    ) {
        let Some((_, stance)) = self.plugins.iter_mut().find(|(id, _)| *id == plugin) else {
            return;
        };
        let about = call.names_a_node().then_some(node);
        *stance = match (call, outcome) {
            // What ails the application is most likely that this very node is out.
            (Call::IsSupported, Outcome::Done) if self.applicant.is_out => {
                Stance::ToAsk(Call::IsDrainOk)
            }
            (Call::IsSupported, Outcome::Done) => Stance::ToAsk(Call::IsHealthy),
            (Call::IsSupported, Outcome::Veto(_)) => Stance::Unconcerned,
            (Call::IsHealthy, Outcome::Done) => Stance::ToAsk(Call::IsDrainOk),
            (Call::IsDrainOk, Outcome::Done) => Stance::Agrees,
            (Call::PreDrain, Outcome::Done) => {
                self.failed_hook = None;
                Stance::Prepared
            }
            (Call::PreDrain, outcome) => {
                let cause = Cause::PluginFailed {
                    plugin,
                    call,
                    node: about,
                    detail: outcome.to_string(),
                };
                self.failed_hook = Some(Retry::after(self.failed_hook.as_ref(), cause, now));
                return;
            }
            (_, Outcome::Veto(detail)) => Stance::Refuses(Cause::PluginVeto {
                plugin,
                node: about,
                detail,
            }),
            (_, outcome) => Stance::Refuses(Cause::PluginFailed {
                plugin,
                call,
                node: about,
                detail: outcome.to_string(),
            }),
        };
    }

    fn with(&self, test: fn(&Stance) -> bool) -> impl Iterator<Item = &String> {
        self.plugins
            .iter()
            .filter(move |(_, stance)| test(stance))
            .map(|(id, _)| id)
    }

    /// Once all have answered, if any is against.
    pub(super) fn refusal(&self) -> Option<Vec<Cause>> {
        let mut causes = Vec::new();
        for (_, stance) in &self.plugins {
            match stance {
                Stance::ToAsk(_) => return None,
                Stance::Refuses(cause) => causes.push(cause.clone()),
                _ => {}
            }
        }
        (!causes.is_empty()).then_some(causes)
    }

    pub(super) fn is_agreed(&self) -> bool {
        self.with(|stance| matches!(stance, Stance::ToAsk(_) | Stance::Refuses(_)))
            .next()
            .is_none()
    }

    /// No call is left to make.
    pub(super) fn is_over(&self) -> bool {
        self.with(|stance| !matches!(stance, Stance::Unconcerned | Stance::Prepared))
            .next()
            .is_none()
    }

    pub(super) fn unconcerned(&self) -> impl Iterator<Item = &String> {
        self.with(|stance| *stance == Stance::Unconcerned)
    }

    pub(super) fn trouble(&self) -> Option<&Cause> {
        self.failed_hook.as_ref().map(|retry| &retry.cause)
    }

    /// What must be on record before the next call.
    pub(super) fn debts(&self) -> Vec<Debt> {
        let debt = |plugin: &String| Debt {
            node: self.applicant.node.clone(),
            plugin: plugin.clone(),
            since: self.began,
            stage: if self.is_over() {
                DebtStage::Prepared
            } else {
                DebtStage::Preparing
            },
            stay: self.applicant.stay.clone(),
            failure: None,
        };
        let has_hooks = self.is_agreed() && self.applicant.is_closed;
        self.with(|stance| *stance != Stance::Unconcerned)
            .filter(|_| has_hooks)
            .map(debt)
            .collect()
    }

    pub(super) fn next_call(&self, turn: &mut Turn) -> Option<PluginCall> {
        let may_prepare = self.is_agreed()
            && self.applicant.is_closed
            && self
                .failed_hook
                .as_ref()
                .is_none_or(|retry| retry.is_due(turn));
        let (plugin, call) = self.plugins.iter().find_map(|(id, stance)| match stance {
            Stance::ToAsk(question) => Some((id, *question)),
            Stance::Agrees if may_prepare => Some((id, Call::PreDrain)),
            _ => None,
        })?;
        Some(PluginCall {
            plugin: plugin.clone(),
            call,
            node: self.applicant.node.clone(),
        })
    }
}
