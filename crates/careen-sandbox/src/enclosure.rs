//! A private folder and a process group that cannot outlive this process, even after `kill -9`.

use std::{
    fs::{self, File},
    io::Write,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use crate::{Error, Result, error::Doing};

/// Holds the read end of a pipe from us. The pipe closes however we end, and then it cleans up.
const JANITOR: &str = r#"
trap '' HUP INT TERM
read -r group && read -r _
[ -z "$group" ] || kill -s KILL -- "-$group"
rm -rf "$1" || { sleep 1; rm -rf "$1"; }
"#;

pub(crate) struct Enclosure {
    folder: PathBuf,
    janitor: Child,
    group: Option<i32>,
    programs: Vec<(String, Child)>,
}

impl Enclosure {
    pub(crate) fn new(parent: &Path) -> Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("careen-sandbox-")
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir_in(parent)
            .doing(format_args!("make a folder in {}", parent.display()))?;
        let janitor = Command::new("sh")
            .args(["-c", JANITOR, "careen-janitor"])
            .arg(folder.path())
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .doing("start sh")?;
        Ok(Self {
            folder: folder.keep(),
            janitor,
            group: None,
            programs: Vec::new(),
        })
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<()> {
        fs::write(self.path(name), contents).doing(format_args!("write {name}"))
    }

    /// Starts a program in the folder, with its output in `NAME.log`.
    pub(crate) fn spawn(&mut self, name: &str, command: &mut Command) -> Result<()> {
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
        self.programs.push((name.to_owned(), child));
        if let (None, Some(pipe)) = (self.group, &mut self.janitor.stdin) {
            self.group = Some(id.cast_signed());
            writeln!(pipe, "{id}").doing("reach the janitor")?;
        }
        Ok(())
    }

    pub(crate) fn kill(&mut self, name: &str) {
        for (_, mut child) in self.programs.extract_if(.., |(found, _)| found == name) {
            // Both fail only for a process that is gone already.
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    /// Whether any program still runs. One that has failed is an error, with the end of its log.
    pub(crate) fn any_running(&mut self) -> Result<bool> {
        let mut running = false;
        for (program, child) in &mut self.programs {
            match child.try_wait().doing("check a process")? {
                None => running = true,
                Some(status) if status.success() => {}
                Some(_) => return Err(last_words(&self.folder, program)),
            }
        }
        Ok(running)
    }

    pub(crate) fn failure(&self, program: &str) -> Error {
        last_words(&self.folder, program)
    }
}

pub(crate) fn last_words(folder: &Path, program: &str) -> Error {
    let log = fs::read_to_string(folder.join(format!("{program}.log"))).unwrap_or_default();
    let lines: Vec<_> = log.lines().collect();
    Error::Program {
        program: program.to_owned(),
        log: lines[lines.len().saturating_sub(8)..].join("\n"),
    }
}

impl Drop for Enclosure {
    fn drop(&mut self) {
        // Waiting closes the pipe, which sets the janitor to work.
        let _ = self.janitor.wait();
        for (_, child) in &mut self.programs {
            let _ = child.kill();
            let _ = child.wait();
        }
        let _ = fs::remove_dir_all(&self.folder);
    }
}
