//! `careen check`: its findings, and that its fixes and the blockers' remedies do what they say.

use std::{collections::BTreeSet, path::PathBuf, time::Duration};

use careen_model::*;
use careen_planner::{NodeResult, Note, Operation, Outcome, Planner};
use serde_json::{Value, json};

use super::world::{World, merged, only_on, owned_by, pod, roll, start};
use crate::{model::Model, *};

fn check(
    cluster: &ClusterState,
    metadata: &MetadataIndex,
    applied: Option<&Applied>,
) -> CheckReport {
    let check = Check {
        cluster,
        metadata,
        policy: &PodPolicy::default(),
        now: start(),
        lacks_pdbs: false,
        namespace: None,
        selector: None,
        owner: None,
        owner_key: None,
        applied,
    };
    check.run()
}

/// Each finding as "app kind careen plain", with its status unless that is open.
fn gist(report: &CheckReport) -> Vec<String> {
    let lines = report.apps.iter().flat_map(|app| {
        app.findings.iter().map(|it| {
            let status = match it.status {
                FindingStatus::Open => String::new(),
                status => format!(" {status:?}"),
            };
            format!(
                "{} {} {:?} {:?}{status}",
                app.app.key.name, it.kind, it.careen, it.plain_drain
            )
        })
    });
    lines.collect()
}

#[track_caller]
fn assert_findings(world: &World, expected: &[&str]) {
    assert_eq!(
        gist(&check(&world.cluster, &MetadataIndex::default(), None)),
        expected
    );
}

fn labelled(labels: Value) -> Value {
    json!({ "metadata": { "labels": labels } })
}

#[test]
fn every_cause_of_an_app_shows_at_once() {
    let pods = json!({
        "metadata": { "annotations": { "karpenter.sh/do-not-disrupt": "true" } },
        "spec": { "volumes": [{ "name": "tmp", "emptyDir": {} }], "nodeSelector": { RollSpec::ZONE_LABEL: "a" } },
    });
    let second = json!({
        "metadata": { "namespace": "ns", "name": "second" },
        "spec": { "selector": {}, "maxUnavailable": 1 },
        "status": { "expectedPods": 1, "currentHealthy": 1, "disruptionsAllowed": 1 },
    });
    let world = World::new("ab")
        .with_deployment("web", &[0], json!({}), pods)
        .with_pdb("web", json!({ "maxUnavailable": 0 }))
        .with::<Pdb>(second);
    assert_findings(
        &world,
        &[
            "web twoBudgets Blocks Blocks",
            "web budget Blocks Blocks",
            "web emptyDir Blocks LosesData",
            "web held Blocks NoGap",
            "web noRoom Blocks NoGap",
            "web oneReplica NoGap Downtime",
        ],
    );
}

#[test]
fn each_kind_of_app_gets_its_verdict_under_both_drains_and_the_worst_come_first() {
    let world = World::new("aab")
        .with_web("spread", &[0, 1])
        .with_daemon("agent", &[0, 1, 2])
        .with_web("single", &[0])
        .with_web("together", &[1, 1])
        .with_web("paced", &[1, 1])
        .with_pdb("paced", json!({ "maxUnavailable": 1 }))
        .with_web("strict", &[0, 1])
        .with_pdb("strict", json!({ "minAvailable": 2 }))
        .with_stateful_set("db", &[2])
        .with_job("fragile", &[0], json!({ "backoffLimit": 0 }))
        .with_job("sturdy", &[0], json!({ "backoffLimit": 6 }))
        .with::<Pod>(pod("bare", "n2", &json!({})));
    assert_findings(
        &world,
        &[
            "strict budget NoGap Blocks",
            "bare unmanaged Blocks LosesWork",
            "fragile jobWouldFail Waits LosesWork",
            "db oneReplica Downtime Downtime",
            "single oneReplica NoGap Downtime",
            "together sameNode NoGap Downtime",
            "sturdy work LosesWork LosesWork Note",
        ],
    );
    let report = check(&world.cluster, &MetadataIndex::default(), None);
    assert_eq!((report.checked, report.healthy), (9, 3));
}

#[test]
fn the_downtime_is_what_a_plan_says() {
    let world = World::new("aa").with_stateful_set("db", &[0]);
    let report = check(&world.cluster, &MetadataIndex::default(), None);
    let spec = RollSpec {
        selection: Selection::Names(["n0".to_owned()].into()),
        ..roll("all", "1")
    };
    assert_eq!(
        report.apps[0].findings[0].downtime.unwrap().duration,
        world.forecast(spec).downtime[0].duration
    );
}

