//! The order of a node's pods, and the pods that need more than a surge or an eviction.

use careen_model::*;
use careen_planner::*;
use serde_json::{Value, json};

use super::{
    process::run_with,
    world::{World, cordoned, drain, kinds, owned_by, pod, start},
};
use crate::model::Model;

/// The seconds at which the drain sent the steps that begin with these words.
struct Timeline(Vec<(f64, String)>);

impl Timeline {
    fn of(
        world: World,
        seconds: u64,
        meanwhile: impl FnMut(&mut Model),
        mut serve: impl FnMut(&Step) -> Option<Outcome>,
    ) -> (Report, Self) {
        let mut steps = Vec::new();
        let (report, _) = run_with(
            world,
            drain(seconds),
            PodPolicy::default(),
            meanwhile,
            |model, step| {
                steps.push((between(start(), model.now).as_secs_f64(), step.to_string()));
                serve(step)
            },
        );
        (report, Self(steps))
    }

    fn times(&self, words: &str) -> Vec<f64> {
        let steps = self.0.iter().filter(|(_, step)| step.starts_with(words));
        steps.map(|(time, _)| *time).collect()
    }
}

fn critical(more: Value) -> Value {
    super::world::merged(
        json!({ "spec": { "priorityClassName": "system-cluster-critical" } }),
        &more,
    )
}

#[test]
fn an_app_goes_down_only_once_the_other_pods_are_sure_to_leave() {
    let world = || cordoned("aa").with_stateful_set("db", &[0]);
    let with_web = world().with_web("web", &[0]).with_service("web", json!({}));
    let (report, steps) = Timeline::of(with_web, 60, |_| {}, |_| None);
    assert_eq!(report.outcome, Ending::Finished);
    assert_eq!(
        steps.times("evict pod ns/db-0"),
        steps.times("mark pod ns/web-0 unready")
    );

    let shut = world()
        .with_stateful_set("shut", &[0, 1])
        .with_pdb("shut", json!({ "maxUnavailable": 0 }));
    let job = world().with_job("batch", &[0], json!({ "backoffLimit": 0 }));
    let denied = world().with_stateful_set("denied", &[0, 1]);
    for world in [shut, job, denied] {
        let deny = |step: &Step| {
            step.to_string()
                .starts_with("evict pod ns/denied")
                .then(|| Outcome::Webhook("no".into()))
        };
        let (report, steps) = Timeline::of(world, 60, |_| {}, deny);
        assert!(
            kinds(&report.nodes[0].blockers).contains(&"goesLast".to_owned()),
            "{report:?}"
        );
        assert_eq!(steps.times("evict pod ns/db-0"), [0.0; 0]);
    }
}

#[test]
fn a_pod_with_a_volume_does_not_wait_for_the_storage_that_waits_for_it() {
    let manager = json!({ "metadata": { "labels": { "app": "manager" }, "ownerReferences": owned_by("InstanceManager", "manager") } });
    let db = json!({
        "metadata": { "ownerReferences": owned_by("StatefulSet", "db") },
        "spec": { "volumes": [{ "name": "data", "persistentVolumeClaim": { "claimName": "data" } }] },
    });
    let world = cordoned("aa")
        .with::<Pod>(pod("manager", "n0", &manager))
        .with_pdb("manager", json!({ "minAvailable": 1 }))
        .with_stateful_set("db", &[0])
        .with::<Pod>(pod("db-0", "n0", &db))
        .with_stateful_set("stateless", &[0]);
    let (_, steps) = Timeline::of(world, 20, |_| {}, |_| None);
    assert_eq!(steps.times("evict pod ns/db-0"), [0.0]);
    assert_eq!(steps.times("evict pod ns/stateless-0"), [0.0; 0]);
}

#[test]
fn a_pod_that_others_must_be_near_does_not_wait_for_them() {
    let term = json!({ "labelSelector": { "matchLabels": { "app": "db" } }, "topologyKey": "kubernetes.io/hostname" });
    let near_db = json!({ "spec": { "affinity": { "podAffinity": { "required": [term] } } } });
    let world = cordoned("aa")
        .with_stateful_set("db", &[0])
        .with_deployment("web", &[0], json!({}), near_db);
    assert_eq!(
        Timeline::of(world, 20, |_| {}, |_| None).0.outcome,
        Ending::Finished
    );
}

