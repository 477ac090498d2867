//! The images that careen makes: one layer, which the host builds around a binary, and the JSON
//! that describes it. No I/O.

use serde_json::json;

use super::archive::File;

pub(super) const REPOSITORY: &str = "localhost/careen";
pub(super) const BUSYBOX: &str = "localhost/careen/busybox:latest";
/// containerd's config names it, so it stays the same through upgrades.
pub(super) const SANDBOX: &str = "localhost/careen/pause:sandbox";
const ON_HOST: &str = "/var/lib/careen/images";
const PATH: &str = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

#[derive(Clone)]
pub(super) struct Image {
    pub(super) name: &'static str,
    pub(super) tag: String,
    /// Its binary's folder in the host's cache.
    pub(super) folder: String,
}

impl Image {
    pub(super) fn binary(&self) -> String {
        format!("{}/{}", self.folder, self.name)
    }

    /// Its folder among the host's images. Another layer makes another folder, so none ever
    /// changes.
    pub(super) fn id(&self, layer_digest: &str) -> String {
        format!("{}-{}-{layer_digest:.12}", self.name, self.tag)
    }

    /// With the layer, these make an archive as `docker save` writes it.
    pub(super) fn files(&self, layer_digest: &str) -> [File; 3] {
        let mut references = vec![format!("{REPOSITORY}/{}:{}", self.name, self.tag)];
        if self.name == "pause" {
            references.extend([SANDBOX.into(), BUSYBOX.into()]);
        }
        // The other images get their command from their pods' manifests.
        let entrypoint =
            matches!(self.name, "pause" | "coredns").then(|| [format!("/{}", self.name)]);
        let config = json!({
            "architecture": careen_bootstrap::architecture(), "os": "linux",
            "config": { "Entrypoint": entrypoint, "Env": [PATH] },
            "rootfs": { "type": "layers", "diff_ids": [format!("sha256:{layer_digest}")] },
        });
        let manifest =
            json!([{ "Config": "config.json", "Layers": ["layer.tar"], "RepoTags": references }]);
        let folder = format!("{ON_HOST}/{}", self.id(layer_digest));
        [
            File::new(format!("{folder}/config.json"), config),
            File::new(format!("{folder}/manifest.json"), manifest),
            File::new(format!("{folder}/references"), references.join("\n") + "\n"),
        ]
    }
}
