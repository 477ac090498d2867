use std::{path::PathBuf, process::ExitCode};

use careen_plugin::{Answer, Plugin, Result};

#[derive(serde::Deserialize)]
struct Config {
    folder: PathBuf,
}

/// Holds a node while a file of its name is in a folder.
struct HoldFile(Config);

impl Plugin for HoldFile {
    const ID: &str = "hold-file";
    type Config = Config;

    async fn init(config: Config) -> Result<Self> {
        Ok(Self(config))
    }

    async fn is_drain_ok(&self, node: &str) -> Result<Answer> {
        let file = self.0.folder.join(node);
        Ok(if file.try_exists()? {
            Answer::no(format!("{} exists", file.display()))
        } else {
            Answer::Yes
        })
    }
}

fn main() -> ExitCode {
    careen_plugin::serve::<HoldFile>()
}
