//! Brings an image archive to every node, and keeps it for those that come later.

use std::{
    fs::{self, File},
    io,
    path::Path,
};

use sha2::{Digest, Sha256};

use crate::{
    clusters::Clusters,
    digest::hex,
    error::{Doing, Error, Result},
    key::Key,
};

impl Clusters {
    /// `archive` is a tar as `docker save` writes it, or an OCI one. Returns how many nodes have
    /// it.
    pub async fn load_images(&self, key: &Key, archive: &Path) -> Result<usize> {
        let (_ownership, record) = self.take_existing(key).await?;
        let provider = self.real_provider(&record, "loading images")?;
        let context = self.context(&record);
        let folder = context.images_folder();
        let copy = || -> io::Result<_> {
            fs::create_dir_all(&folder)?;
            let mut copy = tempfile::NamedTempFile::new_in(&folder)?;
            io::copy(&mut File::open(archive)?, &mut copy)?;
            Ok(copy)
        };
        let copy = copy().doing(format_args!("copy {}", archive.display()))?;
        let name = digest_of_index(copy.path()).ok_or_else(|| {
            Error::Unsupported(format!(
                "{} is no image archive; expected a tar as `docker save` writes it, not compressed",
                archive.display()
            ))
        })?;
        provider.open(&context).await?;
        provider.load_images(&context, copy.path()).await?;
        copy.persist(folder.join(format!("{name}.tar")))
            .doing("keep the archive")?;
        Ok(record
            .machines
            .iter()
            .filter(|machine| machine.role.is_node())
            .count())
    }
}

/// Hashes the JSON files that name the images and their tags, so that the same images are kept
/// once. Returns `None` if this is no image archive.
fn digest_of_index(archive: &Path) -> Option<String> {
    let mut archive = tar::Archive::new(File::open(archive).ok()?);
    let mut digest = Sha256::new();
    let mut has_index = false;
    for entry in archive.entries_with_seek().ok()? {
        let mut entry = entry.ok()?;
        let path = entry.path().ok()?.into_owned();
        if path.extension().is_some_and(|it| it == "json") && entry.size() < 1 << 20 {
            has_index |= path.ends_with("manifest.json") || path.ends_with("index.json");
            let mut text = Vec::new();
            io::Read::read_to_end(&mut entry, &mut text).ok()?;
            digest.update(text);
        }
    }
    if !has_index {
        return None;
    }
    Some(hex(&digest.finalize()[..16]))
}
