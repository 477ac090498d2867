//! `history`.

use anyhow::{Context, Result};
use serde_json::json;

use super::invocation::Invocation;
use crate::{
    flags::ReportFlag,
    ui::{
        history::{self, WholeRoll},
        history_page::HistoryPage,
    },
};

impl Invocation<'_> {
    pub(super) async fn history(&self, name: Option<&str>, report: &ReportFlag) -> Result<()> {
        let page = report.prepare()?;
        let session = self.session().await?;
        let histories = self.interruptibly(session.histories()).await?;
        if name.is_none() && page.is_none() {
            let rolls: Vec<_> = histories.iter().map(history::Entry::of).collect();
            self.ui
                .result(&json!({ "rolls": rolls }), || history::list(&rolls));
            return Ok(());
        }
        let found = histories
            .iter()
            .find(|it| name.is_none_or(|name| it.id == name || it.roll == name))
            .with_context(|| {
                let roll = name.map_or("a roll".to_owned(), |name| format!("roll {name:?}"));
                format!(
                    "namespace {} has no history of {roll}",
                    session.state_namespace
                )
            })?;
        let whole = WholeRoll::of(found);
        if let Some(file) = page {
            file.write(HistoryPage {
                cluster: session.client.context(),
                whole: &whole,
                last_run: None,
            })?;
        }
        self.ui
            .result(&whole, || history::details(&whole, self.ui.width()));
        Ok(())
    }
}
