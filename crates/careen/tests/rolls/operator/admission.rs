//! What the chart's admission policies leave of the operator's rights to pods and Jobs.

use careen_sandbox::App;
use serde_json::{Value, json};

use super::{ACCOUNT, Installation};
use crate::harness::{Finished, Running, eventually, name_of};

impl Installation {
    async fn try_to_create(&self, object: &Value) -> Finished {
        self.write("attempt.json", &object.to_string());
        self.try_as_operator("create -f attempt.json").await
    }

    /// The pod that the operator makes for a Roll with this `reboot`, under a name that is free.
    async fn reboot_pod(&self, reboot: Value) -> Value {
        self.put(
            "Roll",
            "once",
            json!({ "nodeNames": [self.node(0)], "reboot": reboot }),
        )
        .await;
        let pod = self.pod_on(0, "careen.dev/reboot").await;
        self.reboot(0).await;
        self.until("rolls/once", "Finished", "").await;
        self.run_kubectl("delete roll once").await.exits(0);
        let metadata = json!({ "name": "careen-reboot-copy", "namespace": "op" });
        json!({ "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod["spec"] })
    }
}

/// A copy of `object` with `value` at a JSON pointer, whose last field may be new.
fn with(object: &Value, pointer: &str, value: Value) -> Value {
    let mut object = object.clone();
    let (parent, last) = pointer.rsplit_once('/').unwrap();
    match object.pointer_mut(parent).unwrap() {
        Value::Array(list) => list[last.parse::<usize>().unwrap()] = value,
        fields => fields[last] = value,
    }
    object
}

/// Changes to a pod's spec that neither a reboot pod nor a Job may have, each with its refusal.
fn forbidden_in_any_pod(spec: &Value) -> Vec<(&'static str, Value, &'static str)> {
    let other = json!({ "name": "other", "image": "other" });
    let exec = json!({ "exec": { "command": ["id"] } });
    let from_secret = json!({ "secretKeyRef": { "name": "keys", "key": "key" } });
    vec![
        (
            "containers",
            json!([spec["containers"][0], other]),
            "one container",
        ),
        ("initContainers", json!([other]), "one container"),
        (
            "serviceAccountName",
            json!("admin"),
            "default service account",
        ),
        ("automountServiceAccountToken", json!(true), "no token"),
        ("automountServiceAccountToken", Value::Null, "no token"),
        (
            "containers/0/envFrom",
            json!([{ "secretRef": { "name": "keys" } }]),
            "another object",
        ),
        (
            "containers/0/env",
            json!([{ "name": "KUBERNETES_KEY", "valueFrom": from_secret }]),
            "another object",
        ),
        ("containers/0/args", json!(["id"]), "nothing else"),
        ("containers/0/workingDir", json!("/tmp"), "nothing else"),
        (
            "containers/0/terminationMessagePath",
            json!("/bin/nsenter"),
            "nothing else",
        ),
        (
            "containers/0/lifecycle",
            json!({ "postStart": exec }),
            "nothing else",
        ),
        ("containers/0/startupProbe", exec.clone(), "nothing else"),
        ("containers/0/livenessProbe", exec.clone(), "nothing else"),
        ("containers/0/readinessProbe", exec, "nothing else"),
    ]
}

#[tokio::test]
async fn the_operator_creates_its_reboot_pod_and_no_other() {
    let Some(it) = Installation::new("aa", "").await else {
        return;
    };
    let operator = it.start_operator("").await;
    let pod = it.reboot_pod(json!({})).await;
    it.try_to_create(&pod).await.exits(0);
    it.patch_node(
        0,
        json!({ "metadata": { "labels": { "careen.dev/pool": "linux" } } }),
    )
    .await;
    assert_eq!(
        it.reboot_pod(json!({})).await["spec"]["containers"][0]["image"],
        "localhost/careen/busybox:latest"
    );
    operator.interrupt().await.exits(0);

    // Admission plugins and platforms add these before the policy sees the pod.
    for (field, value) in [
        ("serviceAccountName", json!("default")),
        ("imagePullSecrets", json!([{ "name": "mirror" }])),
        ("containers/0/imagePullPolicy", json!("Always")),
        (
            "containers/0/resources",
            json!({ "limits": { "memory": "64Mi" } }),
        ),
        (
            "containers/0/env",
            json!([{ "name": "KUBERNETES_SERVICE_HOST", "value": "api.example" }]),
        ),
    ] {
        it.try_to_create(&with(&pod, &format!("/spec/{field}"), value))
            .await
            .exits(0);
    }

    it.run_kubectl("create serviceaccount admin -n op")
        .await
        .exits(0);
    let token = json!({ "sources": [{ "serviceAccountToken": { "path": "token" } }] });
    let mut changes = forbidden_in_any_pod(&pod["spec"]);
    changes.extend([
        ("restartPolicy", json!("Always"), "only reboot pods"),
        (
            "volumes",
            json!([{ "name": "it", "hostPath": { "path": "/" } }]),
            "no volume",
        ),
        (
            "volumes",
            json!([{ "name": "it", "secret": { "secretName": "keys" } }]),
            "no volume",
        ),
        (
            "containers/0/env",
            json!([{ "name": "PATH", "value": "/tmp" }]),
            "sets no variable",
        ),
        ("containers/0/image", json!("other"), "reboot.image"),
        ("containers/0/command", Value::Null, "careen's script"),
        ("containers/0/command/0", json!("env"), "careen's script"),
        ("containers/0/command/1", json!("-x"), "careen's script"),
        ("containers/0/command/2", json!("id"), "careen's script"),
        (
            "containers/0/command/4",
            json!("systemctl reboot; id"),
            "reboot.command",
        ),
    ]);
    for (field, value, refusal) in changes {
        it.try_to_create(&with(&pod, &format!("/spec/{field}"), value))
            .await
            .exits(1)
            .says(refusal);
    }
    let with_account = with(&pod, "/spec/serviceAccountName", json!("default"));
    let with_token = with(
        &with_account,
        "/spec/volumes",
        json!([{ "name": "it", "projected": token }]),
    );
    it.try_to_create(&with_token)
        .await
        .exits(1)
        .says("no volume");
    it.try_to_create(&with(&pod, "/metadata/name", json!("etcd")))
        .await
        .exits(1)
        .says("only reboot pods");

    // The chart's own values replace the defaults, whatever characters they have.
    let command = "echo \"$(date)\" 'it\\s' $$ <now> &&\n  kill -39 1 # é";
    it.write("command", command);
    it.install_with(
        ",reboot.image=mine:1",
        &["--set-file", "reboot.command=command"],
    )
    .await;
    eventually("the new values hold", async || {
        it.try_to_create(&pod).await.stderr.contains("reboot.image")
    })
    .await;
    let mut start = it.operator_command("--reboot-image mine:1");
    let _operator = Running::start(start.args(["--reboot-command", command]));
    assert_eq!(
        it.reboot_pod(json!({})).await["spec"]["containers"][0]["image"],
        "mine:1"
    );

    it.install(",disableOperatorPolicies=true").await;
    let other = with(&pod, "/spec/containers/0/image", json!("other"));
    eventually("the policy is gone", async || {
        it.try_to_create(&other).await.status == Some(0)
    })
    .await;
}

#[tokio::test]
async fn the_operator_changes_no_more_of_a_pod_than_a_surge_does() {
    // kubectl reads a pod before it patches it. The chart itself gives no right to ephemeral containers.
    let rights = ",extraRules[0].apiGroups[0]=,extraRules[0].resources={pods,pods/status,pods/ephemeralcontainers},\
                  extraRules[0].verbs={get,patch}";
    let Some(it) = Installation::new("a", rights).await else {
        return;
    };
    it.deploy([App::deployment("web", 1).with_pod_annotation("team", "shop")])
        .await;
    let pod = it.pods().await.remove(0);
    let name = name_of(&pod);
    let patch = async |flags: &str, patch: &Value| {
        it.write("patch.json", &patch.to_string());
        it.try_as_operator(&format!(
            "patch pod {name} -n op --patch-file patch.json {flags}"
        ))
        .await
    };

    let image = json!({ "spec": { "containers": [{ "name": pod["spec"]["containers"][0]["name"], "image": "other" }] } });
    eventually("the policy is in force", async || {
        patch("", &image).await.stderr.contains("a pod's spec")
    })
    .await;
    let debug = format!("--as {ACCOUNT} debug {name} -n op --image other --profile general");
    it.run_kubectl(&debug).await.exits(1).says("a pod's spec");

    let detached = json!({ "metadata": {
        "labels": { "careen.dev/detached": "true", "pod-template-hash": null },
        "annotations": { "careen.dev/detached": "{}" },
        "ownerReferences": null,
    }});
    patch("", &detached).await.exits(0);
    let unready = json!({ "status": { "conditions": [{ "type": "Ready", "status": "False" }] } });
    patch("--subresource status", &unready).await.exits(0);

    for metadata in [
        json!({ "labels": { "k8s-app": "kube-dns" } }),
        json!({ "labels": null }),
        json!({ "annotations": { "team": "other" } }),
        json!({ "annotations": { "team": null } }),
        json!({ "finalizers": ["example.com/hold"] }),
    ] {
        // A write to the status can change metadata too.
        for flags in ["", "--subresource status"] {
            patch(flags, &json!({ "metadata": metadata }))
                .await
                .exits(1)
                .says("only the metadata");
        }
    }
    let moved = json!({ "status": { "podIP": "192.0.2.1", "podIPs": [{ "ip": "192.0.2.1" }] } });
    patch("--subresource status --type merge", &moved)
        .await
        .exits(1)
        .says("a pod's address");
}

#[tokio::test]
async fn with_jobs_a_roll_names_its_programs_but_no_account_or_secret() {
    let Some(it) = Installation::new("aa", ",jobs.enabled=true").await else {
        return;
    };
    let unpinned = "create job other -n careen --image other";
    eventually("the policy is in force", async || {
        it.try_as_operator(unpinned)
            .await
            .stderr
            .contains("one node")
    })
    .await;
    let _operator = it.start_operator("--allow-jobs").await;
    let pod = it
        .reboot_pod(json!({ "image": "mine:1", "command": "kexec -e" }))
        .await;
    it.run_kubectl("create serviceaccount admin -n op")
        .await
        .exits(0);
    it.try_to_create(&with(&pod, "/spec/serviceAccountName", json!("admin")))
        .await
        .exits(1)
        .says("default service account");

    let action = json!({ "image": "patcher", "command": ["patch"], "env": { "LEVEL": "all" } });
    it.put(
        "Roll",
        "patch",
        json!({ "nodeNames": [it.node(0)], "job": action }),
    )
    .await;
    let spec = it.pod_on(0, "careen.dev/job-of").await["spec"].take();
    let job = json!({
        "apiVersion": "batch/v1", "kind": "Job",
        "metadata": { "name": "copy", "namespace": "careen" },
        "spec": { "template": { "spec": spec } },
    });
    it.try_to_create(&job).await.exits(0);
    let mut changes = forbidden_in_any_pod(&spec);
    changes.push((
        "volumes/0",
        json!({ "name": "host", "secret": { "secretName": "keys" } }),
        "its node's files",
    ));
    for (field, value, refusal) in changes {
        it.try_to_create(&with(&job, &format!("/spec/template/spec/{field}"), value))
            .await
            .exits(1)
            .says(refusal);
    }
}
