//! What a progress bar shows, and how the printer's thread draws it.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

const REDRAW_PERIOD: Duration = Duration::from_millis(100);

/// What a bar shows. The fields after `template` fill that in.
#[derive(Clone, Default)]
pub(super) struct Frame {
    pub(super) bar_id: u64,
    pub(super) template: &'static str,
    pub(super) message: String,
    pub(super) prefix: String,
    pub(super) position: u64,
    pub(super) length: u64,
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
