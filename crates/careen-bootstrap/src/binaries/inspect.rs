//! Runs binaries to ask what they are.

use std::{collections::BTreeMap, io, path::Path, process::Command};

use crate::error::{Doing, Result};

pub(super) fn output_of(binary: &Path, arguments: &[&str]) -> io::Result<String> {
    let output = Command::new(binary).args(arguments).output()?;
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Returns the version of the folder's API server, such as `v1.34.3`.
pub(super) fn version_in(folder: &Path) -> io::Result<String> {
    let printed = output_of(&folder.join("kube-apiserver"), &["--version"])?;
    Ok(printed.trim().trim_start_matches("Kubernetes ").to_owned())
}

/// Returns the tag that the folder's kubeadm wants for each image, by the image's name.
pub(super) fn image_tags_in(folder: &Path) -> Result<BTreeMap<String, String>> {
    // kubeadm needs no network if it is told the version.
    let version = version_in(folder).doing("run kube-apiserver")?;
    let arguments = ["config", "images", "list", "--kubernetes-version", &version];
    let printed = output_of(&folder.join("kubeadm"), &arguments).doing("run kubeadm")?;
    let images = printed
        .lines()
        .filter_map(|line| line.rsplit('/').next()?.split_once(':'));
    Ok(images
        .map(|(name, tag)| (name.to_owned(), tag.to_owned()))
        .collect())
}
