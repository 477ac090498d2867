//! The docs' custom resources and chart values are accepted.

use serde_json::Value;

use super::{DEPLOY, Installation};
use crate::harness::{
    Running, eventually,
    examples::{Example, Sort, examples},
};

#[tokio::test]
async fn every_custom_resource_and_chart_value_in_the_docs_is_valid() {
    let Some(it) = Installation::new("", ",jobs.enabled=true").await else {
        return;
    };
    let _operator = it.start_operator("--allow-jobs").await;
    for Example { origin, text } in examples(Sort::CustomResource) {
        it.write("example.yaml", &text);
        let created = it.run_kubectl("create -f example.yaml").await;
        assert_eq!(created.status, Some(0), "{origin}: {}", created.stderr);
        let mut ready = Value::Null;
        eventually("the operator has read it", async || {
            ready =
                it.run_kubectl("get -f example.yaml -o json").await.json()["status"]["conditions"]
                    [0]
                .clone();
            ready.is_object()
        })
        .await;
        // The examples' nodes do not exist.
        let is_accepted = ready["status"] == "True" || ready["reason"] == "UnknownNode";
        assert!(is_accepted, "{origin}: {ready}");
        it.run_kubectl("delete -f example.yaml").await.exits(0);
    }

    for Example { origin, text } in examples(Sort::ChartValues) {
        it.write("values.yaml", &text);
        let mut helm = it.command(&it.helm);
        helm.args(["template", "careen", &format!("{DEPLOY}/chart")]);
        helm.args("--namespace careen --kube-version 1.30.0 --values values.yaml".split(' '));
        it.write(
            "rendered.yaml",
            &Running::start(&mut helm).finish().await.exits(0).stdout,
        );
        let applied = it
            .run_kubectl("apply --dry-run=server -f rendered.yaml")
            .await;
        assert_eq!(applied.status, Some(0), "{origin}: {}", applied.stderr);
    }
}
