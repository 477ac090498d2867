//! Applies objects in waves, removes others, and waits. Each may be cut off and done again.

use std::{collections::BTreeSet, time::Duration};

use careen_kube::{Client, DeleteOptions, patiently};
use careen_planner::some_of;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    CRD, Id, Object, Wave,
    discovery::Discovery,
    readiness::{Lack, lack_of},
};
use crate::{Error, Result, error::Doing};

/// Not that of `cni` and `csi`, whose fields an object that is in both would lose.
const MANAGER: &str = "careen-manifest";
/// On an object that did not exist before careen applied it. No other is ever removed.
const MADE_BY: &str = "careen.dev/made-by";
/// For a kind that a workload of the same manifest registers. A misspelt one must not take the whole time limit.
const TIME_TO_BE_SERVED: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(500);

pub(crate) struct Installer<'a> {
    client: &'a Client,
    discovery: Discovery<'a>,
    /// Names the manifest, in [`MADE_BY`].
    source: &'a str,
    deadline: Option<Instant>,
}

enum Setback {
    NotServed,
    Refused(careen_kube::Error),
}

impl From<careen_kube::Error> for Setback {
    fn from(error: careen_kube::Error) -> Self {
        Self::Refused(error)
    }
}

impl Setback {
    fn may_pass(&self, waited: Duration) -> bool {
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
        let (mut uids, waves) = (
            BTreeSet::new(),
            BTreeSet::from_iter(objects.iter().map(|object| object.id.wave())),
        );
        let is_kind_coming = waves.contains(&Wave::Foundations) || waves.contains(&Wave::Workloads);
        for wave in waves {
            let members = Vec::from_iter(objects.iter().filter(|object| object.id.wave() == wave));
            let (mut pending, start) = (members.clone(), Instant::now());
            // In rounds, because a webhook that one object waits for may itself wait for a later one.
            while !pending.is_empty() {
                for object in std::mem::take(&mut pending) {
                    match self.apply_one(object).await {
                        Ok(uid) => uids.extend(uid),
                        Err(setback @ Setback::NotServed)
                            if wave != Wave::Custom || !is_kind_coming =>
                        {
                            return Err(setback.about(&object.id));
                        }
                        Err(setback) if setback.may_pass(start.elapsed()) && !self.is_late() => {
                            pending.push(object)
                        }
                        Err(setback) => return Err(setback.about(&object.id)),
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

    async fn apply_one(&self, Object { id, body }: &Object) -> Result<Option<String>, Setback> {
        let home = self
            .discovery
            .home_of(id)
            .await?
            .ok_or(Setback::NotServed)?;
        let (mut body, found) = (
            body.clone(),
            self.client.find::<Value>(&home.resource, &id.name).await?,
        );
        body["metadata"]["namespace"] = json!(home.namespace);
        body["metadata"]
            .as_object_mut()
            .into_iter()
            .for_each(|fields| fields.retain(|_, value| !value.is_null()));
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
            .apply(&home.resource, &id.name, &body, MANAGER)
            .await?;
        Ok(applied["metadata"]["uid"].as_str().map(String::from))
    }

    /// True if it was there, and careen's to remove. `wanted` has the UIDs of those that are listed, under whatever name.
    pub(crate) async fn remove(&self, id: &Id, wanted: &BTreeSet<String>) -> Result<bool> {
        let attempt = async || {
            let Some(home) = self.discovery.home_in_any_version(id).await? else {
                return Ok(false);
            };
            let metadata =
                self.client.get::<Value>(&home.resource, &id.name).await?["metadata"].take();
            let mut options = DeleteOptions::default();
            (options.uid, options.with_dependents) =
                (metadata["uid"].as_str().map(String::from), true);
            if metadata["annotations"][MADE_BY] != self.source
                || options.uid.as_ref().is_none_or(|uid| wanted.contains(uid))
            {
                return Ok(false);
            }
            self.client
                .delete(&home.resource, &id.name, &options)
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
            let mut lacks = Vec::new();
            for id in std::mem::take(&mut pending) {
                match patiently(|| self.look_at(id)).await? {
                    Some(Lack::Failed(why)) => return Err(why).doing(format_args!("install {id}")),
                    Some(Lack::NotYet(why)) => lacks.push(format!("{id} ({why})")),
                    None => continue,
                }
                pending.push(id);
            }
            match pending.is_empty() {
                true => return Ok(()),
                false if self.is_late() => return Err(Error::Timeout(some_of(lacks))),
                false => sleep(POLL).await,
            }
        }
    }

    async fn look_at(&self, id: &Id) -> careen_kube::Result<Option<Lack>> {
        let Some(home) = self.discovery.home_of(id).await? else {
            return Ok(None);
        };
        Ok(match self.client.find(&home.resource, &id.name).await? {
            Some(found) => lack_of(&found),
            // A Job may be gone as soon as it has completed.
            None => (id.kind != "Job").then(|| Lack::Failed("something has deleted it".into())),
        })
    }
}
