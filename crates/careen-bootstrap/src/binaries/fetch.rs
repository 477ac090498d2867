//! Fills the cache: from conda-forge if that works, and otherwise from the official releases.

use std::{
    fmt::Display,
    fs, io,
    path::{Path, PathBuf},
};

use super::{conda, lookup::Lookup, release};
use crate::{
    download::Report,
    error::{Doing, Error, Result},
    process_group::ProcessGroup,
};

/// Returns the new folder. One rename makes it, so the cache never holds half a release.
pub(super) async fn into_cache(
    lookup: &Lookup,
    version: &str,
    report: Report<'_>,
) -> Result<PathBuf> {
    if std::env::consts::OS != "linux" {
        let cause = "the Kubernetes server binaries are published for Linux only";
        return Err(no_binaries(version, vec![cause.into()]));
    }
    let (mut scratch, staged) = make_staging_folder(&lookup.cache)?;

    let from_conda = match &lookup.micromamba {
        Some(micromamba) => {
            conda::fetch(lookup, micromamba, version, &mut scratch, &staged, report).await
        }
        None => Err(io::ErrorKind::NotFound.into()).doing("find micromamba on PATH"),
    };
    if let Err(conda) = from_conda
        && let Err(release) = release::fetch_kubernetes(lookup, version, &staged, report).await
    {
        return Err(both_failed(version, conda, release));
    }
    if lookup.missing_from(&staged).is_some()
        && let Err(error) = release::fetch_dependencies(lookup, &staged, report).await
    {
        let variable = Lookup::FOLDER_VARIABLE;
        let remedy = format!("{variable} can name a folder that has them");
        return Err(no_binaries(version, vec![error.to_string(), remedy]));
    }

    let target = lookup.cache.join(version);
    if lookup.missing_from(&target).is_some() {
        // Someone has deleted a part of it, or it does not exist.
        let _ = fs::remove_dir_all(&target);
    }
    match fs::rename(&staged, &target) {
        // Another process has fetched the same version meanwhile.
        Err(_) if lookup.missing_from(&target).is_none() => {}
        result => result.doing(format_args!("fill {}", target.display()))?,
    }
    Ok(target)
}

/// Asks the sources whether they have this version, and downloads no binary.
pub(super) async fn check(lookup: &Lookup, version: &str) -> Result<()> {
    let from_conda = match &lookup.micromamba {
        Some(micromamba) => conda::check(micromamba, version).await,
        None => Err("there is no micromamba on PATH".into()),
    };
    if let Err(conda) = from_conda
        && let Err(release) = release::check(lookup, version).await
    {
        return Err(both_failed(version, conda, release));
    }
    Ok(())
}

/// Makes an empty folder in the cache. The group removes it unless it has been renamed.
pub(super) fn make_staging_folder(cache: &Path) -> Result<(ProcessGroup, PathBuf)> {
    fs::create_dir_all(cache).doing(format_args!("make {}", cache.display()))?;
    let scratch = ProcessGroup::new(cache)?;
    let staged = scratch.path("binaries");
    fs::create_dir(&staged).doing("make a folder in the cache")?;
    Ok((scratch, staged))
}

fn both_failed(version: &str, conda: impl Display, release: Error) -> Error {
    let attempts = vec![
        format!("from conda-forge: {conda}"),
        format!("from the releases: {release}"),
    ];
    no_binaries(version, attempts)
}

fn no_binaries(version: &str, attempts: Vec<String>) -> Error {
    Error::NoBinaries {
        version: version.to_owned(),
        attempts,
    }
}
