use std::time::Duration;

use careen_model::*;
use careen_planner::*;
use serde_json::{Value, json};

use super::world::{World, merged, owned_by, pod, start};

fn fate_of(extra: &Value, policy: &PodPolicy) -> String {
    let managed = json!({ "metadata": { "ownerReferences": owned_by("ReplicaSet", "set") } });
    let pod: Pod = serde_json::from_value(pod("p", "n0", &merged(managed, extra))).unwrap();
    let mut cluster = ClusterState::default();
    cluster.missing_daemon_sets.insert(Key::new("ns", "gone"));
    match disposition(&cluster, policy, &pod, start()) {
        Disposition::Leaves => "leaves".into(),
        Disposition::Stays(why) => format!("stays: {why:?}"),
        Disposition::Refused(cause) => {
            format!("refused: {}", json!(cause)["kind"].as_str().unwrap())
        }
        Disposition::Awaited(_) => "awaited".into(),
    }
}

#[test]
fn each_pod_gets_its_fate_with_and_without_the_flags() {
    let metadata = |field: &str, value: Value| json!({ "metadata": { field: value } });
    let empty_dir = |name: &str, source: Value| json!({ "spec": { "volumes": [{ "name": name, "emptyDir": source }] } });
    let finished = |extra: Value| merged(extra, &json!({ "status": { "phase": "Succeeded" } }));
    let held = |value: &str| {
        let hold = metadata(
            "annotations",
            json!({ "karpenter.sh/do-not-disrupt": value }),
        );
        merged(
            hold,
            &json!({ "status": { "startTime": "2026-01-01T11:00:00Z" } }),
        )
    };
    let drain_label = |value: &str| metadata("labels", json!({ "cluster.x-k8s.io/drain": value }));
    let daemon = |name| metadata("ownerReferences", owned_by("DaemonSet", name));
    let completes = |extra: Value| merged(extra, &json!({ "spec": { "restartPolicy": "Never" } }));
    let kept_by_a_finalizer = json!({ "metadata": { "deletionTimestamp": "2026-01-01T11:59:50Z", "deletionGracePeriodSeconds": 0 } });
    let plain = PodPolicy {
        emptydir_ok: vec!["tmp".parse().unwrap()],
        ..PodPolicy::default()
    };
    let flagged = PodPolicy {
        force: true,
        delete_emptydir_data: true,
        ignore_holds: true,
        delete_finished_pods: true,
        skip_wait_after: Some(Duration::from_secs(60)),
        pod_selector: "!spared".parse().unwrap(),
        ..PodPolicy::default()
    };
    for (extra, without_flags, with_flags) in [
        (json!({}), "leaves", "leaves"),
        (daemon("agent"), "stays: DaemonSet", "stays: DaemonSet"),
        (daemon("gone"), "refused: unmanaged", "leaves"),
        (finished(daemon("agent")), "stays: Finished", "leaves"),
        (
            metadata("annotations", json!({ "kubernetes.io/config.mirror": "" })),
            "stays: Static",
            "stays: Static",
        ),
        (
            metadata("ownerReferences", json!([])),
            "refused: unmanaged",
            "leaves",
        ),
        (
            finished(metadata("ownerReferences", json!([]))),
            "stays: Finished",
            "leaves",
        ),
        (empty_dir("data", json!({})), "refused: emptyDir", "leaves"),
        (
            empty_dir("data", json!({ "medium": "Memory" })),
            "leaves",
            "leaves",
        ),
        (empty_dir("tmp", json!({})), "leaves", "leaves"),
        (
            finished(completes(kept_by_a_finalizer.clone())),
            "stays: Finished",
            "stays: Finished",
        ),
        (finished(kept_by_a_finalizer), "leaves", "leaves"),
        (
            finished(empty_dir("data", json!({}))),
            "stays: Finished",
            "leaves",
        ),
        (drain_label("skip"), "stays: SkipLabel", "stays: SkipLabel"),
        (drain_label("wait-completed"), "awaited", "awaited"),
        (
            finished(drain_label("wait-completed")),
            "stays: Finished",
            "stays: Finished",
        ),
        (completes(held("true")), "awaited", "leaves"),
        (
            completes(merged(held("true"), &empty_dir("data", json!({})))),
            "awaited",
            "leaves",
        ),
        (completes(held("30m")), "leaves", "leaves"),
        (held("true"), "refused: held", "leaves"),
        (held("2h"), "refused: held", "leaves"),
        (held("30m"), "leaves", "leaves"),
        (held("false"), "leaves", "leaves"),
        (
            metadata("labels", json!({ "spared": "" })),
            "leaves",
            "stays: NotSelected",
        ),
        (
            metadata("deletionTimestamp", json!("2026-01-01T11:58:00Z")),
            "leaves",
            "stays: LongDeleted",
        ),
        (
            metadata("deletionTimestamp", json!("2026-01-01T11:59:30Z")),
            "leaves",
            "leaves",
        ),
        (
            metadata(
                "annotations",
                json!({ "careen.dev/detached": r#"{"version":9}"# }),
            ),
            "refused: unreadableRecord",
            "refused: unreadableRecord",
        ),
    ] {
        assert_eq!(
            [fate_of(&extra, &plain), fate_of(&extra, &flagged)],
            [without_flags, with_flags],
            "{extra}"
        );
    }
}

#[test]
fn a_pod_is_surged_only_where_its_own_rollout_would_do_the_same() {
    let web = |deployment, pods| World::new("a").with_deployment("web", &[0, 0], deployment, pods);
    let plain = || web(json!({}), json!({}));
    let says =
        |choice: &str| json!({ "metadata": { "annotations": { "careen.dev/surge": choice } } });
    let named = |namespace: &str, spec: Value| json!({ "metadata": { "namespace": namespace, "name": "x" }, "spec": spec });
    let mounting = |volume: Value| web(json!({}), json!({ "spec": { "volumes": [volume] } }));
    let claimed = |mode| {
        mounting(json!({ "persistentVolumeClaim": { "claimName": "x" } }))
            .with::<Claim>(named("ns", json!({ "accessModes": [mode] })))
    };
    let hash = json!({ "matchLabels": { "pod-template-hash": "hash" } });
    let from_anywhere =
        json!({ "ingress": [{ "from": [{ "podSelector": hash, "namespaceSelector": {} }] }] });
    let next_set = json!({ "metadata": { "uid": "next", "ownerReferences": owned_by("Deployment", "web") }, "spec": { "replicas": 1 } });
    let cases = [
        (plain(), None),
        (plain().with_pdb("web", json!({ "minAvailable": 2 })), None),
        (
            plain().with_pdb("web", json!({ "minAvailable": 3 })),
            Some("budget"),
        ),
        (
            plain().with_pdb("web", json!({ "minAvailable": "100%" })),
            Some("budget"),
        ),
        (
            plain().with_pdb("web", json!({ "maxUnavailable": "0%" })),
            Some("budget"),
        ),
        (
            web(says("true"), json!({})).with_pdb("web", json!({ "maxUnavailable": 0 })),
            None,
        ),
        (web(says("false"), says("true")), Some("optedOut")),
        (
            web(
                json!({ "spec": { "strategy": { "rollingUpdate": null } } }),
                json!({}),
            ),
            Some("recreate"),
        ),
        (
            web(
                json!({ "spec": { "strategy": { "rollingUpdate": { "maxSurge": 0 } } } }),
                json!({}),
            ),
            Some("noMaxSurge"),
        ),
        (
            web(json!({}), json!({ "status": { "conditions": [] } })),
            Some("notServing"),
        ),
        (claimed("ReadWriteMany"), None),
        (claimed("ReadWriteOnce"), Some("exclusiveVolume")),
        (claimed("ReadWriteOncePod"), Some("exclusiveVolume")),
        (
            mounting(json!({ "awsElasticBlockStore": {} })),
            Some("exclusiveVolume"),
        ),
        (mounting(json!({ "ephemeral": {} })), None),
        (
            plain().with::<Service>(named("ns", json!({ "selector": { "app": "web" } }))),
            None,
        ),
        (
            plain().with::<Service>(named("ns", json!({ "selector": hash["matchLabels"] }))),
            Some("selectsOnHash"),
        ),
        (
            plain().with::<Pdb>(named("ns", json!({ "selector": hash }))),
            Some("selectsOnHash"),
        ),
        (
            plain().with::<NetworkPolicy>(named("other", json!({ "podSelector": hash }))),
            None,
        ),
        (
            plain().with::<NetworkPolicy>(named("other", from_anywhere)),
            Some("selectsOnHash"),
        ),
        (plain().with::<ReplicaSet>(next_set), Some("rollingOut")),
        (
            World::new("a").with_stateful_set("web", &[0]),
            Some("notADeployment"),
        ),
    ];
    for (index, (World { cluster }, expected)) in cases.into_iter().enumerate() {
        let why_not = may_surge(
            &cluster,
            &PodPolicy::default(),
            cluster.pod(&Key::new("ns", "web-0")).unwrap(),
        )
        .err();
        assert_eq!(json!(why_not)["kind"].as_str(), expected, "case {index}");
    }
}
