//! Other people's programs that some tests need.

use std::{io::Write, path::PathBuf, process::Command, sync::Mutex};

pub(crate) fn on_path(name: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|folder| folder.join(name))
        .find(|file| file.is_file())
}

/// From PATH, or else from conda-forge.
pub(crate) fn find_or_fetch(name: &str) -> Option<PathBuf> {
    from_package(name, name)
}

pub(crate) fn helm() -> Option<PathBuf> {
    from_package("kubernetes-helm", "helm")
}

/// The value of `LD_PRELOAD` that gives one process a wrong clock.
pub(crate) fn libfaketime() -> Option<String> {
    let faketime = or_skip("faketime", on_path("faketime"))?;
    let output = Command::new(faketime)
        .args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"])
        .output()
        .unwrap();
    Some(String::from_utf8(output.stdout).unwrap().trim().to_owned())
}

fn from_package(package: &str, name: &str) -> Option<PathBuf> {
    static FETCHING: Mutex<()> = Mutex::new(());
    let fetch = || {
        let _alone = FETCHING.lock();
        let prefix = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(name);
        let program = prefix.join("bin").join(name);
        if !program.exists() {
            let mut command = Command::new(on_path("micromamba")?);
            command.args([
                "create",
                "--yes",
                "--quiet",
                "--override-channels",
                "--channel=conda-forge",
                "--prefix",
            ]);
            command.arg(prefix).arg(package).output().ok()?;
        }
        program.exists().then_some(program)
    };
    or_skip(name, on_path(name).or_else(fetch))
}

/// Says that the test is skipped if something is missing. In CI that is a failure.
pub(crate) fn or_skip<T>(name: &str, program: Option<T>) -> Option<T> {
    if program.is_none() {
        assert!(std::env::var_os("CI").is_none(), "{name} is missing");
        let line = format!(
            "SKIPPED {}: it needs {name}\n",
            std::thread::current().name().unwrap_or_default()
        );
        // Past the harness, which keeps a passing test's output to itself.
        std::io::stderr().write_all(line.as_bytes()).unwrap();
    }
    program
}

/// A Python that has moto, in a virtual environment of its own.
#[cfg(feature = "aws")]
pub(crate) fn python_with_moto() -> Option<PathBuf> {
    static INSTALLED: std::sync::OnceLock<Option<PathBuf>> = std::sync::OnceLock::new();
    let install = || {
        let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("moto");
        let python = folder.join("bin/python");
        let requirements = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/aws/requirements.txt");
        let succeeds = |command: &mut Command| command.output().is_ok_and(|it| it.status.success());
        let exists =
            python.exists() || succeeds(Command::new("python3").args(["-m", "venv"]).arg(&folder));
        let pip = [
            "-m",
            "pip",
            "install",
            "--no-compile",
            "--requirement",
            requirements,
        ];
        (exists && succeeds(Command::new(&python).args(pip))).then_some(python)
    };
    or_skip(
        "Python with venv and pip",
        INSTALLED.get_or_init(install).clone(),
    )
}
