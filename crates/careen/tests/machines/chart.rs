//! Installs a release's chart and image, made from the program under test.

use std::path::Path;

use xtask::dist::{chart, image};

use crate::{
    process::{CAREEN, Running},
    rig::Rig,
};

impl Rig {
    pub(crate) async fn helm(&self, helm: &Path, line: &str) {
        let mut command = self.command(helm);
        Running::start(command.args(line.split(' ')).args(["-n", "careen"]))
            .finish()
            .await
            .exits(0);
    }

    pub(crate) async fn install_chart(&self, helm: &Path, values: &str) {
        let out = self.path("");
        let files = [
            image::write(CAREEN.as_ref(), image::DEFAULT_NAME, &out).unwrap(),
            chart::write(image::DEFAULT_NAME, &out).unwrap(),
        ];
        let [image, chart] = files.each_ref().map(|it| it.file_name().unwrap().display());
        self.run(&format!("cluster load dev {image}"))
            .await
            .exits(0);
        self.helm(
            helm,
            &format!("install careen ./{chart} --create-namespace --set {values}"),
        )
        .await;
    }
}
