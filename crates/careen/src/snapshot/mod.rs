//! Reads a cluster from `careen snapshot`, or from the output of `kubectl get -o json` or `-o yaml`.

mod essentials;
mod taking;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use careen_plan::{
    Attachment, BatchJob, Budget, Claim, Fleet, Kind, Lease, NetworkPolicy, Node, Pod, Service,
    Volume, Webhooks, Workload,
};
use serde::Serialize;
use serde_json::Value;

pub(crate) use self::taking::take;

/// The first item of a file from `careen snapshot`.
const HEADER: (&str, &str) = ("careen.dev/v1alpha1", "Snapshot");
const FORMAT_VERSION: u64 = 1;
/// About what kubectl prints for the largest cluster that Kubernetes supports.
const LARGEST: u64 = 2 << 30;

/// Kinds that a plan reads, and what it cannot do without them.
const OPTIONAL: [(&[&str], &str); 11] = [
    (&["PodDisruptionBudget"], "budgets were not checked"),
    (&["Deployment"], "no pod can be planned as surged"),
    (
        &["ReplicaSet"],
        "pods cannot be traced to their Deployment, so none is planned as surged",
    ),
    (
        &["StatefulSet"],
        "StatefulSets without a budget are not paced",
    ),
    (
        &["Job"],
        "Jobs that an eviction would fail were not looked for",
    ),
    (
        &["PersistentVolumeClaim"],
        "pods with a claim are not planned as surged, and their volumes are ignored",
    ),
    (
        &["PersistentVolume"],
        "volume topology and local volumes were not checked",
    ),
    (
        &["VolumeAttachment"],
        "the wait for volumes to detach is not counted",
    ),
    (
        &["Service"],
        "Services that select on pod-template-hash, and webhook backends, were not looked for",
    ),
    (
        &["NetworkPolicy"],
        "policies that select on pod-template-hash were not looked for",
    ),
    (
        &[
            "ValidatingWebhookConfiguration",
            "MutatingWebhookConfiguration",
        ],
        "webhook backends were not looked for",
    ),
];

#[derive(Default)]
pub(crate) struct Snapshot {
    pub(crate) fleet: Fleet,
    kinds: BTreeSet<String>,
    /// Its version, if the file says.
    pub(crate) kubernetes: Option<String>,
    pub(crate) taken: Option<jiff::Timestamp>,
    /// If they are asked for: the essentials of each object, by its UID.
    pub(crate) objects: Option<BTreeMap<String, Value>>,
}

#[derive(Serialize)]
pub(crate) struct Unchecked {
    pub(crate) kinds: String,
    pub(crate) consequence: &'static str,
}

pub(crate) fn name_of(path: &Path) -> String {
    if path == Path::new("-") {
        "standard input".into()
    } else {
        path.display().to_string()
    }
}

impl Snapshot {
    pub(crate) fn keeping_objects() -> Self {
        Self {
            objects: Some(BTreeMap::new()),
            ..Self::default()
        }
    }

    pub(crate) fn read(paths: &[PathBuf], state_namespace: &str) -> Result<Self> {
        Self::default().with_files(paths, state_namespace)
    }

    pub(crate) fn with_files(self, paths: &[PathBuf], state_namespace: &str) -> Result<Self> {
        let mut snapshot = self;
        for path in paths {
            crate::text::read(path, LARGEST)
                .and_then(|text| snapshot.add_text(&text, state_namespace))
                .with_context(|| name_of(path))?;
        }
        for kind in ["Node", "Pod"] {
            ensure!(
                snapshot.kinds.contains(kind),
                "the input has no {kind}s; a plan needs at least `kubectl get nodes,pods -A`"
            );
        }
        Ok(snapshot)
    }

    pub(crate) fn add_text(&mut self, text: &str, state_namespace: &str) -> Result<()> {
        careen_cluster::for_each_object(text, &mut |object| self.add(object, state_namespace))
    }

