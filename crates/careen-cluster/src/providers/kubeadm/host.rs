//! "Run this on that host": all that the bootstrap needs of a provider's machines.

use std::{fs::File, process::Stdio, time::Duration};

use tokio::{io::AsyncWriteExt, process::Command};

use super::verb::{Input, Verb};
use crate::{Error, Result, error::Doing};

const SCRIPT: &str = concat!(
    include_str!("verbs/common.sh"),
    include_str!("verbs/ownership.sh"),
    include_str!("verbs/software.sh"),
    include_str!("verbs/node.sh"),
    include_str!("verbs/control-plane.sh"),
    include_str!("verbs/etcd.sh"),
    include_str!("verbs/main.sh")
);
/// What ssh exits with when it is the connection that has failed.
const UNREACHABLE: i32 = 255;
/// An upgrade of a member takes minutes.
const LONGEST: Duration = Duration::from_secs(20 * 60);

pub(in crate::providers) trait Host {
    /// For errors.
    fn name(&self) -> String;

    /// Whose it is to be. A host refuses to act for any other.
    fn owner(&self) -> &str;

    /// A command that runs `sh -c WORDS…` there as root, and exits with 255 if the host cannot be reached.
    fn shell(&self, words: &[&str]) -> Result<Command>;
}

impl dyn Host + '_ {
    /// Returns what it printed.
    pub(in crate::providers) async fn run(&self, verb: Verb<'_>) -> Result<String> {
        self.pipe(verb, Stdio::piped()).await
    }

    pub(super) async fn pipe(&self, verb: Verb<'_>, output: Stdio) -> Result<String> {
        let (function, arguments, input) = verb.call();
        let (stdin, bytes) = match input {
            Input::Nothing => (Stdio::null(), &[][..]),
            Input::Bytes(bytes) => (Stdio::piped(), bytes),
            Input::File(path) => (
                File::open(path)
                    .doing(format_args!("read {}", path.display()))?
                    .into(),
                &[][..],
            ),
        };
        let words = [SCRIPT, "host.sh", self.owner(), function]
            .into_iter()
            .chain(arguments.iter().map(String::as_str));
        let mut command = self.shell(&Vec::from_iter(words))?;
        // A group of its own keeps the terminal's Ctrl-C away from a step that is to finish.
        command
            .stdin(stdin)
            .stdout(output)
            .stderr(Stdio::piped())
            .process_group(0)
            .kill_on_drop(true);
        let mut child = command.spawn().doing(format_args!(
            "start {}",
            command.as_std().get_program().display()
        ))?;
        let pipe = child.stdin.take();
        let write = async move { Some(pipe?.write_all(bytes).await) };
        let done = tokio::time::timeout(LONGEST, async {
            tokio::join!(write, child.wait_with_output()).1
        })
        .await;
        let step = function.replace('_', " ");
        let output = done
            .map_err(|_| Error::Timeout(format!("the step `{step}` on {}", self.name())))?
            .doing("wait for a host")?;
        let errors = String::from_utf8_lossy(&output.stderr);
        let lines: Vec<_> = errors
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty() && !line.starts_with("To see the stack"))
            .collect();
        let cause = lines[lines.len().saturating_sub(4)..].join("; ");
        match output.status.code() {
            Some(0) => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
            Some(UNREACHABLE) | None if cause.is_empty() => Err(Error::Unreachable {
                host: self.name(),
                cause: "the connection was lost".into(),
            }),
            Some(UNREACHABLE) | None => Err(Error::Unreachable {
                host: self.name(),
                cause,
            }),
            Some(_) => Err(Error::Cannot {
                doing: format!("finish the step `{step}` on {}", self.name()),
                cause,
            }),
        }
    }
}
