//! Runs the commands that need Linux and the feature `all-commands`.

mod agent;
mod cluster;
mod demo;
mod guard;
mod guard_demo;
mod operator;
mod rehearse;
mod stores;
mod upkeep;

use anyhow::Result;

use super::invocation::Invocation;
use crate::{exit::Exit, flags::extra::ExtraCommand};

impl Invocation<'_> {
    pub(super) async fn extra(&self, command: ExtraCommand) -> Result<Exit> {
        match command {
            ExtraCommand::Rehearse(flags) => return self.rehearse(&flags).await,
            ExtraCommand::Cluster(flags) => return self.cluster(flags).await,
            ExtraCommand::Demo(flags) => return self.demo(&flags).await,
            ExtraCommand::Agent(flags) => self.agent(&flags).await?,
            ExtraCommand::Operator(flags) => self.operator(flags).await?,
            ExtraCommand::Guard(flags) => self.guard(flags).await?,
        }
        Ok(Exit::Done)
    }
}
