//! Turns what happens in a run into lines.

use std::fmt::Write;

use careen_plan::{NodeResult, Note, Stage};
use careen_roll::Update;
use console::style;
use tracing::{Event, Level, Subscriber, field::Field};
use tracing_subscriber::{Layer, layer::Context};

use super::{Ui, Voice, summary};

impl Ui {
    pub(super) fn narrate(&self, update: Update) {
        match update {
            Update::Note(note) => self.narrate_note(note),
            Update::Progress(progress) => self
                .state()
                .live
                .iter_mut()
                .for_each(|live| live.show(progress)),
            Update::Serving { .. } => {}
            Update::Notice(text) => self.notice(text),
            Update::Output { node, line } => {
                self.tell([format!("{} {line}", style(format!("{node} |")).dim())])
            }
            Update::Cordoned(node) => {
                let (already, un) = (
                    if node.changed { "" } else { "already " },
                    if node.cordoned { "" } else { "un" },
                );
                self.kubectl_line(&format!("node/{} {already}{un}cordoned", node.name));
            }
        }
    }

    fn narrate_note(&self, note: &Note) {
        let (voice, is_live) = {
            let state = self.state();
            (state.voice, state.live.is_some())
        };
        let line = match (note, voice) {
            (Note::Overridden { pod, what }, _) => {
                return self.notice(&format!("evicting {pod} despite this: {what}"));
            }
            (Note::Stranded { pod, cause }, _) => {
                return self.notice(&format!(
                    "{pod} stays detached until a later run or `careen abort` settles it: {cause}"
                ));
            }
            (Note::Evicting { pod, .. }, Voice::Kubectl { deletes: false, .. }) => {
                return self.kubectl_line(&format!("evicting pod {pod}"));
            }
            (Note::PodGone { pod, .. }, Voice::Kubectl { deletes, .. }) => {
                return self.kubectl_line(&format!(
                    "pod/{} {}",
                    pod.name,
                    if deletes { "deleted" } else { "evicted" }
                ));
            }
            (Note::Ended(node), Voice::Kubectl { .. }) if node.result == NodeResult::Done => {
                return self.kubectl_line(&format!("node/{} drained", node.name));
            }
            (Note::Ended(node), Voice::Roll) => {
                let why = node
                    .blockers
                    .first()
                    .map(|blocker| format!(": {}", blocker.cause))
                    .unwrap_or_default();
                format!(
                    "{}: {}{why}",
                    node.name,
                    summary::styled_result(node.result)
                )
            }
            (Note::GivenBack { pod }, _) => format!("pod {pod} is its ReplicaSet's again"),
            // The live view shows the rest.
            _ if is_live => return,
            (Note::Entered { node, stage }, Voice::Roll) if *stage != Stage::Admitted => {
                format!("{node}: {stage}")
            }
            (Note::Detached { pod }, Voice::Kubectl { .. }) => {
                format!("starting a replacement for pod {pod}")
            }
            (Note::Blocked { node, blocker }, _) => {
                let node = node
                    .iter()
                    .map(|node| format!("{node}: "))
                    .collect::<String>();
                format!(
                    "{node}waiting: {}\n    → {}",
                    blocker.cause,
                    blocker.cause.remedy()
                )
            }
            _ => return,
        };
        self.tell([line]);
    }
}

/// Sends the libraries' logs the way of all other lines, so that they do not tear the live view.
pub(super) struct Logs(pub(super) Ui);

impl<S: Subscriber> Layer<S> for Logs {
    fn on_event(&self, event: &Event, _: Context<S>) {
        let (mut line, mut plugin) = (String::new(), None);
        event.record(&mut |field: &Field, value: &dyn std::fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(line, " {value:?}"),
                "plugin" => write!(plugin.insert(String::new()), "{value:?}"),
                name => write!(line, " {name}=\"{value:?}\""),
            };
        });
        let level = *event.metadata().level();
        if let Some(plugin) = plugin {
            let level = if level == Level::INFO {
                String::new()
            } else {
                format!(" {level}")
            };
            return self.0.tell([format!(
                "{}{level}{line}",
                style(format!("{} |", plugin.trim_matches('"'))).dim()
            )]);
        }
        match level <= Level::WARN {
            true => self.0.notice(line.trim_start()),
            false => self
                .0
                .tell([format!("{:.3}{line}", jiff::Timestamp::now())]),
        }
    }
}
