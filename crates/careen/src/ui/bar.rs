//! A progress bar in two halves: any thread says what it shows, and only the printer's thread draws it.

use std::sync::atomic::{AtomicU64, Ordering};

use indicatif::ProgressDrawTarget;

use super::{frame::Frame, printer::Printer};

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
