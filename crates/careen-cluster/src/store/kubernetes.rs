//! The store in a Kubernetes cluster. One Secret is the head of each record, and every change is
//! one write to that.
//! A new claimant puts its name on the head before it reads it, so no earlier one's write can
//! follow.

use std::{
    cell::Cell,
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use async_trait::async_trait;
use careen_kube::{Client, DeleteOptions, Resource, Selectors, patiently};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};
use tokio_util::task::TaskTracker;

use super::{
    lease::{self, Lease, LeaseGuard},
    packing::{self, Head, SpecRef},
    traits::{Claim, Store},
};
use crate::{
    api,
    digest::digest,
    error::{Doing, Error, Result},
    health::Health,
    key::Key,
    record::{Record, RecordLocation},
    spec::{ProviderName, Secret},
    state_folder::{IRREPLACEABLE_FILES, private_folder, write_privately},
};

const TYPE: &str = "careen.dev/record";
const SCOPE: &str = "careen.dev/store";
const UNDER_WAY: &str = "careen.dev/under-way";
const PART_OF: &str = "careen.dev/spec-of";
const GROUP: &str = "careen.dev/group";
const NAME: &str = "careen.dev/name";
const HOLDER: &str = "careen.dev/holder";
const HANDOFF_TOKEN: &str = "careen.dev/deed";
const HEALTH: &str = "careen.dev/health";
const PREVIOUS_HEALTH: &str = "careen.dev/previous-health";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scope {
    /// Other clusters' records.
    Fleet,
    /// The record of the cluster that the store is in.
    Own,
}

#[derive(Clone)]
pub(crate) struct KubernetesStore {
    pub(crate) client: Client,
    pub(crate) namespace: String,
    pub(crate) scope: Scope,
    pub(crate) state_folder: PathBuf,
    pub(crate) tasks: TaskTracker,
}

pub(crate) struct KubernetesClaim {
    store: KubernetesStore,
    key: Key,
    lease: LeaseGuard,
    /// Whether the head is known to exist. If it is then missing, another process has removed it.
    has_head: Cell<bool>,
}

pub(crate) enum Entry {
    Absent,
    Record(Box<Record>),
    /// The record is with the manager that has this handoff token.
    HandoffToken(String),
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Stored {
    metadata: Metadata,
    data: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    resource_version: String,
    annotations: BTreeMap<String, String>,
}

impl KubernetesStore {
    fn secrets(&self) -> Resource {
        Resource::SECRETS.in_namespace(&self.namespace)
    }

    fn scope_name(&self) -> &'static str {
        if self.scope == Scope::Own {
            "own"
        } else {
            "fleet"
        }
    }

    fn name_of(&self, key: &Key) -> String {
        format!("careen-{}-{}", self.scope_name(), key.digest())
    }

    fn lease(&self, key: &Key) -> Lease {
        Lease {
            client: self.client.clone(),
            namespace: self.namespace.clone(),
            name: self.name_of(key),
        }
    }

    async fn find(&self, name: &str) -> Result<Option<Stored>> {
        let secrets = self.secrets();
        Ok(patiently(|| self.client.find(&secrets, name)).await?)
    }

    async fn list(&self, labels: String) -> Result<Vec<Stored>> {
        let secrets = self.secrets();
        let selectors = Selectors::default().labels(labels);
        Ok(patiently(|| self.client.list(&secrets, &selectors)).await?)
    }

    async fn keys_with(&self, more_labels: &str) -> Result<Vec<Key>> {
        let key_of = |head: &Stored| {
            let [group, name] =
                [GROUP, NAME].map(|field| head.metadata.annotations.get(field).cloned());
            Some(Key {
                group: group?,
                name: name?,
            })
        };
        let mut keys = Vec::from_iter(
            self.list(format!("{SCOPE}={}{more_labels}", self.scope_name()))
                .await?
                .iter()
                .filter_map(key_of),
        );
        keys.sort();
        Ok(keys)
    }

