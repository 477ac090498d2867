//! `snapshot`.

use std::{io::BufWriter, path::Path};

use anyhow::Result;
use careen_executor::list_for_snapshot;
use careen_forecast::Listing;
use serde_json::json;

use super::invocation::Invocation;
use crate::{output::Output, ui::counted};

impl Invocation<'_> {
    pub(super) async fn list_cluster(&self) -> Result<Listing> {
        let client = self.session().await?.client;
        let on_forbidden = |kind: &str| {
            self.ui
                .notice(&format!("for lack of rights, the snapshot has no {kind}"))
        };
        let listing = list_for_snapshot(&client, on_forbidden);
        self.showing_if_slow("Reading the cluster", listing).await
    }

    pub(super) async fn snapshot(&self, file: &Path) -> Result<()> {
        if file == Path::new("-") {
            let listing = self.list_cluster().await?;
            return Ok(listing.write(&mut BufWriter::new(std::io::stdout()))?);
        }
        let output = Output::prepare(file)?;
        let listing = self.list_cluster().await?;
        listing.write(&mut output.writer())?;
        output.keep()?;
        let objects = listing.object_count();
        self.ui
            .result(&json!({ "file": file, "objects": objects }), || {
                vec![format!(
                    "{} has {}.",
                    file.display(),
                    counted(objects, "object")
                )]
            });
        Ok(())
    }
}
