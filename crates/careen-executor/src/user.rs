//! Asks the cluster who the user is.

use std::time::Duration;

use careen_kube::Resource;
use serde_json::{Value, json};

use crate::Session;

/// The name is only for the record, so nothing waits long for it.
const PATIENCE: Duration = Duration::from_secs(3);

impl Session {
    /// As `kubectl auth whoami` tells it. Before Kubernetes 1.28 there is no answer.
    pub(crate) async fn user_name(&self) -> Option<String> {
        let reviews = Resource::new("authentication.k8s.io", "v1", "selfsubjectreviews");
        let review =
            json!({ "apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview" });
        let answer = tokio::time::timeout(PATIENCE, self.client.create::<Value>(&reviews, &review));
        let answer = answer.await.ok()?.ok()?;
        answer["status"]["userInfo"]["username"]
            .as_str()
            .map(String::from)
    }
}
