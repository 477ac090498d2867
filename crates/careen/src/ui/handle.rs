//! The handle through which every part of the program writes to the user.

use std::{
    fs::{File, Metadata},
    io::{self, IsTerminal},
    os::{fd::AsFd, unix::fs::MetadataExt},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use careen_executor::DryRun;
use careen_forecast::Forecast;
use console::{Term, style};
use serde::Serialize;

use super::{
    live::Live,
    printer::{Kind, Printer},
    text::{counted, printable},
};
use crate::flags::Format;

/// How long the program waits at its end for a reader of standard error alone that takes nothing.
const PATIENCE_WITH_PROGRESS: Duration = Duration::from_secs(5);

const UNWRAPPED: usize = 10_000;

/// The style in which a run is reported.
#[derive(Clone, Copy, Default)]
pub(crate) enum Voice {
    #[default]
    Roll,
    /// With kubectl's lines on standard output, for the scripts that read them.
    Kubectl {
        dry_run: Option<DryRun>,
        deletes: bool,
    },
}

#[derive(Clone)]
pub(crate) struct Ui {
    format: Format,
    pub(super) is_service: bool,
    results: Printer,
    /// The same printer, unless one stream can stall without the other.
    pub(super) progress: Printer,
    progress_kind: Kind,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) voice: Voice,
    pub(super) live: Option<Live>,
    /// What [`Ui::busy`] last said.
    busy_with: String,
    /// The live view is that of a run.
    shows_run: bool,
}

