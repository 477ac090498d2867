//! Builds clusters from the JSON that a server would send, and drives planners over them.

use std::time::Duration;

use careen_model::*;
use careen_planner::*;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{model::Model, *};

pub(super) fn start() -> Timestamp {
    "2026-01-01T12:00:00Z".parse().unwrap()
}

pub(super) fn merged(mut base: Value, extra: &Value) -> Value {
    let Some(fields) = extra.as_object().filter(|_| base.is_object()) else {
        return extra.clone();
    };
    for (key, value) in fields {
        base[key] = merged(base[key].take(), value);
    }
    base
}

/// A running pod that took two seconds to start.
pub(super) fn pod(name: &str, node: &str, extra: &Value) -> Value {
    let since = |kind, time| json!({ "type": kind, "status": "True", "lastTransitionTime": time });
    let conditions = [
        since("PodScheduled", "2026-01-01T00:00:00Z"),
        since("Ready", "2026-01-01T00:00:02Z"),
    ];
    let pod = json!({
        "metadata": { "namespace": "ns", "name": name, "uid": name, "creationTimestamp": "2026-01-01T00:00:00Z" },
        "spec": { "nodeName": node, "containers": [{ "resources": { "requests": { "cpu": "1" } } }] },
        "status": { "phase": "Running", "conditions": conditions },
    });
    merged(pod, extra)
}

pub(super) fn owned_by(kind: &str, name: &str) -> Value {
    json!([{ "apiVersion": "apps/v1", "kind": kind, "name": name, "uid": name, "controller": true }])
}

/// The part of a volume's spec that keeps it to the nodes with one of these values in a label.
pub(super) fn only_on(key: &str, values: &[&str]) -> Value {
    let term = json!({ "matchExpressions": [{ "key": key, "operator": "In", "values": values }] });
    json!({ "nodeAffinity": { "required": { "nodeSelectorTerms": [term] } } })
}

/// The part of a pod that spreads its app over the zones.
pub(super) fn spread_over_zones(app: &str, extra: Value) -> Value {
    let spread = json!({
        "maxSkew": 1, "topologyKey": RollSpec::ZONE_LABEL, "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": { "matchLabels": { "app": app } },
    });
    json!({ "spec": { "topologySpreadConstraints": [merged(spread, &extra)] } })
}

/// How many more live pods of the app one zone has than another.
pub(super) fn skew(cluster: &ClusterState, app: &str) -> usize {
    let zone_of = |node: &str| &cluster.node(node).unwrap().labels[RollSpec::ZONE_LABEL];
    let pods = || {
        cluster
            .pods()
            .filter(|pod| pod.is_live() && pod.labels["app"] == app)
    };
    let in_zone_of = |node| {
        pods()
            .filter(|pod| pod.node.as_deref().map(zone_of) == Some(zone_of(node)))
            .count()
    };
    let counts = Vec::from_iter(
        cluster
            .nodes()
            .map(|node| &node.name)
            .map(|node| in_zone_of(node)),
    );
    counts.iter().max().unwrap() - counts.iter().min().unwrap()
}

#[derive(Clone, Default)]
pub(super) struct World {
    pub(super) cluster: ClusterState,
}

impl World {
    /// A node `nN` for each letter of `zones`.
    pub(super) fn new(zones: &str) -> Self {
        zones.chars().enumerate().fold(Self::default(), |world, (index, zone)| {
            let labels = json!({ RollSpec::ZONE_LABEL: zone, "kubernetes.io/hostname": format!("n{index}") });
            world.with::<Node>(json!({
                "metadata": { "name": format!("n{index}"), "uid": format!("n{index}"), "labels": labels },
                "status": { "conditions": [{ "type": "Ready", "status": "True" }], "allocatable": { "cpu": "100", "pods": "110" } },
            }))
        })
    }

    pub(super) fn with<T: Kind>(mut self, object: Value) -> Self {
        self.cluster
            .insert(serde_json::from_value::<T>(object).unwrap());
        self
    }

    pub(super) fn with_node(mut self, index: usize, edit: impl FnOnce(&mut Node)) -> Self {
        let mut node = Node::clone(self.cluster.node(&format!("n{index}")).unwrap());
        edit(&mut node);
        self.cluster.insert(node);
        self
    }

    /// `extra` is merged into the Deployment, and `pods` into each of its pods.
    pub(super) fn with_deployment(
        self,
        name: &str,
        nodes: &[usize],
        extra: Value,
        pods: Value,
    ) -> Self {
        let set = format!("{name}-hash");
        let strategy = json!({ "rollingUpdate": { "maxSurge": "25%" } });
        let metadata = json!({ "labels": { "pod-template-hash": "hash" }, "ownerReferences": owned_by("ReplicaSet", &set) });
        self.with::<Deployment>(merged(
            workload(name, nodes),
            &merged(json!({ "spec": { "strategy": strategy } }), &extra),
        ))
        .with::<ReplicaSet>(merged(
            workload(&set, nodes),
            &json!({ "metadata": { "ownerReferences": owned_by("Deployment", name) } }),
        ))
        .with_pods(name, nodes, &merged(json!({ "metadata": metadata }), &pods))
    }

    pub(super) fn with_web(self, name: &str, nodes: &[usize]) -> Self {
        self.with_deployment(name, nodes, json!({}), json!({}))
    }

    pub(super) fn with_stateful_set(self, name: &str, nodes: &[usize]) -> Self {
        let pods = json!({ "metadata": { "ownerReferences": owned_by("StatefulSet", name) } });
        self.with::<StatefulSet>(workload(name, nodes))
            .with_pods(name, nodes, &pods)
    }

