//! Who owns a cluster's record: its manager's store, or the cluster itself.
//!
//! No single write can change both. So a manager first marks its copy as
//! [`RecordLocation::Moving`], and from then on one Secret in the cluster decides. It holds either
//! the record, or the handoff token of the manager that has the record.

mod own_store;
mod resource;

use careen_kube::Client;

pub(crate) use self::own_store::TIME_TO_ANSWER;
use self::own_store::{QUICK_TIMEOUT, out_of_reach};
pub use self::resource::OWN_RECORD;
use crate::{
    clusters::Clusters,
    error::{Doing, Error, Result},
    key::Key,
    record::{Record, RecordLocation},
    spec::Cluster,
    store::{Claim, Entry, KubernetesClaim, KubernetesStore, Store},
};

/// The right to change a cluster, wherever its record is.
pub(crate) struct Ownership<'a> {
    clusters: &'a Clusters,
    key: Key,
    /// The claim in the manager's store.
    outer: Box<dyn Claim>,
    /// The claim in the cluster's own store, while the record is there.
    inner: Option<KubernetesClaim>,
}

#[derive(Debug, PartialEq)]
enum Owner {
    Manager,
    Cluster(Box<Record>),
    AnotherManager,
    Nobody,
}

fn owner(known: &Record, in_cluster: Entry) -> Owner {
    match (&known.home, in_cluster) {
        (RecordLocation::Here | RecordLocation::Reclaimed, _) => Owner::Manager,
        (RecordLocation::Moving { token }, Entry::HandoffToken(found)) if *token == found => {
            Owner::Manager
        }
        (_, Entry::HandoffToken(_)) => Owner::AnotherManager,
        (_, Entry::Record(record)) if record.id == known.id => Owner::Cluster(record),
        (_, Entry::Record(_) | Entry::Absent) => Owner::Nobody,
    }
}

impl Clusters {
    /// Returns the spec as it was last accepted, with its secrets, and the cluster's id and
    /// revision.
    pub async fn stored(&self, key: &Key) -> Result<Option<(Cluster, String, u64)>> {
        let Some(mut record) = self.store.get(key).await? else {
            return Ok(None);
        };
        if !record.home.is_with_manager() {
            let inside = self.own_store_once_up(&record).await?.get(key).await?;
            record = match inside {
                Some(inside) => inside,
                None => self.take_existing(key).await?.1,
            };
        }
        Ok(Some((record.cluster, record.id, record.revision)))
    }
    /// Takes ownership, and returns the authoritative record if there is one.
    pub(crate) async fn take(&self, key: &Key) -> Result<(Ownership<'_>, Option<Record>)> {
        let (mut ownership, known) = self.take_own_copy(key).await?;
        let Some(known) = known else {
            return Ok((ownership, None));
        };
        let record = ownership.follow(known).await?;
        Ok((ownership, Some(record)))
    }

    pub(crate) async fn take_existing(&self, key: &Key) -> Result<(Ownership<'_>, Record)> {
        let (ownership, record) = self.take(key).await?;
        Ok((
            ownership,
            record.ok_or_else(|| Error::NotFound(key.clone()))?,
        ))
    }

    /// Takes only the manager's claim, so the cluster may be down. The record may be a mere
    /// pointer.
    pub(crate) async fn take_own_copy(&self, key: &Key) -> Result<(Ownership<'_>, Option<Record>)> {
        let outer = self
            .store
            .claim(key)
            .await?
            .ok_or_else(|| Error::Busy(key.clone()))?;
        let known = outer.get().await?;
        Ok((
            Ownership {
                clusters: self,
                key: key.clone(),
                outer,
                inner: None,
            },
            known,
        ))
    }

    /// Whether the client's cluster is `key`, and holds its own record.
    pub async fn is_own_record_in(&self, key: &Key, client: &Client) -> Result<bool> {
        client.server_version().await?;
        match self.own_store(client.clone()).get(key).await {
            Err(Error::Kube(error)) if error.is_forbidden() => Ok(false),
            found => Ok(found?.is_some()),
        }
    }

    /// Like [`Self::is_own_record_in`], and if so this store gets a pointer to that record.
    pub async fn meet(&self, key: &Key, client: &Client) -> Result<bool> {
        let Some(record) = self.own_store(client.clone()).get(key).await? else {
            return Ok(false);
        };
        match self.id_of(key).await? {
            Some(id) if id != record.id => return Err(Error::Exists(key.clone())),
            None if let (ownership, None) = self.take_own_copy(key).await? => {
                ownership.outer.put(&record.pointer()).await?
            }
            _ => {}
        }
        Ok(true)
    }
}