    fn add(&mut self, object: &Value, state_namespace: &str) -> Result<()> {
        let field = |pointer: &str| {
            object
                .pointer(pointer)
                .and_then(Value::as_str)
                .filter(|text| !text.is_empty())
        };
        let (Some(api_version), Some(kind), Some(name)) = (
            field("/apiVersion"),
            field("/kind"),
            field("/metadata/name"),
        ) else {
            bail!("it is not a Kubernetes object: it needs apiVersion, kind and metadata.name");
        };
        // Kinds that a plan does not read are passed over, so a mistyped one must not look like one of them.
        let is_kind = kind.starts_with(|c: char| c.is_ascii_uppercase())
            && kind.chars().all(|c| c.is_ascii_alphanumeric());
        let is_built_in = !api_version.contains('.');
        ensure!(
            !is_built_in || (is_kind && kind.chars().any(|c| c.is_ascii_lowercase())),
            "{kind:?} is not a Kubernetes kind"
        );
        if (api_version, kind) == HEADER {
            ensure!(
                object["version"] == FORMAT_VERSION,
                "its format version is {}, not {FORMAT_VERSION}, so it is damaged or from a newer careen",
                object["version"]
            );
            self.kinds.extend(
                object["kinds"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter_map(|kind| Some(kind.as_str()?.to_owned())),
            );
            self.kubernetes = field("/kubernetes").map(String::from);
            self.taken = field("/taken").and_then(|time| time.parse().ok());
        }
        let is_wanted =
            api_version.starts_with("policy/") || taking::KINDS.contains(&(api_version, kind));
        if let (Some(objects), Some(uid), true) =
            (&mut self.objects, field("/metadata/uid"), is_wanted)
        {
            objects.insert(uid.into(), essentials::of(object));
        }
        let fleet = &mut self.fleet;
        let inserted = match (
            api_version.split_once('/').map_or("", |(group, _)| group),
            kind,
        ) {
            ("", "Node") => insert::<Node>(fleet, object),
            ("", "Pod") => insert::<Pod>(fleet, object),
            ("", "Service") => insert::<Service>(fleet, object),
            ("", "PersistentVolumeClaim") => insert::<Claim>(fleet, object),
            ("", "PersistentVolume") => insert::<Volume>(fleet, object),
            ("apps", "Deployment" | "ReplicaSet" | "StatefulSet") => {
                insert::<Workload>(fleet, object)
            }
            ("policy", "PodDisruptionBudget") if api_version.ends_with("v1beta1") => {
                decode::<Budget>(object).map(|budget| fleet.insert(budget.as_v1beta1()))
            }
            ("policy", "PodDisruptionBudget") => insert::<Budget>(fleet, object),
            ("batch", "Job") => insert::<BatchJob>(fleet, object),
            ("storage.k8s.io", "VolumeAttachment") => insert::<Attachment>(fleet, object),
            ("networking.k8s.io", "NetworkPolicy") => insert::<NetworkPolicy>(fleet, object),
            (
                "admissionregistration.k8s.io",
                "ValidatingWebhookConfiguration" | "MutatingWebhookConfiguration",
            ) => insert::<Webhooks>(fleet, object),
            ("coordination.k8s.io", "Lease")
                if field("/metadata/namespace") == Some(state_namespace) =>
            {
                insert::<Lease>(fleet, object)
            }
            _ => return Ok(()),
        };
        self.kinds.insert(kind.to_owned());
        inserted.with_context(|| format!("{kind} {name}"))
    }

    /// A kind of which the cluster has no object cannot be told from one that was not asked for.
    pub(crate) fn unchecked(&self) -> Vec<Unchecked> {
        let lacking = OPTIONAL
            .iter()
            .filter(|(kinds, _)| !kinds.iter().any(|kind| self.kinds.contains(*kind)));
        lacking
            .map(|(kinds, consequence)| Unchecked {
                kinds: kinds.join(" or "),
                consequence,
            })
            .collect()
    }
}

fn insert<T: Kind>(fleet: &mut Fleet, object: &Value) -> Result<()> {
    decode::<T>(object).map(|decoded| fleet.insert(decoded))
}

fn decode<T: Kind>(object: &Value) -> Result<T> {
    // Every object that a server returns has these, so their absence means a manifest or a cut-off file.
    ensure!(
        object["metadata"]["uid"].is_string(),
        "it has no metadata.uid, so it is cut off or did not come from a cluster"
    );
    let needs_status = matches!(
        object["kind"].as_str(),
        Some("Node" | "Pod" | "PodDisruptionBudget")
    );
    ensure!(
        !needs_status || object["status"].is_object(),
        "it has no status, so it is cut off or did not come from a cluster"
    );
    T::deserialize(object).map_err(|error| anyhow!("{error}"))
}

#[cfg(test)]
mod tests;
