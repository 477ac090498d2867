//! The AdmissionReview of an eviction, and the answers to it. No I/O.

use std::collections::BTreeMap;

use careen_executor::OWN_EVICTION_LABEL;
use careen_model::Key;
use careen_planner::{EvictionRequest, Verdict};
use serde::Deserialize;
use serde_json::{Value, json};

const REASON: &str =
    "careen is starting this pod's replacement first, and evicts the pod once that is ready";

#[derive(Deserialize)]
pub(crate) struct AdmissionReview {
    request: Request,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request {
    uid: String,
    #[serde(default)]
    namespace: String,
    #[serde(default)]
    name: String,
    #[serde(default)]
    sub_resource: String,
    dry_run: Option<bool>,
    #[serde(default)]
    user_info: UserInfo,
    object: Option<Eviction>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct UserInfo {
    username: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Eviction {
    metadata: Metadata,
    delete_options: DeleteOptions,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    labels: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DeleteOptions {
    dry_run: Vec<String>,
    grace_period_seconds: Option<i64>,
    preconditions: Preconditions,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Preconditions {
    uid: Option<String>,
}

impl AdmissionReview {
    /// `None` for a dry run, for careen's own eviction, and for anything that is no eviction.
    pub(crate) fn eviction(&self) -> Option<EvictionRequest> {
        let request = &self.request;
        let eviction = request.object.as_ref()?;
        let options = &eviction.delete_options;
        // kubectl marks a dry run only in the delete options.
        let is_dry_run = request.dry_run == Some(true) || !options.dry_run.is_empty();
        let is_own = eviction.metadata.labels.contains_key(OWN_EVICTION_LABEL);
        if request.sub_resource != "eviction" || is_dry_run || is_own {
            return None;
        }
        Some(EvictionRequest {
            pod: Key::new(&request.namespace, &request.name),
            uid: options.preconditions.uid.clone(),
            grace_period_seconds: options
                .grace_period_seconds
                .and_then(|it| it.try_into().ok()),
            username: request.user_info.username.clone(),
        })
    }

    /// A hold names no time to retry after, because client-go would then retry by itself, unknown to the drainer.
    pub(crate) fn answer(&self, verdict: Verdict) -> Value {
        let mut response = json!({ "uid": self.request.uid, "allowed": verdict == Verdict::Pass });
        if verdict == Verdict::Hold {
            response["status"] =
                json!({ "code": 429, "reason": "TooManyRequests", "message": REASON });
        }
        json!({ "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn eviction_in(change: impl FnOnce(&mut Value)) -> Option<EvictionRequest> {
        let options = json!({ "gracePeriodSeconds": 7, "preconditions": { "uid": "u" } });
        let mut request = json!({
            "uid": "1", "namespace": "shop", "name": "web", "subResource": "eviction", "dryRun": false,
            "userInfo": { "username": "someone" }, "object": { "deleteOptions": options }, "oldObject": null,
        });
        change(&mut request);
        let review: AdmissionReview =
            serde_json::from_value(json!({ "request": request })).unwrap();
        review.eviction()
    }

    #[test]
    fn only_a_real_eviction_by_someone_else_reaches_the_planner() {
        let plain = eviction_in(|_| {}).unwrap();
        assert_eq!(plain.pod, Key::new("shop", "web"));
        assert_eq!(
            (plain.uid.as_deref(), plain.grace_period_seconds),
            (Some("u"), Some(7))
        );

        assert!(eviction_in(|it| it["dryRun"] = json!(true)).is_none());
        assert!(
            eviction_in(|it| it["object"]["deleteOptions"]["dryRun"] = json!(["All"])).is_none()
        );
        assert!(
            eviction_in(
                |it| it["object"]["metadata"]["labels"][OWN_EVICTION_LABEL] = json!("true")
            )
            .is_none()
        );
        assert!(eviction_in(|it| it["subResource"] = json!("binding")).is_none());
    }
}
