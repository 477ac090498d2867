//! Names this process in Leases and on pods: `USER@HOST_PID_SCOPE_NONCE`.

use rustix::process::Pid;
use sha2::{Digest, Sha256};

use crate::platform;

/// In a pod, where nobody has logged in, it is the host alone.
pub(crate) fn user_and_host() -> String {
    let host = rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned();
    match std::env::var("USER") {
        Ok(user) if !user.is_empty() => format!("{user}@{host}"),
        _ => host,
    }
}

pub fn identity() -> String {
    let host = user_and_host();
    format!(
        "{host}_{}_{}_{:04x}",
        std::process::id(),
        scope().unwrap_or_default(),
        fastrand::u16(..)
    )
}

/// Whether a holder ran on this very machine and is gone, so that a rerun need not wait for it to expire.
pub fn is_dead(holder: &str) -> bool {
    local_process(holder).is_some_and(platform::has_process_ended)
}

/// The process ID of a holder that runs on this very machine and is stopped, as by Ctrl-Z.
pub(crate) fn stopped_process(holder: &str) -> Option<i32> {
    local_process(holder)
        .filter(|pid| platform::is_process_stopped(*pid))
        .map(Pid::as_raw_pid)
}

fn local_process(holder: &str) -> Option<Pid> {
    let mut parts = holder.rsplit('_').skip(1);
    if parts.next()? != scope()? {
        return None;
    }
    Pid::from_raw(parts.next()?.parse::<u32>().ok()?.try_into().ok()?)
}

fn scope() -> Option<String> {
    platform::pid_scope().map(digest)
}

/// Eight hexadecimal digits that stand for a text.
pub fn digest(text: &str) -> String {
    Sha256::digest(text)
        .iter()
        .take(4)
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_process_of_this_machine_that_has_ended_is_dead() {
        let mut child = std::process::Command::new("true").spawn().unwrap();
        child.wait().unwrap();
        assert!(is_dead(&format!(
            "my_host_{}_{}_0000",
            child.id(),
            scope().unwrap()
        )));
        assert!(!is_dead(&format!("host_{}_elsewhere_0000", child.id())));
        assert!(!is_dead(&identity()));
        assert!(!is_dead("someone"));
    }
}
