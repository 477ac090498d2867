//! Tar files whose bytes depend only on their contents, and not on who made them or when.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use tar::{EntryType, Header};

/// The start of 2000. GNU tar warns of a time of 0.
const MODIFIED: u64 = 946_684_800;

pub(super) enum Entry {
    Program(PathBuf),
    File(PathBuf),
    Text(String),
    Link(PathBuf),
    Folder { mode: u32 },
}

#[derive(Default)]
pub(super) struct Tarball(BTreeMap<PathBuf, Entry>);

impl Tarball {
    /// Also adds the folders above it, and replaces what was at that path.
    pub(super) fn add(&mut self, path: impl AsRef<Path>, entry: Entry) {
        let path = path.as_ref();
        let path = path.strip_prefix("/").unwrap_or(path);
        for folder in path.ancestors().filter(|it| it.parent().is_some()) {
            self.0
                .entry(folder.to_owned())
                .or_insert(Entry::Folder { mode: 0o755 });
        }
        self.0.insert(path.to_owned(), entry);
    }

    pub(super) fn add_folder(&mut self, path: &Path, source: &Path) -> Result<()> {
        for child in fs::read_dir(source)? {
            let child = child?;
            let (path, source) = (path.join(child.file_name()), child.path());
            if source.is_dir() {
                self.add_folder(&path, &source)?;
            } else {
                self.add(path, Entry::File(source));
            }
        }
        Ok(())
    }

    pub(super) fn write(&self, file: &Path) -> Result<()> {
        self.write_to(create(file)?)
    }

    /// By the machine's gzip, because tasks are built unoptimised, and a library would then take minutes.
    pub(super) fn write_compressed(&self, file: &Path) -> Result<()> {
        let mut gzip = Command::new("gzip")
            .arg("--no-name")
            .stdin(Stdio::piped())
            .stdout(create(file)?)
            .spawn()
            .context("cannot run gzip")?;
        let written = self.write_to(gzip.stdin.take().context("gzip has no input")?);
        ensure!(gzip.wait()?.success(), "cannot write {}", file.display());
        written
    }

    fn write_to(&self, writer: impl Write) -> Result<()> {
        let mut tar = tar::Builder::new(writer);
        for (path, entry) in &self.0 {
            append(&mut tar, path, entry)
                .with_context(|| format!("cannot pack {}", path.display()))?;
        }
        Ok(tar.finish()?)
    }
}

fn create(file: &Path) -> Result<File> {
    File::create(file).with_context(|| format!("cannot create {}", file.display()))
}

fn append(tar: &mut tar::Builder<impl Write>, path: &Path, entry: &Entry) -> Result<()> {
    let (kind, mode) = match entry {
        Entry::Program(_) => (EntryType::Regular, 0o755),
        Entry::File(_) | Entry::Text(_) => (EntryType::Regular, 0o644),
        Entry::Link(_) => (EntryType::Symlink, 0o777),
        Entry::Folder { mode } => (EntryType::Directory, *mode),
    };
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(MODIFIED);
    header.set_size(0);
    match entry {
        Entry::Program(source) | Entry::File(source) => {
            let file =
                File::open(source).with_context(|| format!("cannot read {}", source.display()))?;
            header.set_size(file.metadata()?.len());
            tar.append_data(&mut header, path, file)?;
        }
        Entry::Text(text) => {
            header.set_size(text.len().try_into()?);
            tar.append_data(&mut header, path, text.as_bytes())?;
        }
        Entry::Link(target) => tar.append_link(&mut header, path, target)?,
        Entry::Folder { .. } => tar.append_data(&mut header, path, io::empty())?,
    }
    Ok(())
}
