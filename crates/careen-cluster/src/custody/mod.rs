//! Who has a cluster's record: its manager's store, or the cluster itself.
//!
//! No write can change both. So a manager first marks its copy as [`Home::Moving`], and from then on one Secret in the
//! cluster decides: it holds either the record, or the deed of the manager that has it.

mod resource;

use std::time::Duration;

use careen_kube::{Client, patiently};

pub use self::resource::OWN_RECORD;
use crate::{
    Clusters, Error, Key, Result,
    error::Doing,
    nodes,
    record::{Home, Record},
    store::{Claim, Entry, KubernetesClaim, KubernetesStore, Scope, Store},
};

/// In a pivoted cluster.
pub(crate) const NAMESPACE: &str = "careen";
/// For a control plane that has just been woken.
pub(crate) const TIME_TO_ANSWER: Duration = Duration::from_secs(90);
const TIME_FOR_A_GLANCE: Duration = Duration::from_secs(10);

/// The right to change a cluster, wherever its record is.
pub(crate) struct Custody<'a> {
    clusters: &'a Clusters,
    key: Key,
    outer: Box<dyn Claim>,
    /// While the record is in the cluster.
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
        (Home::Here | Home::Reclaimed, _) => Owner::Manager,
        (Home::Moving { deed }, Entry::Deed(found)) if *deed == found => Owner::Manager,
        (_, Entry::Deed(_)) => Owner::AnotherManager,
        (_, Entry::Record(record)) if record.id == known.id => Owner::Cluster(record),
        (_, Entry::Record(_) | Entry::Absent) => Owner::Nobody,
    }
}

fn out_of_reach(key: &Key, cause: impl ToString) -> Error {
    Error::Unreachable {
        host: format!("the record of {key}, which is in that cluster"),
        cause: cause.to_string(),
    }
}

impl Clusters {
    /// With the record that counts.
    pub(crate) async fn take(&self, key: &Key) -> Result<(Custody<'_>, Option<Record>)> {
        let (mut custody, known) = self.take_own_copy(key).await?;
        let Some(known) = known else {
            return Ok((custody, None));
        };
        let record = custody.follow(known).await?;
        Ok((custody, Some(record)))
    }

    pub(crate) async fn take_existing(&self, key: &Key) -> Result<(Custody<'_>, Record)> {
        let (custody, record) = self.take(key).await?;
        Ok((custody, record.ok_or_else(|| Error::NotFound(key.clone()))?))
    }

    /// For when the cluster may be down. What comes with it may be only a pointer.
    pub(crate) async fn take_own_copy(&self, key: &Key) -> Result<(Custody<'_>, Option<Record>)> {
        let outer = self
            .store
            .claim(key)
            .await?
            .ok_or_else(|| Error::Busy(key.clone()))?;
        let known = outer.get().await?;
        Ok((
            Custody {
                clusters: self,
                key: key.clone(),
                outer,
                inner: None,
            },
            known,
        ))
    }

    /// Whether that cluster is `key`, and holds its own record.
    pub async fn is_own_record_in(&self, key: &Key, client: &Client) -> Result<bool> {
        client.server_version().await?;
        match self.store_in(client.clone()).get(key).await {
            Err(Error::Kube(error)) if error.is_forbidden() => Ok(false),
            found => Ok(found?.is_some()),
        }
    }

    /// The same, and if so the store gets a pointer to it.
    pub async fn meet(&self, key: &Key, client: &Client) -> Result<bool> {
        let Some(record) = self.store_in(client.clone()).get(key).await? else {
            return Ok(false);
        };
        match self.id_of(key).await? {
            Some(id) if id != record.id => return Err(Error::Exists(key.clone())),
            None if let (custody, None) = self.take_own_copy(key).await? => {
                custody.outer.put(&record.pointer()).await?
            }
            _ => {}
        }
        Ok(true)
    }

