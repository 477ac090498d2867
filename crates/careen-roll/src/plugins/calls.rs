//! Calls the plugins that are loaded.

use std::time::Duration;

use careen_plan::{Answers, Call, Outcome, PluginCall};
use careen_plugin::{
    Answer,
    host::{self, Deadlines, Failure, Hosted},
};
use futures::future::join_all;
use tokio::sync::Mutex;

use super::gates::Gate;
use crate::{Session, Update, command::sleep_while_running};

#[derive(Default)]
pub struct Plugins(pub(super) Vec<(String, Backend)>);

pub(super) enum Backend {
    /// Plugins are written for hosts that make one call at a time.
    Hosted(Box<Mutex<Hosted>>),
    Gate(Box<Gate>, Deadlines),
}

impl Backend {
    async fn call(&self, call: Call, node: &str) -> Result<Answer, Failure> {
        let call = match call {
            Call::IsSupported => host::Call::IsSupported,
            Call::IsHealthy => host::Call::IsHealthy,
            Call::IsDrainOk => host::Call::IsDrainOk(node),
            Call::PreDrain => host::Call::PreDrain(node),
            Call::PostDrain => host::Call::PostDrain(node),
        };
        match self {
            Self::Hosted(hosted) => hosted.lock().await.call(call).await,
            Self::Gate(gate, deadlines) => {
                let limit: Duration = deadlines.of(call);
                // A gate's command stops with careen, and so must its deadline.
                let answer = tokio::select! {
                    biased;
                    answer = gate.call(call) => answer,
                    () = sleep_while_running(limit) => return Err(Failure::Hung(limit)),
                };
                answer.map_err(|error| Failure::Said(host::brief(&host::describe(&*error))))
            }
        }
    }
}

fn outcome(result: Result<Answer, Failure>) -> Outcome {
    match result {
        Ok(Answer::Yes) => Outcome::Done,
        Ok(Answer::No(reason)) => Outcome::Veto((!reason.is_empty()).then(|| host::brief(&reason))),
        Err(failure) => Outcome::Failed(failure.to_string()),
    }
}

impl Plugins {
    pub fn ids(&self) -> Vec<String> {
        self.0.iter().map(|(id, _)| id.clone()).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) async fn call(&self, PluginCall { plugin, call, node }: &PluginCall) -> Outcome {
        match self.0.iter().find(|(id, _)| id == plugin) {
            Some((_, backend)) => outcome(backend.call(*call, node).await),
            None => Outcome::Failed("it is not loaded".into()),
        }
    }

    /// Asks the programs to shut down. Without this they are killed when they are dropped.
    pub async fn stop(&self) {
        let stops = self.0.iter().map(async |(_, backend)| {
            if let Backend::Hosted(hosted) = backend {
                hosted.lock().await.stop().await;
            }
        });
        join_all(stops).await;
    }
}

impl Session {
    /// Asks each plugin whether these nodes may be drained, for a forecast. It calls no hook.
    pub async fn ask_plugins(&self, nodes: &[String]) -> Answers {
        let mut answers = Answers::default();
        for (id, backend) in &self.plugins.0 {
            let about_cluster = [(Call::IsSupported, None), (Call::IsHealthy, None)];
            let about_nodes = nodes
                .iter()
                .map(|node| (Call::IsDrainOk, Some(node.as_str())));
            for (call, node) in about_cluster.into_iter().chain(about_nodes) {
                let result = backend.call(call, node.unwrap_or_default()).await;
                // A plugin that hangs is not waited for once for every node.
                let holds_for_the_rest = match &result {
                    Ok(Answer::Yes) => continue,
                    Ok(Answer::No(_)) | Err(Failure::Said(_)) => node.is_none(),
                    Err(_) => true,
                };
                if call == Call::IsSupported && result.is_ok() {
                    (self.observer)(Update::Notice(&format!(
                        "plugin {id} says that it does not apply to this cluster"
                    )));
                }
                if holds_for_the_rest {
                    answers.insert(id, call, None, outcome(result));
                    break;
                }
                answers.insert(id, call, node, outcome(result));
            }
        }
        answers
    }
}
