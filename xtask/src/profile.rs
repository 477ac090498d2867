//! The fleets that the benchmarks roll.

use std::time::Duration;

use careen_sandbox::{App, Delays};
use clap::ValueEnum;
use serde_json::{Value, json};

pub(crate) const NAMESPACE: &str = "bench";

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Profile {
    Standard,
    /// Pods take 10 s to start
    Slow,
    /// Mostly StatefulSets
    Stateful,
    /// The standard apps on nodes that are 85% full
    Full,
    /// Apps in the shape of common add-ons and services, on 3 nodes, one at a time
    Common3,
    /// The same on 6 nodes, two at a time
    Common6,
}

/// Apps of one shape.
#[derive(Clone, Copy)]
pub(crate) struct Group {
    pub(crate) prefix: &'static str,
    count: u32,
    pub(crate) replicas: u32,
    pub(crate) kind: Kind,
    /// Its PodDisruptionBudget lets it lose one pod.
    pub(crate) has_pdb: bool,
    has_service: bool,
    /// No two of its pods may share a node.
    is_anti_affine: bool,
    is_critical: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    RollingUpdate,
    Recreate,
    StatefulSet,
    StatefulSetWithVolumes,
}

impl Profile {
    pub(crate) fn is_common(self) -> bool {
        matches!(self, Self::Common3 | Self::Common6)
    }

    pub(crate) fn nodes(self) -> usize {
        match self {
            Self::Common3 => 3,
            Self::Common6 => 6,
            _ => 24,
        }
    }

    pub(crate) fn nodes_at_a_time(self) -> usize {
        match self {
            Self::Common3 => 1,
            Self::Common6 => 2,
            _ => 4,
        }
    }

    pub(crate) fn cpus_of_a_node(self) -> u32 {
        if self.is_common() || self == Self::Full {
            4
        } else {
            16
        }
    }

    fn cpu_of_a_pod(self) -> &'static str {
        match self {
            Self::Common3 | Self::Common6 => "100m",
            // A node then holds 13 pods, and has 11.
            Self::Full => "307m",
            _ => "250m",
        }
    }

    pub(crate) fn delays(self) -> Delays {
        Delays {
            pod_start: Duration::from_secs(if self == Self::Slow { 10 } else { 2 }),
            pod_stop: Duration::from_secs(1),
            attach: Duration::from_secs(1),
            detach: Duration::from_millis(1500),
        }
    }

    pub(crate) fn groups(self) -> Vec<Group> {
        let database = |count| {
            Group::new("db", count, 3)
                .of_kind(Kind::StatefulSetWithVolumes)
                .with_pdb()
        };
        match self {
            Self::Stateful => vec![Group::new("web", 2, 12).with_pdb(), database(24)],
            Self::Standard | Self::Slow | Self::Full => vec![
                Group::new("web", 4, 24).with_pdb(),
                Group::new("api", 12, 6).with_pdb(),
                Group::new("single", 12, 1),
                Group::new("worker", 4, 12),
                database(4),
            ],
            Self::Common3 | Self::Common6 => vec![
                Group::new("single", 21, 1).with_service(),
                Group::new("client", 1, 1),
                Group::new("recreate", 1, 1)
                    .of_kind(Kind::Recreate)
                    .with_service(),
                Group::new("controller", 1, 1)
                    .of_kind(Kind::StatefulSet)
                    .with_service(),
                Group::new("proxy", 1, 3).with_service().anti_affine(),
                Group::new("server", 2, 2).with_service().anti_affine(),
                Group::new("cache", 1, 3)
                    .of_kind(Kind::StatefulSet)
                    .with_service()
                    .anti_affine(),
                Group::new("adapter", 1, 2).with_service().with_pdb(),
                Group::new("metrics", 1, 2)
                    .with_service()
                    .with_pdb()
                    .anti_affine()
                    .critical(),
            ],
        }
    }

    /// All its apps, and a DaemonSet.
    pub(crate) fn manifests(self, namespace: &str) -> Vec<Value> {
        let mut apps = Vec::new();
        let mut manifests = Vec::new();
        for group in self.groups() {
            for index in 1..=group.count {
                let name = format!("{}-{index}", group.prefix);
                apps.push(group.app(&name));
                if group.has_service {
                    manifests.push(service(namespace, &name));
                }
            }
        }
        // It comes first, so that it finds room on every node.
        apps.insert(0, App::daemon_set("agent"));
        for app in apps {
            let cpu = "/spec/template/spec/containers/0/resources/requests/cpu";
            manifests.extend(
                app.with(cpu, json!(self.cpu_of_a_pod()))
                    .manifests(namespace),
            );
        }
        manifests
    }
}

impl Group {
    fn new(prefix: &'static str, count: u32, replicas: u32) -> Self {
        Self {
            prefix,
            count,
            replicas,
            kind: Kind::RollingUpdate,
            has_pdb: false,
            has_service: false,
            is_anti_affine: false,
            is_critical: false,
        }
    }

    fn of_kind(self, kind: Kind) -> Self {
        Self { kind, ..self }
    }

    fn with_pdb(self) -> Self {
        Self {
            has_pdb: true,
            ..self
        }
    }

    fn with_service(self) -> Self {
        Self {
            has_service: true,
            ..self
        }
    }

    fn anti_affine(self) -> Self {
        Self {
            is_anti_affine: true,
            ..self
        }
    }

    fn critical(self) -> Self {
        Self {
            is_critical: true,
            ..self
        }
    }

    fn app(&self, name: &str) -> App {
        let mut app = match self.kind {
            Kind::RollingUpdate => App::deployment(name, self.replicas),
            Kind::Recreate => {
                App::deployment(name, self.replicas).with("/spec/strategy/type", json!("Recreate"))
            }
            Kind::StatefulSet => App::stateful_set(name, self.replicas),
            Kind::StatefulSetWithVolumes => App::stateful_set(name, self.replicas).with_volumes(),
        };
        if self.has_pdb {
            app = app.with_budget(json!({ "maxUnavailable": 1 }));
        }
        if self.is_anti_affine {
            let term = json!({
                "labelSelector": { "matchLabels": { "app": name } },
                "topologyKey": "kubernetes.io/hostname",
            });
            let required = json!({ "requiredDuringSchedulingIgnoredDuringExecution": [term] });
            app = app.with_pod_spec("affinity", json!({ "podAntiAffinity": required }));
        }
        if self.is_critical {
            app = app.with_pod_spec("priorityClassName", json!("system-cluster-critical"));
        }
        app
    }
}

fn service(namespace: &str, app: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": { "namespace": namespace, "name": app },
        "spec": { "selector": { "app": app }, "ports": [{ "port": 80 }] },
    })
}