impl Ui {
    /// A service has nobody at a terminal, and says everything in a log of JSON lines.
    pub(crate) fn new(format: Format, is_service: bool) -> Self {
        // The same styled lines go to either stream, so both must be terminals.
        if std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || !Term::stderr().is_term()
        {
            console::set_colors_enabled(false);
            console::set_colors_enabled_stderr(false);
        }
        let describe_gap = if is_service { gap_as_json } else { gap_as_text };
        let progress = Printer::start(describe_gap);
        let results = if streams_can_share_a_printer() {
            progress.clone()
        } else {
            Printer::start(describe_gap)
        };
        Self {
            format,
            is_service,
            results,
            progress,
            progress_kind: Kind::Progress,
            state: Arc::default(),
        }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn speak(&self, voice: Voice) {
        self.state().voice = voice;
    }

    /// A handle for the output of actions and gates, which is dropped first if nobody reads.
    pub(super) fn for_command_output(&self) -> Self {
        Self {
            progress_kind: Kind::CommandOutput,
            ..self.clone()
        }
    }

    pub(crate) fn format(&self) -> Format {
        self.format
    }

    /// Where the text is wrapped. Off a terminal it is not, so that `grep` finds whole messages.
    pub(crate) fn width(&self) -> usize {
        Term::stderr()
            .size_checked()
            .map_or(UNWRAPPED, |(_, columns)| columns.into())
    }

    pub(crate) fn out(&self, line: &str) {
        self.results.print(Kind::Result, printable(line) + "\n");
    }

    /// Waits for as long as the result's reader takes. A write that fails must not end a run halfway, so it shows only here.
    pub(crate) fn flush_result(&self) -> anyhow::Result<()> {
        self.end_live_view();
        self.results.flush(Duration::MAX);
        self.results.take_error().map_or(Ok(()), |error| {
            Err(anyhow::anyhow!("cannot write the result: {error}"))
        })
    }

    pub(crate) fn flush_progress(&self) {
        self.progress.flush(PATIENCE_WITH_PROGRESS);
    }

    pub(crate) fn tell(&self, lines: impl IntoIterator<Item = String>) {
        lines.into_iter().for_each(|line| {
            self.progress
                .print(self.progress_kind, printable(&line) + "\n")
        });
    }

    pub(crate) fn notice(&self, text: &str) {
        if self.is_service {
            return tracing::warn!("{text}");
        }
        self.tell([format!("{} {text}", style("warning:").yellow().bold())]);
    }

    pub(crate) fn error(&self, text: &str) {
        if self.is_service {
            return tracing::error!("{text}");
        }
        self.progress.print(
            Kind::Essential,
            printable(&format!("{} {text}\n", style("error:").red().bold())),
        );
    }

    /// A command's result, as JSON or as the lines of `text`.
    pub(crate) fn result(&self, value: &impl Serialize, text: impl FnOnce() -> Vec<String>) {
        self.end_live_view();
        match self.format {
            Format::Json => self.out(&serde_json::to_string_pretty(value).unwrap_or_default()),
            Format::Text | Format::Markdown => text().iter().for_each(|line| self.out(line)),
        }
    }

    pub(crate) fn kubectl_line(&self, line: &str) {
        let voice = self.state().voice;
        let Voice::Kubectl { dry_run, .. } = voice else {
            return;
        };
        let line = match dry_run {
            None => line.to_owned(),
            Some(DryRun::Client) => format!("{line} (dry run)"),
            Some(DryRun::Server) => format!("{line} (server dry run)"),
        };
        if self.format == Format::Text {
            self.out(&line)
        } else {
            self.tell([line])
        }
    }

    pub(crate) async fn confirm(&self, question: &str) -> io::Result<bool> {
        self.progress
            .print(Kind::Essential, format!("\n{} [y/N] ", printable(question)));
        let progress = self.progress.clone();
        let ask = move || {
            progress.flush(Duration::MAX);
            io::stdin().lines().next().transpose()
        };
        let answer = tokio::task::spawn_blocking(ask).await??;
        Ok(matches!(
            answer.unwrap_or_default().trim().to_lowercase().as_str(),
            "y" | "yes"
        ))
    }

    /// Shows a wait: with a bar if `total` bytes are known, and with no terminal as one line.
    pub(crate) fn busy(&self, what: &str, done: u64, total: Option<u64>) {
        if self.state().busy_with != what {
            self.end_live_view();
            let live = Live::busy(&self.progress, what, total);
            if live.is_none() {
                self.tell([what.to_owned()]);
            }
            let mut state = self.state();
            (state.live, state.busy_with) = (live, what.to_owned());
        }
        if let Some(live) = &self.state().live {
            live.set_position(done);
        }
    }

    pub(crate) fn begin_live_view(&self, forecast: Option<&Forecast>) {
        let mut state = self.state();
        (state.live, state.shows_run) = (Live::run(&self.progress, forecast), true);
    }

    pub(super) fn show_run(&self) {
        if !self.state().shows_run {
            self.end_live_view();
            self.begin_live_view(None);
        }
    }

    /// Shows that work goes on between two lines, unless a run's view does.
    pub(super) fn keep_moving(&self) {
        let mut state = self.state();
        if !state.shows_run {
            state.live = None;
            state.live = Live::busy(&self.progress, "", None);
        }
    }

    pub(crate) fn end_live_view(&self) {
        let mut state = self.state();
        (state.live, state.shows_run) = (None, false);
    }
}

/// One printer keeps the order of lines across both streams, but a reader that stalls then holds up both.
fn streams_can_share_a_printer() -> bool {
    fn metadata(stream: impl AsFd) -> io::Result<Metadata> {
        File::from(stream.as_fd().try_clone_to_owned()?).metadata()
    }
    let (Ok(output), Ok(error)) = (metadata(io::stdout()), metadata(io::stderr())) else {
        return false;
    };
    let are_the_same = (output.dev(), output.ino()) == (error.dev(), error.ino());
    let are_terminals = io::stdout().is_terminal() && io::stderr().is_terminal();
    let have_no_reader = output.is_file() && error.is_file();
    are_the_same || are_terminals || have_no_reader
}

fn describe_gap(lines: usize) -> String {
    format!(
        "dropped {} here, because standard error was not read in time",
        counted(lines, "line")
    )
}

fn gap_as_text(lines: usize) -> String {
    format!(
        "{} {}",
        style("warning:").yellow().bold(),
        describe_gap(lines)
    )
}

fn gap_as_json(lines: usize) -> String {
    let timestamp = jiff::Timestamp::now();
    let message = describe_gap(lines);
    serde_json::json!({ "timestamp": timestamp, "level": "WARN", "message": message, "dropped": lines }).to_string()
}
