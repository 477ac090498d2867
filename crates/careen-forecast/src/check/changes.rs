//! Writes the YAML that fixes an app.

use careen_model::{ACCEPT_ANNOTATION, HASH_LABEL, Key, Pdb, Selector};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    app_view::AppView,
    report::{Change, ChangeAction, Finding, FindingStatus},
};

use crate::metadata::Autoscaler;

pub(super) const PDB: &str = "PodDisruptionBudget";

/// Labels that differ between an app's pods, or between its revisions.
const CHANGING_LABELS: [&str; 4] = [
    HASH_LABEL,
    "controller-revision-hash",
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
];

fn patch(kind: &str, key: &Key, content: Value) -> Change {
    Change {
        action: ChangeAction::Patch,
        kind: kind.to_owned(),
        key: key.clone(),
        content,
    }
}

pub(super) fn patch_pdb(pdb: &Pdb, spec: Value) -> Change {
    patch(PDB, &pdb.key, json!({ "spec": spec }))
}

/// Has the PDB allow one disruption at a time.
pub(super) fn one_at_a_time(pdb: &Pdb) -> Change {
    match pdb.min_available {
        Some(_) => patch_pdb(pdb, json!({ "minAvailable": null, "maxUnavailable": 1 })),
        None => patch_pdb(pdb, json!({ "maxUnavailable": 1 })),
    }
}

pub(super) fn delete_pdb(pdb: &Pdb) -> Change {
    Change {
        action: ChangeAction::Delete,
        ..patch(PDB, &pdb.key, Value::Null)
    }
}

impl AppView<'_> {
    /// Whether its pods come from a template in an object of a kind that careen knows.
    fn has_template(&self) -> bool {
        matches!(
            self.app.kind.as_str(),
            "Deployment" | "StatefulSet" | "ReplicaSet" | "Job" | "CronJob"
        )
    }

    /// For a CronJob, `spec` is that of its Jobs.
    pub(super) fn patch_spec(&self, spec: Value) -> Change {
        let spec = match self.app.kind.as_str() {
            "CronJob" => json!({ "jobTemplate": { "spec": spec } }),
            _ => spec,
        };
        patch(&self.app.kind, &self.app.key, json!({ "spec": spec }))
    }

    pub(super) fn run_two_replicas(&self) -> Change {
        match self.autoscaler {
            None => self.patch_spec(json!({ "replicas": 2 })),
            Some(autoscaler) => {
                let spec =
                    json!({ "minReplicas": 2, "maxReplicas": autoscaler.max_replicas.max(2) });
                patch(Autoscaler::KIND, &autoscaler.key, json!({ "spec": spec }))
            }
        }
    }

    /// A null removes the annotation.
    pub(super) fn annotate_pods(&self, key: &str, value: Value) -> Change {
        let metadata = json!({ "metadata": { "annotations": { key: value } } });
        if self.has_template() {
            self.patch_spec(json!({ "template": metadata }))
        } else {
            patch("Pod", &self.pod().key, metadata)
        }
    }

    /// This restarts no pod, unless the app is of a kind whose annotations careen does not read.
    pub(super) fn annotate_app(&self, key: &str, value: Value) -> Change {
        if self.metadata.is_none() {
            return self.annotate_pods(key, value);
        }
        let content = json!({ "metadata": { "annotations": { key: value } } });
        patch(&self.app.kind, &self.app.key, content)
    }

    /// Has its pods leave one at a time. A PDB that other apps share is left as it is.
    pub(super) fn protect_with_pdb(&self) -> Option<Change> {
        match self.pdbs[..] {
            [] if self.has_template() => self.new_pdb(),
            [pdb] if pdb.needed == 0 && !self.shares(pdb) => {
                let is_right = pdb.max_unavailable == Some(careen_model::Share::Count(1));
                (!is_right).then(|| one_at_a_time(pdb))
            }
            _ => None,
        }
    }

    fn new_pdb(&self) -> Option<Change> {
        let cluster = self.context.cluster;
        let mut labels = (*self.pod().labels).clone();
        labels.retain(|key, _| !CHANGING_LABELS.contains(&key.as_str()));
        let of_workload = self.metadata.and_then(|it| it.selector());
        let mut selectors = of_workload
            .into_iter()
            .chain([json!({ "matchLabels": labels })]);
        // A PDB that covered another app's pods could give those a second one.
        let selector = selectors.find(|selector| {
            let selector = Selector::deserialize(selector).ok();
            let pdb = Pdb {
                key: self.app.key.clone(),
                selector,
                ..Pdb::default()
            };
            pdb.covers(self.pod()) && !self.shares(&pdb)
        })?;
        let Key { namespace, name } = &self.app.key;
        let key = match cluster.pdb(&self.app.key) {
            None => self.app.key.clone(),
            Some(_) => Key::new(
                namespace,
                format!("{name}-{}", self.app.kind.to_lowercase()),
            ),
        };
        let content = json!({
            "apiVersion": "policy/v1",
            "kind": PDB,
            "metadata": { "namespace": namespace, "name": key.name },
            "spec": { "maxUnavailable": 1, "selector": selector },
        });
        Some(Change {
            action: ChangeAction::Create,
            ..patch(PDB, &key, content)
        })
    }
}