    async fn read(&self, key: &Key) -> Result<(Entry, BTreeMap<String, Secret>)> {
        let damaged = || Error::Cannot {
            doing: format!("read the record of cluster {key}"),
            cause: "it is damaged, or from a newer careen".into(),
        };
        let mut last_version = None;
        loop {
            let Some(Stored { metadata, data }) = self.find(&self.name_of(key)).await? else {
                return Ok((Entry::Absent, BTreeMap::new()));
            };
            if let Some(token) = metadata.annotations.get(HANDOFF_TOKEN) {
                return Ok((Entry::HandoffToken(token.clone()), BTreeMap::new()));
            }
            let head = data
                .get("record")
                .and_then(|data| Head::decode(data))
                .ok_or_else(damaged)?;
            let mut parts = Vec::new();
            for name in &head.spec.parts {
                parts.extend(
                    self.find(name)
                        .await?
                        .and_then(|mut part| part.data.remove("part")),
                );
            }
            match head
                .record(&Vec::from_iter(parts.iter().map(String::as_str)))
                .filter(|record| record.cluster.key() == *key)
            {
                Some(record) => return Ok((Entry::Record(Box::new(record)), head.files)),
                None if last_version.as_ref() == Some(&metadata.resource_version) => {
                    return Err(damaged());
                }
                // The spec may have been replaced between the two reads.
                None => last_version = Some(metadata.resource_version),
            }
        }
    }

    /// Takes the claim from whoever has it, who can then write no more.
    pub(crate) async fn seize(&self, key: &Key) -> Result<KubernetesClaim> {
        api::delete(
            &self.client,
            &Resource::LEASES.in_namespace(&self.namespace),
            &self.name_of(key),
        )
        .await?;
        self.take(key)
            .await?
            .ok_or_else(|| Error::Busy(key.clone()))
    }

    pub(crate) async fn take(&self, key: &Key) -> Result<Option<KubernetesClaim>> {
        // A cluster's own API is away while its lone member is upgraded, and then no rival can take
        // over either.
        let timeout = if self.scope == Scope::Own {
            Duration::from_secs(10 * 60)
        } else {
            lease::DEADLINE
        };
        let Some(lease) = self.lease(key).take(timeout, &self.tasks).await? else {
            return Ok(None);
        };
        let secrets = self.secrets();
        let name = self.name_of(key);
        let fence = json!({ "metadata": { "annotations": { HOLDER: lease.holder } } });
        let has_head =
            match patiently(|| self.client.patch::<IgnoredAny>(&secrets, &name, &fence)).await {
                Err(error) if error.is_not_found() => false,
                result => result.map(|_| true)?,
            };
        let claim = KubernetesClaim {
            store: self.clone(),
            key: key.clone(),
            lease,
            has_head: has_head.into(),
        };
        if has_head {
            claim.tidy().await?;
        }
        Ok(Some(claim))
    }
}

impl Entry {
    fn record(self) -> Option<Record> {
        if let Self::Record(record) = self {
            Some(*record)
        } else {
            None
        }
    }
}

#[async_trait(?Send)]
impl Store for KubernetesStore {
    async fn keys(&self) -> Result<Vec<Key>> {
        self.keys_with("").await
    }

    async fn unfinished(&self) -> Result<Vec<Key>> {
        self.keys_with(&format!(",{UNDER_WAY}")).await
    }

    async fn get(&self, key: &Key) -> Result<Option<Record>> {
        Ok(self.read(key).await?.0.record())
    }

    async fn claim(&self, key: &Key) -> Result<Option<Box<dyn Claim>>> {
        Ok(self.take(key).await?.map(|claim| Box::new(claim) as _))
    }

    async fn is_claimed(&self, key: &Key) -> Result<bool> {
        Ok(self.lease(key).looks_held().await?)
    }

