//! A private folder and a process group that cannot outlive this process, even after `kill -9`.

use std::{
    fs::{self, File},
    io::Write,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use crate::error::{Doing, Error, Result};

/// This shell reads a pipe from us. The pipe closes however we end, and then the shell cleans up.
const CLEAN_UP: &str = r#"
trap '' HUP INT TERM
read -r group && read -r _
[ -z "$group" ] || kill -s KILL -- "-$group"
rm -rf "$1" || { sleep 1; rm -rf "$1"; }
"#;

/// Dropping it kills its processes and removes its folder.
pub struct ProcessGroup {
    folder: PathBuf,
    cleaner: Child,
    group: Option<i32>,
    children: Vec<(String, Child)>,
}

impl ProcessGroup {
    pub fn new(parent: &Path) -> Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("careen-sandbox-")
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir_in(parent)
            .doing(format_args!("make a folder in {}", parent.display()))?;
        let cleaner = Command::new("sh")
            .args(["-c", CLEAN_UP, "careen-cleanup"])
            .arg(folder.path())
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .doing("start sh")?;
        Ok(Self {
            folder: folder.keep(),
            cleaner,
            group: None,
            children: Vec::new(),
        })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<()> {
        fs::write(self.path(name), contents).doing(format_args!("write {name}"))
    }

    /// Starts a process in the folder, with its output in `NAME.log`.
    pub fn spawn(&mut self, name: &str, command: &mut Command) -> Result<()> {
        let log = File::create(self.path(&format!("{name}.log"))).doing("make a log file")?;
        let child = command
            .current_dir(&self.folder)
            .process_group(self.group.unwrap_or(0))
            .stdin(Stdio::null())
            .stdout(log.try_clone().doing("make a log file")?)
            .stderr(log)
            .spawn()
            .doing(format_args!("start {name}"))?;
        let id = child.id();
        self.children.push((name.to_owned(), child));
        // The first child leads the group.
        if self.group.is_none()
            && let Some(pipe) = &mut self.cleaner.stdin
        {
            self.group = Some(id.cast_signed());
            writeln!(pipe, "{id}").doing("reach the clean-up shell")?;
        }
        Ok(())
    }

    pub fn kill(&mut self, name: &str) {
        for (_, mut child) in self.children.extract_if(.., |(found, _)| found == name) {
            // Both fail only for a process that is gone already.
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    /// Says whether any process still runs. One that has failed is an error, with the end of its
    /// log.
    pub fn any_running(&mut self) -> Result<bool> {
        let mut running = false;
        for (name, child) in &mut self.children {
            match child.try_wait().doing("check a process")? {
                None => running = true,
                Some(status) if status.success() => {}
                Some(_) => return Err(failure_in(&self.folder, name)),
            }
        }
        Ok(running)
    }

    /// Reports that this process has failed, with the end of its log.
    pub fn failure(&self, name: &str) -> Error {
        failure_in(&self.folder, name)
    }
}

fn failure_in(folder: &Path, name: &str) -> Error {
    Error::from_log(name, &folder.join(format!("{name}.log")))
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        // Waiting closes the pipe, which makes the shell clean up.
        let _ = self.cleaner.wait();
        for (_, child) in &mut self.children {
            let _ = child.kill();
            let _ = child.wait();
        }
        let _ = fs::remove_dir_all(&self.folder);
    }
}
