//! The first signal asks a command to put things back. The second ends it at once.

use anyhow::{Result, bail};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::ui::Ui;

pub(crate) async fn supervise<T, F: Future<Output = Result<T>>>(
    ui: &Ui,
    command: impl FnOnce(CancellationToken) -> F,
) -> Result<T> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    // `nohup` asks that a hang-up be ignored, and a handler would undo that.
    let mut hangup = if ignores_hangup() { None } else { Some(signal(SignalKind::hangup())?) };
    let stop = CancellationToken::new();
    let mut command = std::pin::pin!(command(stop.clone()));
    loop {
        let is_insistent = tokio::select! {
            result = &mut command => return result,
            _ = interrupt.recv() => true,
            _ = terminate.recv() => true,
            // A closing terminal may send several.
            Some(_) = async { hangup.as_mut()?.recv().await } => false,
        };
        if !stop.is_cancelled() {
            ui.notice("stopping; interrupt again to stop at once");
            stop.cancel();
        } else if is_insistent {
            bail!("stopped at once; the same command goes on from here, and `careen status` shows what is left");
        }
    }
}

/// Only Linux tells without `unsafe`. Elsewhere, a run with no terminal is taken to be under `nohup`.
fn ignores_hangup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.map_or_else(|| !std::io::IsTerminal::is_terminal(&std::io::stdout()), |mask| mask & 1 == 1)
}