    async fn note_health(&self, key: &Key, health: Health) -> Result<Health> {
        let Some(Stored { metadata, .. }) = self.find(&self.name_of(key)).await? else {
            return Ok(Health::Unknown);
        };
        let [last, mut previous] =
            [HEALTH, PREVIOUS_HEALTH].map(|field| json!(metadata.annotations.get(field)));
        if last != json!(health) {
            previous = last;
            let annotations = json!({ HEALTH: health, PREVIOUS_HEALTH: previous });
            let patch = json!({
                "metadata": {
                    "resourceVersion": metadata.resource_version,
                    "annotations": annotations,
                },
            });
            // Whoever may only read gets a status too, and the next look makes up for a conflict.
            let _ = self
                .client
                .patch::<IgnoredAny>(&self.secrets(), &metadata.name, &patch)
                .await;
        }
        Ok(serde_json::from_value(previous).unwrap_or_default())
    }
}

fn irreplaceable_files(folder: &Path) -> Result<BTreeMap<String, Secret>> {
    let read = |name: &str| {
        let text = fs::read_to_string(folder.join(name))
            .doing(format_args!("read {}", folder.join(name).display()))?;
        Ok((name.to_owned(), text.as_str().into()))
    };
    IRREPLACEABLE_FILES
        .into_iter()
        .filter(|name| folder.join(name).exists())
        .map(read)
        .collect()
}

impl KubernetesClaim {
    pub(crate) fn client(&self) -> &Client {
        &self.store.client
    }

    pub(crate) async fn entry(&self) -> Result<Entry> {
        let (entry, files) = self.store.read(&self.key).await?;
        if let Entry::Record(record) = &entry
            && record.cluster.spec.provider == ProviderName::Ssh
        {
            let folder = private_folder(&record.folder_in(&self.store.state_folder))?;
            for (name, text) in IRREPLACEABLE_FILES
                .into_iter()
                .filter_map(|name| Some((name, files.get(name)?)))
            {
                write_privately(&folder.join(name), text.expose().as_bytes())?;
            }
        }
        Ok(entry)
    }

    /// Leaves a handoff token in place of the record.
    pub(crate) async fn hand_off(&self, token: &str) -> Result<()> {
        let handed = json!({
            "metadata": {
                "labels": { SCOPE: null, UNDER_WAY: null },
                "annotations": { HANDOFF_TOKEN: token },
            },
            "data": null,
        });
        let parts = self.parts().await?;
        while !self
            .swap(self.head().await?.as_ref(), Some(handed.clone()))
            .await?
        {}
        self.discard(parts).await
    }

    async fn head(&self) -> Result<Option<Stored>> {
        let head = self.store.find(&self.store.name_of(&self.key)).await?;
        let is_ours = head.as_ref().map_or(!self.has_head.get(), |it| {
            it.metadata.annotations.get(HOLDER) == Some(&self.lease.holder)
        });
        if is_ours && !self.lease.lost.is_cancelled() {
            Ok(head)
        } else {
            Err(Error::OwnershipLost(self.key.clone()))
        }
    }

    /// Patches the head, or deletes it. False if it has changed since it was read, if only by a
    /// write whose reply was lost.
    async fn swap(&self, head: Option<&Stored>, patch: Option<Value>) -> Result<bool> {
        let client = self.client();
        let secrets = self.store.secrets();
        let name = self.store.name_of(&self.key);
        let mut options = DeleteOptions::default();
        options.resource_version = head.map(|head| head.metadata.resource_version.clone());
        let has_head = patch.is_some();
        let result = match patch {
            None => patiently(|| client.delete(&secrets, &name, &options)).await,
            Some(mut patch) if head.is_some() => {
                patch["metadata"]["resourceVersion"] = json!(options.resource_version);
                patiently(|| client.patch(&secrets, &name, &patch))
                    .await
                    .map(|IgnoredAny| ())
            }
            Some(mut new) => {
                for marks in ["labels", "annotations"] {
                    if let Some(entries) = new["metadata"][marks].as_object_mut() {
                        entries.retain(|_, value| !value.is_null());
                    }
                }
                new["type"] = TYPE.into();
                new["metadata"]["name"] = json!(name);
                new["metadata"]["annotations"][HOLDER] = json!(self.lease.holder);
                patiently(|| client.create(&secrets, &new))
                    .await
                    .map(|IgnoredAny| ())
            }
        };
        match result {
            Err(error) if error.is_conflict() => return Ok(false),
            Err(error) if has_head || !error.is_not_found() => return Err(error.into()),
            _ => self.has_head.set(has_head),
        }
        Ok(true)
    }

