use std::{fs, process::Command};

use serde_json::{Value, json};

use super::{DEPLOY, Installation};
use crate::harness::{CAREEN, Running, eventually, helm, name_of, on_path, or_skip};

#[tokio::test]
async fn the_generated_files_are_current() {
    let Some(helm) = helm() else { return };
    let run = async |command: &mut Command| {
        Running::start(command.current_dir(DEPLOY))
            .finish()
            .await
            .exits(0)
            .stdout
    };
    let crds = run(Command::new(CAREEN).args(["operator", "crds"])).await;
    let plain = run(Command::new(&helm)
        .args("template careen chart --namespace careen --kube-version 1.30.0".split(' ')))
    .await;
    // Releases of Helm differ in their blank lines.
    let lines = |text: &str| {
        Vec::from_iter(
            text.lines()
                .filter(|line| !line.trim().is_empty())
                .map(String::from),
        )
    };
    for (file, text) in [
        ("chart/charts/crds/crds/careen.yaml", &crds),
        ("careen.yaml", &plain),
    ] {
        assert!(
            lines(&fs::read_to_string(format!("{DEPLOY}/{file}")).unwrap()) == lines(text),
            "{file} is old; run deploy/generate"
        );
    }
    assert!(
        !["careen-jobs", "secrets", "allow-jobs", "clusters"]
            .iter()
            .any(|right| plain.contains(right)),
        "these are off by default"
    );
    run(Command::new(helm).args(["lint", "--strict", "--kube-version", "1.30.0", "chart"])).await;
}

#[tokio::test]
async fn the_alert_rules_pass_promtool() {
    // conda-forge's Prometheus comes without it.
    let Some(promtool) = or_skip("promtool", on_path("promtool")) else {
        return;
    };
    for line in ["check rules alerts.yaml", "test rules alerts.test.yaml"] {
        Running::start(
            Command::new(&promtool)
                .args(line.split(' '))
                .current_dir(DEPLOY),
        )
        .finish()
        .await
        .exits(0);
    }
}

