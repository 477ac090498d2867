//! A snapshot's objects, as ones that a sandbox takes and that its controllers leave as they are. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use careen_plan::{App, Key, Pod, Startups, between};
use careen_sandbox::{DRIVER, START_ANNOTATION};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::snapshot::Snapshot;

const REVISION: &str = "deployment.kubernetes.io/revision";
const STAND_IN: &str = "rehearsal.careen.dev/stands-in-for";

pub(crate) struct Likeness {
    /// Each object comes in a later one than its owner.
    pub(super) waves: Vec<Vec<Value>>,
    /// How many volumes the controllers will attach.
    pub(super) attachments: usize,
    /// The app that each stand-in stands for. A Job is none.
    pub(crate) stand_ins: BTreeMap<App, Option<App>>,
}

fn elements(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Those fields of `from` that are there, and `more`.
fn pick(from: &Value, names: &str, more: Value) -> Value {
    let picked = names
        .split_whitespace()
        .map(|name| (name.to_owned(), from[name].clone()));
    let more = more.as_object().cloned().unwrap_or_default();
    Value::from_iter(picked.chain(more).filter(|(_, value)| !value.is_null()))
}

fn all_and(map: &Value, more: Value) -> Value {
    Value::from_iter(
        [map, &more]
            .into_iter()
            .filter_map(Value::as_object)
            .flatten()
            .map(|(key, value)| (key.clone(), value.clone())),
    )
}

fn rebuilt(object: &Value, metadata: Value, more: Value) -> Value {
    let metadata = pick(
        &object["metadata"],
        "name namespace uid labels annotations",
        metadata,
    );
    pick(
        object,
        "apiVersion kind",
        all_and(&more, json!({ "metadata": metadata })),
    )
}

fn controller_of(object: &Value) -> &Value {
    elements(&object["metadata"]["ownerReferences"])
        .find(|owner| owner["controller"] == true)
        .unwrap_or(&Value::Null)
}

fn holds(object: &Value, condition: &str) -> bool {
    elements(&object["status"]["conditions"])
        .any(|it| it["type"] == condition && it["status"] == "True")
}

struct Source<'a> {
    objects: &'a BTreeMap<String, Value>,
    startups: Startups,
    priority_classes: BTreeSet<&'a str>,
    speed: f64,
    now: Timestamp,
    /// When the snapshot was taken.
    then: Timestamp,
}

impl Likeness {
    pub(crate) fn of(snapshot: &Snapshot, speed: f64, now: Timestamp) -> Self {
        let (none, fleet) = (BTreeMap::new(), &snapshot.fleet);
        let objects = snapshot.objects.as_ref().unwrap_or(&none);
        let all = |kind: &'static str| {
            objects.values().filter(move |it| {
                it["kind"] == kind && it["metadata"]["deletionTimestamp"].is_null()
            })
        };
        let priority_classes = all("PriorityClass")
            .map(|class| text(&class["metadata"]["name"]))
            .collect();
        let source = Source {
            objects,
            startups: Startups::of(fleet),
            priority_classes,
            speed,
            now,
            then: snapshot.taken.unwrap_or(now),
        };
        let is_at_work = |pod: &&Value| {
            !matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed")
                && pod["metadata"]["labels"][careen_plan::DETACHED_LABEL].is_null()
        };
        let pods = Vec::from_iter(all("Pod").filter(is_at_work));
        let sets = Vec::from_iter(all("ReplicaSet").filter(|set| set["spec"]["replicas"] != 0));
        let mut orphans = BTreeMap::<_, Vec<_>>::new();
        for pod in pods
            .iter()
            .copied()
            .filter(|pod| source.needs_stand_in(pod))
        {
            orphans.entry(StandIn::of(pod).uid).or_default().push(pod);
        }
        let current = BTreeMap::from_iter(
            sets.iter()
                .map(|set| ((text(&controller_of(set)["uid"]), revision_of(set)), *set)),
        );

