use std::{
    io::{PipeWriter, Read, Seek},
    process::{Child, Command, Stdio},
};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::Value;

use super::{PATIENCE, items};

pub(crate) const CAREEN: &str = env!("CARGO_BIN_EXE_careen");

/// A process that is killed if its test ends first.
pub(crate) struct Running {
    child: Child,
    streams: [tempfile::NamedTempFile; 2],
}

#[derive(Debug)]
pub(crate) struct Finished {
    pub(crate) status: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Running {
    pub(crate) fn start(command: &mut Command) -> Self {
        Self::spawn(command, [None, None])
    }

    /// With pipes of the test's own for standard output or standard error. It takes the command, which holds them open.
    pub(crate) fn start_piped(mut command: Command, pipes: [Option<PipeWriter>; 2]) -> Self {
        Self::spawn(&mut command, pipes)
    }

    fn spawn(command: &mut Command, [output, error]: [Option<PipeWriter>; 2]) -> Self {
        let streams = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
        let file = |stream: usize| Stdio::from(streams[stream].reopen().unwrap());
        command.stdin(Stdio::null());
        command
            .stdout(output.map_or_else(|| file(0), Stdio::from))
            .stderr(error.map_or_else(|| file(1), Stdio::from));
        Self {
            child: command.spawn().unwrap(),
            streams,
        }
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    fn read(&self, stream: usize) -> String {
        let mut file = self.streams[stream].as_file();
        let mut bytes = Vec::new();
        file.rewind()
            .and_then(|()| file.read_to_end(&mut bytes))
            .unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    pub(crate) fn output(&self) -> String {
        self.read(0) + &self.read(1)
    }

    pub(crate) fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    async fn wait(&mut self, what: &str, mut condition: impl FnMut(&mut Self) -> bool) {
        let start = std::time::Instant::now();
        loop {
            let has_ended = self.has_ended();
            if condition(self) {
                return;
            }
            assert!(
                !has_ended && start.elapsed() < PATIENCE,
                "waited in vain for {what}:\n{}",
                self.output()
            );
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    }

    pub(crate) async fn says(&mut self, text: &str) {
        self.wait(text, |this| this.output().contains(text)).await;
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// As a terminal sends it. The process must lead its group.
    pub(crate) fn signal_group(&self, signal: Signal) {
        kill_process_group(Pid::from_child(&self.child), signal).unwrap();
    }

    pub(crate) async fn interrupt(self) -> Finished {
        self.signal(Signal::INT);
        self.finish().await
    }

    pub(crate) async fn finish(mut self) -> Finished {
        self.wait("its end", Self::has_ended).await;
        Finished {
            status: self.child.wait().unwrap().code(),
            stdout: self.read(0),
            stderr: self.read(1),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        // A test that waited in vain for its effect would otherwise not show why.
        if std::thread::panicking() {
            eprintln!("process {} had said:\n{}", self.child.id(), self.output());
        }
    }
}

impl Finished {
    #[track_caller]
    pub(crate) fn exits(self, status: i32) -> Self {
        assert_eq!(
            self.status,
            Some(status),
            "\n{}\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub(crate) fn says(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no {text:?} in:\n{}\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    /// Each node's result in a JSON report, in the order of their names.
    pub(crate) fn results(&self) -> Vec<String> {
        items(&self.json()["nodes"])
            .iter()
            .map(|node| node["result"].as_str().unwrap().to_owned())
            .collect()
    }
}

/// A process that has ended, but that nobody has reaped, is not alive.
pub(crate) fn is_alive(pid: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

pub(crate) fn is_stopped(pid: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| stat.contains(") T "))
}
