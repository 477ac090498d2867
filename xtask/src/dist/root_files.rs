//! The image's files: careen, and the parts of this machine that it needs. That takes Debian or one of its kin.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use super::{
    CHECKOUT, Target, notices,
    programs::{find, output_of},
    tarball::{Entry, Tarball},
};

const CERTIFICATES: &str = "/etc/ssl/certs/ca-certificates.crt";
/// `ssh` refuses to run for a user who is not listed.
const USERS: &str = "root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/nonexistent:/bin/false\n";
const GROUPS: &str = "root:x:0:\nnogroup:x:65534:\n";

/// The shell and busybox are for gates, plugins and sentinel commands, and `ssh` for clusters on the user's hosts.
pub(super) fn collect(careen: &Path) -> Result<Tarball> {
    let [busybox, dash, ssh] = [find("busybox")?, find("dash")?, find("ssh")?];
    let mut root = Tarball::default();
    root.add("bin", Entry::Link("usr/bin".into()));
    root.add("tmp", Entry::Folder { mode: 0o1777 });
    root.add("etc/passwd", Entry::Text(USERS.into()));
    root.add("etc/group", Entry::Text(GROUPS.into()));
    root.add(CERTIFICATES, Entry::File(CERTIFICATES.into()));
    root.add("etc/os-release", Entry::File("/etc/os-release".into()));
    // The packages' licences refer to these.
    let common = Path::new("/usr/share/common-licenses");
    root.add_folder(common, common)?;
    let licence = Path::new(CHECKOUT).join("LICENSE");
    root.add("usr/share/doc/careen/copyright", Entry::File(licence));
    root.add(
        Path::new("usr/share/doc/careen").join(notices::FILE_NAME),
        Entry::Text(notices::text(Target::host()?)?),
    );
    for applet in output_of(Command::new(&busybox).arg("--list"))?.lines() {
        root.add(format!("usr/bin/{applet}"), Entry::Link("busybox".into()));
    }

    let mut libraries = BTreeSet::new();
    for (path, source) in [
        ("usr/local/bin/careen", careen),
        ("usr/bin/busybox", &busybox),
        ("usr/bin/sh", &dash),
        ("usr/bin/ssh", &ssh),
    ] {
        root.add(path, Entry::Program(source.to_owned()));
        libraries.extend(libraries_of(source)?);
    }
    for library in &libraries {
        root.add(library, Entry::Program(library.clone()));
    }

    let mut packages = BTreeSet::from(["ca-certificates".to_owned()]);
    for file in libraries.iter().chain([&busybox, &dash, &ssh]) {
        packages.insert(package_of(file)?);
    }
    for package in packages {
        add_record(&mut root, &package)?;
    }
    Ok(root)
}

fn libraries_of(program: &Path) -> Result<Vec<PathBuf>> {
    // It fails for a static program, which has none.
    let ldd = Command::new(find("ldd")?).arg(program).output()?;
    let list = String::from_utf8(ldd.stdout)?;
    ensure!(
        !list.contains("not found"),
        "{} lacks a library:\n{list}",
        program.display()
    );
    let paths = list.split_whitespace().filter(|it| it.starts_with('/'));
    Ok(paths.map(PathBuf::from).collect())
}

/// As `NAME` or `NAME:ARCHITECTURE`.
fn package_of(file: &Path) -> Result<String> {
    let file = fs::canonicalize(file)?;
    // dpkg may know a file under /usr by its older path.
    let older = Path::new("/").join(file.strip_prefix("/usr").unwrap_or(&file));
    let mut search = Command::new(find("dpkg-query")?);
    search
        .env("LC_ALL", "C")
        .arg("--search")
        .args([&file, &older]);
    String::from_utf8(search.output()?.stdout)?
        .lines()
        .filter(|line| !line.contains("diversion "))
        .find_map(|line| Some(line.split_once(": ")?.0.to_owned()))
        .with_context(|| format!("{} is from no package", file.display()))
}

/// A package's licence, and its version where vulnerability scanners look in an image that has no dpkg.
fn add_record(root: &mut Tarball, package: &str) -> Result<()> {
    let name = package.split_once(':').map_or(package, |(name, _)| name);
    let status = output_of(Command::new("dpkg-query").args(["--status", package]))?;
    root.add(format!("var/lib/dpkg/status.d/{name}"), Entry::Text(status));
    let licence = PathBuf::from(format!("/usr/share/doc/{name}/copyright"));
    root.add(&licence, Entry::File(licence.clone()));
    Ok(())
}