    pub(crate) fn store_in(&self, client: Client) -> KubernetesStore {
        let (state_folder, tasks) = (self.folder().to_owned(), self.tasks.clone());
        KubernetesStore {
            client,
            namespace: NAMESPACE.into(),
            scope: Scope::Own,
            state_folder,
            tasks,
        }
    }

    /// The store in a cluster that answers now.
    pub(crate) async fn glance_into(
        &self,
        known: &Record,
        patience: Duration,
    ) -> Result<KubernetesStore> {
        let client = nodes::connect(
            &known.kubeconfig.clone().unwrap_or_default(),
            None,
            Some(patience),
        )
        .await?;
        client
            .server_version()
            .await
            .map_err(|error| out_of_reach(&known.cluster.key(), error))?;
        Ok(self.store_in(client))
    }

    /// False also if it does not answer.
    pub(crate) async fn holds_its_record(&self, known: &Record) -> bool {
        let Ok(store) = self.glance_into(known, TIME_FOR_A_GLANCE).await else {
            return false;
        };
        store
            .get(&known.cluster.key())
            .await
            .is_ok_and(|found| found.is_some_and(|found| found.id == known.id))
    }

    /// The store in a cluster, which is woken if need be.
    pub(crate) async fn reach_into(&self, known: &Record) -> Result<KubernetesStore> {
        self.check_folder(known)?;
        let (key, spec, stored) = (
            known.cluster.key(),
            &known.cluster.spec,
            known.kubeconfig.clone().unwrap_or_default(),
        );
        let (kubeconfig, limit) = match self.providers.of(spec) {
            Some(provider) if spec.provider.runs_in_a_folder() => {
                (provider.open(&self.site(known)).await?, TIME_TO_ANSWER)
            }
            // The keys give a fresh one, but this computer may not have them yet.
            Some(provider) => (
                provider.open(&self.site(known)).await.unwrap_or(stored),
                TIME_TO_ANSWER / 3,
            ),
            None => (stored, Duration::ZERO),
        };
        let client = nodes::connect(&kubeconfig, None, None).await?;
        let store = self.store_in(client);
        let answer =
            tokio::time::timeout(limit, patiently(|| store.client.get_text("/readyz/etcd"))).await;
        answer
            .map_err(|_| out_of_reach(&key, "its API does not answer"))?
            .map_err(|error| out_of_reach(&key, error))?;
        Ok(store)
    }

    /// A record can travel, but the machines of `sim` and `local` cannot.
    pub(crate) fn check_folder(&self, record: &Record) -> Result<()> {
        let Some(folder) = record.folder.as_ref().filter(|folder| !folder.exists()) else {
            return Ok(());
        };
        // Its folder is made after its record, and removed before it.
        let may_lack_it = record.kubeconfig.is_none() || record.state.is_deletion();
        if may_lack_it && folder.parent().is_some_and(|parent| parent.exists()) {
            return Ok(());
        }
        let cause = format!(
            "they run in {}, which is not on this computer",
            folder.display()
        );
        Err(Error::Unreachable {
            host: format!("the machines of {}", record.cluster.key()),
            cause,
        })
    }
}

