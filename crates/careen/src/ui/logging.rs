//! Sends `tracing` events to the user: as JSON lines in a service, and as plain lines elsewhere.

use std::fmt::Write;

use console::style;
use tracing::{Event, Level, Subscriber, field::Field};
use tracing_subscriber::{
    Layer,
    filter::Targets,
    layer::{Context, SubscriberExt},
    util::SubscriberInitExt,
};

use super::handle::Ui;

pub(crate) fn install_logging(ui: &Ui, verbosity: u8) {
    let is_service = ui.is_service;
    let progress = ui.progress.clone();
    // Only our own crates are heard, because those below them log replies and headers.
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
        PlainLines(ui.clone()).boxed()
    };
    tracing_subscriber::registry()
        .with(layer.with_filter(filter))
        .init();
}

/// Prints events like all other lines, so that they do not tear the live view.
struct PlainLines(Ui);

impl<S: Subscriber> Layer<S> for PlainLines {
    fn on_event(&self, event: &Event, _: Context<S>) {
        let ui = &self.0;
        let mut line = String::new();
        let mut plugin = None;
        event.record(&mut |field: &Field, value: &dyn std::fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(line, " {value:?}"),
                "plugin" => write!(plugin.insert(String::new()), "{value:?}"),
                name => write!(line, " {name}=\"{value:?}\""),
            };
        });
        let level = *event.metadata().level();
        if let Some(plugin) = plugin {
            let prefix = style(format!("{} |", plugin.trim_matches('"'))).dim();
            if level == Level::INFO {
                ui.tell([format!("{prefix}{line}")]);
            } else {
                ui.tell([format!("{prefix} {level}{line}")]);
            }
        } else if level <= Level::WARN {
            ui.notice(line.trim_start());
        } else {
            ui.tell([format!("{:.3}{line}", jiff::Timestamp::now())]);
        }
    }
}
