//! Names this process in Leases and on pods: `HOST_PID_SCOPE_NONCE`.

use std::fs;

use rustix::{
    io::Errno,
    process::{Pid, test_kill_process},
};
use sha2::{Digest, Sha256};

pub fn identity() -> String {
    let host = rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned();
    format!(
        "{host}_{}_{}_{:04x}",
        std::process::id(),
        scope().unwrap_or_default(),
        fastrand::u16(..)
    )
}

/// Whether a holder ran on this very machine and is gone, so that a rerun need not wait for it to expire.
pub fn is_dead(holder: &str) -> bool {
    local_process(holder).is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH))
}

/// The process ID of a holder that runs on this very machine and is stopped, as by Ctrl-Z.
pub(crate) fn stopped_process(holder: &str) -> Option<i32> {
    local_process(holder)
        .filter(|pid| is_process_stopped(*pid))
        .map(Pid::as_raw_pid)
}

pub(crate) fn is_process_stopped(pid: Pid) -> bool {
    let status =
        fs::read_to_string(format!("/proc/{}/status", pid.as_raw_pid())).unwrap_or_default();
    status.lines().any(|line| line.starts_with("State:\tT"))
}

fn local_process(holder: &str) -> Option<Pid> {
    let mut parts = holder.rsplit('_').skip(1);
    if parts.next()? != scope()? {
        return None;
    }
    Pid::from_raw(parts.next()?.parse::<u32>().ok()?.try_into().ok()?)
}

/// A process ID means something only within one boot and one PID namespace.
fn scope() -> Option<String> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let namespace = fs::read_link("/proc/self/ns/pid").ok()?;
    Some(digest(&format!("{boot}{}", namespace.display())))
}

/// Eight hexadecimal digits that stand for a text.
pub fn digest(text: &str) -> String {
    Sha256::digest(text)
        .iter()
        .take(4)
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

#[cfg(all(test, target_os = "linux"))]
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
