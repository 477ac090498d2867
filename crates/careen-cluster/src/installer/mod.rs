//! Applies objects in waves, removes others, and waits. Each may be cut off and done again.

mod discovery;
mod readiness;

use std::{collections::BTreeSet, time::Duration};

use careen_kube::{Client, DeleteOptions, patiently};
use careen_planner::some_of;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use self::{
    discovery::Discovery,
    readiness::{NotReady, why_not_ready},
};
use crate::{
    error::{Doing, Error, Result},
    manifest::{CRD, Id, Object, Wave},
};

/// This field manager differs from that of `cni` and `csi`, or an object that is in both would lose
/// their fields.
const MANAGER: &str = "careen-manifest";
/// This annotation marks an object that did not exist before careen applied it. No other object is
/// ever removed.
const MADE_BY: &str = "careen.dev/made-by";
/// How long to wait for a kind that a workload of the same manifest registers. A misspelt kind must
/// not take the whole time limit.
const TIME_TO_BE_SERVED: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(500);

pub(crate) struct Installer<'a> {
    client: &'a Client,
    discovery: Discovery<'a>,
    /// Names the manifest, in [`MADE_BY`].
    source: &'a str,
    deadline: Option<Instant>,
}

enum ApplyError {
    NotServed,
    Refused(careen_kube::Error),
}

impl From<careen_kube::Error> for ApplyError {
    fn from(error: careen_kube::Error) -> Self {
        Self::Refused(error)
    }
}

impl ApplyError {
    fn is_worth_retrying(&self, waited: Duration) -> bool {
        match self {
            Self::NotServed => waited < TIME_TO_BE_SERVED,
            // A new namespace gets its account `default` a moment later.
            Self::Refused(error)
                if error.is_forbidden()
                    && error
                        .to_string()
                        .contains("error looking up service account") =>
            {
                waited < TIME_TO_BE_SERVED
            }
            // An object that does not fit its schema gets a 500 too.
            Self::Refused(error) => {
                error.is_conflict()
                    || (error.is_transient()
                        && !error.to_string().contains("failed to create typed"))
            }
        }
    }

    fn about(&self, id: &Id) -> Error {
        let cause = match self {
            Self::NotServed => format!("the cluster serves no such kind in {}", id.api_version),
            Self::Refused(error) if id.kind == "Secret" && matches!(error.code(), Some(400 | 422 | 500)) => {
                "the server finds it invalid; its message is left out, because it may quote the Secret".into()
            }
            Self::Refused(error) => error.to_string(),
        };
        Error::Cannot {
            doing: format!("apply {id}"),
            cause,
        }
    }
}

impl<'a> Installer<'a> {
    pub(crate) fn new(client: &'a Client, source: &'a str, limit: Option<Duration>) -> Self {
        let deadline = limit.and_then(|limit| Instant::now().checked_add(limit));
        Self {
            client,
            discovery: Discovery::new(client),
            source,
            deadline,
        }
    }

    fn is_late(&self) -> bool {
        self.deadline
            .is_some_and(|deadline| Instant::now() > deadline)
    }

    /// Returns the objects' UIDs.
    pub(crate) async fn apply(&self, objects: &[Object]) -> Result<BTreeSet<String>> {
        let mut uids = BTreeSet::new();
        let waves = BTreeSet::from_iter(objects.iter().map(|object| object.id.wave()));
        let is_kind_coming = waves.contains(&Wave::Foundations) || waves.contains(&Wave::Workloads);
        for wave in waves {
            let members = Vec::from_iter(objects.iter().filter(|object| object.id.wave() == wave));
            let mut pending = members.clone();
            let start = Instant::now();
            // Objects are tried in rounds, because one may wait for a webhook that needs a later
            // one.
            while !pending.is_empty() {
                for object in std::mem::take(&mut pending) {
                    match self.apply_one(object).await {
                        Ok(uid) => uids.extend(uid),
                        Err(error @ ApplyError::NotServed)
                            if wave != Wave::Custom || !is_kind_coming =>
                        {
                            return Err(error.about(&object.id));
                        }
                        Err(error)
                            if error.is_worth_retrying(start.elapsed()) && !self.is_late() =>
                        {
                            pending.push(object)
                        }
                        Err(error) => return Err(error.about(&object.id)),
                    }
                }
                if !pending.is_empty() {
                    sleep(POLL).await;
                }
            }
            if wave == Wave::Foundations {
                self.wait_for(members).await?;
            }
        }
        Ok(uids)
    }

