//! ReplicaSets that keep pods running in place of a controller that the sandbox does not have.

use std::collections::BTreeMap;

use careen_model::{App, Key};
use serde_json::{Value, json};

use super::{
    json::{controller_of, elements, merged, pick, text},
    source::Source,
    template::{copy_template, without_merged_keys},
};
use crate::simulator::START_ANNOTATION;

const STAND_IN_LABEL: &str = "rehearsal.careen.dev/stands-in-for";

pub(super) struct StandIn {
    name: String,
    uid: String,
}

impl StandIn {
    /// A pod with a claim has a stand-in to itself, so that its replacement gets that claim.
    pub(super) fn of(pod: &Value) -> Self {
        let has_claim = elements(&pod["spec"]["volumes"])
            .any(|volume| volume["persistentVolumeClaim"].is_object());
        let owner = controller_of(pod);
        let kind = text(&owner["kind"]).to_lowercase();
        let namesake = if has_claim { &pod["metadata"] } else { owner };
        Self {
            name: format!("{kind}-{}", text(&namesake["name"])),
            uid: format!("for-{}", text(&namesake["uid"])),
        }
    }

    /// The labels and the owner that make this pod one of the stand-in's.
    pub(super) fn adoption_of(&self, pod: &Value) -> Value {
        let reference = json!({
            "apiVersion": "apps/v1",
            "kind": "ReplicaSet",
            "name": self.name,
            "uid": self.uid,
        });
        json!({
            "labels": merged(&pod["metadata"]["labels"], json!({ STAND_IN_LABEL: self.uid })),
            "ownerReferences": [merged(controller_of(pod), reference)],
        })
    }
}

/// The pods of each stand-in.
pub(super) fn group_by_stand_in<'a>(source: &Source, pods: &[&'a Value]) -> Vec<Vec<&'a Value>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for &pod in pods {
        if source.needs_stand_in(pod) {
            groups.entry(StandIn::of(pod).uid).or_default().push(pod);
        }
    }
    groups.into_values().collect()
}

pub(super) fn replica_set_for(source: &Source, pods: &[&Value]) -> Value {
    let first = pods[0];
    let StandIn { name, uid } = StandIn::of(first);
    let label = json!({ STAND_IN_LABEL: uid });
    let labels = merged(&first["metadata"]["labels"], label.clone());
    let like_first = json!({
        "metadata": pick(&first["metadata"], "annotations", json!({ "labels": labels })),
        "spec": merged(&without_merged_keys(&first["spec"]), json!({ "nodeName": null })),
    });
    let startup = source.startup_of(&controller_of(first)["uid"]);
    let template = copy_template(
        source,
        &like_first,
        json!({ START_ANNOTATION: startup }),
        &[],
    );
    json!({
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "metadata": { "namespace": first["metadata"]["namespace"], "name": name, "uid": uid },
        "spec": { "replicas": pods.len(), "selector": { "matchLabels": label }, "template": template },
    })
}

/// The pod's stand-in as an app, and the app that it stands for. A Job is no app.
pub(super) fn apps_of(pod: &Value) -> (App, Option<App>) {
    let app = |kind: &str, name: &str| App {
        kind: kind.into(),
        key: Key::new(text(&pod["metadata"]["namespace"]), name),
    };
    let owner = controller_of(pod);
    let original = match text(&owner["kind"]) {
        "Job" => None,
        kind => Some(app(kind, text(&owner["name"]))),
    };
    (app("ReplicaSet", &StandIn::of(pod).name), original)
}
