//! The user's `--provision` and `--exec`, for machines of no group that careen knows.

use std::{ffi::OsString, io::Read};

use async_trait::async_trait;
use careen_model::Node;
use careen_planner::{MachineReport, MachineRequest, Outcome};

use crate::node_group::{GroupError, NodeGroup, Result};
use crate::{Commands, Session, Update};

const LONGEST_NAME: usize = 253;

pub(super) struct UserCommands {
    session: Session,
    commands: Commands,
}

impl UserCommands {
    pub(super) fn new(session: &Session, commands: Commands) -> Self {
        Self {
            session: session.clone(),
            commands,
        }
    }

    async fn run(&self, script: &str, node: &str, variables: Vec<(&str, OsString)>) -> Result<()> {
        let print = |line: &str| (self.session.observer)(Update::Output { node, line });
        let context = self.session.client.context();
        match self
            .commands
            .run_script(script, node, context, variables, print)
            .await
        {
            Outcome::Done => Ok(()),
            failure => Err(GroupError::Failed(failure.to_string())),
        }
    }

    async fn end(&self, node: &str, provider_id: &str, request: &MachineRequest) -> Result<()> {
        let missing = "careen has no command to end it; give `careen abort` the roll's --exec";
        let script = self.commands.action.as_ref();
        let script = script.ok_or_else(|| GroupError::Failed(missing.into()))?;
        self.run(script, node, variables(provider_id, request))
            .await
    }
}

fn variables(provider_id: &str, request: &MachineRequest) -> Vec<(&'static str, OsString)> {
    let zone = request.profile.zone.as_deref().unwrap_or_default();
    vec![
        ("CAREEN_PROVIDER_ID", provider_id.into()),
        ("CAREEN_ZONE", zone.into()),
        ("CAREEN_TOKEN", request.token.as_str().into()),
    ]
}

/// It goes on record, so nothing but a name is taken.
fn read_node_name(file: impl Read) -> Result<Option<String>, String> {
    let mut text = String::new();
    let read = file.take(4 * LONGEST_NAME as u64).read_to_string(&mut text);
    let name = text.trim();
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c);
    if read.is_err() || name.len() > LONGEST_NAME || !name.chars().all(is_plain) {
        return Err(
            "--provision has written something other than a node's name to $CAREEN_NODE_FILE"
                .into(),
        );
    }
    Ok((!name.is_empty()).then(|| name.to_owned()))
}

#[async_trait(?Send)]
impl NodeGroup for UserCommands {
    async fn provision(&self, node: &str, request: &MachineRequest) -> Result<MachineReport> {
        let failed =
            |error| GroupError::Failed(format!("cannot make a file for --provision: {error}"));
        let missing = || GroupError::Failed("this run has no --provision".into());
        let script = self.commands.provision.as_ref().ok_or_else(missing)?;
        let file = tempfile::NamedTempFile::new().map_err(failed)?;
        let mut variables = variables(&request.profile.provider_id, request);
        variables.push(("CAREEN_NODE_FILE", file.path().into()));

        let result = self.run(script, node, variables).await;
        let failure = result
            .err()
            .map(|error| format!("--provision failed: {error}"));
        // The command may have put another file in its place.
        let name = read_node_name(std::fs::File::open(file.path()).map_err(failed)?);
        Ok(MachineReport {
            machine: name.clone().unwrap_or_default(),
            status: None,
            failure: failure.or(name.err()),
        })
    }

    async fn take_back(&self, request: &MachineRequest, node: Option<&Node>) -> Result<()> {
        match (node, &request.machine) {
            (Some(node), _) => self.end(&node.name, &node.provider_id, request).await,
            (None, Some(name)) => self.end(name, "", request).await,
            (None, None) => Ok(()),
        }
    }

    async fn end_machine(&self, request: &MachineRequest, node: &Node) -> Result<()> {
        self.end(&node.name, &node.provider_id, request).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_node_name_is_taken_from_the_file() {
        let read = |text: &str| read_node_name(text.as_bytes());
        assert_eq!(
            read(" ip-10-0-0-1.ec2.internal\r\n"),
            Ok(Some("ip-10-0-0-1.ec2.internal".into()))
        );
        assert_eq!(read("\n"), Ok(None));
        for text in ["a\nb", "token=hunter2", &"a".repeat(254)] {
            assert!(
                read(text).is_err_and(|error| !error.contains(text)),
                "{text}"
            );
        }
    }
}
