//! Making pods leave: eviction, deletion, and waiting until they are gone.

use std::{fmt, time::Duration};

use futures::future::join_all;
use http::Method;
use k8s_openapi::api::core::v1::Pod;
use serde::Deserialize;
use serde_json::json;

use crate::{
    Client, DeleteOptions, Event, Informers, Resource, Result, Selectors, client::Request,
    verbs::object_path,
};

/// One pod. The UID tells it from a successor of the same name.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PodId {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

impl From<&Pod> for PodId {
    fn from(pod: &Pod) -> Self {
        let text = |field: &Option<String>| field.clone().unwrap_or_default();
        Self {
            namespace: text(&pod.metadata.namespace),
            name: text(&pod.metadata.name),
            uid: text(&pod.metadata.uid),
        }
    }
}

/// The version of the `policy` group in which a server takes evictions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum EvictionVersion {
    V1,
    /// Up to Kubernetes 1.21.
    V1Beta1,
}

impl fmt::Display for EvictionVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::V1 => "v1",
            Self::V1Beta1 => "v1beta1",
        })
    }
}

impl DeleteOptions {
    fn of(&self, pod: &PodId) -> Self {
        Self {
            uid: Some(pod.uid.clone()),
            ..self.clone()
        }
    }
}

impl Client {
    /// Whether the server serves evictions, and in which version.
    pub async fn eviction_version(&self) -> Result<Option<EvictionVersion>> {
        #[derive(Deserialize)]
        struct Served {
            resources: Vec<Entry>,
        }
        #[derive(Deserialize)]
        struct Entry {
            name: String,
            version: Option<String>,
        }
        let served: Served = self.call(Request::get("/api/v1")).await?;
        let entry = served
            .resources
            .into_iter()
            .find(|entry| entry.name == "pods/eviction");
        Ok(entry.map(|entry| match entry.version.as_deref() {
            Some("v1beta1") => EvictionVersion::V1Beta1,
            _ => EvictionVersion::V1,
        }))
    }

    /// Asks once for this very pod to be evicted. A budget's refusal is an [`Error::Api`](crate::Error::Api)
    /// with code 429 and the cause `DisruptionBudget`; a successor of the same name gives a conflict.
    pub async fn evict_pod(
        &self,
        pod: &PodId,
        version: EvictionVersion,
        options: &DeleteOptions,
    ) -> Result<()> {
        let eviction = json!({
            "apiVersion": format!("policy/{version}"),
            "kind": "Eviction",
            "metadata": { "namespace": pod.namespace, "name": pod.name, "labels": options.eviction_labels },
            "deleteOptions": options.of(pod).to_json(),
        });
        let path = object_path(
            &Resource::PODS
                .subresource("eviction")
                .in_namespace(&pod.namespace),
            &pod.name,
        )?;
        self.fetch(Request::with_body(Method::POST, path, &eviction)?)
            .await
            .map(drop)
    }

    /// Deletes this very pod, whatever its disruption budget says.
    pub async fn delete_pod(&self, pod: &PodId, options: &DeleteOptions) -> Result<()> {
        self.delete(
            &Resource::PODS.in_namespace(&pod.namespace),
            &pod.name,
            &options.of(pod),
        )
        .await
    }

    /// Waits on a watch for each of their namespaces until these pods are gone, and returns those
    /// that remain after `timeout`.
    pub async fn wait_for_pods_deleted(
        &self,
        pods: &[PodId],
        timeout: Duration,
    ) -> Result<Vec<PodId>> {
        #[derive(Deserialize)]
        struct Identity {
            metadata: Metadata,
        }
        #[derive(Deserialize)]
        struct Metadata {
            uid: String,
        }

        let informers = Informers::new(self.clone());
        let start = tokio::time::Instant::now();
        let waits = pods.iter().map(async |pod| {
            let namespace = Resource::PODS.in_namespace(&pod.namespace);
            let informer = informers.informer::<Identity>(namespace, Selectors::default());
            informer.synced().await?;
            let exists = || {
                informer
                    .get(Some(&pod.namespace), &pod.name)
                    .is_some_and(|p| p.metadata.uid == pod.uid)
            };
            let mut events = informer.subscribe();
            let gone = async {
                while exists() {
                    while !matches!(events.next().await, Some(Event::Deleted(_)) | None) {}
                }
            };
            let remains = tokio::time::timeout(timeout.saturating_sub(start.elapsed()), gone)
                .await
                .is_err();
            Ok(remains.then(|| pod.clone()))
        });
        join_all(waits)
            .await
            .into_iter()
            .filter_map(Result::transpose)
            .collect()
    }
}
