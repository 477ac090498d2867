//! Small fleets from a seed. Of three seeds in a row, one blocks, one has downtime and one has neither.

use careen_kube::Client;
use careen_sandbox::{App, NodeSpec};
use fastrand::Rng;
use serde_json::{Value, json};

/// What confines an app to the fleet's first node, with the name of that rule in a plan.
const PINS: [(Pin, &str); 7] = [
    (Pin::Requests, "requests"),
    (Pin::Taint, "taint"),
    (Pin::NodeSelector, "nodeSelector"),
    (Pin::NodeAffinity, "nodeSelector"),
    (Pin::AntiAffinity, "antiAffinity"),
    (Pin::Volume, "volumeTopology"),
    (Pin::Spread, "spread"),
];

#[derive(Clone, Copy, PartialEq)]
enum Pin {
    Requests,
    Taint,
    NodeSelector,
    NodeAffinity,
    AntiAffinity,
    Volume,
    /// The first node is alone in its zone, and the app must have a pod in each.
    Spread,
}

pub(crate) struct RandomFleet {
    pub(crate) nodes: Vec<Value>,
    pub(crate) objects: Vec<Value>,
    pub(crate) max_unavailable: usize,
    /// The rule by which some replacement will find no room.
    pub(crate) no_room: Option<&'static str>,
}

impl RandomFleet {
    pub(crate) async fn create(&self, client: &Client, pool: &str) -> anyhow::Result<()> {
        careen_sandbox::create_namespace(client, pool).await?;
        let objects = self.objects.iter().cloned();
        let (daemons, others) = objects.partition(|object| object["kind"] == "DaemonSet");
        for objects in [self.nodes.clone(), daemons, others] {
            careen_sandbox::apply(client, objects).await?;
            careen_sandbox::wait_until_ready(client, pool).await?;
        }
        Ok(())
    }
}

pub(crate) fn generate(seed: u64, pool: &str) -> RandomFleet {
    let mut rng = Rng::with_seed(seed);
    let blocks = seed.is_multiple_of(3);
    let goes_down = seed % 3 == 1;
    let (pin, rule) = PINS[(seed / 3 + seed % 3 * 3) as usize % PINS.len()];
    let pin = (blocks || goes_down || pin == Pin::Spread).then_some(pin);

    let nodes = (0..rng.usize(4..=6)).map(|index| {
        let mut node = NodeSpec::new(
            pool,
            format!("{pool}-n{index}"),
            if index == 0 {
                "a"
            } else {
                ["b", "c"][index % 2]
            },
        );
        node.labels.insert("first".into(), (index == 0).to_string());
        node.cpus = if index == 0 { 64 } else { 16 };
        let mut manifest = node.manifest();
        if index > 0 && pin == Some(Pin::Taint) {
            manifest["spec"]["taints"] = json!([{ "key": "reserved", "effect": "NoSchedule" }]);
        }
        manifest
    });
    let nodes = nodes.collect();

    let mut apps: Vec<_> = (0..rng.usize(2..=4))
        .map(|index| ordinary_app(&mut rng, &format!("app{index}")))
        .collect();
    apps.push(App::daemon_set("agent").with_pod_spec("nodeSelector", json!({ "first": "false" })));
    if blocks && (pin == Some(Pin::Spread) || rng.bool()) {
        apps.push(
            blocking_app(&mut rng).with_pod_spec("nodeSelector", json!({ "first": "false" })),
        );
    }
    if goes_down && (pin == Some(Pin::Spread) || rng.bool()) {
        apps.push(App::stateful_set("lone", 1));
    }
    let tolerant = |app: App| {
        app.with_pod_spec(
            "tolerations",
            json!([{ "key": "reserved", "operator": "Exists" }]),
        )
    };
    let mut objects: Vec<_> = apps
        .into_iter()
        .flat_map(|app| tolerant(app).manifests(pool))
        .collect();
    objects.extend(
        pin.into_iter()
            .flat_map(|pin| pinned_app(pin, blocks, pool)),
    );
    RandomFleet {
        nodes,
        objects,
        max_unavailable: rng.usize(1..=2),
        no_room: pin.map(|_| rule),
    }
}

fn ordinary_app(rng: &mut Rng, name: &str) -> App {
    let app = match rng.u8(..5) {
        0 => App::deployment(name, 1),
        1 => App::deployment(name, 1).with_budget(json!({ "minAvailable": 1 })),
        2 => App::deployment(name, rng.u32(3..=8)).with_budget(json!({ "maxUnavailable": 1 })),
        3 => App::deployment(name, rng.u32(2..=6)),
        _ => App::stateful_set(name, 3)
            .with_volumes()
            .with_budget(json!({ "maxUnavailable": 1 })),
    };
    app.with_pod_annotation(careen_sandbox::START_ANNOTATION, &rng.u8(1..=3).to_string())
}

fn blocking_app(rng: &mut Rng) -> App {
    match rng.u8(..4) {
        0 => App::deployment("stuck", 1).with_budget(json!({ "maxUnavailable": 0 })),
        1 => App::stateful_set("stuck", 1).with_budget(json!({ "minAvailable": 1 })),
        2 => App::deployment("stuck", 1)
            .with_pod_spec("volumes", json!([{ "name": "cache", "emptyDir": {} }])),
        _ => App::deployment("stuck", 1).with_pod_annotation("karpenter.sh/do-not-disrupt", "true"),
    }
}

/// With no room, a pod that may be surged blocks its node, and any other is down until the node is back.
fn pinned_app(pin: Pin, may_surge: bool, pool: &str) -> Vec<Value> {
    let app = App::deployment("pinned", 1)
        .with_pod_annotation("careen.dev/surge", &may_surge.to_string());
    let on_first = json!({ "nodeSelectorTerms": [{ "matchExpressions": [{ "key": "first", "operator": "In", "values": ["true"] }] }] });
    let required = |kind: &str, rule: Value| json!({ kind: { "requiredDuringSchedulingIgnoredDuringExecution": rule } });
    let pods_of = |app: &str| json!({ "matchLabels": { "app": app } });
    let app = match pin {
        Pin::Requests => app.with_pod_spec("containers/0/resources/requests/cpu", json!("20")),
        Pin::Taint => app,
        Pin::NodeSelector => app.with_pod_spec("nodeSelector", json!({ "first": "true" })),
        Pin::NodeAffinity => {
            app.with_pod_spec("affinity", required("nodeAffinity", on_first.clone()))
        }
        Pin::AntiAffinity => {
            let term = json!([{ "labelSelector": pods_of("agent"), "topologyKey": "kubernetes.io/hostname" }]);
            app.with_pod_spec("affinity", required("podAntiAffinity", term))
        }
        Pin::Volume => app.with_volumes(),
        Pin::Spread => App::stateful_set("pinned", 3).with_pod_spec(
            "topologySpreadConstraints",
            json!([{
                "maxSkew": 1,
                "topologyKey": "topology.kubernetes.io/zone",
                "whenUnsatisfiable": "DoNotSchedule",
                "labelSelector": pods_of("pinned"),
            }]),
        ),
    };
    let mut objects = app.manifests(pool);
    for object in objects
        .iter_mut()
        .filter(|object| object["spec"]["accessModes"].is_array())
    {
        object["spec"]["accessModes"] = json!(["ReadWriteMany"]);
        if object["kind"] == "PersistentVolume" {
            object["spec"]["nodeAffinity"] = json!({ "required": on_first });
        }
    }
    objects
}
