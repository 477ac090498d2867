//! `Cluster`: `careen cluster apply`, with its secrets by reference and its kubeconfig in a Secret.

use base64::prelude::{BASE64_STANDARD, Engine};
use careen_cluster::{Clusters, Draft, Key, OWN_RECORD, Strategy};
use careen_kube::{Resource, patiently};
use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::{cluster_deletion::cascaded_from, controller::Controller};
use crate::{
    Error, Result,
    resources::{BlockerStatus, MAX_BLOCKERS, Object, Reason},
    settings::TICK,
    telemetry::Event,
};

const FINALIZER: &str = "careen.dev/cluster";

/// The key of the cluster that the operator runs in, if this object stands for that cluster.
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
        let settings = &self.operator.settings;
        let metadata = &object.metadata;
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
        let has_finalizer = metadata.finalizers.iter().any(|it| it == FINALIZER);
        match (metadata.deletion_timestamp, has_finalizer) {
            (Some(_), false) => Ok(()),
            // An operator never deletes the cluster that it runs in.
            (_, true) if is_own => self.set_finalizer(false).await,
            (Some(deleted), true) => {
                self.delete_cluster(clusters, &key, deleted).await?;
                self.set_finalizer(false).await
            }
            (None, false) if !is_own => self.set_finalizer(true).await,
            // Each leader applies once, which also wakes the cluster.
            (None, _) if self.applied_generation.get() == Some(metadata.generation) => Ok(()),
            (None, _) => {
                let result = self.apply(clusters, &key, object).await;
                if let Err(error) = &result {
                    self.set_blockers_from(error);
                    if let Err(error) = clusters.restore_autoscaler(&key).await {
                        tracing::warn!(
                            object = self.title(),
                            "an autoscaler may stay paused: {error}"
                        );
                    }
                }
                result
            }
        }
    }

    async fn set_finalizer(&self, is_wanted: bool) -> Result<()> {
        self.edit_object(|object| {
            let field = &mut object["metadata"]["finalizers"];
            let mut finalizers = field.as_array().cloned().unwrap_or_default();
            finalizers.retain(|it| it != FINALIZER);
            if is_wanted {
                finalizers.push(FINALIZER.into());
            }
            *field = finalizers.into();
        })
        .await
    }

    async fn delete_cluster(
        &self,
        clusters: &Clusters,
        key: &Key,
        deleted: Timestamp,
    ) -> Result<()> {
        let operator = self.operator;
        let namespace = &operator.settings.namespace;
        if let Some(owner) = cascaded_from(&operator.client, namespace, deleted).await? {
            tracing::warn!(
                object = self.title(),
                "it goes with {owner}, so its cluster is left running"
            );
            return Ok(());
        }
        self.set_unblocked(Reason::InProgress, "it is being deleted");
        self.publish().await;
        match clusters.propose_deletion(key, None, false).await {
            Err(careen_cluster::Error::NotFound(_)) => {}
            proposal => proposal?.accept().await?.run(&operator.stop).await?,
        }
        Ok(())
    }

    /// Checks that the object can be applied, and returns its spec with the secrets filled in.
    async fn draft(&self, clusters: &Clusters, key: &Key, object: &Object) -> Result<Draft> {
        let is_own = own_key(object).is_some();
        if is_own && object.spec["managementStrategy"] != json!(Strategy::Pivoted) {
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
        let mut draft = Draft::from_value(json!({
            "apiVersion": "careen.dev/v1alpha1",
            "kind": "Cluster",
            "metadata": { "name": key.name },
            "spec": spec,
        }));
        clusters.providers.review(&mut draft).await;
        Ok(draft)
    }

    async fn apply(&self, clusters: &Clusters, key: &Key, object: &Object) -> Result<()> {
        let notifier = &self.operator.notifier;
        let title = self.title();
        let is_own = own_key(object).is_some();
        let draft = self.draft(clusters, key, object).await?;
        let cluster = draft.cluster().map_err(careen_cluster::Error::from)?;
        let mut proposal = clusters.propose(cluster, None).await?;
        if is_own {
            proposal = proposal.from_own_resource();
        }
        let is_change = !proposal.changes.is_empty();
        let recorded_only = proposal.changes.recorded_only.join(", ");
        if is_change {
            let what = if proposal.changes.creates {
                "it is being created"
            } else {
                "it is being changed"
            };
            notifier.notify(Event::Start, &title, what);
            self.set_unblocked(Reason::InProgress, what);
            self.publish().await;
        }
        let stop = self.operator.stop.child_token();
        let result = tokio::select! {
            result = async { proposal.accept().await?.run_resumably(&stop).await } => result,
            never = self.stop_on_change(&stop) => never,
        };
        match &result {
            Err(careen_cluster::Error::Interrupted) => return Ok(()),
            Err(error) => notifier.notify(Event::Halt, &title, &format!("halted: {error}")),
            Ok(()) if is_change => notifier.notify(Event::Finish, &title, "finished"),
            Ok(()) => {}
        }
        result?;
        if !is_own {
            self.share_kubeconfig(object, clusters.kubeconfig(key).await?.expose())
                .await?;
        }
        let mut message = "it is as its spec says".to_owned();
        if !recorded_only.is_empty() {
            message += &format!("; its provider only records {recorded_only}");
        }
        if is_change && let Some(trouble) = clusters.status(key).await?.trouble {
            message += &format!("; warning: {trouble}");
        }
        self.set_unblocked(Reason::Reached, &message);
        self.applied_generation
            .set(Some(object.metadata.generation));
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

    /// Replaces each `secretKeyRef` with its text. `trims` drops line ends, as for a file,
    /// and is false for the Secrets that careen has written itself.
    async fn resolve_secrets(&self, path: &str, value: &mut Value, trims: bool) -> Result<()> {
        let secrets = self.secrets();
        let reference = &value["secretKeyRef"];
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
            text.trim_end_matches(['\r', '\n']).into()
        } else {
            text.into()
        };
        Ok(())
    }

    async fn share_kubeconfig(
        &self,
        Object { metadata, .. }: &Object,
        kubeconfig: &str,
    ) -> Result<()> {
        let client = &self.operator.client;
        let secrets = self.secrets();
        let name = format!("{}-kubeconfig", metadata.name);
        let owner = json!({
            "apiVersion": "careen.dev/v1alpha1",
            "kind": "Cluster",
            "name": metadata.name,
            "uid": metadata.uid,
        });
        let secret = json!({
            "metadata": { "name": name, "ownerReferences": [owner] },
            "data": { "value": BASE64_STANDARD.encode(kubeconfig) },
        });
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

    fn set_blockers_from(&self, error: &Error) {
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
            .filter_map(|(node, blockers)| Some(BlockerStatus::of(Some(node), blockers.first()?)));
        self.status.borrow_mut().blockers = firsts.take(MAX_BLOCKERS).collect();
    }
}