impl Ownership<'_> {
    /// Follows the manager's copy to the authoritative record, and claims that too.
    pub(crate) async fn follow(&mut self, known: Record) -> Result<Record> {
        if known.home.is_with_manager() {
            self.clusters.check_folder(&known)?;
            if known.home == RecordLocation::Reclaimed
                && let Ok(store) = self.clusters.own_store_if_up(&known, QUICK_TIMEOUT).await
            {
                return self.invalidate_copy_in(store, known).await;
            }
            return Ok(known);
        }
        let inner = self.claim_in(&known).await?;
        let record = match owner(&known, inner.entry().await?) {
            Owner::Cluster(record) => *record,
            Owner::Manager => return self.finish_move_out(known, inner.client()).await,
            Owner::AnotherManager => return Err(Error::Elsewhere(self.key.clone())),
            Owner::Nobody => {
                return Err(out_of_reach(
                    &self.key,
                    "it is gone; `careen cluster restore --keys-only` brings it back from a backup",
                ));
            }
        };
        self.outer.put(&record.pointer()).await?;
        self.inner = Some(inner);
        Ok(record)
    }

    async fn claim_in(&self, known: &Record) -> Result<KubernetesClaim> {
        self.clusters
            .own_store_once_up(known)
            .await?
            .take(&self.key)
            .await?
            .ok_or_else(|| Error::Busy(self.key.clone()))
    }

    pub(crate) async fn put(&self, record: &Record) -> Result<()> {
        let Some(inner) = &self.inner else {
            return self.outer.put(record).await;
        };
        inner.put(record).await?;
        self.outer.put(&record.pointer()).await
    }

    /// Removes the record from the manager's store only.
    pub(crate) async fn remove(&self) -> Result<()> {
        self.outer.remove().await
    }

    /// Runs the work, and drops it at once if a claim is lost. That is as safe as a crash.
    pub(crate) async fn guard<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let inner: &dyn Claim = self.inner.as_ref().map_or(&*self.outer, |inner| inner);
        tokio::select! {
            biased;
            _ = futures::future::select(self.outer.lost(), inner.lost()) => Err(Error::OwnershipLost(self.key.clone())),
            result = work => result,
        }
    }

    pub(crate) async fn move_in(&mut self, record: &mut Record) -> Result<()> {
        if self.inner.is_some() {
            return Ok(());
        }
        self.clusters
            .say(&self.key, "moving the record into the cluster");
        let inner = self.claim_in(record).await?;
        let token = new_handoff_token();
        // A manager that has been replaced must learn of it before it touches what its successor
        // has moved in.
        self.outer.put(record).await?;
        inner.hand_off(&token).await?;
        // Should the next two writes fail, whatever is stored later must still send its reader to
        // the cluster.
        record.home = RecordLocation::Moving { token };
        self.outer.put(record).await?;
        inner
            .put(&Record {
                home: RecordLocation::Inside,
                ..record.clone()
            })
            .await?;
        record.home = RecordLocation::Inside;
        self.inner = Some(inner);
        self.outer.put(&record.pointer()).await
    }

    pub(crate) async fn move_out(&mut self, record: &mut Record) -> Result<()> {
        let Some(inner) = self.inner.take() else {
            return Ok(());
        };
        self.clusters
            .say(&self.key, "moving the record out of the cluster");
        let token = new_handoff_token();
        record.home = RecordLocation::Moving {
            token: token.clone(),
        };
        self.outer.put(record).await?;
        inner.hand_off(&token).await?;
        *record = self.finish_move_out(record.clone(), inner.client()).await?;
        Ok(())
    }

    /// Cleans up after a record has come back to the manager.
    async fn finish_move_out(&self, mut record: Record, client: &Client) -> Result<Record> {
        resource::withdraw(client, &self.key)
            .await
            .doing("remove the Cluster resource")?;
        record.home = RecordLocation::Here;
        record
            .folder
            .take_if(|folder| folder.parent() == Some(self.clusters.folder()));
        self.outer.put(&record).await.map(|()| record)
    }

    /// Invalidates the cluster's copy of a record that is [`RecordLocation::Reclaimed`]. A process
    /// that is at work on that copy loses its claim.
    pub(crate) async fn invalidate_copy_in(
        &self,
        store: KubernetesStore,
        mut record: Record,
    ) -> Result<Record> {
        if store.get(&self.key).await?.is_none() {
            record.home = RecordLocation::Here;
            return self.outer.put(&record).await.map(|()| record);
        }
        self.outer.put(&record).await?;
        let inner = store.seize(&self.key).await?;
        inner.hand_off(&new_handoff_token()).await?;
        self.finish_move_out(record, inner.client()).await
    }

    /// Writes the record's spec to the cluster's own `Cluster` resource. Without `overwrites`, an
    /// existing resource stays as it is.
    pub(crate) async fn publish(&self, record: &Record, overwrites: bool) -> Result<()> {
        let Some(inner) = &self.inner else {
            return Ok(());
        };
        let published = resource::publish(
            inner.client(),
            &self.clusters.definition,
            &record.cluster,
            overwrites,
        )
        .await;
        published.doing("write the Cluster resource")
    }
}

fn new_handoff_token() -> String {
    format!("{:032x}", fastrand::u128(..))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::Provisioning;

    /// Two managers, `a` and `b`, in every state that their moves can be cut off in.
    #[test]
    fn whatever_the_cluster_holds_at_most_one_side_owns_a_record_that_has_moved() {
        let record = Record::new(Cluster::default(), Provisioning::Created);
        let at = |home| Record {
            home,
            ..record.clone()
        };
        let moving = |token: &str| {
            at(RecordLocation::Moving {
                token: token.into(),
            })
        };
        for known in [moving("a"), at(RecordLocation::Inside)] {
            assert_eq!(
                owner(&known, Entry::Record(record.clone().into())),
                Owner::Cluster(record.clone().into())
            );
            assert_eq!(
                owner(&known, Entry::HandoffToken("b".into())),
                Owner::AnotherManager
            );
            assert_eq!(owner(&known, Entry::Absent), Owner::Nobody);
            let namesake = Record::new(Cluster::default(), Provisioning::Created);
            assert_eq!(owner(&known, Entry::Record(namesake.into())), Owner::Nobody);
        }
        assert_eq!(
            owner(&moving("b"), Entry::HandoffToken("b".into())),
            Owner::Manager
        );
    }
}