#[tokio::test]
#[ignore = "long"]
async fn the_api_server_refuses_bad_objects_and_an_agent_that_oversteps() {
    let plugin = ",pluginInitContainers[0].name=one,pluginInitContainers[0].image=it,gates.ok=true";
    let Some(it) = Installation::new("aa", plugin).await else {
        return;
    };
    let all = json!({});
    let reboot = json!({});
    it.put(
        "Roll",
        "fixed",
        json!({ "nodeNames": ["a"], "reboot": reboot }),
    )
    .await;
    for (kind, name, spec, complaint) in [
        (
            "NodeMaintenance",
            "m",
            json!({ "nodeName": "a", "state": "Gone" }),
            "Unsupported value",
        ),
        (
            "NodeMaintenance",
            "m",
            json!({ "state": "Active" }),
            "nodeName: Required",
        ),
        (
            "Roll",
            "r",
            json!({ "reboot": reboot }),
            "either nodeNames or nodeSelector",
        ),
        (
            "Roll",
            "r",
            json!({ "nodeSelector": all }),
            "give an action",
        ),
        (
            "Roll",
            "r",
            json!({ "nodeSelector": all, "reboot": reboot, "maxUnavailable": 0 }),
            "maxUnavailable",
        ),
        (
            "Roll",
            "r",
            json!({ "nodeSelector": all, "reboot": reboot, "maxUnavailable": "150%" }),
            "maxUnavailable",
        ),
        (
            "Roll",
            "r",
            json!({ "nodeSelector": all, "reboot": reboot, "nodeTimeout": "soon" }),
            "nodeTimeout",
        ),
        (
            "Roll",
            "r",
            json!({ "nodeSelector": { "pool": "web" }, "reboot": reboot }),
            "unknown field",
        ),
        (
            "Roll",
            "fixed",
            json!({ "nodeNames": ["b"], "reboot": reboot }),
            "cannot change",
        ),
        (
            "MaintenancePolicy",
            "p",
            json!({}),
            "nodeSelector: Required",
        ),
        (
            "MaintenancePolicy",
            "p",
            json!({ "nodeSelector": all, "windows": [{ "start": "25:00", "end": "01:00" }] }),
            "start",
        ),
        (
            "MaintenancePolicy",
            "p",
            json!({ "nodeSelector": all, "blackouts": [{ "from": "2026-02-30" }] }),
            "from",
        ),
        (
            "MaintenancePolicy",
            "p",
            json!({ "nodeSelector": all, "blackouts": [{ "from": "2026-02-03", "to": "2026-02-01" }] }),
            "ends before",
        ),
        (
            "Cluster",
            "c",
            json!({ "version": "1.34", "sshPublicKey": "ssh-ed25519 AAAA" }),
            "sshPublicKey",
        ),
    ] {
        it.try_put(kind, name, spec).await.exits(1).says(complaint);
    }

    // A token names the node of the pod that it is bound to.
    it.patch_node(
        0,
        json!({ "metadata": { "labels": { "kubernetes.io/os": "linux" } } }),
    )
    .await;
    let pod = name_of(&it.pod_on(0, "app.kubernetes.io/component=agent").await);
    let token = it
        .run_kubectl(&format!(
            "create token careen-agent -n careen --bound-object-kind Pod --bound-object-name {pod}"
        ))
        .await;
    let mut config: Value = fs::read_to_string(&it.kubeconfig).unwrap().parse().unwrap();
    config["users"][0]["user"] = json!({ "token": token.exits(0).stdout.trim() });
    it.write("agent", &config.to_string());
    let as_agent = async |line: &str| {
        it.run_kubectl(&format!("--kubeconfig agent patch node {line}"))
            .await
    };
    let probe = r#"N0 --dry-run=server -p {"spec":{"unschedulable":true}}"#;
    // kubectl reads an object before it patches it.
    it.run_kubectl("create clusterrole reader --verb=get --resource=nodes")
        .await
        .exits(0);
    it.run_kubectl("create clusterrolebinding reader --clusterrole=reader --serviceaccount=careen:careen-agent")
        .await
        .exits(0);
    eventually("the policy is in force", async || {
        as_agent(probe).await.stderr.contains("only its report")
    })
    .await;
    for patch in [
        r#"{"labels":{"a":"b"}}"#,
        r#"{"annotations":{"a":"b"}}"#,
        r#"{"annotations":null}"#,
        r#"{"finalizers":["a/b"]}"#,
    ] {
        as_agent(&format!(r#"N0 -p {{"metadata":{patch}}}"#))
            .await
            .exits(1)
            .says("only its report");
    }
    it.run("operator agent --kubeconfig agent --node N1")
        .await
        .exits(1)
        .says("only on the node that it runs on");
    it.run("plan POOL --reboot --if-required")
        .await
        .exits(1)
        .says("no node reports");

    for flags in ["--sentinel needed", "--sentinel-command=./check"] {
        it.write("check", "#!/bin/sh\ntest -e needed");
        fs::set_permissions(
            it.path("check"),
            std::os::unix::fs::PermissionsExt::from_mode(0o755),
        )
        .unwrap();
        let _agent = it.start(&format!(
            "operator agent --kubeconfig agent --node N0 --period 1s {flags}"
        ));
        let plan = async || it.run("plan POOL --reboot --if-required -o json").await;
        it.touch("needed");
        eventually("the need shows", async || {
            plan().await.stdout.contains("\"done\"")
        })
        .await;
        assert_eq!(
            plan()
                .await
                .says("no agent has reported on op-n1")
                .results(),
            ["done", "notNeeded"]
        );
        it.remove("needed");
        eventually("the need is gone", async || {
            plan().await.results() == ["notNeeded", "notNeeded"]
        })
        .await;
    }
}
