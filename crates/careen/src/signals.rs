//! The first signal asks a command to put things back. The second ends it at once.

use std::{io, thread, time::Duration};

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::{exit::Exit, ui::Ui};

/// After the second signal, for the main thread to kill its children and to write its last lines.
const TIME_TO_EXIT: Duration = Duration::from_secs(2);

#[derive(Clone, Default)]
pub(crate) struct Signals {
    pub(crate) first: CancellationToken,
    pub(crate) second: CancellationToken,
}

impl Signals {
    /// On a thread of its own, which ends the process even if the main thread is stuck in a write.
    pub(crate) fn listen(ui: &Ui) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_io()
            .build()?;
        let _context = runtime.enter();
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        // `nohup` asks that a hang-up be ignored, and a handler would undo that.
        let mut hangup = if careen_executor::ignores_hangup() {
            None
        } else {
            Some(signal(SignalKind::hangup())?)
        };

        let signals = Self::default();
        let Self { first, second } = signals.clone();
        let ui = ui.clone();
        let listen = async move {
            while !second.is_cancelled() {
                let is_insistent = tokio::select! {
                    _ = interrupt.recv() => true,
                    _ = terminate.recv() => true,
                    // A closing terminal may send several.
                    Some(_) = async { hangup.as_mut()?.recv().await } => false,
                };
                if !first.is_cancelled() {
                    ui.notice("stopping; interrupt again to stop at once");
                    first.cancel();
                } else if is_insistent {
                    ui.error(
                        "stopped at once; the same command goes on from here, and `careen status` shows what is left",
                    );
                    second.cancel();
                }
            }
        };
        thread::Builder::new()
            .name("signals".into())
            .spawn(move || {
                runtime.block_on(listen);
                thread::sleep(TIME_TO_EXIT);
                std::process::exit(Exit::Error as i32);
            })?;
        Ok(signals)
    }
}
