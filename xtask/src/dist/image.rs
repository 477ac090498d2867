//! The image for this machine's architecture, as a tar of an OCI image layout.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{
    DESCRIPTION, Target, VERSION, checksums, root_files,
    tarball::{Entry, Tarball},
};

/// No node tries to pull this from someone else's registry.
pub const DEFAULT_NAME: &str = "localhost/careen";

/// containerd stores an imported name as it is, and the kubelet asks only for full ones.
pub(super) fn parse_name(name: &str) -> Result<String> {
    let (registry, path) = name.split_once('/').unwrap_or_default();
    let is_plain = |it: char| matches!(it, 'a'..='z' | '0'..='9' | '.' | '_' | '-' | '/' | ':');
    ensure!(
        (registry == "localhost" || registry.contains(['.', ':']))
            && !path.split('/').any(str::is_empty)
            && !path.contains(':')
            && name.chars().all(is_plain),
        "expected REGISTRY/PATH in lower case and with no tag, such as registry.example/careen"
    );
    Ok(name.to_owned())
}

struct Blob {
    sum: String,
    size: u64,
}

impl Blob {
    fn add(layout: &mut Tarball, file: PathBuf) -> Result<Self> {
        let blob = Self {
            sum: checksums::of(&file)?,
            size: fs::metadata(&file)?.len(),
        };
        layout.add(blob.path(), Entry::File(file));
        Ok(blob)
    }

    fn add_json(layout: &mut Tarball, file: PathBuf, value: &Value) -> Result<Self> {
        fs::write(&file, value.to_string())?;
        Self::add(layout, file)
    }

    fn path(&self) -> String {
        format!("blobs/sha256/{}", self.sum)
    }

    fn digest(&self) -> String {
        format!("sha256:{}", self.sum)
    }

    fn descriptor(&self, kind: &str) -> Value {
        json!({ "mediaType": media_type(kind), "digest": self.digest(), "size": self.size })
    }
}

fn media_type(kind: &str) -> String {
    format!("application/vnd.oci.image.{kind}")
}

/// The tag is careen's version. As from `docker save`, the layer is not compressed until it is pushed.
pub fn write(careen: &Path, name: &str, out: &Path) -> Result<PathBuf> {
    let (os, architecture) = Target::host()?.platform();
    let reference = format!("{name}:{VERSION}");
    let folder = tempfile::tempdir()?;
    let scratch = |name: &str| folder.path().join(name);
    let mut layout = Tarball::default();

    root_files::collect(careen)?.write(&scratch("layer"))?;
    let layer = Blob::add(&mut layout, scratch("layer"))?;
    let config = json!({
        "os": os,
        "architecture": architecture,
        "config": {
            "User": "65534:65534",
            "Env": ["PATH=/usr/local/bin:/usr/bin"],
            "Entrypoint": ["careen"],
            "Labels": {
                "org.opencontainers.image.title": "careen",
                "org.opencontainers.image.description": DESCRIPTION,
                "org.opencontainers.image.version": VERSION,
            },
        },
        "rootfs": { "type": "layers", "diff_ids": [layer.digest()] },
    });
    let config = Blob::add_json(&mut layout, scratch("config"), &config)?;
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": media_type("manifest.v1+json"),
        "config": config.descriptor("config.v1+json"),
        "layers": [layer.descriptor("layer.v1.tar")],
    });
    let manifest = Blob::add_json(&mut layout, scratch("manifest"), &manifest)?;

    let mut image = manifest.descriptor("manifest.v1+json");
    image["platform"] = json!({ "os": os, "architecture": architecture });
    image["annotations"] = json!({ "io.containerd.image.name": reference, "org.opencontainers.image.ref.name": VERSION });
    let index = json!({ "schemaVersion": 2, "mediaType": media_type("index.v1+json"), "manifests": [image] });
    // `docker load` reads this in place of the index.
    let for_docker =
        json!([{ "Config": config.path(), "RepoTags": [reference], "Layers": [layer.path()] }]);
    for (path, value) in [
        ("oci-layout", json!({ "imageLayoutVersion": "1.0.0" })),
        ("index.json", index),
        ("manifest.json", for_docker),
    ] {
        layout.add(path, Entry::Text(value.to_string()));
    }
    let file = out.join(format!("careen-{VERSION}-image-{architecture}.tar"));
    layout.write(&file)?;
    Ok(file)
}