#[test]
fn a_pdb_that_its_operator_opens_is_a_note() {
    let of_operator = |world: World, name: &str, node: &str, labels: &Value| {
        let owner = json!({ "metadata": { "ownerReferences": owned_by("Cluster", "db") } });
        world.with::<Pod>(pod(name, node, &merged(owner, &labelled(labels.clone()))))
    };
    let with_operators_pdb = |mut world: World| {
        world = world.with_pdb("db", json!({ "minAvailable": 1 }));
        let pdb = Pdb::clone(world.cluster.pdb(&Key::new("ns", "db")).unwrap());
        world.cluster.insert(Pdb {
            has_owner: true,
            ..pdb
        });
        world
    };
    let is_excused = |world: &World| {
        let findings = gist(&check(&world.cluster, &MetadataIndex::default(), None));
        findings == ["db budget NoGap NoGap Note"]
    };
    for labels in [
        json!({ "cnpg.io/cluster": "db" }),
        json!({ "rook_cluster": "rook-ceph" }),
        json!({ "strimzi.io/component-type": "kafka" }),
        json!({ "kubevirt.io": "virt-launcher" }),
        json!({ "longhorn.io/component": "instance-manager" }),
    ] {
        let primary = merged(labels.clone(), &json!({ "app": "db" }));
        let world = of_operator(World::new("aa"), "db-1", "n0", &primary);
        let mut world = of_operator(world, "db-2", "n1", &labels);
        if labels.get("strimzi.io/component-type").is_some() {
            assert!(!is_excused(&with_operators_pdb(world.clone())));
            world = world.with_web("strimzi-drain-cleaner", &[0, 1]);
        }
        assert!(is_excused(&with_operators_pdb(world.clone())), "{labels}");
        assert!(
            !is_excused(&world.with_pdb("db", json!({ "minAvailable": 1 }))),
            "{labels}"
        );
    }
    // With no standby to switch to, CloudNativePG keeps its PDB.
    let alone = of_operator(
        World::new("aa"),
        "db-1",
        "n0",
        &json!({ "cnpg.io/cluster": "db", "app": "db" }),
    );
    assert_findings(
        &with_operators_pdb(alone),
        &["db budget Blocks Blocks", "db oneReplica Downtime Downtime"],
    );
}

#[test]
fn a_pod_that_fails_uses_up_its_pdb_and_one_that_is_starting_does_not() {
    let with_third_pod = |created: &str| {
        let third = json!({
            "metadata": { "labels": { "app": "db" }, "ownerReferences": owned_by("StatefulSet", "db"), "creationTimestamp": created },
            "status": { "conditions": [] },
        });
        World::new("aaa")
            .with_stateful_set("db", &[0, 1, 2])
            .with::<Pod>(pod("db-2", "n2", &third))
            .with_pdb("db", json!({ "maxUnavailable": 1 }))
    };
    assert_findings(
        &with_third_pod("2026-01-01T11:00:00Z"),
        &["db unhealthy Blocks Blocks"],
    );
    assert_findings(&with_third_pod("2026-01-01T11:59:50Z"), &[]);
}

#[test]
fn lack_of_room_and_local_data_count_only_where_nothing_sees_to_them() {
    let large =
        json!({ "spec": { "containers": [{ "resources": { "requests": { "cpu": "60" } } }] } });
    let full = World::new("aa")
        .with_deployment("large", &[0], json!({}), large.clone())
        .with_deployment("other", &[1], json!({}), large);
    let of_large = |world: &World| {
        gist(&check(&world.cluster, &MetadataIndex::default(), None))
            .into_iter()
            .find(|it| it.starts_with("large noRoom"))
    };
    assert_eq!(of_large(&full).unwrap(), "large noRoom Blocks NoGap");
    let pool = [("eks.amazonaws.com/nodegroup", "web")];
    assert_eq!(
        of_large(&full.with_labels(0, &pool)).unwrap(),
        "large noRoom NoGap NoGap Note"
    );

    let mount =
        json!({ "spec": { "volumes": [{ "persistentVolumeClaim": { "claimName": "disk" } }] } });
    let local = World::new("aa")
        .with_volume(
            "disk",
            merged(
                json!({ "local": {} }),
                &only_on("kubernetes.io/hostname", &["n0"]),
            ),
        )
        .with_deployment("db", &[0], json!({}), mount);
    let down = "db oneReplica Downtime Downtime";
    assert_findings(&local, &["db localVolume NoGap NoGap Note", down]);
    assert_findings(
        &local.with_labels(0, &pool),
        &["db localVolume NoGap LosesData", down],
    );
}