#[test]
fn a_critical_pod_is_surged_with_the_others_and_evicted_after_them() {
    let world = cordoned("aaa")
        .with_web("web", &[0])
        .with_stateful_set("db", &[0])
        .with_deployment("dns", &[0], json!({}), critical(json!({})))
        .with_service("web", json!({}))
        .with_service("dns", json!({}));
    let (report, steps) = Timeline::of(world, 60, |_| {}, |_| None);
    assert_eq!(report.outcome, Ending::Finished);
    assert_eq!(steps.times("write pod ns/dns-0")[0], 0.0);
    assert_eq!(
        steps.times("mark pod ns/dns-0 unready"),
        steps.times("mark pod ns/web-0 unready")
    );
    // A pod takes a second to stop.
    assert_eq!(
        steps.times("evict pod ns/dns-0")[0],
        steps.times("evict pod ns/web-0")[0] + 1.0
    );
}

#[test]
fn a_critical_app_that_may_hold_the_node_up_goes_before_an_app_that_would_be_down() {
    // The first of its pods may go, and the replacement then finds no node.
    let world = cordoned("a").with_stateful_set("db", &[0]).with_deployment(
        "dns",
        &[0, 0],
        json!({}),
        critical(json!({ "metadata": { "labels": { "careen.dev/surge": "false" } } })),
    );
    let (report, steps) = Timeline::of(world, 60, |_| {}, |_| None);
    assert_eq!(
        (report.outcome, steps.times("evict pod ns/dns").len()),
        (Ending::Incomplete, 1)
    );
    assert_eq!(steps.times("evict pod ns/db-0"), [0.0; 0]);
}

#[test]
fn a_pod_that_tolerates_the_cordon_moves_first_and_gets_more_than_one_try() {
    let tolerant = critical(json!({ "spec": { "tolerations": [{ "operator": "Exists" }] } }));
    let world = cordoned("aa")
        .with_taint(1, "other")
        .with_node(1, |node| node.ready = false);
    let world = world
        .with_deployment("operator", &[0], json!({}), tolerant)
        .with_stateful_set("app", &[0, 1]);
    // Its first two replacements have only this node to go to.
    let mut arrivals = std::collections::BTreeSet::new();
    let bring_up_node = |model: &mut Model| {
        let here = model
            .cluster
            .pods_on("n0")
            .filter(|pod| pod.created > start());
        arrivals.extend(here.map(|pod| pod.uid.clone()));
        let node = model.cluster.node("n1").unwrap().clone();
        if arrivals.len() == 2 && !node.ready {
            model.put_node(Node {
                ready: true,
                ..Node::clone(&node)
            });
        }
    };
    let (report, steps) = Timeline::of(world, 14, bring_up_node, |_| None);
    assert_eq!((report.outcome, arrivals.len()), (Ending::Finished, 2));
    assert_eq!(steps.times("write pod ns/operator-0")[0], 0.0);
}

#[test]
fn a_pod_that_is_bound_to_its_node_and_tolerates_the_cordon_stays() {
    let by_name =
        json!({ "matchFields": [{ "key": "metadata.name", "operator": "In", "values": ["n0"] }] });
    let affinity = json!({ "nodeAffinity": { "required": { "nodeSelectorTerms": [by_name] } } });
    let selector = json!({ "kubernetes.io/hostname": "n0" });
    let all = json!([{ "operator": "Exists" }]);
    let scratch = json!([{ "name": "scratch", "emptyDir": {} }]);
    for (kind, spec, stays) in [
        (
            "ExtendedDaemonSetReplicaSet",
            json!({ "volumes": scratch }),
            true,
        ),
        (
            "NodeAgent",
            json!({ "affinity": affinity, "tolerations": all }),
            true,
        ),
        (
            "NodeAgent",
            json!({ "affinity": affinity, "tolerations": all, "volumes": scratch }),
            false,
        ),
        (
            "StatefulSet",
            json!({ "nodeSelector": selector, "tolerations": all }),
            true,
        ),
        (
            "StatefulSet",
            json!({ "nodeSelector": selector, "tolerations": all, "volumes": scratch }),
            false,
        ),
        ("NodeAgent", json!({ "affinity": affinity }), false),
        ("NodeAgent", json!({ "tolerations": all }), false),
    ] {
        let extra =
            json!({ "metadata": { "ownerReferences": owned_by(kind, "agent") }, "spec": spec });
        let pod = serde_json::from_value(pod("agent", "n0", &extra)).unwrap();
        let found = disposition(
            &ClusterState::default(),
            &PodPolicy::default(),
            &pod,
            start(),
        );
        assert_eq!(
            found == Disposition::Stays(Stay::BoundToNode),
            stays,
            "{kind} {spec}"
        );
    }
}

