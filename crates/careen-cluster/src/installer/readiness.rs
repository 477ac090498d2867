//! Says whether an object that was applied is ready. No I/O.

use serde_json::Value;

use crate::manifest::CRD;

#[derive(Debug, PartialEq)]
pub(super) enum NotReady {
    NotYet(String),
    Failed(String),
}

/// Returns `None` if the object is ready, or is of a kind whose status careen does not know.
pub(super) fn why_not_ready(object: &Value) -> Option<NotReady> {
    let status = &object["status"];
    let is_true = |name| condition(object, name, "True").is_some();
    let (is_ready, reason) = match (object["apiVersion"].as_str()?, object["kind"].as_str()?) {
        ("apps/v1", kind @ ("Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet"))
        | ("v1", kind @ "ReplicationController") => {
            return why_workload_waits(kind, object).map(NotReady::NotYet);
        }
        ("batch/v1", "Job") => {
            if let Some(why) = condition(object, "Failed", "True") {
                return Some(NotReady::Failed(format!("it has failed: {why}")));
            }
            let is_suspended = object["spec"]["suspend"] == true;
            (is_true("Complete") || is_suspended, "it has not completed")
        }
        ("v1", "Pod") => {
            if status["phase"] == "Failed" {
                return Some(NotReady::Failed("it has failed".into()));
            }
            let has_succeeded = status["phase"] == "Succeeded";
            (has_succeeded || is_true("Ready"), "it is not ready")
        }
        ("apiextensions.k8s.io/v1", CRD) => {
            if let Some(why) = condition(object, "NamesAccepted", "False") {
                return Some(NotReady::Failed(why.into()));
            }
            (is_true("Established"), "it is not served")
        }
        ("apiregistration.k8s.io/v1", "APIService") => {
            (is_true("Available"), "it is not available")
        }
        _ => return None,
    };
    if is_ready {
        None
    } else {
        Some(NotReady::NotYet(reason.into()))
    }
}

fn why_workload_waits(kind: &str, object: &Value) -> Option<String> {
    let spec = &object["spec"];
    let strategy = &spec["updateStrategy"];
    let count = |field: &str| object["status"][field].as_u64().unwrap_or(0);
    let replicas = spec["replicas"].as_u64().unwrap_or(1);
    let (wanted, available, is_updated) = match kind {
        "Deployment" => {
            let is_updated = count("updatedReplicas") >= count("replicas").max(replicas);
            (replicas, count("availableReplicas"), is_updated)
        }
        "StatefulSet" => {
            let held_back = strategy["rollingUpdate"]["partition"].as_u64().unwrap_or(0);
            let is_updated = count("updatedReplicas") + held_back >= replicas;
            (replicas, count("readyReplicas"), is_updated)
        }
        "DaemonSet" => {
            let wanted = count("desiredNumberScheduled");
            let is_updated = count("updatedNumberScheduled") >= wanted;
            (wanted, count("numberAvailable"), is_updated)
        }
        _ => (replicas, count("availableReplicas"), true),
    };
    let is_updated_by_hand = strategy["type"] == "OnDelete" || spec["paused"] == true;
    let generation = object["metadata"]["generation"].as_u64().unwrap_or(0);
    let because = match condition(object, "ReplicaFailure", "True") {
        Some(why) => format!(", because {why}"),
        None => String::new(),
    };
    if count("observedGeneration") < generation {
        Some("its controller has not seen it".into())
    } else if available < wanted {
        Some(format!(
            "{available} of {wanted} pods are available{because}"
        ))
    } else if !is_updated && !is_updated_by_hand {
        Some(format!("not all of its pods are new{because}"))
    } else {
        None
    }
}

/// Returns the condition's message, if the object has the condition with this status.
fn condition<'a>(object: &'a Value, name: &str, status: &str) -> Option<&'a str> {
    let conditions = object["status"]["conditions"].as_array()?;
    let found = conditions
        .iter()
        .find(|it| it["type"] == name && it["status"] == status)?;
    Some(found["message"].as_str().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_workload_is_there_once_all_of_its_pods_are_new_and_available() {
        let two = json!({ "replicas": 2 });
        let partitioned =
            json!({ "replicas": 2, "updateStrategy": { "rollingUpdate": { "partition": 1 } } });
        let status = |seen, all, updated, available| {
            json!({ "observedGeneration": seen, "replicas": all, "updatedReplicas": updated, "availableReplicas": available,
                "readyReplicas": available, "desiredNumberScheduled": all, "updatedNumberScheduled": updated, "numberAvailable": available })
        };
        for (kind, spec, status, expected) in [
            ("Deployment", &two, status(2, 2, 2, 2), None),
            (
                "Deployment",
                &two,
                status(1, 2, 2, 2),
                Some("its controller has not seen it"),
            ),
            (
                "Deployment",
                &two,
                status(2, 2, 2, 1),
                Some("1 of 2 pods are available"),
            ),
            (
                "Deployment",
                &two,
                status(2, 3, 2, 2),
                Some("not all of its pods are new"),
            ),
            (
                "StatefulSet",
                &two,
                status(2, 2, 1, 2),
                Some("not all of its pods are new"),
            ),
            ("StatefulSet", &partitioned, status(2, 2, 1, 2), None),
            (
                "DaemonSet",
                &json!({}),
                status(2, 3, 3, 2),
                Some("2 of 3 pods are available"),
            ),
            (
                "DaemonSet",
                &json!({ "updateStrategy": { "type": "OnDelete" } }),
                status(2, 3, 0, 3),
                None,
            ),
        ] {
            let object = json!({
                "apiVersion": "apps/v1",
                "kind": kind,
                "metadata": { "generation": 2 },
                "spec": spec,
                "status": status,
            });
            assert_eq!(
                why_not_ready(&object),
                expected.map(|text| NotReady::NotYet(text.into())),
                "{object}"
            );
        }
    }
}
