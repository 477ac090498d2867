//! `cargo xtask dist`: the files of a release.

mod archive;
pub mod chart;
mod checksums;
pub mod image;
mod krew;
mod notices;
mod programs;
mod root_files;
mod tarball;
mod target;

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};

pub use self::target::Target;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const DESCRIPTION: &str = "Drain and roll Kubernetes nodes with the apps up";
const CHECKOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

#[derive(Args)]
pub struct Options {
    /// The folder for the files
    #[arg(long, value_name = "DIR", default_value = "target/dist")]
    pub out: PathBuf,
    /// The address of the folder from which users will download the archives, for the krew manifest
    #[arg(long, value_name = "URL")]
    pub download_url: Option<String>,
    /// The image's name, without a tag; the chart gets it as its default
    #[arg(long, value_name = "NAME", default_value = image::DEFAULT_NAME, value_parser = image::parse_name)]
    pub image: String,
    /// Also pack a program that another machine has built; may be repeated
    #[arg(long, value_name = "TARGET=PATH", value_parser = prebuilt)]
    pub prebuilt: Vec<(Target, PathBuf)>,
}

fn prebuilt(text: &str) -> Result<(Target, PathBuf), String> {
    let (target, path) = text.split_once('=').ok_or("expected TARGET=PATH")?;
    Ok((Target::from_str(target, false)?, path.into()))
}

/// With `careen`, which must be for this machine, nothing is built. Returns the files.
pub fn make(careen: Option<&Path>, options: &Options) -> Result<Vec<PathBuf>> {
    let host = Target::host()?;
    let mut programs = BTreeMap::from_iter(options.prebuilt.iter().cloned());
    match careen {
        Some(careen) => drop(programs.insert(host, careen.to_owned())),
        None => build_the_rest(host, &mut programs)?,
    }
    let careen = &programs[&host];
    let says = programs::output_of(Command::new(careen).arg("--version"))?;
    ensure!(
        says.trim() == format!("careen {VERSION}"),
        "{} is {}, but the checkout is {VERSION}",
        careen.display(),
        says.trim()
    );

    let out = &options.out;
    fs::create_dir_all(out).with_context(|| format!("cannot create {}", out.display()))?;
    let archives = archive::write_all(careen, &programs, out)?;
    let mut files = Vec::from_iter(archives.values().cloned());
    files.push(krew::write(
        &archives,
        options.download_url.as_deref(),
        out,
    )?);
    files.push(chart::write(&options.image, out)?);
    files.push(image::write(careen, &options.image, out)?);
    files.push(checksums::write(&files, out)?);
    Ok(files)
}

fn build_the_rest(host: Target, programs: &mut BTreeMap<Target, PathBuf>) -> Result<()> {
    for &target in Target::value_variants() {
        if programs.contains_key(&target) {
            continue;
        }
        if target == host || target.can_be_linked()? {
            programs.insert(target, target.build()?);
        } else {
            eprintln!("Leaving out {target}, which this machine cannot link.");
        }
    }
    Ok(())
}
