//! Releases of etcd that conda-forge lacks, built from their source.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use careen_bootstrap::Lookup;

use crate::programs::{on_path, or_skip};

fn build(version: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("etcd-{version}"));
    if folder.join("etcd").exists() {
        return folder;
    }
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("go.mod"), "module careen.test/etcd\n").unwrap();
    let packages =
        ["server", "etcdctl", "etcdutl"].map(|name| format!("go.etcd.io/etcd/{name}/v3"));
    let go = |arguments: &[&str], packages: &[String]| {
        let mut go = Command::new("go");
        let output = go
            .args(arguments)
            .args(packages)
            .current_dir(&folder)
            .env("CGO_ENABLED", "0")
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
    };
    go(
        &["get"],
        &packages
            .clone()
            .map(|package| format!("{package}@v{version}")),
    );
    go(
        &["build", "-mod=mod", "-buildvcs=false", "-o", "."],
        &packages,
    );
    fs::rename(folder.join("server"), folder.join("etcd")).unwrap();
    folder
}

/// Fills a folder of binaries: 1.33 with conda-forge's etcd 3.4, 1.34 with etcd 3.6, and the 3.5 that lies between.
/// `None` without Go.
pub(crate) fn programs_with_etcd_3_6(folder: &Path) -> Option<PathBuf> {
    or_skip("go", on_path("go"))?;
    let conda = Lookup::for_test_nodes("").cache;
    let newest = build("3.6.18");
    fs::create_dir_all(folder.join("1.34")).unwrap();
    symlink(conda.join("1.33"), folder.join("1.33")).unwrap();
    symlink(build("3.5.37"), folder.join("etcd-3.5")).unwrap();
    let kubernetes = fs::read_dir(conda.join("1.34"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let kubernetes =
        kubernetes.filter(|path| !path.ends_with("etcd") && !path.ends_with("etcdctl"));
    for program in kubernetes.chain(["etcd", "etcdctl", "etcdutl"].map(|name| newest.join(name))) {
        symlink(
            &program,
            folder.join("1.34").join(program.file_name().unwrap()),
        )
        .unwrap();
    }
    Some(folder.to_owned())
}