#[test]
fn each_remedy_for_a_pdb_clears_its_blocker() {
    let stateful = |replicas: usize, pdb: &Value| {
        let nodes = Vec::from_iter(0..replicas);
        World::new("aaaa")
            .with_stateful_set("db", &nodes)
            .with_pdb("db", pdb.clone())
    };
    let outcome = |world: World| world.forecast(roll("all", "1"));
    let never = "this PDB allows no disruption at all; change it to `maxUnavailable: 1`";
    let change = "change the PDB to `maxUnavailable: 1`";
    for (replicas, pdb, remedy, enough) in [
        (2, json!({ "maxUnavailable": 0 }), never.to_owned(), None),
        (2, json!({ "minAvailable": "100%" }), never.to_owned(), None),
        (2, json!({ "minAvailable": "90%" }), change.to_owned(), None),
        (
            1,
            json!({ "minAvailable": 1 }),
            format!("{change}, or run 2 replicas"),
            Some(2),
        ),
        (
            1,
            json!({ "minAvailable": 2 }),
            format!("{change}, or run 3 replicas"),
            Some(3),
        ),
    ] {
        let blocked = outcome(stateful(replicas, &pdb));
        let node = blocked
            .nodes
            .iter()
            .find(|node| node.result == NodeResult::LeftOver)
            .unwrap();
        assert_eq!(node.blockers[0].cause.remedy().to_string(), remedy);
        assert_eq!(
            outcome(stateful(replicas, &json!({ "maxUnavailable": 1 }))).outcome,
            Ending::Finished
        );
        if let Some(replicas) = enough {
            assert_eq!(outcome(stateful(replicas, &pdb)).outcome, Ending::Finished);
        }
    }
}

#[test]
fn a_pod_that_only_waits_for_its_node_gets_no_dangerous_advice() {
    let mount =
        json!({ "spec": { "volumes": [{ "persistentVolumeClaim": { "claimName": "disk" } }] } });
    let of_db = json!({ "metadata": { "labels": { "app": "db" }, "ownerReferences": owned_by("StatefulSet", "db") } });
    let world = World::new("aaa")
        .with_volume(
            "disk",
            merged(
                json!({ "local": {} }),
                &only_on("kubernetes.io/hostname", &["n0"]),
            ),
        )
        .with_stateful_set("db", &[0, 1])
        .with::<Pod>(pod("db-0", "n0", &merged(of_db, &mount)));
    let assumptions = Assumptions {
        action: Duration::from_secs(60),
        ..Assumptions::default()
    };
    let mut model = Model::new(world.cluster, assumptions, start());
    let operation = Operation::Roll(Box::new(roll("all", "2")));
    let mut planner = Planner::new(operation, PodPolicy::default(), "me".into(), start());
    let mut remedies = BTreeSet::new();
    let report = loop {
        let effects = planner.reconcile(&model.cluster, model.now);
        if let Some(end) = effects.end {
            break end.unwrap();
        }
        for note in effects.notes {
            if let Note::Blocked { blocker, .. } = note {
                remedies.insert(blocker.cause.remedy().to_string());
            }
        }
        for step in effects.steps {
            if let Some(outcome) = model.apply(&step) {
                planner.feed(&step, outcome, model.now);
            }
        }
        for command in model.advance(after(model.now, Duration::from_millis(250))) {
            planner.feed(&command, Outcome::Done, model.now);
        }
    };
    assert_eq!(report.outcome, Ending::Finished);
    assert!(
        remedies.contains("it clears once the node that db-0 needs is back"),
        "{remedies:?}"
    );
    assert!(
        !remedies.iter().any(|it| it.contains("--allow-downtime")),
        "{remedies:?}"
    );
}

fn try_manifests(text: &str, mut cluster: ClusterState) -> Result<CheckReport, ManifestError> {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("app.yaml");
    std::fs::write(&file, text).unwrap();
    let mut metadata = MetadataIndex::default();
    let applied = Manifests::read(&[file], "ns")?.apply(&mut cluster, &mut metadata)?;
    Ok(check(&cluster, &metadata, Some(&applied)))
}

fn check_manifests(objects: &[Value], cluster: ClusterState) -> CheckReport {
    let text = Vec::from_iter(objects.iter().map(Value::to_string)).join("\n---\n");
    try_manifests(&text, cluster).unwrap()
}

