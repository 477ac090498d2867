//! The action that runs a Job on a node. The Job's name follows from the attempt and the node, so the next leader
//! waits for the same Job and starts no second one.

use std::time::Duration;

use careen_kube::{Client, Informers, Resource, Selectors, patiently};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use crate::{
    resources::{JobAction, duration},
    settings::TICK,
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60 * 60);
/// A finished Job stays for a day, so that its log can be read.
const KEPT_SECONDS: u32 = 24 * 60 * 60;

#[derive(Deserialize)]
struct Job {
    #[serde(default)]
    status: JobStatus,
}

#[derive(Default, Deserialize)]
struct JobStatus {
    #[serde(default)]
    conditions: Vec<Condition>,
}

#[derive(Deserialize)]
struct Condition {
    r#type: ConditionType,
    status: String,
    #[serde(default)]
    reason: String,
}

#[derive(Deserialize)]
enum ConditionType {
    Complete,
    Failed,
    #[serde(other)]
    Other,
}

pub(crate) struct Jobs<'a> {
    pub(crate) client: &'a Client,
    pub(crate) namespace: &'a str,
    pub(crate) roll: &'a str,
    pub(crate) attempt: u16,
    pub(crate) action: &'a JobAction,
}

impl Jobs<'_> {
    fn resource(&self) -> Resource {
        Resource::new("batch", "v1", "jobs").in_namespace(self.namespace)
    }

    fn name(&self, node: &str) -> String {
        let digest = careen_roll::digest(&format!("{node} {}", self.attempt));
        format!("{}-{digest}", self.roll)
    }

    fn manifest(&self, node: &str) -> Value {
        let mut env = Vec::new();
        for (name, value) in &self.action.env {
            env.push(json!({ "name": name, "value": value }));
        }
        env.push(json!({ "name": "CAREEN_NODE", "value": node }));
        let container = json!({
            "name": "job",
            "image": self.action.image,
            "command": self.action.command,
            "env": env,
            "securityContext": { "privileged": true, "runAsUser": 0 },
            "volumeMounts": [{ "name": "host", "mountPath": "/host" }],
        });
        let pod = json!({
            "nodeName": node,
            "hostPID": true,
            "hostNetwork": true,
            "restartPolicy": "Never",
            "automountServiceAccountToken": false,
            "tolerations": [{ "operator": "Exists" }],
            "containers": [container],
            "volumes": [{ "name": "host", "hostPath": { "path": "/" } }],
        });
        let timeout = duration(self.action.timeout).unwrap_or(DEFAULT_TIMEOUT);
        let deadline_seconds = (!timeout.is_zero()).then(|| timeout.as_secs().max(1));
        let labels = json!({ "careen.dev/job-of": self.roll, "cluster.x-k8s.io/drain": "skip" });
        let spec = json!({
            "backoffLimit": 0,
            "activeDeadlineSeconds": deadline_seconds,
            "ttlSecondsAfterFinished": KEPT_SECONDS,
            "template": { "metadata": { "labels": labels }, "spec": pod },
        });
        json!({ "metadata": { "name": self.name(node), "labels": labels }, "spec": spec })
    }

    /// Finds out before any node is drained whether the cluster would take the Job.
    pub(crate) async fn dry_run(&self) -> careen_kube::Result<()> {
        let jobs = self.resource();
        let job = self.manifest("rehearsal");
        patiently(|| self.client.create_dry_run(&jobs, &job)).await
    }

    /// A node that is deleted meanwhile ends the wait, so that it frees its slot.
    pub(crate) async fn run(&self, node: &str, is_gone: impl Fn() -> bool) -> Result<(), String> {
        let jobs = self.resource();
        let name = self.name(node);
        let job = self.manifest(node);
        match patiently(|| self.client.create::<IgnoredAny>(&jobs, &job)).await {
            Err(error) if !error.is_conflict() => {
                return Err(format!("cannot create its Job: {error}"));
            }
            _ => {}
        }
        let informers = Informers::new(self.client.clone());
        let watch = informers.informer::<Job>(jobs, Selectors::named(&name));
        watch.synced().await.map_err(|error| error.to_string())?;
        while !is_gone() {
            let job = watch
                .get(Some(self.namespace), &name)
                .ok_or_else(|| format!("Job {}/{name} was deleted", self.namespace))?;
            for condition in job
                .status
                .conditions
                .iter()
                .filter(|it| it.status == "True")
            {
                match condition.r#type {
                    ConditionType::Complete => return Ok(()),
                    ConditionType::Failed => {
                        let reason = &condition.reason;
                        return Err(format!("Job {}/{name} failed ({reason})", self.namespace));
                    }
                    ConditionType::Other => {}
                }
            }
            tokio::time::sleep(TICK).await;
        }
        Ok(())
    }
}
