//! The folder on this computer that has the SQLite store and each cluster's keys.

use std::{
    fs,
    io::Write,
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
};

use crate::error::{Doing, Result};

/// The SQLite store's file. A folder that has it is known to be careen's.
pub(crate) const DATABASE: &str = "clusters.db";

pub fn default_state_folder() -> Option<PathBuf> {
    let state_home = match std::env::var_os("XDG_STATE_HOME").map(PathBuf::from) {
        Some(path) if path.is_absolute() => path,
        _ => std::env::home_dir()?.join(".local/state"),
    };
    Some(state_home.join("careen"))
}

/// Makes the state folder, or checks that nobody else can read it. Returns its absolute path.
pub fn private_folder(folder: &Path) -> Result<PathBuf> {
    let prepare = || {
        fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)?;
        if fs::metadata(folder)?.permissions().mode() & 0o077 != 0 {
            // The mode of a folder with other things in it is not ours to change.
            if fs::read_dir(folder)?.next().is_some() && !folder.join(DATABASE).exists() {
                return Err(std::io::Error::other(
                    "others can read it, and it has other files; give a folder of its own",
                ));
            }
            fs::set_permissions(folder, fs::Permissions::from_mode(0o700))?;
        }
        fs::canonicalize(folder)
    };
    prepare().doing(format_args!("use {} as the state folder", folder.display()))
}

pub(crate) const KEYS_FILE: &str = "keys.json";
/// This file has the API's address, for a cluster whose spec names none.
pub(crate) const ADDRESS_FILE: &str = "address";
/// The files in a cluster's folder that cannot be made again. Backups and shared stores hold them.
pub(crate) const IRREPLACEABLE_FILES: [&str; 2] = [KEYS_FILE, ADDRESS_FILE];

/// Replaces a file by a rename. Only this user can read the new one.
pub(crate) fn write_privately(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || -> std::io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(())
    };
    write().doing(format_args!("write {}", path.display()))
}
