//! A progress bar in two halves: any thread says what it shows, and only the printer's thread draws it.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::printer::Printer;

const REDRAW_PERIOD: Duration = Duration::from_millis(100);

/// What a bar shows. The public fields are those of its template.
#[derive(Clone, Default)]
pub(super) struct Frame {
    bar_id: u64,
    template: &'static str,
    pub(super) message: String,
    pub(super) prefix: String,
    pub(super) position: u64,
    pub(super) length: u64,
}

/// It shows until it is dropped, or until another is made.
pub(super) struct Bar {
    id: u64,
    printer: Printer,
}

impl Bar {
    /// `None` without a terminal.
    pub(super) fn new(
        printer: &Printer,
        template: &'static str,
        message: &str,
        length: u64,
    ) -> Option<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        if ProgressDrawTarget::stderr().is_hidden() {
            return None;
        }
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let first = Frame {
            bar_id: id,
            template,
            message: message.to_owned(),
            length,
            ..Frame::default()
        };
        printer.change_frame(|frame| *frame = Some(first));
        Some(Self {
            id,
            printer: printer.clone(),
        })
    }

    pub(super) fn change(&self, change: impl FnOnce(&mut Frame)) {
        self.printer.change_frame(|frame| {
            if let Some(frame) = frame.as_mut().filter(|frame| frame.bar_id == self.id) {
                change(frame);
            }
        });
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.printer
            .change_frame(|frame| drop(frame.take_if(|frame| frame.bar_id == self.id)));
    }
}

/// The bar that is on the terminal, with its ID. Each call blocks for as long as the terminal takes no output.
#[derive(Default)]
pub(super) struct Drawn(Option<(u64, ProgressBar)>);

impl Drawn {
    pub(super) fn update(&mut self, frame: Option<Frame>) {
        let wanted = frame.as_ref().map(|frame| frame.bar_id);
        if let Some((_, outdated)) = self.0.take_if(|(id, _)| Some(*id) != wanted) {
            outdated.finish_and_clear();
        }
        let Some(frame) = frame else { return };
        let (_, bar) = self.0.get_or_insert_with(|| {
            let style = ProgressStyle::with_template(frame.template)
                .unwrap_or_else(|_| ProgressStyle::default_bar());
            let bar = ProgressBar::new(frame.length).with_style(style.progress_chars("█░"));
            bar.enable_steady_tick(REDRAW_PERIOD);
            (frame.bar_id, bar)
        });
        bar.set_message(frame.message);
        bar.set_prefix(frame.prefix);
        bar.set_length(frame.length);
        bar.set_position(frame.position);
    }

    /// Takes the bar off the terminal while `write` runs.
    pub(super) fn suspend<T>(&self, write: impl FnOnce() -> T) -> T {
        match &self.0 {
            Some((_, bar)) => bar.suspend(write),
            None => write(),
        }
    }
}
