//! Brings an image archive to every node, and keeps it for those that come later.

use std::{
    fs::{self, File},
    io,
    path::Path,
};

use sha2::{Digest, Sha256};

use crate::{Clusters, Error, Key, Result, error::Doing};

impl Clusters {
    /// `archive` is a tar as `docker save` writes it, or an OCI one. Returns how many nodes have it.
    pub async fn load_images(&self, key: &Key, archive: &Path) -> Result<usize> {
        let (_custody, record) = self.take_existing(key).await?;
        let (provider, site) = (
            self.real_provider(&record, "loading images")?,
            self.site(&record),
        );
        let folder = site.images_folder();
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
        provider.open(&site).await?;
        provider.load_images(&site, copy.path()).await?;
        copy.persist(folder.join(format!("{name}.tar")))
            .doing("keep the archive")?;
        Ok(record
            .machines
            .iter()
            .filter(|machine| machine.role.is_node())
            .count())
    }
}

/// It names the images and their tags, so the same ones are kept once.
fn digest_of_index(archive: &Path) -> Option<String> {
    let (mut archive, mut digest, mut is_found) = (
        tar::Archive::new(File::open(archive).ok()?),
        Sha256::new(),
        false,
    );
    for entry in archive.entries_with_seek().ok()? {
        let mut entry = entry.ok()?;
        let path = entry.path().ok()?.into_owned();
        if path.extension().is_some_and(|it| it == "json") && entry.size() < 1 << 20 {
            is_found |= path.ends_with("manifest.json") || path.ends_with("index.json");
            let mut text = Vec::new();
            io::Read::read_to_end(&mut entry, &mut text).ok()?;
            digest.update(text);
        }
    }
    is_found.then(|| {
        digest
            .finalize()
            .iter()
            .take(16)
            .map(|byte| format!("{byte:02x}"))
            .collect()
    })
}
