//! Runs a command on a host. That is all that the bootstrapper needs of a provider's machines.

use std::{fs::File, process::Stdio, time::Duration};

use tokio::{io::AsyncWriteExt, process::Command};

use super::command::{HostCommand, Input};
use crate::error::{Doing, Error, Result};

const SCRIPT: &str = concat!(
    include_str!("commands/common.sh"),
    include_str!("commands/ownership.sh"),
    include_str!("commands/software.sh"),
    include_str!("commands/node.sh"),
    include_str!("commands/control-plane.sh"),
    include_str!("commands/etcd.sh"),
    include_str!("commands/main.sh")
);
/// ssh exits with this status when the connection has failed.
const UNREACHABLE: i32 = 255;
/// An upgrade of a member takes minutes.
const LONGEST: Duration = Duration::from_secs(20 * 60);

pub(in crate::providers) trait Host {
    /// Returns the name for error messages.
    fn name(&self) -> String;

    /// Returns the cluster and machine that it belongs to. A host refuses commands for any other.
    fn owner(&self) -> &str;

    /// Returns a command that runs `sh -c WORDS…` there as root, and exits with 255 if the host
    /// cannot be reached.
    fn shell(&self, words: &[&str]) -> Result<Command>;
}

impl dyn Host + '_ {
    /// Returns what it printed.
    pub(in crate::providers) async fn run(&self, command: HostCommand<'_>) -> Result<String> {
        self.pipe(command, Stdio::piped()).await
    }

    pub(super) async fn pipe(&self, command: HostCommand<'_>, output: Stdio) -> Result<String> {
        let (function, arguments, input) = command.call();
        let (stdin, bytes) = match input {
            Input::Nothing => (Stdio::null(), &[][..]),
            Input::Bytes(bytes) => (Stdio::piped(), bytes),
            Input::File(path) => {
                let file = File::open(path).doing(format_args!("read {}", path.display()))?;
                (file.into(), &[][..])
            }
        };
        let mut words = vec![SCRIPT, "host.sh", self.owner(), function];
        words.extend(arguments.iter().map(String::as_str));
        let mut shell = self.shell(&words)?;
        shell
            .stdin(stdin)
            .stdout(output)
            .stderr(Stdio::piped())
            // A group of its own keeps the terminal's Ctrl-C away from a step that is to finish.
            .process_group(0)
            .kill_on_drop(true);
        let starting = format!("start {}", shell.as_std().get_program().display());
        let mut child = shell.spawn().doing(starting)?;

        let pipe = child.stdin.take();
        let write = async move {
            if let Some(mut pipe) = pipe {
                // If the command ends early, its exit status says more than this error.
                let _ = pipe.write_all(bytes).await;
            }
        };
        let finish = async { tokio::join!(write, child.wait_with_output()).1 };
        let step = format!(
            "the step `{}` on {}",
            function.replace('_', " "),
            self.name()
        );
        let Ok(output) = tokio::time::timeout(LONGEST, finish).await else {
            return Err(Error::Timeout(step));
        };
        let output = output.doing("wait for a host")?;

        let mut cause = last_lines(&String::from_utf8_lossy(&output.stderr));
        match output.status.code() {
            Some(0) => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
            Some(UNREACHABLE) | None => {
                if cause.is_empty() {
                    cause = "the connection was lost".into();
                }
                Err(Error::Unreachable {
                    host: self.name(),
                    cause,
                })
            }
            Some(_) => Err(Error::Cannot {
                doing: format!("finish {step}"),
                cause,
            }),
        }
    }
}

/// Joins the last four lines of a command's errors, without kubeadm's hint about stack traces.
fn last_lines(errors: &str) -> String {
    let lines: Vec<_> = errors
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.starts_with("To see the stack"))
        .collect();
    lines[lines.len().saturating_sub(4)..].join("; ")
}