        let claims = BTreeMap::from_iter(
            all("PersistentVolumeClaim").map(|claim| (text(&claim["spec"]["volumeName"]), claim)),
        );
        let attached = BTreeSet::from_iter(
            all("VolumeAttachment").map(|it| text(&it["spec"]["source"]["persistentVolumeName"])),
        );
        let placed = pods
            .iter()
            .filter(|pod| pod["spec"]["nodeName"].is_string());
        let mounted = BTreeSet::from_iter(placed.flat_map(|pod| {
            elements(&pod["spec"]["volumes"]).map(|it| {
                (
                    text(&pod["metadata"]["namespace"]),
                    text(&it["persistentVolumeClaim"]["claimName"]),
                )
            })
        }));
        let is_mounted = |claim: &&Value| {
            mounted.contains(&(
                text(&claim["metadata"]["namespace"]),
                text(&claim["metadata"]["name"]),
            ))
        };
        let volumes = Vec::from_iter(all("PersistentVolume").filter_map(|volume| {
            let name = text(&volume["metadata"]["name"]);
            Some((volume, *claims.get(name)?, attached.contains(name)))
        }));

        let namespaces = BTreeSet::from_iter(
            objects
                .values()
                .filter_map(|it| it["metadata"]["namespace"].as_str()),
        );
        let namespaces = namespaces.into_iter().map(
            |name| json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": name } }),
        );
        let with_spec = |kind, spec: fn(&Value) -> Value| {
            all(kind).map(move |it| rebuilt(it, json!({}), json!({ "spec": spec(&it["spec"]) })))
        };
        let foundations = namespaces
            .chain(all("PriorityClass").map(|class| {
                rebuilt(
                    class,
                    json!({}),
                    pick(class, "value preemptionPolicy", json!({})),
                )
            }))
            .chain(all("Node").map(|node| source.node(node)))
            .chain(
                volumes
                    .iter()
                    .map(|(volume, claim, attaches)| likeness_of_volume(volume, claim, *attaches)),
            );
        let apps = all("Deployment")
            .map(|it| {
                source.workload(
                    it,
                    current
                        .get(&(text(&it["metadata"]["uid"]), revision_of(it)))
                        .unwrap_or(&it),
                )
            })
            .chain(
                all("StatefulSet")
                    .chain(all("DaemonSet"))
                    .map(|it| source.workload(it, it)),
            )
            .chain(orphans.values().map(|pods| source.stand_in(pods)))
            .chain(with_spec("PersistentVolumeClaim", |spec| {
                pick(
                    spec,
                    "accessModes resources volumeName",
                    json!({ "storageClassName": "" }),
                )
            }));
        // Quotas come last, or they would keep out the pods that they are to count.
        let rules = with_spec("Service", likeness_of_service)
            .chain(with_spec("NetworkPolicy", likeness_of_policy))
            .chain(
                ["PodDisruptionBudget", "ResourceQuota", "LimitRange"]
                    .into_iter()
                    .flat_map(|kind| with_spec(kind, Value::clone)),
            );
        let waves = vec![
            foundations.collect(),
            apps.collect(),
            sets.iter().map(|set| source.workload(set, set)).collect(),
            pods.iter().map(|pod| source.pod(pod)).collect(),
            rules.collect(),
        ];
        Self {
            waves,
            stand_ins: orphans
                .values()
                .map(|pods| StandIn::apps(pods[0]))
                .collect(),
            attachments: volumes
                .iter()
                .filter(|(_, claim, attaches)| *attaches && is_mounted(claim))
                .count(),
        }
    }
}

fn revision_of(workload: &Value) -> &str {
    text(&workload["metadata"]["annotations"][REVISION])
}

fn likeness_of_volume(volume: &Value, claim: &Value, attaches: bool) -> Value {
    let spec = &volume["spec"];
    let source = if attaches {
        json!({ "csi": { "driver": DRIVER, "volumeHandle": volume["metadata"]["uid"] } })
    } else if spec["local"].is_object() || spec["hostPath"].is_object() {
        json!({ "hostPath": { "path": "/rehearsal" } })
    } else {
        json!({ "nfs": { "server": "rehearsal.invalid", "path": "/" } })
    };
    let binding = json!({
        "claimRef": pick(&claim["metadata"], "namespace name", json!({})),
        "capacity": { "storage": claim["spec"]["resources"]["requests"]["storage"] },
    });
    rebuilt(
        volume,
        json!({}),
        json!({ "spec": pick(spec, "accessModes nodeAffinity", all_and(&source, binding)) }),
    )
}