    /// `spec` is the Job's.
    pub(super) fn with_job(self, name: &str, nodes: &[usize], spec: Value) -> Self {
        let pods = json!({ "metadata": { "ownerReferences": owned_by("Job", name) }, "spec": { "restartPolicy": "Never" } });
        self.with::<BatchJob>(
            json!({ "metadata": { "namespace": "ns", "name": name, "uid": name }, "spec": spec }),
        )
        .with_pods(name, nodes, &pods)
    }

    /// `extra` is merged into its spec.
    pub(super) fn with_service(self, app: &str, extra: Value) -> Self {
        let spec = merged(json!({ "selector": { "app": app } }), &extra);
        self.with::<Service>(
            json!({ "metadata": { "namespace": "ns", "name": app }, "spec": spec }),
        )
    }

    /// A volume with this spec, and a claim of the same name that is bound to it.
    pub(super) fn with_volume(self, name: &str, spec: Value) -> Self {
        self.with::<Volume>(json!({ "metadata": { "name": name }, "spec": spec }))
            .with::<Claim>(json!({ "metadata": { "namespace": "ns", "name": name }, "spec": { "volumeName": name } }))
    }

    pub(super) fn with_labels(self, index: usize, labels: &[(&str, &str)]) -> Self {
        self.with_node(index, |node| {
            node.labels.extend(
                labels
                    .iter()
                    .map(|(key, value)| (key.to_string(), value.to_string())),
            )
        })
    }

    pub(super) fn with_taint(self, index: usize, key: &str) -> Self {
        let taint = serde_json::from_value(json!({ "key": key, "effect": "NoSchedule" })).unwrap();
        self.with_node(index, |node| node.taints.push(taint))
    }

    pub(super) fn with_daemon(self, name: &str, nodes: &[usize]) -> Self {
        self.with_pods(
            name,
            nodes,
            &json!({ "metadata": { "ownerReferences": owned_by("DaemonSet", name) } }),
        )
    }

    fn with_pods(self, app: &str, nodes: &[usize], extra: &Value) -> Self {
        let extra = merged(json!({ "metadata": { "labels": { "app": app } } }), extra);
        let pods = nodes
            .iter()
            .enumerate()
            .map(|(index, node)| pod(&format!("{app}-{index}"), &format!("n{node}"), &extra));
        pods.fold(self, Self::with::<Pod>)
    }

    /// With the status that the controller would give it.
    pub(super) fn with_pdb(self, app: &str, spec: Value) -> Self {
        let pods = || {
            self.cluster
                .pods()
                .filter(|pod| pod.labels.get("app").is_some_and(|label| label == app))
        };
        let expected = pods().count() as u32;
        let healthy = pods().filter(|pod| pod.is_serving()).count() as u32;
        let share = |field: &str| {
            serde_json::from_value::<Share>(spec[field].clone())
                .ok()
                .map(|share| share.of(expected))
        };
        let needed = share("minAvailable")
            .unwrap_or_else(|| expected.saturating_sub(share("maxUnavailable").unwrap()));
        let status = json!({
            "expectedPods": expected, "currentHealthy": healthy, "desiredHealthy": needed,
            "disruptionsAllowed": healthy.saturating_sub(needed),
        });
        let spec = merged(
            json!({ "selector": { "matchLabels": { "app": app } } }),
            &spec,
        );
        self.with::<Pdb>(json!({ "metadata": { "namespace": "ns", "name": app }, "spec": spec, "status": status }))
    }

    pub(super) fn forecast(&self, spec: RollSpec) -> Forecast {
        let assumptions = Assumptions {
            action: Duration::from_secs(10),
            ..Assumptions::default()
        };
        forecast(
            &self.cluster,
            Operation::Roll(Box::new(spec)),
            &PodPolicy::default(),
            &assumptions,
            start(),
        )
    }
}

fn workload(name: &str, nodes: &[usize]) -> Value {
    json!({ "metadata": { "namespace": "ns", "name": name, "uid": name }, "spec": { "replicas": nodes.len() } })
}

pub(super) fn roll(name: &str, max_unavailable: &str) -> RollSpec {
    let roll = RollRef {
        namespace: "kube-system".into(),
        name: name.into(),
    };
    RollSpec {
        max_unavailable: max_unavailable.parse().ok(),
        ..RollSpec::new(roll, Selection::All)
    }
}

pub(super) fn expecting(expect: Expect) -> Action {
    Action::Run {
        expect: Some(expect),
    }
}

pub(super) fn command_and_reboot() -> Action {
    Action::Reboot {
        pod: Reboot {
            image: None,
            command: String::new(),
        },
        after_command: true,
        if_required: false,
    }
}

pub(super) fn drain(seconds: u64) -> Operation {
    Operation::Drain {
        nodes: vec!["n0".into()],
        timeout: Some(Duration::from_secs(seconds)),
    }
}

/// With the first node cordoned, as a drain finds it.
pub(super) fn cordoned(zones: &str) -> World {
    World::new(zones).with_node(0, |node| node.cordoned = true)
}

/// The kinds of a node's blockers, as JSON has them.
pub(super) fn kinds(blockers: &[Blocker]) -> Vec<String> {
    blockers
        .iter()
        .map(|blocker| json!(blocker)["kind"].as_str().unwrap().to_owned())
        .collect()
}

pub(super) const TICK: Duration = Duration::from_millis(250);

pub(super) fn tick(model: &mut Model) {
    let next = after(model.now, TICK);
    while model.now < next {
        model.advance(next);
    }
    model.events.clear();
}

/// The cluster's state keeps its pods in no order, and a seed must give the same run each time.
pub(super) fn sorted_pods(cluster: &ClusterState) -> Vec<std::sync::Arc<Pod>> {
    let mut pods = Vec::from_iter(cluster.pods().cloned());
    pods.sort_by(|a, b| a.key.cmp(&b.key));
    pods
}
