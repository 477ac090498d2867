//! `guard` and `guard remove`.

use anyhow::Result;
use careen_guard::Guard;

use crate::{
    commands::invocation::Invocation,
    flags::extra::{GuardCommand, GuardFlags},
};

impl Invocation<'_> {
    pub(super) async fn guard(&self, flags: GuardFlags) -> Result<()> {
        let session = self.session().await?;
        match flags.command {
            Some(GuardCommand::Remove) => self.interruptibly(careen_guard::remove(&session)).await,
            None => Ok(Guard::start(&session, flags.settings())
                .await?
                .run()
                .await?),
        }
    }
}
