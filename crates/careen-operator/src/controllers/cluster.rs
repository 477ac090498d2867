//! `Cluster`: `careen cluster apply`, with its secrets by reference and its kubeconfig in a Secret.

use base64::prelude::{BASE64_STANDARD, Engine};
use careen_cluster::{Clusters, Draft, Key, OWN_RECORD};
use careen_kube::{Resource, patiently};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::{Controller, cluster_deletion::cascaded_from};
use crate::{
    Error, Result,
    operator::TICK,
    resources::{Object, Obstacle, Reason},
    telemetry::Occasion,
};

const FINALIZER: &str = "careen.dev/cluster";

/// For the resource of a pivoted cluster, in that cluster.
fn own_key(object: &Object) -> Option<Key> {
    let (group, name) = object
        .metadata
        .annotations
        .get(OWN_RECORD)?
        .split_once('/')?;
    Some(Key {
        group: group.into(),
        name: name.into(),
    })
}

impl Controller<'_> {
    fn secrets(&self) -> Resource {
        Resource::SECRETS.in_namespace(&self.operator.settings.namespace)
    }

    pub(super) async fn reconcile_cluster(&self, object: &Object) -> Result<()> {
        let (settings, metadata) = (&self.operator.settings, &object.metadata);
        let clusters = settings
            .clusters
            .as_ref()
            .ok_or(Error::TurnedOff("the kind Cluster", "clusters.enabled"))?;
        let own_key = own_key(object);
        let is_own = own_key.is_some();
        let key = own_key.unwrap_or_else(|| Key {
            group: settings.namespace.clone(),
            name: metadata.name.clone(),
        });
        let is_guarded = metadata.finalizers.iter().any(|it| it == FINALIZER);
        let guard = |is_wanted: bool| {
            self.edit_object(move |object| {
                let mut finalizers = object["metadata"]["finalizers"]
                    .as_array()
                    .cloned()
                    .unwrap_or_default();
                finalizers.retain(|it| it != FINALIZER);
                object["metadata"]["finalizers"] = finalizers
                    .into_iter()
                    .chain(is_wanted.then(|| FINALIZER.into()))
                    .collect();
            })
        };
        match (metadata.deletion_timestamp, is_guarded) {
            (Some(_), false) => Ok(()),
            // An operator never deletes the cluster that it runs in.
            (_, true) if is_own => guard(false).await,
            (Some(deleted), true) => {
                if let Some(owner) =
                    cascaded_from(&self.operator.client, &settings.namespace, deleted).await?
                {
                    tracing::warn!(
                        object = self.title(),
                        "it goes with {owner}, so its cluster is left running"
                    );
                    return guard(false).await;
                }
                self.rest(Reason::InProgress, "it is being deleted");
                self.publish().await;
                match clusters.propose_deletion(&key, None, false).await {
                    Err(careen_cluster::Error::NotFound(_)) => {}
                    proposal => proposal?.accept().await?.run(&self.operator.stop).await?,
                }
                guard(false).await
            }
            (None, false) if !is_own => guard(true).await,
            // Each leader applies once, which also wakes the cluster.
            (None, _) if self.applied.get() == Some(metadata.generation) => Ok(()),
            (None, _) => {
                let result = self
                    .apply(clusters, &key, object)
                    .await
                    .inspect_err(|error| self.note_blockers(error));
                if result.is_err()
                    && let Err(error) = clusters.restore_autoscaler(&key).await
                {
                    tracing::warn!(
                        object = self.title(),
                        "an autoscaler may stay paused: {error}"
                    );
                }
                result
            }
        }
    }

    async fn apply(&self, clusters: &Clusters, key: &Key, object: &Object) -> Result<()> {
        let (notifier, title) = (&self.operator.notifier, self.title());
        let is_own = own_key(object).is_some();
        if is_own && object.spec["managementStrategy"] != "Pivoted" {
            return Err(Error::Invalid(
                "managementStrategy: only `careen cluster apply` can move the record out of the cluster".into(),
            ));
        }
        if is_own && !clusters.meet(key, &self.operator.client).await? {
            return Err(Error::Invalid(
                "this cluster does not hold its own record".into(),
            ));
        }
        if self.status.borrow().kubeconfig_secret.is_some() && clusters.id_of(key).await?.is_none()
        {
            return Err(Error::Invalid(
                "the state folder has lost this cluster; restore that, or delete this object and create it again"
                    .into(),
            ));
        }
        let mut spec = object.spec.clone();
        self.resolve_secrets("spec", &mut spec, !is_own).await?;
        spec["group"] = json!(key.group);
        let mut draft = Draft::from_value(
            json!({ "apiVersion": "careen.dev/v1alpha1", "kind": "Cluster", "metadata": { "name": key.name }, "spec": spec }),
        );
        clusters.providers.review(&mut draft).await;
        let proposal = clusters
            .propose(draft.cluster().map_err(careen_cluster::Error::from)?, None)
            .await?;
        let proposal = if is_own {
            proposal.from_own_resource()
        } else {
            proposal
        };
        let (is_change, recorded) = (
            !proposal.changes.is_empty(),
            proposal.changes.recorded_only.join(", "),
        );
        if is_change {
            let what = if proposal.changes.creates {
                "it is being created"
            } else {
                "it is being changed"
            };
            notifier.tell(Occasion::Start, &title, what);
            self.rest(Reason::InProgress, what);
            self.publish().await;
        }
        let stop = self.operator.stop.child_token();
        let result = tokio::select! {
            result = async { proposal.accept().await?.run_resumably(&stop).await } => result,
            never = self.stop_on_change(&stop) => never,
        };
        match &result {
            Err(careen_cluster::Error::Interrupted) => return Ok(()),
            Err(error) => notifier.tell(Occasion::Halt, &title, &format!("halted: {error}")),
            Ok(()) if is_change => notifier.tell(Occasion::Finish, &title, "finished"),
            Ok(()) => {}
        }
        result?;
        if !is_own {
            self.share_kubeconfig(object, clusters.kubeconfig(key).await?.expose())
                .await?;
        }
        let trouble = if is_change {
            clusters.status(key).await?.trouble
        } else {
            None
        };
        let note = if recorded.is_empty() {
            String::new()
        } else {
            format!("; its provider only records {recorded}")
        };
        let warning = trouble
            .map(|trouble| format!("; warning: {trouble}"))
            .unwrap_or_default();
        self.rest(
            Reason::Reached,
            &format!("it is as its spec says{note}{warning}"),
        );
        self.applied.set(Some(object.metadata.generation));
        Ok(())
    }

    /// A deletion raises the generation too.
    async fn stop_on_change<T>(&self, stop: &CancellationToken) -> T {
        while self.is_unchanged() {
            tokio::time::sleep(TICK).await;
        }
        stop.cancel();
        std::future::pending().await
    }

    /// `trims` line ends, as for a file. Those that careen has written are exact.
    async fn resolve_secrets(&self, path: &str, value: &mut Value, trims: bool) -> Result<()> {
        let (secrets, reference) = (self.secrets(), &value["secretKeyRef"]);
        let (Some(name), Some(key)) = (reference["name"].as_str(), reference["key"].as_str())
        else {
            for (field, child) in value.as_object_mut().into_iter().flatten() {
                Box::pin(self.resolve_secrets(&format!("{path}.{field}"), child, trims)).await?;
            }
            return Ok(());
        };
        let secret = patiently(|| self.operator.client.find::<Value>(&secrets, name)).await?;
        let secret =
            secret.ok_or_else(|| Error::Invalid(format!("{path}: there is no Secret {name}")))?;
        let text = secret["data"][key]
            .as_str()
            .and_then(|data| String::from_utf8(BASE64_STANDARD.decode(data).ok()?).ok());
        let text = text.ok_or_else(|| {
            Error::Invalid(format!(
                "{path}: Secret {name} has no text under the key {key}"
            ))
        })?;
        *value = if trims {
            text.trim_end_matches(['\r', '\n'])
        } else {
            &text
        }
        .into();
        Ok(())
    }

    async fn share_kubeconfig(
        &self,
        Object { metadata, .. }: &Object,
        kubeconfig: &str,
    ) -> Result<()> {
        let (client, secrets, name) = (
            &self.operator.client,
            self.secrets(),
            format!("{}-kubeconfig", metadata.name),
        );
        let owner = json!({ "apiVersion": "careen.dev/v1alpha1", "kind": "Cluster", "name": metadata.name, "uid": metadata.uid });
        let secret = json!({ "metadata": { "name": name, "ownerReferences": [owner] }, "data": { "value": BASE64_STANDARD.encode(kubeconfig) } });
        match patiently(|| client.find::<Value>(&secrets, &name)).await? {
            None => client.create::<IgnoredAny>(&secrets, &secret).await?,
            Some(found) if found["metadata"]["ownerReferences"][0]["uid"] == *metadata.uid => {
                client.patch(&secrets, &name, &secret).await?
            }
            Some(_) => {
                return Err(Error::Invalid(format!(
                    "the Secret {name} is someone else's, so the kubeconfig has nowhere to go"
                )));
            }
        };
        self.status.borrow_mut().kubeconfig_secret = Some(name);
        Ok(())
    }

    fn note_blockers(&self, error: &Error) {
        let nodes: Vec<_> = match error {
            Error::Cluster(careen_cluster::Error::WouldBlock(plan)) => plan
                .nodes
                .iter()
                .map(|it| (&it.name, &it.blockers))
                .collect(),
            Error::Cluster(careen_cluster::Error::Blocked(report)) => report
                .nodes
                .iter()
                .map(|it| (&it.name, &it.blockers))
                .collect(),
            _ => Vec::new(),
        };
        let firsts = nodes
            .into_iter()
            .filter_map(|(node, blockers)| Some(Obstacle::of(Some(node), blockers.first()?)));
        self.status.borrow_mut().blockers = firsts.take(crate::run::MOST_BLOCKERS).collect();
    }
}
