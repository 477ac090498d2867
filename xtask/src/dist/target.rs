//! The systems that a release is for, and the build for each.

use std::{
    env::consts::{ARCH, OS},
    fmt, fs,
    path::PathBuf,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use serde_json::Value;

use super::{CHECKOUT, programs::output_of};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Target {
    #[value(name = "x86_64-unknown-linux-gnu")]
    LinuxAmd64,
    #[value(name = "aarch64-unknown-linux-gnu")]
    LinuxArm64,
    #[value(name = "x86_64-apple-darwin")]
    DarwinAmd64,
    #[value(name = "aarch64-apple-darwin")]
    DarwinArm64,
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

impl Target {
    pub fn host() -> Result<Self> {
        match (OS, ARCH) {
            ("linux", "x86_64") => Ok(Self::LinuxAmd64),
            ("linux", "aarch64") => Ok(Self::LinuxArm64),
            _ => bail!("a release is made on Linux, on x86_64 or aarch64"),
        }
    }

    /// Go's names for the system and the architecture, which krew and OCI use.
    pub(super) fn platform(self) -> (&'static str, &'static str) {
        match self {
            Self::LinuxAmd64 => ("linux", "amd64"),
            Self::LinuxArm64 => ("linux", "arm64"),
            Self::DarwinAmd64 => ("darwin", "amd64"),
            Self::DarwinArm64 => ("darwin", "arm64"),
        }
    }

    /// Has cargo build an empty program, so that the user's choice of linker counts.
    pub(super) fn can_be_linked(self) -> Result<bool> {
        let folder = tempfile::tempdir()?;
        let manifest = folder.path().join("Cargo.toml");
        fs::write(
            &manifest,
            "package = { name = 'empty', edition = '2024' }\nbin = [{ name = 'empty', path = 'main.rs' }]\n[workspace]",
        )?;
        fs::write(folder.path().join("main.rs"), "fn main() {}")?;
        let mut build = self.cargo_build();
        build.arg("--manifest-path").arg(manifest);
        build.arg("--target-dir").arg(folder.path());
        Ok(build.output()?.status.success())
    }

    pub(super) fn build(self) -> Result<PathBuf> {
        let messages = output_of(
            self.cargo_build()
                .args(["--release", "--locked", "--package", "careen"])
                .arg("--message-format=json-render-diagnostics")
                .stderr(Stdio::inherit()),
        )?;
        messages
            .lines()
            .filter_map(|line| line.parse::<Value>().ok())
            .find_map(|message| message["executable"].as_str().map(PathBuf::from))
            .context("cargo has built no program")
    }

    fn cargo_build(self) -> Command {
        let mut cargo = crate::cargo();
        cargo.current_dir(CHECKOUT).arg("build");
        // Without the flag, it shares its work with a plain release build.
        if Self::host().ok() != Some(self) {
            cargo.arg(format!("--target={self}"));
        }
        cargo
    }
}
