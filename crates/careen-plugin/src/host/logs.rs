//! A plugin's output becomes lines of the host's log. However much there is, it is read at once and not kept.

use std::{
    fmt::Write,
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use serde_json::{Map, Value};
use tokio::io::{AsyncRead, AsyncReadExt};
use tracing::Level;

/// Each event of this target has a field `plugin`.
pub const TARGET: &str = "careen_plugin::output";

/// The rest of a longer line is dropped.
const LONGEST_LINE: usize = 8192;
const WINDOW: Duration = Duration::from_secs(10);
const LINES_A_WINDOW: u64 = 100;

pub struct Log {
    label: String,
    window: Mutex<Window>,
}

struct Window {
    start: Instant,
    /// Warnings and errors count apart, so that chatter cannot hide a panic.
    lines: [u64; 2],
}

/// The unfinished last line of one stream.
#[derive(Default)]
pub(super) struct Partial(Vec<u8>);

impl Log {
    pub fn new(label: String) -> Self {
        Self {
            label,
            window: Mutex::new(Window {
                start: Instant::now(),
                lines: [0; 2],
            }),
        }
    }

    pub(super) async fn follow(&self, mut stream: impl AsyncRead + Unpin) {
        let mut partial = Partial::default();
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = stream.read(&mut buffer).await {
            self.take(&mut partial, &buffer[..length]);
        }
        self.take(&mut partial, b"\n");
    }

    pub(super) fn take(&self, Partial(line): &mut Partial, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            line.extend(piece.iter().take(LONGEST_LINE - line.len()));
            if piece.ends_with(b"\n") {
                self.line(String::from_utf8_lossy(line).trim_end());
                line.clear();
            }
        }
    }

    pub fn line(&self, line: &str) {
        let (level, text) = parse(line);
        let is_shown = level < Level::DEBUG || tracing::enabled!(target: TARGET, Level::DEBUG);
        if text.is_empty() || !is_shown || !self.has_room_for(level) {
            return;
        }
        let plugin = self.label.as_str();
        match level {
            Level::ERROR => tracing::error!(target: TARGET, plugin, "{text}"),
            Level::WARN => tracing::warn!(target: TARGET, plugin, "{text}"),
            Level::INFO => tracing::info!(target: TARGET, plugin, "{text}"),
            _ => tracing::debug!(target: TARGET, plugin, "{text}"),
        }
    }

    fn has_room_for(&self, level: Level) -> bool {
        let mut window = self.window.lock().unwrap_or_else(PoisonError::into_inner);
        if window.start.elapsed() > WINDOW {
            *window = Window {
                start: Instant::now(),
                lines: [0; 2],
            };
        }
        let lines = &mut window.lines[usize::from(level <= Level::WARN)];
        *lines += 1;
        if *lines == LINES_A_WINDOW + 1 {
            let plugin = self.label.as_str();
            tracing::warn!(target: TARGET, plugin, "more than {LINES_A_WINDOW} lines in {WINDOW:?}; the rest is dropped");
        }
        *lines <= LINES_A_WINDOW
    }
}

/// hclog's JSON, or text that may begin with its level in brackets.
fn parse(line: &str) -> (Level, String) {
    let object = line
        .starts_with('{')
        .then(|| serde_json::from_str::<Map<String, Value>>(line).ok())
        .flatten();
    if let Some((object, message)) = object
        .as_ref()
        .and_then(|all| Some((all, all.get("@message")?.as_str()?)))
    {
        let level = object
            .get("@level")
            .and_then(|level| level.as_str()?.parse().ok());
        let mut text = message.to_owned();
        object
            .iter()
            .filter(|(key, _)| !key.starts_with('@'))
            .for_each(|(key, value)| _ = write!(text, " {key}={value}"));
        return (level.unwrap_or(Level::INFO), text);
    }
    let tagged = line.strip_prefix('[').and_then(|rest| rest.split_once(']'));
    let tagged = tagged.filter(|(tag, _)| tag.starts_with(char::is_alphabetic));
    match tagged.and_then(|(tag, text)| Some((tag.parse().ok()?, text))) {
        Some((level, text)) => (level, text.trim_start().to_owned()),
        None if line.starts_with("panic: ") || line.starts_with("fatal error: ") => {
            (Level::ERROR, line.to_owned())
        }
        None => (Level::INFO, line.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_has_the_level_that_go_plugin_would_give_it() {
        for (line, level, text) in [
            (
                r#"{"@level":"warn","@message":"slow","@timestamp":"t","osd":3}"#,
                Level::WARN,
                "slow osd=3",
            ),
            (r#"{"@level":7,"@message":"odd"}"#, Level::INFO, "odd"),
            (r#"{"@message":7}"#, Level::INFO, r#"{"@message":7}"#),
            ("[DEBUG] detail", Level::DEBUG, "detail"),
            ("[1] first", Level::INFO, "[1] first"),
            ("panic: no", Level::ERROR, "panic: no"),
        ] {
            assert_eq!(parse(line), (level, text.to_owned()));
        }
    }

    #[test]
    fn a_line_with_no_end_is_not_kept() {
        let log = Log::new(String::new());
        let mut partial = Partial::default();
        (0..100).for_each(|_| log.take(&mut partial, &[b'x'; 5000]));
        assert_eq!(partial.0.len(), LONGEST_LINE);
    }
}