/// Either traffic policy has the same effect on a roll, and only the internal one fits a Service with no address.
fn likeness_of_service(spec: &Value) -> Value {
    let is_local =
        spec["externalTrafficPolicy"] == "Local" || spec["internalTrafficPolicy"] == "Local";
    pick(
        spec,
        "selector",
        json!({ "clusterIP": "None", "internalTrafficPolicy": is_local.then_some("Local") }),
    )
}

/// Only its selectors matter here. A peer that was a range of addresses has none.
fn likeness_of_policy(spec: &Value) -> Value {
    let rules = [("ingress", "from"), ("egress", "to")]
        .into_iter()
        .flat_map(|(rules, peers)| elements(&spec[rules]).map(move |rule| &rule[peers]));
    let peers = Vec::from_iter(rules.flat_map(elements).filter(|peer| **peer != json!({})));
    pick(
        spec,
        "podSelector",
        json!({ "ingress": [{ "from": peers }] }),
    )
}

impl Source<'_> {
    fn node(&self, node: &Value) -> Value {
        let (now, room) = (format!("{:.0}", self.now), &node["status"]["allocatable"]);
        let ready = json!({ "type": "Ready", "status": if holds(node, "Ready") { "True" } else { "Unknown" }, "lastHeartbeatTime": now });
        let attaches = json!({ "volumes.kubernetes.io/controller-managed-attach-detach": "true" });
        rebuilt(
            node,
            json!({ "annotations": all_and(&node["metadata"]["annotations"], attaches) }),
            json!({
                "spec": pick(&node["spec"], "unschedulable taints", json!({})),
                "status": pick(&node["status"], "allocatable nodeInfo", json!({ "capacity": room, "conditions": [ready] })),
            }),
        )
    }

    /// Its controller is a Job, or an operator, or something else that the sandbox will not have.
    fn needs_stand_in(&self, pod: &Value) -> bool {
        let owner = controller_of(pod);
        self.lacks_controller(pod) && owner["kind"] != "DaemonSet"
    }

    fn lacks_controller(&self, pod: &Value) -> bool {
        let owner = controller_of(pod);
        !owner.is_null()
            && owner["kind"] != "Node"
            && !self.objects.contains_key(text(&owner["uid"]))
    }

    fn is_stuck(&self, pod: &Value) -> bool {
        let statuses = elements(&pod["status"]["initContainerStatuses"])
            .chain(elements(&pod["status"]["containerStatuses"]));
        let mut reasons = statuses.map(|status| text(&status["state"]["waiting"]["reason"]));
        let created = text(&pod["metadata"]["creationTimestamp"])
            .parse::<Timestamp>()
            .unwrap_or_default();
        reasons.any(|reason| !matches!(reason, "" | "ContainerCreating" | "PodInitializing"))
            || between(created, self.then) > Pod::LONGEST_START
    }

    /// `like` is the controller whose pods tell how long a start takes.
    fn workload(&self, workload: &Value, like: &Value) -> Value {
        let spec = &workload["spec"];
        let claims = Vec::from_iter(
            elements(&spec["volumeClaimTemplates"]).map(|claim| &claim["metadata"]["name"]),
        );
        // With their images gone, only this tells the templates of two revisions apart.
        let marks = json!({ START_ANNOTATION: self.startup_of(&like["metadata"]["uid"]), "rehearsal.careen.dev/revision": revision_of(workload) });
        let claim = json!({ "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Gi" } } });
        let mut more = json!({
            "template": self.template(&spec["template"], marks, &claims),
            "minReadySeconds": spec["minReadySeconds"].as_f64().map(|seconds| (seconds / self.speed).round() as u32),
        });
        if matches!(text(&workload["kind"]), "StatefulSet" | "DaemonSet") {
            // The pods are of a revision that the sandbox has never seen.
            more["updateStrategy"] = json!({ "type": "OnDelete" });
        }
        if workload["kind"] == "StatefulSet" {
            more["volumeClaimTemplates"] = claims
                .iter()
                .map(|name| json!({ "metadata": { "name": name }, "spec": claim }))
                .collect();
        }
        let owner = Some(controller_of(workload))
            .filter(|owner| self.objects.contains_key(text(&owner["uid"])));
        let spec = pick(
            spec,
            "replicas selector strategy paused podManagementPolicy ordinals",
            more,
        );
        rebuilt(
            workload,
            json!({ "ownerReferences": owner.map(|owner| [owner]) }),
            json!({ "spec": spec }),
        )
    }

    fn stand_in(&self, pods: &[&Value]) -> Value {
        let (first, owner) = (pods[0], controller_of(pods[0]));
        let StandIn { name, uid } = StandIn::of(first);
        let mark = json!({ STAND_IN: uid });
        let metadata = pick(
            &first["metadata"],
            "annotations",
            json!({ "labels": all_and(&first["metadata"]["labels"], mark.clone()) }),
        );
        let like_first = json!({ "metadata": metadata, "spec": all_and(&without_merged_keys(&first["spec"]), json!({ "nodeName": null })) });
        let template = self.template(
            &like_first,
            json!({ START_ANNOTATION: self.startup_of(&owner["uid"]) }),
            &[],
        );
        json!({
            "apiVersion": "apps/v1",
            "kind": "ReplicaSet",
            "metadata": { "namespace": first["metadata"]["namespace"], "name": name, "uid": uid },
            "spec": { "replicas": pods.len(), "selector": { "matchLabels": mark }, "template": template },
        })
    }

    fn pod(&self, pod: &Value) -> Value {
        let (is_ready, is_placed, owner) = (
            holds(pod, "Ready"),
            pod["spec"]["nodeName"].is_string(),
            controller_of(pod),
        );
        let start = if is_placed && !is_ready && self.is_stuck(pod) {
            "never".into()
        } else {
            self.startup_of(&owner["uid"])
        };
        let like_pod =
            json!({ "metadata": pod["metadata"], "spec": without_merged_keys(&pod["spec"]) });
        let template = self.template(&like_pod, json!({ START_ANNOTATION: start }), &[]);
        let (labels, StandIn { name, uid }) = (&pod["metadata"]["labels"], StandIn::of(pod));
        let family = match self.needs_stand_in(pod) {
            true => json!({
                "labels": all_and(labels, json!({ STAND_IN: uid })),
                "ownerReferences": [all_and(owner, json!({ "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": uid }))],
            }),
            // Its DaemonSet is not in the input. The pod stays on its node all the same.
            false if self.lacks_controller(pod) => {
                json!({ "labels": all_and(labels, json!({ "cluster.x-k8s.io/drain": "skip" })) })
            }
            false if owner.is_null() => json!({}),
            false => json!({ "ownerReferences": [owner] }),
        };
        // Long enough ago for any minReadySeconds.
        let since = format!("{:.0}", self.now - SignedDuration::from_hours(24));
        let condition = |kind, holds| json!({ "type": kind, "status": if holds { "True" } else { "False" }, "lastTransitionTime": since });
        let status = match is_placed {
            true => {
                json!({ "phase": "Running", "startTime": since, "conditions": [condition("PodScheduled", true), condition("Ready", is_ready)] })
            }
            false => json!({}),
        };
        rebuilt(
            pod,
            all_and(&template["metadata"], family),
            json!({ "spec": template["spec"], "status": status }),
        )
    }

    fn startup_of(&self, controller: &Value) -> String {
        format!(
            "{:.3}",
            self.startups.of_controller(text(controller)).as_secs_f64() / self.speed
        )
    }

    /// `claims` are those that a StatefulSet adds.
    fn template(&self, template: &Value, marks: Value, claims: &[&Value]) -> Value {
        let (spec, mut marks) = (
            &template["spec"],
            all_and(&template["metadata"]["annotations"], marks),
        );
        let is_known = |volume: &&Value| {
            volume["emptyDir"].is_object() || volume["persistentVolumeClaim"].is_object()
        };
        let (volumes, others): (Vec<_>, Vec<_>) = elements(&spec["volumes"]).partition(is_known);
        // A disk that the pod names itself keeps it from being surged, and this has the same effect.
        if others
            .iter()
            .filter_map(|volume| volume.as_object())
            .flatten()
            .any(|(field, _)| field != "name" && field != "ephemeral")
        {
            marks["careen.dev/surge"] = "false".into();
        }
        // A simulated pod never completes, so a roll must not wait for that.
        if let (Some("Never" | "OnFailure"), Some(marks)) =
            (spec["restartPolicy"].as_str(), marks.as_object_mut())
        {
            marks.remove("karpenter.sh/do-not-disrupt");
            marks.remove("cluster-autoscaler.kubernetes.io/safe-to-evict");
        }
        // A volume that no container mounts is not attached.
        let names = BTreeSet::from_iter(
            volumes
                .iter()
                .map(|volume| &volume["name"])
                .chain(claims.iter().copied())
                .map(text),
        );
        let mounts = Vec::from_iter(
            names
                .iter()
                .map(|name| json!({ "name": name, "mountPath": format!("/{name}") })),
        );
        let containers = |field: &str| {
            Vec::from_iter(
                elements(&spec[field])
                    .map(|it| all_and(it, json!({ "image": "none", "volumeMounts": mounts }))),
            )
        };
        let class = spec["priorityClassName"]
            .as_str()
            .filter(|name| self.priority_classes.contains(name) || name.starts_with("system-"));
        let more = json!({ "containers": containers("containers"), "initContainers": containers("initContainers"), "volumes": volumes, "priorityClassName": class });
        json!({
            "metadata": pick(&template["metadata"], "labels", json!({ "annotations": marks })),
            "spec": pick(spec, "nodeName nodeSelector affinity tolerations topologySpreadConstraints terminationGracePeriodSeconds resources", more),
        })
    }
}

