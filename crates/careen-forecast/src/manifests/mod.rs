//! Manifests, such as `helm template` prints, and what applying them would make of a cluster.

mod apply;
mod pdb_status;
mod workload;

use std::{collections::BTreeMap, path::PathBuf};

use careen_input::{for_each_object, input_name};
use careen_model::Key;
use serde_json::Value;

pub use self::apply::Applied;
use crate::files::{FileError, InputError, ObjectError, group_and_version, read_files, text};

const MAX_FILE_BYTES: u64 = 256 << 20;

/// As many as Kubernetes supports in a cluster.
const MAX_PODS: u64 = 150_000;

/// The kinds that bear on a drain, with the groups that they are in.
const KINDS: [(&str, &str); 14] = [
    ("", "Namespace"),
    ("", "PersistentVolumeClaim"),
    ("", "Pod"),
    ("", "ResourceQuota"),
    ("", "Service"),
    ("apps", "DaemonSet"),
    ("apps", "Deployment"),
    ("apps", "ReplicaSet"),
    ("apps", "StatefulSet"),
    ("autoscaling", "HorizontalPodAutoscaler"),
    ("batch", "CronJob"),
    ("batch", "Job"),
    ("networking.k8s.io", "NetworkPolicy"),
    ("policy", "PodDisruptionBudget"),
];

#[derive(Debug, thiserror::Error)]
pub enum ManifestError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error("{file}: {kind} {name}: {cause}")]
    Invalid {
        file: String,
        kind: String,
        name: String,
        cause: String,
    },
    #[error("{} and {} define {kind} {key} differently; check them one at a time", files[0], files[1])]
    Duplicate {
        files: [String; 2],
        kind: String,
        key: Key,
    },
    #[error("the manifests ask for more than the limit of {MAX_PODS} pods")]
    TooManyPods,
}

pub struct Manifests {
    objects: Vec<Manifest>,
    /// How many files in folders had no Kubernetes objects.
    pub passed_over: usize,
}

/// An object of one of the [`KINDS`], with a name, a namespace if it needs one, and no nulls.
struct Manifest {
    file: String,
    object: Value,
}

impl Manifests {
    /// A path may be a folder, or `-` for standard input. Objects with no namespace get `namespace`.
    pub fn read(paths: &[PathBuf], namespace: &str) -> Result<Self, ManifestError> {
        let mut objects = Vec::new();
        let passed_over = read_files(paths, MAX_FILE_BYTES, |path, text| {
            let documents = for_each_object(text, |object: Value| {
                let object = normalized(object, namespace)?;
                objects.extend(object.map(|object| Manifest {
                    file: input_name(path),
                    object,
                }));
                Ok::<_, Box<ObjectError>>(())
            })?;
            if documents == 0 {
                return Err(InputError::Empty);
            }
            Ok(())
        })?;
        refuse_duplicates(&objects)?;
        Ok(Self {
            objects,
            passed_over,
        })
    }
}

impl Manifest {
    fn kind(&self) -> &str {
        self.object["kind"].as_str().unwrap_or_default()
    }

    fn key(&self) -> Key {
        let field = |name: &str| self.object["metadata"][name].as_str().unwrap_or_default();
        Key::new(field("namespace"), field("name"))
    }

    fn invalid(&self, cause: impl ToString) -> ManifestError {
        ManifestError::Invalid {
            file: self.file.clone(),
            kind: self.kind().to_owned(),
            name: self.key().name.into(),
            cause: cause.to_string(),
        }
    }
}

/// With one folder for each environment, the last definition would hide the others.
fn refuse_duplicates(objects: &[Manifest]) -> Result<(), ManifestError> {
    let mut seen: BTreeMap<_, &Manifest> = BTreeMap::new();
    for manifest in objects.iter().filter(|it| it.kind() != "Namespace") {
        if let Some(earlier) = seen.insert((manifest.kind(), manifest.key()), manifest)
            && earlier.object["spec"] != manifest.object["spec"]
        {
            return Err(ManifestError::Duplicate {
                files: [earlier.file.clone(), manifest.file.clone()],
                kind: manifest.kind().to_owned(),
                key: manifest.key(),
            });
        }
    }
    Ok(())
}

/// For a kind that is not among the [`KINDS`]. A misspelt PDB must not pass for a kind that does not matter.
fn is_misspelt(group: &str, kind: &str) -> bool {
    let is_like_a_known_kind = KINDS
        .iter()
        .any(|(_, known)| known.eq_ignore_ascii_case(kind.trim()));
    match group {
        "policy" => kind != "PodSecurityPolicy",
        "apps" => kind != "ControllerRevision",
        "batch" | "autoscaling" => true,
        _ => is_like_a_known_kind && !group.contains('.'),
    }
}

/// Returns `None` for an object that has no bearing on a drain.
fn normalized(mut object: Value, namespace: &str) -> Result<Option<Value>, Box<ObjectError>> {
    let api_version = text(&object["apiVersion"]).ok_or(ObjectError::NotAnObject)?;
    let kind = text(&object["kind"])
        .ok_or(ObjectError::NotAnObject)?
        .to_owned();
    let (group, _) = group_and_version(api_version);
    if !KINDS.contains(&(group, &kind)) {
        return if is_misspelt(group, &kind) {
            Err(ObjectError::NotAKind(format!("{api_version} {kind}")).into())
        } else {
            Ok(None)
        };
    }
    let metadata = &object["metadata"];
    // Helm's hooks and tests run only during an install or an upgrade.
    let is_hook = metadata["annotations"]["helm.sh/hook"].is_string();
    if is_hook && matches!(kind.as_str(), "Pod" | "Job") {
        return Ok(None);
    }
    let name = text(&metadata["name"]).or(text(&metadata["generateName"]));
    let name = name.ok_or(ObjectError::Nameless(kind.clone()))?.to_owned();
    let namespace = match text(&metadata["namespace"]) {
        _ if kind == "Namespace" => "",
        own => own.unwrap_or(namespace),
    }
    .to_owned();
    object["metadata"]["name"] = name.into();
    object["metadata"]["namespace"] = namespace.into();
    object["status"] = Value::Null;
    remove_nulls(&mut object);
    Ok(Some(object))
}

/// Templates leave keys with no value behind, which the API server takes to be absent.
fn remove_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            fields.values_mut().for_each(remove_nulls);
        }
        Value::Array(elements) => {
            elements.retain(|value| !value.is_null());
            elements.iter_mut().for_each(remove_nulls);
        }
        _ => {}
    }
}