/// The changes for all open findings, one for each object. `accepted` is what is accepted so far.
pub(super) fn combined(view: &AppView, findings: &[Finding], accepted: &[&str]) -> Vec<Change> {
    let open = findings
        .iter()
        .filter(|it| it.status == FindingStatus::Open);
    let to_accept: Vec<_> = open
        .clone()
        .filter(|it| it.is_to_be_accepted)
        .map(|it| it.kind.to_string())
        .collect();
    let acceptance = (!to_accept.is_empty()).then(|| {
        let names = accepted
            .iter()
            .copied()
            .chain(to_accept.iter().map(String::as_str));
        view.annotate_app(ACCEPT_ANNOTATION, Vec::from_iter(names).join(",").into())
    });
    let mut changes: Vec<Change> = Vec::new();
    for change in open.flat_map(|it| it.changes.clone()).chain(acceptance) {
        match changes
            .iter_mut()
            .find(|it| it.kind == change.kind && it.key == change.key)
        {
            None => changes.push(change),
            Some(earlier) if earlier.action == ChangeAction::Delete => {}
            Some(earlier) if change.action == ChangeAction::Delete => *earlier = change,
            Some(earlier) => merge(&mut earlier.content, change.content),
        }
    }
    changes
}

fn merge(target: &mut Value, addition: Value) {
    match (target, addition) {
        (Value::Object(target), Value::Object(addition)) => {
            for (key, value) in addition {
                merge(target.entry(key).or_insert(Value::Null), value);
            }
        }
        (target, addition) => *target = addition,
    }
}

pub(super) fn caveat(view: &AppView, changes: &[Change], lacks_pdbs: bool) -> Option<&'static str> {
    let changes_the_app = changes.iter().any(|change| change.kind != PDB);
    let has_operator = match view.workload() {
        Some(workload) => workload.has_owner,
        None => !view.has_template() && view.pod().controller().is_some(),
    };
    let changes_an_operators_pdb = view.pdbs.iter().any(|pdb| {
        pdb.has_owner
            && changes
                .iter()
                .any(|change| change.kind == PDB && change.key == pdb.key)
    });
    if (changes_the_app && has_operator) || changes_an_operators_pdb {
        Some("An operator manages it, so make the change through the operator's own resource.")
    } else if changes_the_app && view.app.kind == "Job" {
        Some("A Job that runs cannot be changed, so make the change where the Job is defined.")
    } else if lacks_pdbs
        && changes
            .iter()
            .any(|change| change.action == ChangeAction::Create)
    {
        Some(
            "The input has no PDBs. Create this one only if the app has none, since a second one blocks drains.",
        )
    } else {
        None
    }
}
