//! Turns what happens in a run into lines.

use std::sync::Arc;

use careen_executor::Update;
use careen_planner::{NodeResult, Note, Stage};
use console::style;

use super::{
    handle::{Ui, Voice},
    summary,
};

impl Ui {
    pub(crate) fn observer(&self) -> Arc<dyn Fn(Update) + Send + Sync> {
        let ui = self.clone();
        let for_commands = self.for_command_output();
        Arc::new(move |update| match update {
            Update::Output { .. } => for_commands.narrate(update),
            _ => ui.narrate(update),
        })
    }

    pub(super) fn narrate(&self, update: Update) {
        match update {
            Update::Note(note) => self.narrate_note(note),
            Update::Progress(progress) => {
                if let Some(live) = &mut self.state().live {
                    live.show(progress);
                }
            }
            Update::Serving { .. } => {}
            Update::Notice(text) => self.notice(text),
            Update::Output { node, line } => {
                self.tell([format!("{} {line}", style(format!("{node} |")).dim())])
            }
            Update::Cordoned(node) => {
                let already = if node.changed { "" } else { "already " };
                let state = if node.cordoned {
                    "cordoned"
                } else {
                    "uncordoned"
                };
                self.kubectl_line(&format!("node/{} {already}{state}", node.name));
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
                    "{pod} stays detached until a later run or `careen abort` reattaches it: {cause}"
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
                    .map(|blocker| format!(": {}", blocker.cause.for_the_terminal()))
                    .unwrap_or_default();
                format!(
                    "{}: {}{why}",
                    node.name,
                    summary::styled_result(node.result)
                )
            }
            (Note::Reattached { pod }, _) => format!("pod {pod} is reattached to its ReplicaSet"),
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
                    blocker.cause.for_the_terminal(),
                    blocker.cause.remedy()
                )
            }
            _ => return,
        };
        self.tell([line]);
    }
}
