//! Installs the chart, with an image of the program under test.

use std::path::Path;

use crate::{
    process::{CAREEN, Running},
    rig::Rig,
};

/// With no container engine: the program `$0` and its libraries, as one layer.
const BUILD_IMAGE: &str = r#"set -e
install -D "$0" layer/usr/bin/careen
for library in $(ldd "$0" | grep -o '/[^ ]*'); do install -D "$library" "layer$library"; done
tar -c -f layer.tar -C layer .
printf '{"architecture":"%s","os":"linux","rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
    "$(dpkg --print-architecture)" "$(sha256sum layer.tar | cut -d' ' -f1)" >config.json
echo '[{"Config":"config.json","Layers":["layer.tar"],"RepoTags":["localhost/operator:test"]}]' >manifest.json
tar -c -f image.tar manifest.json config.json layer.tar"#;

impl Rig {
    pub(crate) async fn helm(&self, helm: &Path, line: &str) {
        let mut command = self.command(helm);
        Running::start(command.args(line.split(' ')).args(["-n", "careen"]))
            .finish()
            .await
            .exits(0);
    }

    pub(crate) async fn install_chart(&self, helm: &Path, values: &str) {
        Running::start(self.command("sh").args(["-c", BUILD_IMAGE, CAREEN]))
            .finish()
            .await
            .exits(0);
        self.run("cluster load dev image.tar").await.exits(0);
        let chart = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/chart");
        let image = "image.repository=localhost/operator,image.tag=test";
        self.helm(
            helm,
            &format!("install careen {chart} --create-namespace --set {image},{values}"),
        )
        .await;
    }
}
