//! Whether an object that was applied has come about. No I/O.

use serde_json::Value;

use super::CRD;

#[derive(Debug, PartialEq)]
pub(super) enum Lack {
    NotYet(String),
    Failed(String),
}

/// `None` also for a kind whose status careen does not know.
pub(super) fn lack_of(object: &Value) -> Option<Lack> {
    let (spec, status) = (&object["spec"], &object["status"]);
    let count = |field: &str| status[field].as_u64().unwrap_or(0);
    let condition = |name: &str, value: &str| {
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        conditions
            .find(|it| it["type"] == name && it["status"] == value)
            .map(|it| it["message"].as_str().unwrap_or_default())
    };
    let until = |holds: bool, what: &str| (!holds).then(|| Lack::NotYet(what.into()));
    let pods = |wanted: u64, available: u64, is_updated: bool| {
        let is_seen =
            count("observedGeneration") >= object["metadata"]["generation"].as_u64().unwrap_or(0);
        let why = condition("ReplicaFailure", "True")
            .map(|why| format!(", because {why}"))
            .unwrap_or_default();
        until(is_seen, "its controller has not seen it")
            .or(until(
                available >= wanted,
                &format!("{available} of {wanted} pods are available{why}"),
            ))
            .or(until(
                is_updated,
                &format!("not all of its pods are new{why}"),
            ))
    };
    let (replicas, strategy) = (
        spec["replicas"].as_u64().unwrap_or(1),
        &spec["updateStrategy"],
    );
    let is_manual = strategy["type"] == "OnDelete" || spec["paused"] == true;
    match (object["apiVersion"].as_str()?, object["kind"].as_str()?) {
        ("apps/v1", "Deployment") => pods(
            replicas,
            count("availableReplicas"),
            is_manual || count("updatedReplicas") >= count("replicas").max(replicas),
        ),
        ("apps/v1", "StatefulSet") => {
            let held_back = strategy["rollingUpdate"]["partition"].as_u64().unwrap_or(0);
            pods(
                replicas,
                count("readyReplicas"),
                is_manual || count("updatedReplicas") + held_back >= replicas,
            )
        }
        ("apps/v1", "DaemonSet") => {
            let wanted = count("desiredNumberScheduled");
            pods(
                wanted,
                count("numberAvailable"),
                is_manual || count("updatedNumberScheduled") >= wanted,
            )
        }
        ("apps/v1", "ReplicaSet") | ("v1", "ReplicationController") => {
            pods(replicas, count("availableReplicas"), true)
        }
        ("batch/v1", "Job") => match condition("Failed", "True") {
            Some(why) => Some(Lack::Failed(format!("it has failed: {why}"))),
            None => until(
                condition("Complete", "True").is_some() || spec["suspend"] == true,
                "it has not completed",
            ),
        },
        ("v1", "Pod") if status["phase"] == "Failed" => Some(Lack::Failed("it has failed".into())),
        ("v1", "Pod") => until(
            status["phase"] == "Succeeded" || condition("Ready", "True").is_some(),
            "it is not ready",
        ),
        ("apiextensions.k8s.io/v1", CRD) => match condition("NamesAccepted", "False") {
            Some(why) => Some(Lack::Failed(why.into())),
            None => until(
                condition("Established", "True").is_some(),
                "it is not served",
            ),
        },
        ("apiregistration.k8s.io/v1", "APIService") => until(
            condition("Available", "True").is_some(),
            "it is not available",
        ),
        _ => None,
    }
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
            let object = json!({ "apiVersion": "apps/v1", "kind": kind, "metadata": { "generation": 2 }, "spec": spec, "status": status });
            assert_eq!(
                lack_of(&object),
                expected.map(|text| Lack::NotYet(text.into())),
                "{object}"
            );
        }
    }
}
