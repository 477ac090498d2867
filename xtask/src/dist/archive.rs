//! For each target, the program with its licences, manual, completions and man pages.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;

use super::{
    CHECKOUT, Target, VERSION, notices,
    programs::output_of,
    tarball::{Entry, Tarball},
};

/// Each shell, with the name under which it looks for the script.
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "careen.bash"),
    ("fish", "careen.fish"),
    ("zsh", "_careen"),
];

/// The files that the manual links to from outside its own folder, and the licence.
const DOCUMENTS: [&str; 12] = [
    "LICENSE",
    "README.md",
    "ARCHITECTURE.md",
    "CHANGELOG.md",
    "CONTRIBUTING.md",
    "SECURITY.md",
    "crates/careen-agent/proto/common.proto",
    "crates/careen-agent/proto/kubernetes.proto",
    "crates/careen-plugin/proto/drain.proto",
    "crates/careen-plugin/proto/go_plugin.proto",
    "deploy/alerts.yaml",
    "deploy/careen.yaml",
];

/// The one folder in a target's archive.
pub(super) fn folder(target: Target) -> String {
    format!("careen-{VERSION}-{target}")
}

/// `careen` writes the completions and man pages for all, since the other programs cannot run here.
pub(super) fn write_all(
    careen: &Path,
    programs: &BTreeMap<Target, PathBuf>,
    out: &Path,
) -> Result<BTreeMap<Target, PathBuf>> {
    let pages = tempfile::tempdir()?;
    output_of(Command::new(careen).arg("man").arg(pages.path()))?;
    let mut archives = BTreeMap::new();
    for (&target, program) in programs {
        let top = PathBuf::from(folder(target));
        let mut tarball = Tarball::default();
        tarball.add(top.join("careen"), Entry::Program(program.clone()));
        for name in DOCUMENTS {
            tarball.add(top.join(name), Entry::File(Path::new(CHECKOUT).join(name)));
        }
        let notices = notices::text(target)?;
        tarball.add(top.join(notices::FILE_NAME), Entry::Text(notices));
        tarball.add_folder(&top.join("docs"), &Path::new(CHECKOUT).join("docs"))?;
        for (shell, name) in COMPLETIONS {
            let script = output_of(Command::new(careen).args(["completion", shell]))?;
            tarball.add(top.join("completions").join(name), Entry::Text(script));
        }
        tarball.add_folder(&top.join("man/man1"), pages.path())?;
        let file = out.join(format!("{}.tar.gz", folder(target)));
        tarball.write_compressed(&file)?;
        archives.insert(target, file);
    }
    Ok(archives)
}
