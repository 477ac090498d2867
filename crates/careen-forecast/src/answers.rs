use std::collections::BTreeMap;

use careen_planner::{Call, Outcome, PluginCall};

/// What the plugins say now. A forecast takes it that they keep saying so, and that their hooks succeed.
#[derive(Debug, Clone, Default)]
pub struct Answers(BTreeMap<(String, Call, Option<String>), Outcome>);

impl Answers {
    /// With no node, it holds for every node that has no answer of its own.
    pub fn insert(&mut self, plugin: &str, call: Call, node: Option<&str>, outcome: Outcome) {
        self.0
            .insert((plugin.to_owned(), call, node.map(String::from)), outcome);
    }

    pub(crate) fn to(&self, PluginCall { plugin, call, node }: &PluginCall) -> Outcome {
        let answer = |node| self.0.get(&(plugin.clone(), *call, node));
        answer(Some(node.clone()))
            .or_else(|| answer(None))
            .cloned()
            .unwrap_or(Outcome::Done)
    }
}