fn workload(kind: &str, name: &str, spec: Value) -> Value {
    let template = json!({ "metadata": { "labels": { "app": name }, "annotations": null }, "spec": { "containers": [{ "resources": null }] } });
    let base = json!({ "selector": { "matchLabels": { "app": name } }, "template": template });
    let group = if kind == "Job" { "batch/v1" } else { "apps/v1" };
    json!({ "apiVersion": group, "kind": kind, "metadata": { "name": name }, "spec": merged(base, &spec) })
}

fn pdb(name: &str, app: &str, spec: Value) -> Value {
    let spec = merged(
        json!({ "selector": { "matchLabels": { "app": app } } }),
        &spec,
    );
    json!({ "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": { "name": name }, "spec": spec })
}

#[test]
fn manifests_get_the_servers_defaults_and_their_fixes_make_them_clean() {
    let scratch = json!({
        "metadata": { "annotations": { SAFE_VOLUMES_ANNOTATION: "logs", "cluster-autoscaler.kubernetes.io/safe-to-evict": "false" } },
        "spec": { "volumes": [{ "name": "tmp", "emptyDir": {} }, { "name": "logs", "emptyDir": {} }] },
    });
    let autoscaler = json!({
        "apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": { "name": "scaled" },
        "spec": { "minReplicas": 2, "scaleTargetRef": { "kind": "Deployment", "name": "scaled" } },
    });
    let hook = json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "test", "annotations": { "helm.sh/hook": "test" } } });
    let mut objects = vec![
        workload(
            "Deployment",
            "one",
            json!({ "strategy": { "type": "RollingUpdate" } }),
        ),
        pdb("one", "one", json!({ "minAvailable": 1 })),
        workload(
            "Deployment",
            "cache",
            json!({ "replicas": 2, "template": scratch }),
        ),
        workload(
            "Deployment",
            "alone",
            json!({ "strategy": { "type": "Recreate" } }),
        ),
        workload("StatefulSet", "db", json!({ "replicas": 3 })),
        pdb("db", "db", json!({ "maxUnavailable": 0 })),
        pdb("db-too", "db", json!({ "minAvailable": "50%" })),
        pdb("operators", "elsewhere", json!({ "maxUnavailable": "0%" })),
        workload(
            "Job",
            "once",
            json!({ "backoffLimit": 0, "template": { "spec": { "restartPolicy": "OnFailure" } } }),
        ),
        workload("Deployment", "scaled", json!({})),
        autoscaler,
        hook,
    ];
    let report = check_manifests(&objects, ClusterState::default());
    let expected = [
        "db twoBudgets Blocks Blocks",
        "db budget Blocks Blocks",
        "one budget NoGap Blocks",
        "one oneReplica NoGap Downtime",
        "operators budget Blocks Blocks",
        "cache emptyDir Blocks LosesData",
        "cache held Blocks NoGap",
        "once jobWouldFail Waits LosesWork",
        "alone oneReplica Downtime Downtime",
    ];
    assert_eq!(gist(&report), expected);

    for change in report.apps.iter().flat_map(|app| &app.changes) {
        let is_target =
            |it: &Value| it["kind"] == change.kind && it["metadata"]["name"] == *change.key.name;
        match (change.action, objects.iter().position(is_target)) {
            (ChangeAction::Create, None) => objects.push(change.content.clone()),
            (ChangeAction::Patch, Some(index)) => {
                objects[index] = merged(objects[index].take(), &change.content)
            }
            (ChangeAction::Delete, Some(index)) => drop(objects.remove(index)),
            other => panic!("{other:?} for {change:?}"),
        }
    }
    let fixed = check_manifests(&objects, ClusterState::default());
    assert_eq!(
        gist(&fixed),
        [
            "once work LosesWork LosesWork Note",
            "alone oneReplica Downtime Downtime Accepted",
            "operators budget NoGap NoGap Note"
        ]
    );
    assert_eq!(fixed.worst(), None);
}