    async fn apply_one(&self, Object { id, body }: &Object) -> Result<Option<String>, ApplyError> {
        let collection = self
            .discovery
            .locate(id)
            .await?
            .ok_or(ApplyError::NotServed)?;
        let mut body = body.clone();
        let found = self
            .client
            .find::<Value>(&collection.resource, &id.name)
            .await?;
        body["metadata"]["namespace"] = json!(collection.namespace);
        if let Some(fields) = body["metadata"].as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        let maker = found.map_or(self.source.into(), |mut found| {
            found["metadata"]["annotations"][MADE_BY].take()
        });
        if maker.is_string() {
            body["metadata"]["annotations"][MADE_BY] = maker;
        } else {
            body["metadata"]
                .get_mut("annotations")
                .and_then(|annotations| annotations.as_object_mut()?.remove(MADE_BY));
        }
        let applied: Value = self
            .client
            .apply(&collection.resource, &id.name, &body, MANAGER)
            .await?;
        Ok(applied["metadata"]["uid"].as_str().map(String::from))
    }

    /// Returns true if it was there, and careen's to remove. `wanted` has the UIDs of the objects
    /// that are still listed, under whatever name.
    pub(crate) async fn remove(&self, id: &Id, wanted: &BTreeSet<String>) -> Result<bool> {
        let attempt = async || {
            let Some(collection) = self.discovery.locate_in_any_version(id).await? else {
                return Ok(false);
            };
            let metadata = self
                .client
                .get::<Value>(&collection.resource, &id.name)
                .await?["metadata"]
                .take();
            let mut options = DeleteOptions::default();
            options.uid = metadata["uid"].as_str().map(String::from);
            options.with_dependents = true;
            if metadata["annotations"][MADE_BY] != self.source
                || options.uid.as_ref().is_none_or(|uid| wanted.contains(uid))
            {
                return Ok(false);
            }
            self.client
                .delete(&collection.resource, &id.name, &options)
                .await
                .map(|()| true)
        };
        match patiently(attempt).await {
            Err(error) if error.is_not_found() || error.is_conflict() => Ok(false),
            result => result.doing(format_args!("remove {id}")),
        }
    }

    pub(crate) async fn wait_for(&self, objects: impl IntoIterator<Item = &Object>) -> Result<()> {
        let has_status =
            |id: &&Id| id.wave() == Wave::Workloads || matches!(&*id.kind, CRD | "APIService");
        let mut pending = Vec::from_iter(
            objects
                .into_iter()
                .map(|object| &object.id)
                .filter(has_status),
        );
        loop {
            let mut reasons = Vec::new();
            for id in std::mem::take(&mut pending) {
                match patiently(|| self.look_at(id)).await? {
                    Some(NotReady::Failed(why)) => {
                        return Err(why).doing(format_args!("install {id}"));
                    }
                    Some(NotReady::NotYet(why)) => reasons.push(format!("{id} ({why})")),
                    None => continue,
                }
                pending.push(id);
            }
            if pending.is_empty() {
                return Ok(());
            }
            if self.is_late() {
                return Err(Error::Timeout(some_of(reasons)));
            }
            sleep(POLL).await;
        }
    }

    async fn look_at(&self, id: &Id) -> careen_kube::Result<Option<NotReady>> {
        let Some(collection) = self.discovery.locate(id).await? else {
            return Ok(None);
        };
        match self.client.find(&collection.resource, &id.name).await? {
            Some(found) => Ok(why_not_ready(&found)),
            // A Job may be gone as soon as it has completed.
            None if id.kind == "Job" => Ok(None),
            None => Ok(Some(NotReady::Failed("something has deleted it".into()))),
        }
    }
}