#[test]
fn a_leader_goes_before_its_replacement_is_ready_only_with_proof() {
    for (max_unavailable, holds_lease, restarts, goes) in [
        (json!(1), true, 0, true),
        (json!("25%"), true, 0, false),
        (json!(1), false, 0, false),
        (json!(1), true, 1, false),
    ] {
        let strategy = json!({ "spec": { "strategy": { "rollingUpdate": { "maxUnavailable": max_unavailable } } } });
        let world = cordoned("aa").with_deployment("web", &[0], strategy, json!({}));
        let stand_by = |model: &mut Model| {
            let has_leader = model.cluster.pod(&Key::new("ns", "web-0")).is_some();
            let Some(pod) = model.cluster.pods_on("n1").next().cloned() else {
                return;
            };
            if has_leader && pod.container_started.is_none() {
                // With another UID, the model's timer does not make it ready.
                std::sync::Arc::clone(&pod).store(&mut model.cluster, false);
                model.put_pod(Pod {
                    uid: "standby".into(),
                    container_started: Some(model.now),
                    restarts,
                    ..Pod::clone(&pod)
                });
            }
        };
        let answer = |step: &Step| {
            matches!(step, Step::FindLease(_)).then_some(Outcome::Answer(holds_lease))
        };
        let (report, steps) = Timeline::of(world, 90, stand_by, answer);
        let evictions = steps.times("evict pod ns/web-0");
        if goes {
            assert!(
                report.outcome == Ending::Finished && (20.0..23.0).contains(&evictions[0]),
                "{evictions:?}"
            );
        } else {
            let remedy = report.nodes[0].blockers[0].cause.remedy().to_string();
            assert!(
                evictions.is_empty() && remedy.contains(r#"careen.dev/surge: "false""#),
                "{remedy}"
            );
        }
    }
}

#[test]
fn a_lease_is_held_by_the_pod_whose_whole_name_it_has() {
    let pod = serde_json::from_value(pod("web-1", "n0", &json!({}))).unwrap();
    for (holder, is_held) in [
        ("web-1", true),
        ("web-1_5e1c", true),
        ("web-10", false),
        ("my-web-1", false),
    ] {
        let lease = Lease {
            holder: Some(holder.into()),
            ..Lease::default()
        };
        assert_eq!(lease.is_held_by(&pod), is_held, "{holder}");
    }
}

#[test]
fn each_pod_of_a_pdb_is_asked_about_once_and_then_the_pdb_backs_off_as_one() {
    let world = cordoned("aa")
        .with_stateful_set("db", &[0; 30])
        .with_pdb("db", json!({ "maxUnavailable": 0 }));
    let (_, steps) = Timeline::of(world, 300, |_| {}, |_| None);
    let asked = |index| {
        steps
            .0
            .iter()
            .filter(|(_, step)| *step == format!("evict pod ns/db-{index}"))
            .count()
    };
    let counts = Vec::from_iter((0..30).map(asked));
    assert!(
        counts.iter().all(|count| (1..=2).contains(count)),
        "{counts:?}"
    );
    // The pauses are 10, 20, 40, 80 and 120 s.
    assert_eq!(counts.iter().sum::<usize>(), 35);
}

#[test]
fn consent_to_lose_an_emptydir_comes_from_the_pod_or_from_the_user() {
    const PREFIX: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
    for (annotations, consents, at_risk) in [
        (json!({}), "", "cache tmp"),
        (json!({ PREFIX: "true" }), "", ""),
        (
            json!({ format!("{PREFIX}-local-volumes"): "logs, tmp" }),
            "",
            "cache",
        ),
        (json!({}), "tmp", "cache"),
        (json!({}), "ns/web", ""),
        (json!({}), "ns/web/cache", "tmp"),
        (json!({}), "other/web,ns/web-0,ns/api/tmp", "cache tmp"),
    ] {
        let volumes = ["cache", "tmp"].map(|name| json!({ "name": name, "emptyDir": {} }));
        let pods =
            json!({ "metadata": { "annotations": annotations }, "spec": { "volumes": volumes } });
        let World { cluster } = World::new("a").with_deployment("web", &[0], json!({}), pods);
        let policy = PodPolicy {
            emptydir_ok: consents.split(',').map(|it| it.parse().unwrap()).collect(),
            ..PodPolicy::default()
        };
        let found = match disposition(&cluster, &policy, cluster.pods().next().unwrap(), start()) {
            Disposition::Refused(Cause::EmptyDir { volumes, .. }) => volumes.join(" "),
            _ => String::new(),
        };
        assert_eq!(found, at_risk, "{annotations} {consents}");
    }
    for bad in ["ns/", "/web", "ns//tmp", "a/b/c/d"] {
        assert!(bad.parse::<EmptyDirConsent>().is_err(), "{bad}");
    }
}