impl Custody<'_> {
    /// From the manager's copy to the record that counts.
    pub(crate) async fn follow(&mut self, known: Record) -> Result<Record> {
        if known.home.is_managers() {
            self.clusters.check_folder(&known)?;
            return match known.home == Home::Reclaimed {
                true if let Ok(store) =
                    self.clusters.glance_into(&known, TIME_FOR_A_GLANCE).await =>
                {
                    self.void_copy_in(store, known).await
                }
                _ => Ok(known),
            };
        }
        let inner = self.claim_in(&known).await?;
        let record = match owner(&known, inner.entry().await?) {
            Owner::Cluster(record) => *record,
            Owner::Manager => return self.settle(known, inner.client()).await,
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
            .reach_into(known)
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

    /// Only from the manager's store.
    pub(crate) async fn remove(&self) -> Result<()> {
        self.outer.remove().await
    }

    /// The work is dropped wherever it is once the claim is lost. All of it is made to go on after a crash.
    pub(crate) async fn guard<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let inner: &dyn Claim = self.inner.as_ref().map_or(&*self.outer, |inner| inner);
        tokio::select! {
            biased;
            _ = futures::future::select(self.outer.lost(), inner.lost()) => Err(Error::Deposed(self.key.clone())),
            result = work => result,
        }
    }

    pub(crate) async fn move_in(&mut self, record: &mut Record) -> Result<()> {
        if self.inner.is_some() {
            return Ok(());
        }
        self.clusters
            .say(&self.key, "moving the record into the cluster");
        let (inner, deed) = (self.claim_in(record).await?, new_deed());
        // A manager that has been replaced must learn of it before it touches what its successor has moved in.
        self.outer.put(record).await?;
        inner.hand_over(&deed).await?;
        // Should the next two writes fail, whatever is stored later must still send its reader to the cluster.
        record.home = Home::Moving { deed };
        self.outer.put(record).await?;
        inner
            .put(&Record {
                home: Home::Inside,
                ..record.clone()
            })
            .await?;
        (record.home, self.inner) = (Home::Inside, Some(inner));
        self.outer.put(&record.pointer()).await
    }

    pub(crate) async fn move_out(&mut self, record: &mut Record) -> Result<()> {
        let Some(inner) = self.inner.take() else {
            return Ok(());
        };
        self.clusters
            .say(&self.key, "moving the record out of the cluster");
        let deed = new_deed();
        record.home = Home::Moving { deed: deed.clone() };
        self.outer.put(record).await?;
        inner.hand_over(&deed).await?;
        *record = self.settle(record.clone(), inner.client()).await?;
        Ok(())
    }

    /// For a record that is the manager's again.
    async fn settle(&self, mut record: Record, client: &Client) -> Result<Record> {
        resource::withdraw(client, &self.key)
            .await
            .doing("remove the Cluster resource")?;
        record.home = Home::Here;
        record
            .folder
            .take_if(|folder| folder.parent() == Some(self.clusters.folder()));
        self.outer.put(&record).await.map(|()| record)
    }

    /// For a record that is [`Home::Reclaimed`]. Whoever is at work on the cluster's copy is stopped.
    pub(crate) async fn void_copy_in(
        &self,
        store: KubernetesStore,
        mut record: Record,
    ) -> Result<Record> {
        if store.get(&self.key).await?.is_none() {
            record.home = Home::Here;
            return self.outer.put(&record).await.map(|()| record);
        }
        self.outer.put(&record).await?;
        let inner = store.seize(&self.key).await?;
        inner.hand_over(&new_deed()).await?;
        self.settle(record, inner.client()).await
    }

    /// Has the cluster's own `Cluster` resource say what the record does. Without `overwrites`, only if there is none.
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

fn new_deed() -> String {
    format!("{:032x}", fastrand::u128(..))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Cluster, Provisioning};

    /// Two managers, `a` and `b`, in every state that their moves can be cut off in.
    #[test]
    fn whatever_the_cluster_holds_at_most_one_side_owns_a_record_that_has_moved() {
        let record = Record::new(Cluster::default(), Provisioning::Created);
        let at = |home| Record {
            home,
            ..record.clone()
        };
        let moving = |deed: &str| at(Home::Moving { deed: deed.into() });
        for known in [moving("a"), at(Home::Inside)] {
            assert_eq!(
                owner(&known, Entry::Record(record.clone().into())),
                Owner::Cluster(record.clone().into())
            );
            assert_eq!(
                owner(&known, Entry::Deed("b".into())),
                Owner::AnotherManager
            );
            assert_eq!(owner(&known, Entry::Absent), Owner::Nobody);
            let namesake = Record::new(Cluster::default(), Provisioning::Created);
            assert_eq!(owner(&known, Entry::Record(namesake.into())), Owner::Nobody);
        }
        assert_eq!(owner(&moving("b"), Entry::Deed("b".into())), Owner::Manager);
    }
}
