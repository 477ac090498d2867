//! Puts packages, binaries and images on a host.

use std::{
    fs,
    path::{Path, PathBuf},
};

use careen_bootstrap::{Binaries, Etcd, Lookup};

use super::{archive::pack, command::HostCommand, files, host::Host, images::Image};
use crate::{
    error::{Doing, Result},
    spec::{Role, Version},
};

/// Binaries, and the images that are made of some of them.
#[derive(Clone, Default)]
pub(super) struct Software {
    /// Each is a path in the host's cache, and a file here.
    uploads: Vec<(String, PathBuf)>,
    /// Those of the uploads that run on the host itself.
    binaries: Vec<String>,
    images: Vec<Image>,
}

pub(super) async fn binaries_of(version: Version) -> Result<Binaries> {
    Ok(Binaries::find(&Lookup::for_nodes(&version.to_string()), |_| {}).await?)
}

pub(super) async fn find_etcd(version: &semver::Version) -> Result<Etcd> {
    Etcd::find(&Lookup::for_nodes(""), version)
        .await
        .doing(format_args!("get etcd {version}"))
}

/// Returns the image tag as kubeadm writes it.
pub(super) fn etcd_tag(version: &semver::Version) -> String {
    format!("{version}-0")
}

impl Software {
    pub(super) async fn kubernetes(version: Version, role: Role) -> Result<Self> {
        let here = binaries_of(version).await?;
        let folder = version.to_string();
        let mut this = Self::default();
        let mut binaries = vec!["kubeadm", "kubelet"];
        let mut images = vec!["pause", "kube-proxy", "coredns"];
        if role == Role::ControlPlane {
            binaries.push("kubectl");
            images.extend([
                "kube-apiserver",
                "kube-controller-manager",
                "kube-scheduler",
            ]);
        }
        for name in binaries {
            this.add_binary(format!("{folder}/{name}"), here.path(name));
        }
        let tags = here.image_tags()?;
        for name in images {
            let tag = tags
                .get(name)
                .ok_or("it names none")
                .doing(format_args!("ask kubeadm for the tag of {name}"))?;
            let folder = if name == "coredns" {
                here.coredns_release()?
            } else {
                folder.clone()
            };
            let image = Image {
                name,
                tag: tag.clone(),
                folder,
            };
            // The host builds the pause image from its own busybox.
            if name != "pause" {
                this.uploads.push((image.binary(), here.path(name)));
            }
            this.images.push(image);
        }
        Ok(this)
    }

    pub(super) fn etcd(etcd: &Etcd) -> Self {
        let folder = format!("etcd-{}", etcd.version);
        let mut this = Self::default();
        for (name, path) in etcd.binaries() {
            match name {
                "etcd" => this.uploads.push((format!("{folder}/{name}"), path)),
                _ => this.add_binary(format!("{folder}/{name}"), path),
            }
        }
        this.images.push(Image {
            name: "etcd",
            tag: etcd_tag(&etcd.version),
            folder,
        });
        this
    }

    fn add_binary(&mut self, on_host: String, here: PathBuf) {
        self.uploads.push((on_host.clone(), here));
        self.binaries.push(on_host);
    }

    /// Uploads what the host lacks, and gives containerd the images. Returns the names of the
    /// folders that this takes.
    pub(super) async fn deliver(&self, host: &dyn Host) -> Result<Vec<String>> {
        upload(host, &self.uploads).await?;
        let binaries = Vec::from_iter(self.images.iter().map(Image::binary));
        let printed = host
            .run(HostCommand::BuildLayers(&words(&binaries)))
            .await?;
        let digests = Vec::from_iter(printed.split_whitespace());
        if digests.len() != self.images.len() {
            return Err(format!("it printed {printed:?}"))
                .doing(format_args!("build images on {}", host.name()));
        }
        let mut arguments = Vec::new();
        let mut files = vec![files::images_script()];
        let mut folders = Vec::new();
        for (image, digest) in self.images.iter().zip(digests) {
            arguments.extend([image.id(digest), image.binary()]);
            files.extend(image.files(digest));
            folders.extend([image.id(digest), image.folder.clone()]);
        }
        host.run(HostCommand::AddImages {
            names_and_binaries: &words(&arguments),
            files: &pack(&files)?,
        })
        .await?;
        Ok(folders)
    }

    /// Makes the delivered binaries the ones that the host runs.
    pub(super) async fn install(&self, host: &dyn Host) -> Result<()> {
        host.run(HostCommand::InstallBinaries(&words(&self.binaries)))
            .await?;
        Ok(())
    }
}

pub(super) fn words(texts: &[String]) -> Vec<&str> {
    texts.iter().map(String::as_str).collect()
}

async fn upload(host: &dyn Host, files: &[(String, impl AsRef<Path>)]) -> Result<()> {
    let paths = Vec::from_iter(files.iter().map(|(path, _)| path.as_str()));
    let missing = host.run(HostCommand::MissingFiles(&paths)).await?;
    for (path, from) in files
        .iter()
        .filter(|(path, _)| missing.lines().any(|line| line == path))
    {
        let from = from.as_ref();
        let size = fs::metadata(from)
            .doing(format_args!("read {}", from.display()))?
            .len();
        host.run(HostCommand::Upload { path, size, from }).await?;
    }
    Ok(())
}

/// Installs those that are missing. For a host that cannot reach its distribution, the user can put
/// the packages into a folder.
pub(super) async fn install_packages(host: &dyn Host, packages: &[&str]) -> Result<()> {
    if host
        .run(HostCommand::MissingPackages(packages))
        .await?
        .is_empty()
    {
        return Ok(());
    }
    if let Some(folder) = std::env::var_os("CAREEN_PACKAGES") {
        let entries = fs::read_dir(&folder)
            .doing(format_args!("read {}", folder.display()))?
            .flatten();
        let named = entries.map(|entry| {
            (
                format!("packages/{}", entry.file_name().display()),
                entry.path(),
            )
        });
        upload(
            host,
            &Vec::from_iter(named.filter(|(name, _)| name.ends_with(".deb"))),
        )
        .await?;
    }
    host.run(HostCommand::InstallPackages(packages)).await?;
    Ok(())
}