    /// Lists the spec's parts. Call it before the write that ends their use, so that none is a
    /// later claimant's.
    async fn parts(&self) -> Result<Vec<Stored>> {
        self.store
            .list(format!("{PART_OF}={}", self.store.name_of(&self.key)))
            .await
    }

    /// Removes the parts that a killed process has left, with the secrets in them.
    async fn tidy(&self) -> Result<()> {
        let mut parts = self.parts().await?;
        match self
            .head()
            .await?
            .and_then(|mut head| head.data.remove("record"))
            .map(|data| Head::decode(&data))
        {
            Some(Some(head)) => parts.retain(|part| !head.spec.parts.contains(&part.metadata.name)),
            // It may be a newer careen's.
            Some(None) => parts.clear(),
            None => {}
        }
        self.discard(parts).await
    }

    async fn discard(&self, parts: Vec<Stored>) -> Result<()> {
        for part in parts {
            api::delete(self.client(), &self.store.secrets(), &part.metadata.name).await?;
        }
        Ok(())
    }

    async fn put_spec(&self, record: &Record, digest: String) -> Result<SpecRef> {
        let secrets = self.store.secrets();
        let head = self.store.name_of(&self.key);
        let mut parts = Vec::new();
        for part in packing::spec_parts(record).doing("encode a spec")? {
            let name = format!("{head}-{:016x}", fastrand::u64(..));
            let secret = json!({
                "metadata": { "name": name, "labels": { PART_OF: head } },
                "type": TYPE,
                "immutable": true,
                "data": { "part": part },
            });
            match patiently(|| self.client().create::<IgnoredAny>(&secrets, &secret)).await {
                Err(error) if !error.is_conflict() => return Err(error.into()),
                _ => parts.push(name),
            }
        }
        Ok(SpecRef { digest, parts })
    }
}

#[async_trait(?Send)]
impl Claim for KubernetesClaim {
    async fn get(&self) -> Result<Option<Record>> {
        Ok(self.entry().await?.record())
    }

    async fn put(&self, record: &Record) -> Result<()> {
        let folder = record.folder_in(&self.store.state_folder);
        let is_pointer = self.store.scope == Scope::Fleet && record.home == RecordLocation::Inside;
        let files = if is_pointer {
            BTreeMap::new()
        } else {
            irreplaceable_files(&folder)?
        };
        let runs_in_a_folder = record.cluster.spec.provider.runs_in_a_folder();
        let record = &Record {
            folder: if runs_in_a_folder { Some(folder) } else { None },
            ..record.clone()
        };

        let mut head = self.head().await?;
        let digest = digest(json!(record.cluster).to_string());
        let stored = head
            .as_ref()
            .and_then(|head| Head::decode(head.data.get("record")?));
        let (outdated, spec) = match stored
            .map(|stored| stored.spec)
            .filter(|spec| spec.digest == digest)
        {
            Some(spec) => (Vec::new(), spec),
            None => (self.parts().await?, self.put_spec(record, digest).await?),
        };
        let labels = json!({
            SCOPE: self.store.scope_name(),
            UNDER_WAY: record.state.is_under_way().then_some("true"),
        });
        let annotations =
            json!({ GROUP: self.key.group, NAME: self.key.name, HANDOFF_TOKEN: null });
        let data = json!({ "record": Head::encode(record, spec, files).doing("encode a record")? });
        let patch =
            json!({ "metadata": { "labels": labels, "annotations": annotations }, "data": data });
        while !self.swap(head.as_ref(), Some(patch.clone())).await? {
            head = self.head().await?;
        }
        self.discard(outdated).await
    }

    async fn remove(&self) -> Result<()> {
        let parts = self.parts().await?;
        while let Some(head) = self.head().await?
            && !self.swap(Some(&head), None).await?
        {}
        self.discard(parts).await
    }

    async fn lost(&self) {
        self.lease.lost.cancelled().await
    }
}