#[test]
fn a_fix_never_splits_an_apps_data_drops_its_protection_or_fights_its_autoscaler() {
    let changes_for = |objects: &[Value]| {
        let apps = check_manifests(objects, ClusterState::default()).apps;
        let changes = apps.iter().flat_map(|app| &app.changes);
        Vec::from_iter(changes.map(|it| format!("{:?} {} {}", it.action, it.key.name, it.content)))
            .join("\n")
    };
    for volume in [
        json!({ "name": "data", "emptyDir": {} }),
        json!({ "name": "data", "hostPath": {} }),
    ] {
        let spec = json!({ "template": { "spec": { "volumes": [volume] } } });
        let changes = changes_for(&[workload("Deployment", "redis", spec)]);
        assert!(
            changes.contains("oneReplica") && !changes.contains("replicas"),
            "{changes}"
        );
    }

    let db = workload("StatefulSet", "db", json!({ "replicas": 3 }));
    let lax = pdb("a", "db", json!({ "maxUnavailable": "100%" }));
    assert_eq!(
        changes_for(&[
            db.clone(),
            lax,
            pdb("b", "db", json!({ "minAvailable": 2 }))
        ]),
        "Delete a null"
    );

    let autoscaler = json!({
        "apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": { "name": "hpa" },
        "spec": { "maxReplicas": 5, "scaleTargetRef": { "kind": "Deployment", "name": "web" } },
    });
    let changes = changes_for(&[
        workload("Deployment", "web", json!({ "replicas": 2 })),
        autoscaler,
    ]);
    assert!(
        changes.starts_with(r#"Patch hpa {"spec":{"maxReplicas":5,"minReplicas":2}}"#),
        "{changes}"
    );

    // Kubernetes cannot compute a PDB that also selects a Job's pods, and no limit mends that.
    let job = merged(
        workload(
            "Job",
            "db",
            json!({ "template": { "spec": { "restartPolicy": "Never" } } }),
        ),
        &json!({ "metadata": { "name": "migrate" } }),
    );
    let objects = [db, job, pdb("db", "db", json!({ "maxUnavailable": 1 }))];
    assert_eq!(
        gist(&check_manifests(&objects, ClusterState::default()))[0],
        "db budgetNotComputed Blocks Blocks"
    );
    assert_eq!(changes_for(&objects), "");
}

#[test]
fn a_pdb_with_no_pods_to_evict_raises_no_alarm_and_can_be_accepted() {
    let never = || json!({ "maxUnavailable": 0 });
    let accepted = json!({ "metadata": { "annotations": { ACCEPT_ANNOTATION: "budget" } } });
    let objects = [
        workload("DaemonSet", "agent", json!({})),
        pdb("agent", "agent", never()),
        merged(pdb("kafka", "kafka", never()), &accepted),
        pdb("typo", "wbe", json!({ "maxUnavailable": 1 })),
    ];
    let report = check_manifests(&objects, ClusterState::default());
    assert_eq!(
        gist(&report),
        [
            "kafka budget Blocks Blocks Accepted",
            "typo budget NoGap NoGap Note"
        ]
    );
    assert_eq!(report.checked, 1);
}

#[test]
fn a_replica_that_was_never_created_uses_up_its_pdb() {
    let mut world = World::new("aa")
        .with_deployment("web", &[0], json!({ "spec": { "replicas": 2 } }), json!({}))
        .with_pdb("web", json!({ "maxUnavailable": 1 }));
    let pdb = Pdb::clone(world.cluster.pdb(&Key::new("ns", "web")).unwrap());
    world.cluster.insert(Pdb {
        expected: 2,
        needed: 1,
        allowed: 0,
        ..pdb
    });
    assert_findings(&world, &["web unhealthy Blocks Blocks"]);
}

#[test]
fn manifests_are_judged_as_if_applied_and_leave_other_apps_out() {
    let world = World::new("aa")
        .with_web("web", &[0, 1])
        .with_pdb("web", json!({ "maxUnavailable": 1 }))
        .with_web("unrelated", &[0]);
    let judged = |object: Value| gist(&check_manifests(&[object], world.cluster.clone()));
    let nowhere = json!({ "template": { "spec": { "nodeSelector": { "pool": "none" } } } });
    assert_eq!(
        judged(workload("Deployment", "web", nowhere)),
        ["web noRoom Blocks Blocks"]
    );
    assert_eq!(
        judged(pdb("extra", "web", json!({ "minAvailable": 1 }))),
        ["web twoBudgets Blocks Blocks"]
    );
    assert_eq!(
        judged(pdb("web", "web", json!({ "minAvailable": 2 }))),
        ["web budget NoGap Blocks"]
    );
    assert_eq!(judged(workload("Deployment", "web", json!({}))), [""; 0]);
    assert_eq!(
        judged(workload("Deployment", "web", json!({ "replicas": 1 }))),
        ["web oneReplica NoGap Downtime"]
    );
}

#[test]
fn a_manifest_that_the_server_would_refuse_is_an_error_that_names_the_cause() {
    let misspelt = merged(
        pdb("a", "a", json!({})),
        &json!({ "kind": "poddisruptionbudget" }),
    );
    for (object, cause) in [
        (
            pdb("a", "a", json!({ "maxUnavailable": "0" })),
            "neither a number without quotes nor a percentage",
        ),
        (
            pdb("a", "a", json!({ "maxUnavailable": 1, "minAvailable": 1 })),
            "both minAvailable and maxUnavailable",
        ),
        (misspelt, "is not a Kubernetes kind"),
        (
            merged(pdb("a", "a", json!({})), &json!({ "apiVersion": "v1" })),
            "is not a Kubernetes kind",
        ),
        (
            workload("Deployment", "a", json!({ "strategy": "Recreate" })),
            "spec.strategy",
        ),
        (
            json!([
                pdb("a", "a", json!({ "maxUnavailable": 0 })),
                pdb("a", "a", json!({ "maxUnavailable": 1 }))
            ]),
            "define PodDisruptionBudget ns/a differently",
        ),
        (
            workload("Deployment", "a", json!({ "replicas": "2" })),
            "Deployment a: spec.replicas",
        ),
        (
            workload("Deployment", "a", json!({ "template": null })),
            "no containers",
        ),
        (
            workload("Deployment", "a", json!({ "replicas": 2_000_000_000 })),
            "limit of 150000 pods",
        ),
        (workload("Deployment", "", json!({})), "no metadata.name"),
    ] {
        let error = try_manifests(&object.to_string(), ClusterState::default())
            .unwrap_err()
            .to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn an_app_belongs_to_the_nearest_owner_that_is_named() {
    let with = |object: Value, metadata: Value| merged(object, &json!({ "metadata": metadata }));
    let namespace = json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": "ns", "annotations": { "owner": "platform" } } });
    let objects = [
        namespace,
        with(
            workload("Deployment", "a", json!({})),
            json!({ "labels": { "example.com/team": "payments" } }),
        ),
        workload("Deployment", "b", json!({})),
        with(
            workload("Deployment", "c", json!({})),
            json!({ "namespace": "other" }),
        ),
    ];
    let apps = check_manifests(&objects, ClusterState::default()).apps;
    let owners = Vec::from_iter(
        apps.iter()
            .map(|app| format!("{} {}", app.owner.by, app.owner.name)),
    );
    assert_eq!(
        owners,
        ["team payments", "owner platform", "namespace other"]
    );
}

#[test]
fn a_folders_other_files_are_counted_and_a_damaged_list_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    };
    let list = |kind: &str, item: Value| {
        json!({ "apiVersion": "v1", "kind": kind, "items": [item] }).to_string()
    };
    let pods = list("PodList", pod("web", "n0", &json!({})));
    write(
        "nodes.json",
        &list(
            "NodeList",
            json!({ "metadata": { "name": "n0", "uid": "n0" }, "status": {} }),
        ),
    );
    write("ns/pods.json", &pods);
    write("ns/web/logs.txt", "apiVersion: {{{");
    write("version.json", r#"{"major": "1""#);
    write(
        "resources.json",
        r#"[{"apiVersion": "v1", "kind": "APIResourceList"}]"#,
    );
    write(
        "crds.json",
        r#"{"metadata": {}, "items": [{"spec": {"apiVersion": "v1"}}]}"#,
    );
    write("redacted.yaml", "apiVersion: longhorn.io/v1\nx: 1\nx: 2\n");
    let read = |path: PathBuf| Snapshot::default().with_files(&[path], "");
    let snapshot = read(folder.path().into()).unwrap();
    assert_eq!(
        (snapshot.cluster.pods().count(), snapshot.passed_over),
        (1, 5)
    );

    let error_of = |path: PathBuf| read(path).err().unwrap().to_string();
    assert!(error_of(folder.path().join("ns/web")).contains("no JSON or YAML file"));
    for (text, cause) in [
        (
            pods[..pods.len() - 20].to_owned(),
            "pods.json: it is cut off",
        ),
        (format!("{{\"foo\": 1}}\n{pods}"), "not a Kubernetes object"),
        (
            format!("Warning: v1 Endpoints is deprecated\n{pods}"),
            "line 1 is a warning of kubectl's",
        ),
        (
            format!("{pods}\n==== START logs for container a of pod ns/web ====\n---\n"),
            "--output-directory",
        ),
    ] {
        write("ns/pods.json", &text);
        let error = error_of(folder.path().into());
        assert!(error.contains(cause), "{error}");
    }
}
