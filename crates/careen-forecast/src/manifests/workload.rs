//! What the API server's defaults and the controllers make of a workload's manifest.

use careen_model::{
    BatchJob, ClusterState, Deployment, HASH_LABEL, Key, Kind, Pod, ReplicaSet, StatefulSet,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Manifest, ManifestError};

pub(super) struct NewWorkload<'m> {
    manifest: &'m Manifest,
    pub(super) replicas: u32,
    template: Pod,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    replicas: Option<u32>,
}

impl<'m> NewWorkload<'m> {
    /// `usual_replicas` counts where the manifest gives none, or an autoscaler overrules it.
    pub(super) fn of(
        manifest: &'m Manifest,
        usual_replicas: Option<u32>,
        is_autoscaled: bool,
    ) -> Result<Self, ManifestError> {
        let object = &manifest.object;
        let template = match manifest.kind() {
            "Pod" => object,
            "CronJob" => &object["spec"]["jobTemplate"]["spec"]["template"],
            _ => &object["spec"]["template"],
        };
        if !template["spec"]["containers"].is_array() {
            return Err(manifest.invalid("it has no containers, so it is cut off or only a patch"));
        }
        if manifest.kind() == "Deployment"
            && !matches!(object["spec"]["strategy"], Value::Null | Value::Object(_))
        {
            return Err(
                manifest.invalid("spec.strategy must be an object, such as {type: Recreate}")
            );
        }
        let written = Spec::deserialize(&object["spec"])
            .map_err(|error| manifest.invalid(format!("spec.replicas: {error}")))?
            .replicas;
        let replicas = match manifest.kind() {
            "Pod" | "Job" | "CronJob" => Some(1),
            // No drain moves its pods.
            "DaemonSet" => Some(0),
            _ if is_autoscaled => usual_replicas,
            _ => written.or(usual_replicas),
        };
        let ready =
            json!({ "phase": "Running", "conditions": [{ "type": "Ready", "status": "True" }] });
        let metadata = template.get("metadata").cloned().unwrap_or(json!({}));
        let pod = json!({ "metadata": metadata, "spec": template["spec"], "status": ready });
        Ok(Self {
            manifest,
            replicas: replicas.unwrap_or(1),
            template: Pod::deserialize(&pod).map_err(|error| manifest.invalid(error))?,
        })
    }

    fn uid(&self, kind: &str) -> String {
        format!("{kind}/{}/{}", self.manifest.kind(), self.manifest.key())
    }

    fn owner(&self, kind: &str) -> Value {
        let api_version = &self.manifest.object["apiVersion"];
        let name = self.manifest.key().name;
        json!([{ "apiVersion": api_version, "kind": kind, "name": name, "uid": self.uid(kind), "controller": true }])
    }

    pub(super) fn insert_controllers(
        &self,
        cluster: &mut ClusterState,
    ) -> Result<(), ManifestError> {
        let kind = self.manifest.kind();
        let mut object = self.manifest.object.clone();
        object["metadata"]["uid"] = self.uid(kind).into();
        object["spec"]["replicas"] = self.replicas.into();
        match kind {
            "Deployment" => {
                object["spec"]["strategy"] = defaulted_strategy(&object["spec"]["strategy"]);
                self.insert::<Deployment>(cluster, &object)?;
                object["metadata"]["uid"] = self.uid("ReplicaSet").into();
                object["metadata"]["ownerReferences"] = self.owner("Deployment");
                self.insert::<ReplicaSet>(cluster, &object)
            }
            "ReplicaSet" => self.insert::<ReplicaSet>(cluster, &object),
            "StatefulSet" => self.insert::<StatefulSet>(cluster, &object),
            "Job" | "CronJob" => {
                let spec = match kind {
                    "CronJob" => &object["spec"]["jobTemplate"]["spec"],
                    _ => &object["spec"],
                };
                object["spec"] = defaulted_job(spec.clone());
                self.insert::<BatchJob>(cluster, &object)
            }
            _ => Ok(()),
        }
    }

    fn insert<T: Kind>(
        &self,
        cluster: &mut ClusterState,
        object: &Value,
    ) -> Result<(), ManifestError> {
        cluster.insert(T::deserialize(object).map_err(|error| self.manifest.invalid(error))?);
        Ok(())
    }

    /// It is ready, and has no node yet.
    pub(super) fn pod(&self, index: u32) -> Pod {
        let Key { namespace, name } = self.manifest.key();
        let kind = self.manifest.kind();
        let mut pod = self.template.clone();
        pod.uid = format!("{}/{index}", self.uid("Pod")).into();
        pod.key = match kind {
            "Pod" => Key::new(namespace, name),
            "StatefulSet" => Key::new(namespace, format!("{name}-{index}")),
            // A StatefulSet may have the same name.
            _ => Key::new(namespace, format!("{name}-{}-{index}", kind.to_lowercase())),
        };
        let controller = match kind {
            "Pod" => return pod,
            "Deployment" => "ReplicaSet",
            kind => kind,
        };
        pod.owners = Vec::deserialize(self.owner(controller))
            .unwrap_or_default()
            .into();
        if kind == "Deployment" {
            pod.labels
                .edit(|labels| drop(labels.insert(HASH_LABEL.into(), "new".into())));
        }
        let templates = self.manifest.object["spec"]["volumeClaimTemplates"].as_array();
        for claim in templates
            .into_iter()
            .flatten()
            .filter_map(|it| it["metadata"]["name"].as_str())
        {
            let claim = format!("{claim}-{}", pod.key.name).into();
            pod.volumes
                .edit(|volumes| volumes.shared_claims.push(claim));
        }
        pod
    }
}

fn defaulted_strategy(strategy: &Value) -> Value {
    if strategy["type"] == "Recreate" {
        return json!({});
    }
    let share = |field: &str| {
        strategy["rollingUpdate"]
            .get(field)
            .cloned()
            .unwrap_or("25%".into())
    };
    json!({ "rollingUpdate": { "maxSurge": share("maxSurge"), "maxUnavailable": share("maxUnavailable") } })
}

fn defaulted_job(mut spec: Value) -> Value {
    if spec["backoffLimit"].is_null() {
        let has_limit_per_index = !spec["backoffLimitPerIndex"].is_null();
        spec["backoffLimit"] = if has_limit_per_index { i32::MAX } else { 6 }.into();
    }
    spec
}
