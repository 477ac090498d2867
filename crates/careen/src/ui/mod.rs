//! Results go to standard output and progress to standard error: a live view on a terminal, plain lines elsewhere.

mod bar;
pub(crate) mod cluster;
mod live;
mod narration;
pub(crate) mod page;
pub(crate) mod plan;
pub(crate) mod plugins;
mod printer;
pub(crate) mod summary;

use std::{
    fs::{File, Metadata},
    io::{self, IsTerminal},
    os::{fd::AsFd, unix::fs::MetadataExt},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use careen_plan::Forecast;
use careen_roll::{DryRun, Update};
use console::{Term, style};
use serde::Serialize;
use tracing::Level;
use tracing_subscriber::{Layer, filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use self::{
    live::Live,
    printer::{Kind, Printer},
};
use crate::flags::Format;

/// How long the program waits at its end for a reader of standard error alone that takes nothing.
const PATIENCE_WITH_PROGRESS: Duration = Duration::from_secs(5);

/// How a run is told.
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
    is_service: bool,
    results: Printer,
    /// The same printer, unless one stream can stall without the other.
    progress: Printer,
    progress_kind: Kind,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    voice: Voice,
    live: Option<Live>,
    /// What [`Ui::busy`] last said.
    busy_with: String,
    /// The live view is that of a run.
    shows_run: bool,
}

impl Ui {
    /// A service has nobody at a terminal, and says everything in a log of JSON lines.
    pub(crate) fn new(format: Format, verbosity: u8, is_service: bool) -> Self {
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
        let ui = Self {
            format,
            is_service,
            results,
            progress: progress.clone(),
            progress_kind: Kind::Progress,
            state: Arc::default(),
        };
        // Only our own crates: those below them log replies and headers.
        let usual = if is_service { Level::INFO } else { Level::WARN };
        let (ours, plugins) = if verbosity > 0 {
            (Level::DEBUG, Level::DEBUG)
        } else {
            (usual, Level::INFO)
        };
        let filter = Targets::new()
            .with_target("careen", ours)
            .with_target(careen_plugin::host::LOG_TARGET, plugins);
        let json = tracing_subscriber::fmt::layer()
            .json()
            .flatten_event(true)
            .with_target(false)
            .with_writer(move || progress.clone());
        let layer = if is_service {
            json.boxed()
        } else {
            narration::Logs(ui.clone()).boxed()
        };
        tracing_subscriber::registry()
            .with(layer.with_filter(filter))
            .init();
        ui
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn speak(&self, voice: Voice) {
        self.state().voice = voice;
    }

    pub(crate) fn observer(&self) -> Arc<dyn Fn(Update) + Send + Sync> {
        let ui = self.clone();
        let for_commands = Self {
            progress_kind: Kind::CommandOutput,
            ..self.clone()
        };
        Arc::new(move |update| match update {
            Update::Output { .. } => for_commands.narrate(update),
            _ => ui.narrate(update),
        })
    }

    pub(crate) fn width(&self) -> usize {
        Term::stderr()
            .size_checked()
            .map_or(100, |(_, columns)| columns.into())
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
            Format::Text => text().iter().for_each(|line| self.out(line)),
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
            self.tell(live.is_none().then(|| what.to_owned()));
            let mut state = self.state();
            (state.live, state.busy_with) = (live, what.to_owned());
        }
        self.state()
            .live
            .iter()
            .for_each(|live| live.set_position(done));
    }

    pub(crate) fn begin_live_view(&self, forecast: Option<&Forecast>) {
        let mut state = self.state();
        (state.live, state.shows_run) = (Live::run(&self.progress, forecast), true);
    }

    fn show_run(&self) {
        if !self.state().shows_run {
            self.end_live_view();
            self.begin_live_view(None);
        }
    }

    /// Shows that work goes on between two lines, unless a run's view does.
    fn keep_moving(&self) {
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
    let (timestamp, message) = (jiff::Timestamp::now(), describe_gap(lines));
    serde_json::json!({ "timestamp": timestamp, "level": "WARN", "message": message, "dropped": lines }).to_string()
}

/// Text from the cluster must not steer the terminal. Only line ends, tabs and colours get through.
fn printable(text: &str) -> String {
    let is_safe = |(at, c): &(usize, char)| match c {
        '\x1b' => {
            let parameters = text[at + 1..]
                .strip_prefix('[')
                .filter(|_| console::colors_enabled());
            parameters.is_some_and(|rest| {
                rest.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';')
                    .starts_with('m')
            })
        }
        _ => !c.is_control() || matches!(c, '\n' | '\t'),
    };
    text.char_indices()
        .map(|found| if is_safe(&found) { found.1 } else { ' ' })
        .collect()
}

pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    #[test]
    fn control_characters_do_not_reach_the_terminal() {
        assert_eq!(
            super::printable("a\x1b[2Jb\x1b]0;title\x07\rc\n"),
            "a [2Jb ]0;title  c\n"
        );
    }
}
