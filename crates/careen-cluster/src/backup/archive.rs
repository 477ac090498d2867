//! What a backup's tar holds, and how it is read and verified.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::Path,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use crate::{providers::keys, record::Record, state_folder::IRREPLACEABLE_FILES};

pub(super) const FORMAT_VERSION: u64 = 1;
pub(super) const INDEX: &str = "backup.json";
pub(super) const SNAPSHOT: &str = "etcd.db";
/// This is twice what etcd is meant to hold.
const LARGEST_SNAPSHOT: u64 = 16 << 30;
const LARGEST_OTHER: u64 = 32 << 20;

#[derive(Serialize, Deserialize)]
pub(super) struct Index {
    pub(super) version: u64,
    pub(super) taken: Timestamp,
    pub(super) record: Record,
}

/// Writes the index, the snapshot that is in `scratch`, and the cluster's keys.
pub(super) fn pack(
    file: &File,
    index: &Index,
    scratch: &Path,
    cluster_folder: &Path,
) -> io::Result<()> {
    fs::write(scratch.join(INDEX), serde_json::to_vec(index)?)?;
    let mut archive = tar::Builder::new(file);
    for name in [INDEX, SNAPSHOT] {
        archive.append_path_with_name(scratch.join(name), name)?;
    }
    for name in IRREPLACEABLE_FILES {
        let path = cluster_folder.join(name);
        if path.exists() {
            archive.append_path_with_name(path, name)?;
        }
    }
    archive.into_inner()?.sync_all()
}

/// Writes only members with known names, so no path in the archive decides where a file goes.
pub(super) fn unpack(file: &Path, folder: &Path) -> io::Result<Index> {
    let damaged = |_| io::Error::other("it is damaged, or no backup of careen's");
    let mut archive = tar::Archive::new(File::open(file)?);
    for entry in archive.entries().map_err(damaged)? {
        let mut entry = entry.map_err(damaged)?;
        let mut known = [INDEX, SNAPSHOT].into_iter().chain(IRREPLACEABLE_FILES);
        let Some(name) = known.find(|name| *entry.path_bytes() == *name.as_bytes()) else {
            continue;
        };
        let limit = if name == SNAPSHOT {
            LARGEST_SNAPSHOT
        } else {
            LARGEST_OTHER
        };
        if entry.size() > limit {
            return Err(io::Error::other(format!("its {name} is too large")));
        }
        let mut target = NamedTempFile::new_in(folder)?;
        io::copy(&mut entry, &mut target)?;
        target.persist(folder.join(name))?;
    }
    let index: serde_json::Value = fs::read(folder.join(INDEX))
        .and_then(|text| Ok(serde_json::from_slice(&text)?))
        .map_err(damaged)?;
    if index["version"].as_u64() > Some(FORMAT_VERSION) {
        return Err(io::Error::other("it is from a newer careen"));
    }
    check_snapshot(&folder.join(SNAPSHOT)).map_err(damaged)?;
    keys::check(folder).map_err(damaged)?;
    serde_json::from_value(index).map_err(|error| damaged(error.into()))
}

/// A snapshot ends with the SHA-256 of all that is before that.
pub(super) fn check_snapshot(path: &Path) -> io::Result<()> {
    let mut file = File::open(path)?;
    let mut digest = Sha256::new();
    let mut buffer = vec![0; 1 << 16];
    let mut expected = [0; 32];
    let mut database = (&file).take(file.metadata()?.len().saturating_sub(expected.len() as u64));
    while let length @ 1.. = database.read(&mut buffer)? {
        digest.update(&buffer[..length]);
    }
    file.read_exact(&mut expected)?;
    if digest.finalize()[..] == expected {
        Ok(())
    } else {
        Err(io::Error::other("its checksum is wrong"))
    }
}
