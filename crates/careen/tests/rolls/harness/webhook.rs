//! An admission webhook on loopback that denies a pool's evictions with code 500, as Strimzi's does.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use serde_json::{Value, json};

use super::{Pool, admission, eventually};

pub(crate) struct Webhook(Arc<AtomicBool>);

impl Webhook {
    pub(crate) const MESSAGE: &str = "the operator will move this pod";

    /// It is in force once it denies the eviction of `pod`.
    pub(crate) async fn install(pool: &Pool, pod: &str) -> Self {
        let allows = Arc::new(AtomicBool::new(false));
        let verdict = Arc::clone(&allows);
        let client = admission::serve(Self::MESSAGE, move |_| verdict.load(Ordering::SeqCst));
        pool.apply([Self::configuration(pool, client, "pods/eviction")])
            .await;
        let pod = &careen_kube::PodId {
            namespace: pool.name.clone(),
            name: pod.to_owned(),
            uid: "nobody's".into(),
        };
        let ask = async || {
            pool.client
                .evict_pod(pod, careen_kube::EvictionVersion::V1, &Default::default())
                .await
        };
        eventually("the webhook is in force", async || {
            ask()
                .await
                .is_err_and(|e| e.to_string().contains(Self::MESSAGE))
        })
        .await;
        Self(allows)
    }

    /// For the creation of `resource` in the pool's namespace only.
    pub(crate) fn configuration(pool: &Pool, client: Value, resource: &str) -> Value {
        json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "ValidatingWebhookConfiguration",
            "metadata": { "name": pool.name },
            "webhooks": [{
                "name": "guard.sandbox.careen.dev",
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "clientConfig": client,
                "namespaceSelector": { "matchLabels": { "kubernetes.io/metadata.name": pool.name } },
                "rules": [{ "apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": [resource] }],
            }],
        })
    }

    pub(crate) fn allow(&self) {
        self.0.store(true, Ordering::SeqCst);
    }
}
