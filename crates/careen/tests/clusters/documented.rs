//! The docs' cluster specs and config files are accepted.

use std::path::Path;

use careen_cluster::Draft;
use careen_executor::PluginSetup;
use serde_json::{Value, json};

use crate::{
    examples::{Example, Sort, examples},
    process::{CAREEN, Running},
    workplace::Workplace,
};

#[tokio::test]
async fn every_cluster_spec_in_the_docs_is_valid() {
    let place = Workplace::new(&["1.34", "1.33"]).await;
    place.write("base.yaml", "kind: List");
    for Example { origin, text } in examples(Sort::ClusterSpec) {
        let value: Value = serde_saphyr::from_str(&text).unwrap();
        // `validate` would look at the example's machines, so these are only read.
        if value["spec"]
            .get("provider")
            .is_some_and(|provider| provider != "sim")
        {
            let read = Draft::from_text(&text, &|_| Err("there is no such file".into())).cluster();
            assert!(read.is_ok(), "{origin}: {read:?}");
            continue;
        }
        place.write("example.yaml", text);
        let mut command = place.command(CAREEN);
        command.args(["cluster", "validate", "-f", "example.yaml"]);
        command.envs([
            ("REGISTRY_PASSWORD", "secret"),
            ("AWS_CREDENTIALS", "secret"),
        ]);
        let validated = Running::start(&mut command).finish().await;
        assert_eq!(validated.status, Some(0), "{origin}: {}", validated.stderr);
    }
}

#[tokio::test]
async fn every_config_file_in_the_docs_is_valid() {
    let place = Workplace::new(&[]).await;
    for Example { origin, text } in examples(Sort::ConfigFile) {
        let value: Value = serde_saphyr::from_str(&text).unwrap();
        let list = async |config: String| {
            place.write("config.yaml", config);
            place.run("plugin list --config config.yaml").await
        };
        if value["sources"].is_null() {
            let listed = list(text).await;
            assert_eq!(listed.status, Some(0), "{origin}: {}", listed.stderr);
            continue;
        }
        // The example's own plugins do not exist, so it is read without starting them, and each section is tried alone.
        assert_eq!(
            PluginSetup::from_config(Path::new(&origin), &value)
                .err()
                .map(|it| it.to_string()),
            None
        );
        for (id, section) in value["plugins"].as_object().into_iter().flatten() {
            let listed = list(json!({ "plugins": { id: section } }).to_string()).await;
            let is_not_built_in = listed.stderr.contains("no plugin has the id");
            assert!(
                listed.status == Some(0) || is_not_built_in,
                "{origin}: {}",
                listed.stderr
            );
        }
    }
}