/// The ReplicaSet that keeps a pod running in place of its controller.
struct StandIn {
    name: String,
    uid: String,
}

impl StandIn {
    /// A pod with a claim has one to itself, so that its replacement gets that claim.
    fn of(pod: &Value) -> Self {
        let has_claim = elements(&pod["spec"]["volumes"])
            .any(|volume| volume["persistentVolumeClaim"].is_object());
        let (owner, kind) = (
            controller_of(pod),
            text(&controller_of(pod)["kind"]).to_lowercase(),
        );
        let namesake = if has_claim { &pod["metadata"] } else { owner };
        Self {
            name: format!("{kind}-{}", text(&namesake["name"])),
            uid: format!("for-{}", text(&namesake["uid"])),
        }
    }

    fn apps(pod: &Value) -> (App, Option<App>) {
        let app = |kind: &str, name: &str| App {
            kind: kind.into(),
            key: Key::new(text(&pod["metadata"]["namespace"]), name),
        };
        let owner = Some(controller_of(pod)).filter(|owner| owner["kind"] != "Job");
        (
            app("ReplicaSet", &Self::of(pod).name),
            owner.map(|owner| app(text(&owner["kind"]), text(&owner["name"]))),
        )
    }
}

/// The server has merged these into a pod's selectors, and refuses to do that twice.
fn without_merged_keys(value: &Value) -> Value {
    match value {
        Value::Array(elements) => elements.iter().map(without_merged_keys).collect(),
        Value::Object(fields) => {
            let others = fields.iter().filter(|(name, _)| {
                !matches!(name.as_str(), "matchLabelKeys" | "mismatchLabelKeys")
            });
            others
                .map(|(name, value)| (name.clone(), without_merged_keys(value)))
                .collect()
        }
        other => other.clone(),
    }
}
