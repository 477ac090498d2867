//! The conformance check: one life of a plugin, with a verdict on each step.

use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use super::{
    connection::{Connection, TIME_TO_EXIT},
    failure::Failure,
    logs::Log,
    process::describe_exit,
    source::{Launch, Source},
};
use crate::{Answer, call::Call};

/// Stands in where the user has named no node.
const MADE_UP_NODE: &str = "careen-check";

#[derive(Debug, Clone, Serialize)]
pub struct Finding {
    pub step: String,
    pub verdict: Verdict,
    pub detail: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    Pass,
    Warn,
    Fail,
    Skip,
}

struct Findings(Vec<Finding>);

impl Findings {
    fn add(&mut self, step: impl ToString, verdict: Verdict, detail: impl ToString) {
        self.0.push(Finding {
            step: step.to_string(),
            verdict,
            detail: detail.to_string(),
        });
    }

    fn judge<T>(
        &mut self,
        step: impl ToString,
        result: Result<T, Failure>,
        detail: impl Fn(&T) -> String,
    ) -> Option<T> {
        match &result {
            Ok(value) => self.add(step, Verdict::Pass, detail(value)),
            Err(Failure::Init(cause)) => self.add(step, Verdict::Fail, cause),
            Err(failure) => self.add(step, Verdict::Fail, failure),
        }
        result.ok()
    }
}

/// `config_of` gives the config for an id. The hooks are called only for a `node`, and only if the plugin lets it go.
pub async fn check(
    launch: &Launch,
    config_of: impl Fn(&str) -> Value,
    node: Option<&str>,
) -> Vec<Finding> {
    let mut findings = Findings(Vec::new());
    let is_program = matches!(launch.source, Source::Program(_));
    let opened = Connection::open(launch, &Arc::new(Log::new(launch.source.label()))).await;
    let step = if is_program {
        "handshake"
    } else {
        "connection"
    };
    let Some(mut connection) = findings.judge(step, opened, |_| String::new()) else {
        return findings.0;
    };

    match connection.check_health().await {
        Ok(()) => findings.add("health", Verdict::Pass, ""),
        Err(_) if !is_program => {
            findings.add("health", Verdict::Skip, "a service need not have it")
        }
        Err(failure) => findings.add(
            "health",
            Verdict::Fail,
            format!("{failure}; go-plugin hosts need grpc.health.v1"),
        ),
    }
    let info = findings.judge("PluginInfo", connection.info().await, |info| {
        format!(
            "id {}, config in {}",
            info.id,
            if info.wants_yaml { "YAML" } else { "JSON" }
        )
    });
    if let Some(info) = info
        && findings
            .judge(
                "Init",
                connection.init(&info, &config_of(&info.id)).await,
                |()| String::new(),
            )
            .is_some()
    {
        let agrees = ask(&mut connection, &mut findings, node).await;
        match node {
            Some(node) if agrees => call_hooks(&mut connection, &mut findings, node).await,
            Some(_) => findings.add(
                "hooks",
                Verdict::Skip,
                "the plugin does not let the node go",
            ),
            None => findings.add("hooks", Verdict::Skip, "give --node to have them called"),
        }
    }

    let has_crashed = connection.exit().is_some();
    match connection.close().await {
        _ if !is_program => {}
        _ if has_crashed => findings.add("shutdown", Verdict::Skip, "it had ended already"),
        Some(status) if status.success() => findings.add("shutdown", Verdict::Pass, ""),
        Some(status) => findings.add("shutdown", Verdict::Fail, describe_exit(status)),
        None => findings.add(
            "shutdown",
            Verdict::Fail,
            format!("it still ran {TIME_TO_EXIT:?} after Shutdown"),
        ),
    }
    findings.0
}

async fn ask(connection: &mut Connection, findings: &mut Findings, node: Option<&str>) -> bool {
    let mut agrees = true;
    let mut is_supported = true;
    for call in [
        Call::IsSupported,
        Call::IsHealthy,
        Call::IsDrainOk(node.unwrap_or(MADE_UP_NODE)),
    ] {
        let result = connection.call(call).await;
        agrees &= result == Ok(Answer::Yes);
        is_supported &= !matches!((call, &result), (Call::IsSupported, Ok(Answer::No(_))));
        match result {
            Err(Failure::Said(cause)) if !is_supported => {
                findings.add(
                    call,
                    Verdict::Warn,
                    format!("{cause}; but a host would not ask, after that no"),
                );
            }
            Err(Failure::Said(cause)) if call.node().is_some() && node.is_none() => {
                findings.add(
                    call,
                    Verdict::Warn,
                    format!("{cause}; but its node was made up, so try --node"),
                );
            }
            result => drop(findings.judge(call, result, |answer| match answer {
                Answer::Yes => "yes".into(),
                Answer::No(reason) if reason.is_empty() => "no".into(),
                Answer::No(reason) => format!("no: {reason}"),
            })),
        }
    }
    agrees
}

/// Hosts repeat hooks, so each is called twice. PostDrain follows whatever PreDrain did.
async fn call_hooks(connection: &mut Connection, findings: &mut Findings, node: &str) {
    for hook in [Call::PreDrain(node), Call::PostDrain(node)] {
        if findings
            .judge(hook, connection.call(hook).await, |_| String::new())
            .is_some()
        {
            findings.judge(format!("{hook} again"), connection.call(hook).await, |_| {
                String::new()
            });
        }
    }
}
