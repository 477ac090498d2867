//! The action that runs a Job on a node. The Job's name follows from the attempt and the node, so the next leader
//! waits for the same Job and starts no second one.

use std::time::Duration;

use careen_kube::{Client, Informers, Resource, Selectors, patiently};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::{
    operator::TICK,
    resources::{JobAction, duration},
};

const USUAL_TIMEOUT: Duration = Duration::from_secs(60 * 60);
/// For its log.
const KEPT_SECONDS: u32 = 24 * 60 * 60;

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

    fn manifest(&self, node: &str) -> (String, Value) {
        let JobAction {
            image,
            command,
            env,
            timeout,
        } = self.action;
        let name = format!(
            "{}-{}",
            self.roll,
            careen_roll::digest(&format!("{node} {}", self.attempt))
        );
        let variables = env
            .iter()
            .map(|(name, value)| (&**name, &**value))
            .chain([("CAREEN_NODE", node)]);
        let container = json!({
            "name": "job", "image": image, "command": command,
            "env": Vec::from_iter(variables.map(|(name, value)| json!({ "name": name, "value": value }))),
            "securityContext": { "privileged": true, "runAsUser": 0 },
            "volumeMounts": [{ "name": "host", "mountPath": "/host" }],
        });
        let pod = json!({
            "nodeName": node, "hostPID": true, "hostNetwork": true, "restartPolicy": "Never",
            "automountServiceAccountToken": false,
            "tolerations": [{ "operator": "Exists" }],
            "containers": [container],
            "volumes": [{ "name": "host", "hostPath": { "path": "/" } }],
        });
        let labels = json!({ "careen.dev/job-of": self.roll, "cluster.x-k8s.io/drain": "skip" });
        let spec = json!({
            "backoffLimit": 0,
            "activeDeadlineSeconds": duration(*timeout).map_or(Some(USUAL_TIMEOUT), |limit| Some(limit).filter(|it| !it.is_zero())).map(|it| it.as_secs().max(1)),
            "ttlSecondsAfterFinished": KEPT_SECONDS,
            "template": { "metadata": { "labels": labels }, "spec": pod },
        });
        (
            name.clone(),
            json!({ "metadata": { "name": name, "labels": labels }, "spec": spec }),
        )
    }

    /// Finds out before any node is drained whether the cluster would take the Job.
    pub(crate) async fn rehearse(&self) -> careen_kube::Result<()> {
        let ((_, job), jobs) = (self.manifest("rehearsal"), self.resource());
        patiently(|| self.client.create_dry_run(&jobs, &job)).await
    }

    /// A node that is deleted meanwhile ends the wait, so that it frees its place.
    pub(crate) async fn run(&self, node: &str, is_gone: impl Fn() -> bool) -> Result<(), String> {
        let ((name, job), jobs) = (self.manifest(node), self.resource());
        match patiently(|| self.client.create::<IgnoredAny>(&jobs, &job)).await {
            Err(error) if !error.is_conflict() => {
                return Err(format!("cannot create its Job: {error}"));
            }
            _ => {}
        }
        let informers = Informers::new(self.client.clone());
        let watch = informers.informer::<Value>(jobs, Selectors::named(&name));
        watch.synced().await.map_err(|error| error.to_string())?;
        while !is_gone() {
            let job = watch
                .get(Some(self.namespace), &name)
                .ok_or_else(|| format!("Job {}/{name} was deleted", self.namespace))?;
            for condition in job["status"]["conditions"]
                .as_array()
                .into_iter()
                .flatten()
                .filter(|it| it["status"] == "True")
            {
                match condition["type"].as_str() {
                    Some("Complete") => return Ok(()),
                    Some("Failed") => {
                        return Err(format!(
                            "Job {}/{name} failed ({})",
                            self.namespace,
                            condition["reason"].as_str().unwrap_or_default()
                        ));
                    }
                    _ => {}
                }
            }
            tokio::time::sleep(TICK).await;
        }
        Ok(())
    }
}
