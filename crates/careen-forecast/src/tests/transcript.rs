//! A run as text: each request with its outcome, each event, and the blockers whenever they change.

use std::{fmt::Write, sync::Arc};

use careen_model::*;
use careen_planner::*;
use jiff::Timestamp;
use serde_json::json;

use super::world::start;

#[derive(Default)]
pub(super) struct Transcript {
    pub(super) text: String,
    last_blockers: String,
}

impl Transcript {
    fn line(&mut self, now: Timestamp, line: &str) {
        let seconds = between(start(), now).as_secs_f64();
        writeln!(self.text, "{seconds:6.2} {line}").unwrap();
    }

    pub(super) fn request(&mut self, now: Timestamp, step: &Step, outcome: &Outcome) {
        self.line(now, &format!("{step}{} -> {outcome}", content_of(step)));
    }

    pub(super) fn pass(&mut self, effects: &Effects, progress: &Progress) {
        for note in &effects.notes {
            self.line(progress.now, &describe(note));
        }
        let mut blockers = describe_all(&progress.blockers);
        for row in &progress.under_way {
            if !row.blockers.is_empty() {
                write!(blockers, " {}:{}", row.node, describe_all(&row.blockers)).unwrap();
            }
        }
        if blockers != self.last_blockers {
            self.line(progress.now, &format!("blockers{blockers}"));
            self.last_blockers = blockers;
        }
        match &effects.end {
            Some(Ok(report)) => self.line(progress.now, &json!(report).to_string()),
            Some(Err(halt)) => self.line(progress.now, &halt.to_string()),
            None => {}
        }
    }
}

fn describe_all(blockers: &[Blocker]) -> String {
    let mut text = String::new();
    for blocker in blockers {
        let kind = json!(blocker)["kind"].take();
        let kind = kind.as_str().unwrap();
        write!(text, " {kind}({})", blocker.cause.object()).unwrap();
    }
    text
}

fn describe(note: &Note) -> String {
    match note {
        Note::Entered { node, stage } => format!("{node} enters {}", json!(stage)),
        Note::Ended(report) => format!("{} ends {}", report.name, json!(report.result)),
        Note::Blocked { blocker, .. } => format!("announced: {}", blocker.cause),
        Note::Detached { pod } => format!("{pod} is detached"),
        Note::Reattached { pod } => format!("{pod} is reattached"),
        Note::Stranded { pod, cause } => format!("{pod} stays detached: {cause}"),
        Note::Evicting { pod, plain, .. } => {
            format!("evicting {pod}, not surged: {}", json!(plain))
        }
        Note::PodGone { pod, .. } => format!("{pod} is gone"),
        Note::Guard { pod, what, .. } => format!("{pod}: {what}"),
        Note::Overridden { pod, what } => format!("{pod} is evicted in spite of {what}"),
    }
}

/// What a write changes.
fn content_of(step: &Step) -> String {
    match step {
        Step::WriteNode { after, .. } => {
            let phase = after.record.get().map(|record| record.phase);
            let taints = after.taints.len();
            let done = after.done.len();
            let cordoned = after.cordoned;
            let phase = json!(phase);
            format!(" phase={phase} cordoned={cordoned} taints={taints} done={done}")
        }
        Step::WritePod { after, .. } => match after.surge_record() {
            Some(record) => format!(" detached={} serving={}", record.detached, record.serving),
            None => " reattached".to_owned(),
        },
        Step::WriteLease(lease) => {
            let mut text = format!(" holder={}", lease.holder.as_deref().unwrap_or("none"));
            for node in lease
                .slot_table
                .get()
                .iter()
                .flat_map(|slots| slots.out.keys())
            {
                write!(text, " {node}").unwrap();
            }
            for entry in lease
                .pending_post_drains
                .get()
                .iter()
                .flat_map(|all| &all.entries)
            {
                write!(text, " {}={}", entry.node, json!(entry.stage)).unwrap();
            }
            text
        }
        Step::Evict(pod) => format!(" at version {:?}", Arc::as_ref(pod).version_to_evict()),
        _ => String::new(),
    }
}
