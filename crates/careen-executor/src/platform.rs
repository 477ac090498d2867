//! What Linux and macOS tell about processes, each in its own way.
//!
//! macOS has no `/proc`, and its system calls would take `unsafe`, so its own programs are asked. That way is
//! compiled on Linux too, so that tests there can try it.

use std::sync::LazyLock;

use rustix::{
    io::Errno,
    process::{Pid, test_kill_process},
};

#[cfg(target_os = "linux")]
use self::linux as system;
#[cfg(not(target_os = "linux"))]
use self::macos as system;

pub(crate) fn has_process_ended(pid: Pid) -> bool {
    test_kill_process(pid) == Err(Errno::SRCH)
}

/// As by Ctrl-Z.
pub(crate) fn is_process_stopped(pid: Pid) -> bool {
    system::is_process_stopped(pid)
}

/// A text that two processes share only if a process ID means the same to both.
pub(crate) fn pid_scope() -> Option<&'static str> {
    static SCOPE: LazyLock<Option<String>> = LazyLock::new(system::pid_scope);
    SCOPE.as_deref()
}

/// Whether this process ignores SIGHUP, as under `nohup`.
pub fn ignores_hangup() -> bool {
    system::ignores_hangup()
}

#[cfg(target_os = "linux")]
mod linux {
    use std::fs;

    use rustix::process::Pid;

    pub(super) fn is_process_stopped(pid: Pid) -> bool {
        status_field(pid, "State:").is_some_and(|state| state.starts_with('T'))
    }

    pub(super) fn pid_scope() -> Option<String> {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
        let namespace = fs::read_link("/proc/self/ns/pid").ok()?;
        Some(format!("{boot}{}", namespace.display()))
    }

    pub(super) fn ignores_hangup() -> bool {
        status_field("self", "SigIgn:")
            .and_then(|mask| u64::from_str_radix(&mask, 16).ok())
            .is_some_and(|mask| mask & 1 == 1)
    }

    fn status_field(process: impl std::fmt::Display, name: &str) -> Option<String> {
        let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
        let value = status.lines().find_map(|line| line.strip_prefix(name))?;
        Some(value.trim().to_owned())
    }
}

#[cfg_attr(
    target_os = "linux",
    allow(dead_code, reason = "only tests use it there")
)]
mod macos {
    use std::process::Command;

    use rustix::process::Pid;

    pub(super) fn is_process_stopped(pid: Pid) -> bool {
        output_of("/bin/ps", &["-o", "state=", "-p", &pid.to_string()])
            .is_some_and(|state| state.starts_with('T'))
    }

    /// There are no PID namespaces, so the boot is enough.
    pub(super) fn pid_scope() -> Option<String> {
        output_of("/usr/sbin/sysctl", &["-n", "kern.bootsessionuuid"])
    }

    /// A child inherits that a signal is ignored.
    pub(super) fn ignores_hangup() -> bool {
        output_of("/bin/sh", &["-c", "kill -s HUP $$ && echo alive"]).is_some()
    }

    /// `None` if the program fails or prints nothing.
    fn output_of(program: &str, arguments: &[&str]) -> Option<String> {
        let output = Command::new(program).args(arguments).output().ok()?;
        let text = String::from_utf8_lossy(&output.stdout).trim().to_owned();
        (output.status.success() && !text.is_empty()).then_some(text)
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use rustix::process::{Signal, WaitOptions, kill_process, waitpid};

    use super::*;

    #[test]
    fn both_ways_tell_a_stopped_process_from_a_running_and_an_ended_one() {
        let mut child = Command::new("sleep").arg("600").spawn().unwrap();
        let pid = Pid::from_child(&child);
        let answers = || [is_process_stopped(pid), macos::is_process_stopped(pid)];
        let running = answers();
        kill_process(pid, Signal::STOP).unwrap();
        waitpid(Some(pid), WaitOptions::UNTRACED).unwrap();
        let stopped = answers();
        child.kill().unwrap();
        child.wait().unwrap();
        assert_eq!(
            [running, stopped, answers()],
            [[false; 2], [true; 2], [false; 2]]
        );
    }

    #[test]
    fn both_ways_tell_whether_hangups_are_ignored() {
        const UNDER_NOHUP: &str = "CAREEN_TEST_UNDER_NOHUP";
        assert_eq!(macos::ignores_hangup(), ignores_hangup());
        if std::env::var_os(UNDER_NOHUP).is_some() {
            return assert!(ignores_hangup());
        }
        let again = Command::new("nohup")
            .arg(std::env::current_exe().unwrap())
            .arg("both_ways_tell_whether_hangups_are_ignored")
            .env(UNDER_NOHUP, "yes")
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&again.stdout);
        assert!(said.contains("ok. 1 passed"), "{said}");
    }
}
