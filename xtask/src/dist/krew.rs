//! The manifest by which krew installs an archive as `kubectl careen`.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use serde_json::json;

use super::{DESCRIPTION, Target, VERSION, archive, checksums};

/// With no address it has only the archives' names, which does for `kubectl krew install --manifest … --archive …`.
pub(super) fn write(
    archives: &BTreeMap<Target, PathBuf>,
    download_url: Option<&str>,
    out: &Path,
) -> Result<PathBuf> {
    let base =
        download_url.map_or_else(String::new, |url| format!("{}/", url.trim_end_matches('/')));
    let mut platforms = Vec::new();
    for (&target, file) in archives {
        let (os, arch) = target.platform();
        let files = ["careen", "LICENSE"].map(
            |name| json!({ "from": format!("{}/{name}", archive::folder(target)), "to": "." }),
        );
        platforms.push(json!({
            "selector": { "matchLabels": { "os": os, "arch": arch } },
            "uri": format!("{base}{}", file.strip_prefix(out)?.display()),
            "sha256": checksums::of(file)?,
            "files": files,
            "bin": "careen",
        }));
    }
    let manifest = json!({
        "apiVersion": "krew.googlecontainertools.github.com/v1alpha2",
        "kind": "Plugin",
        "metadata": { "name": "careen" },
        "spec": { "version": format!("v{VERSION}"), "shortDescription": DESCRIPTION, "platforms": platforms },
    });
    // krew demands that the file has the plugin's name.
    let file = out.join("careen.yaml");
    fs::write(&file, serde_saphyr::to_string(&manifest)?)?;
    Ok(file)
}
