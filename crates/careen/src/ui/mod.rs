//! Results go to standard output and progress to standard error: a live view on a terminal, plain lines elsewhere.

pub(crate) mod cluster;
mod live;
mod narration;
pub(crate) mod page;
pub(crate) mod plan;
pub(crate) mod plugins;
pub(crate) mod summary;

use std::{
    io::{self, Write},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use careen_plan::Forecast;
use careen_roll::{DryRun, Update};
use console::{Term, style};
use serde::Serialize;
use tracing::Level;
use tracing_subscriber::{Layer, filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use self::live::Live;
use crate::flags::Format;

/// How a run is told.
#[derive(Clone, Copy, Default)]
pub(crate) enum Voice {
    #[default]
    Roll,
    /// With kubectl's lines on standard output, for the scripts that read them.
    Kubectl { dry_run: Option<DryRun>, deletes: bool },
}

#[derive(Clone)]
pub(crate) struct Ui {
    format: Format,
    is_service: bool,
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
    lost_output: Option<io::Error>,
}

impl Ui {
    /// A service has nobody at a terminal, and says everything in a log of JSON lines.
    pub(crate) fn new(format: Format, verbosity: u8, is_service: bool) -> Self {
        // The same styled lines go to either stream, so both must be terminals.
        if std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty()) || !Term::stderr().is_term() {
            console::set_colors_enabled(false);
            console::set_colors_enabled_stderr(false);
        }
        let ui = Self { format, is_service, state: Arc::default() };
        // Only our own crates: those below them log replies and headers.
        let usual = if is_service { Level::INFO } else { Level::WARN };
        let (ours, plugins) = if verbosity > 0 { (Level::DEBUG, Level::DEBUG) } else { (usual, Level::INFO) };
        let filter = Targets::new().with_target("careen", ours).with_target(careen_plugin::host::LOG_TARGET, plugins);
        let json =
            tracing_subscriber::fmt::layer().json().flatten_event(true).with_target(false).with_writer(io::stderr);
        let layer = if is_service { json.boxed() } else { narration::Logs(ui.clone()).boxed() };
        tracing_subscriber::registry().with(layer.with_filter(filter)).init();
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
        Arc::new(move |update| ui.narrate(update))
    }

    pub(crate) fn width(&self) -> usize {
        Term::stderr().size_checked().map_or(100, |(_, columns)| columns.into())
    }

    fn write(&self, mut stream: impl Write, line: &str) -> io::Result<()> {
        let mut write = || writeln!(stream, "{}", printable(line));
        match &self.state().live {
            Some(live) => live.suspend(write),
            None => write(),
        }
    }

    /// A write that fails must not end a run halfway, so it is only remembered for [`Self::finish`].
    pub(crate) fn out(&self, line: &str) {
        let error = self.write(io::stdout(), line).err().filter(|error| error.kind() != io::ErrorKind::BrokenPipe);
        if error.is_some() {
            self.state().lost_output = error;
        }
    }

    /// Fails if any of the result could not be written.
    pub(crate) fn finish(&self) -> anyhow::Result<()> {
        self.end_live_view();
        self.state().lost_output.take().map_or(Ok(()), |error| Err(anyhow::anyhow!("cannot write the result: {error}")))
    }

    pub(crate) fn tell(&self, lines: impl IntoIterator<Item = String>) {
        lines.into_iter().for_each(|line| drop(self.write(io::stderr(), &line)));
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
        self.tell([format!("{} {text}", style("error:").red().bold())]);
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
        let Voice::Kubectl { dry_run, .. } = voice else { return };
        let line = match dry_run {
            None => line.to_owned(),
            Some(DryRun::Client) => format!("{line} (dry run)"),
            Some(DryRun::Server) => format!("{line} (server dry run)"),
        };
        if self.format == Format::Text { self.out(&line) } else { self.tell([line]) }
    }

    pub(crate) async fn confirm(&self, question: &str) -> io::Result<bool> {
        write!(io::stderr(), "\n{} [y/N] ", printable(question))?;
        let answer = tokio::task::spawn_blocking(|| io::stdin().lines().next().transpose()).await??;
        Ok(matches!(answer.unwrap_or_default().trim().to_lowercase().as_str(), "y" | "yes"))
    }

    /// Shows a wait: with a bar if `total` bytes are known, and with no terminal as one line.
    pub(crate) fn busy(&self, what: &str, done: u64, total: Option<u64>) {
        if self.state().busy_with != what {
            self.end_live_view();
            let live = Live::busy(what, total);
            self.tell(live.is_none().then(|| what.to_owned()));
            let mut state = self.state();
            (state.live, state.busy_with) = (live, what.to_owned());
        }
        self.state().live.iter().for_each(|live| live.set_position(done));
    }

    pub(crate) fn begin_live_view(&self, forecast: Option<&Forecast>) {
        let mut state = self.state();
        (state.live, state.shows_run) = (Live::run(forecast), true);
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
            state.live = Live::busy("", None);
        }
    }

    pub(crate) fn end_live_view(&self) {
        let mut state = self.state();
        (state.live, state.shows_run) = (None, false);
    }
}

/// Text from the cluster must not steer the terminal. Only line ends, tabs and colours get through.
fn printable(text: &str) -> String {
    let is_safe = |(at, c): &(usize, char)| match c {
        '\x1b' => {
            let parameters = text[at + 1..].strip_prefix('[').filter(|_| console::colors_enabled());
            parameters
                .is_some_and(|rest| rest.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';').starts_with('m'))
        }
        _ => !c.is_control() || matches!(c, '\n' | '\t'),
    };
    text.char_indices().map(|found| if is_safe(&found) { found.1 } else { ' ' }).collect()
}

pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    #[test]
    fn control_characters_do_not_reach_the_terminal() {
        assert_eq!(super::printable("a\x1b[2Jb\x1b]0;title\x07\rc\n"), "a [2Jb ]0;title  c\n");
    }
}
