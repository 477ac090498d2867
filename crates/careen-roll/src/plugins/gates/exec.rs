//! `exec`: a command for each call.

use std::{
    ffi::OsString,
    sync::{Mutex, PoisonError},
};

use careen_plugin::{
    Answer, Plugin, Result,
    host::{Call, Log, parse_config},
};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    command::{End, Stream, guarded},
    plugins::setup::PluginSetup,
};

/// Not 1, which is how most programs fail: that must hold the node, and not turn the gate off.
const NOT_SUPPORTED: i32 = 77;

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(in crate::plugins) struct Config {
    is_supported: Option<String>,
    is_healthy: Option<String>,
    is_drain_ok: Option<String>,
    pre_drain: Option<String>,
    post_drain: Option<String>,
    #[serde(skip)]
    environment: Vec<(String, OsString)>,
}

impl Config {
    pub(super) fn parse(config: &Value, setup: &PluginSetup) -> Result<Self, String> {
        // A blank command would pass for a check that always says yes.
        let is_blank = |command: &Value| {
            command.is_null() || command.as_str().is_some_and(|it| it.trim().is_empty())
        };
        for (call, command) in config.as_object().into_iter().flatten() {
            if is_blank(command) {
                return Err(format!(
                    "`{call}`: it is blank; give a command, or remove the key"
                ));
            }
        }
        let mut config: Self = parse_config(config)?;
        if config == Self::default() {
            return Err(
                "give a command for isSupported, isHealthy, isDrainOk, preDrain or postDrain"
                    .into(),
            );
        }
        config.environment = setup.environment.clone();
        Ok(config)
    }
}

pub(in crate::plugins) struct Exec {
    config: Config,
    log: Log,
}

impl Plugin for Exec {
    const ID: &str = "exec";
    type Config = Config;

    async fn init(config: Config) -> Result<Self> {
        Ok(Self {
            config,
            log: Log::new(Self::ID.into()),
        })
    }

    super::common::calls_go_to!(run);
}

impl Exec {
    async fn run(&self, call: Call<'_>) -> Result<Answer> {
        let script = match call {
            Call::IsSupported => &self.config.is_supported,
            Call::IsHealthy => &self.config.is_healthy,
            Call::IsDrainOk(_) => &self.config.is_drain_ok,
            Call::PreDrain(_) => &self.config.pre_drain,
            Call::PostDrain(_) => &self.config.post_drain,
        };
        let Some(script) = script else {
            return Ok(Answer::Yes);
        };
        let mut shell = tokio::process::Command::new("sh");
        shell
            .arg("-c")
            .arg(script)
            .envs(self.config.environment.iter().cloned());
        shell
            .env("CAREEN_CALL", call.to_string())
            .env("CAREEN_NODE", call.node().unwrap_or_default());
        let reason = Mutex::new(String::new());
        let on_line = |stream, line: &str| match stream {
            Stream::Error => self.log.line(line),
            Stream::Output if line.is_empty() => {}
            Stream::Output => {
                line.clone_into(&mut reason.lock().unwrap_or_else(PoisonError::into_inner))
            }
        };
        let end = guarded(shell, None, on_line).await?;
        let reason = reason.into_inner().unwrap_or_else(PoisonError::into_inner);
        let code_for_no = Some(if call == Call::IsSupported {
            NOT_SUPPORTED
        } else {
            1
        });
        match end {
            End::Exited(status) if status.success() => Ok(Answer::Yes),
            End::Exited(status) if status.code() == code_for_no && !call.is_hook() => {
                Ok(Answer::No(reason))
            }
            end if reason.is_empty() => Err(end.to_string().into()),
            end => Err(format!("{end}: {reason}").into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_blank_command_is_refused() {
        for blank in [Value::Null, json!(" ")] {
            let parsed = Config::parse(
                &json!({ "isHealthy": blank, "preDrain": "true" }),
                &PluginSetup::default(),
            );
            assert!(parsed.is_err_and(|error| error.starts_with("`isHealthy`: it is blank")));
        }
    }
}
