//! Finds out what the user may do, before anything is changed.

use careen_kube::{Client, EvictionVersion, Resource, patiently};
use careen_model::{ApiResource, PodPolicy, WatchedKind};
use futures::future::try_join_all;

use crate::{
    Error, Result, Session, Update,
    resources::{resource_of, served_version},
};

/// In nodes. Before Kubernetes 1.31 a list that must be current is read from etcd, and for one node's pods that means all pods.
const SMALL_CLUSTER: u64 = 400;

/// A verb on a resource.
pub(crate) type Right = (&'static str, Resource);

pub(crate) fn to(verbs: &[&'static str], resources: &[Resource]) -> Vec<Right> {
    resources
        .iter()
        .flat_map(|resource| verbs.iter().map(|verb| (*verb, resource.clone())))
        .collect()
}

pub(crate) fn node_leases() -> Resource {
    Resource::LEASES.in_namespace("kube-node-lease")
}

/// The right by which pods leave.
pub(crate) fn to_remove_pods(policy: &PodPolicy) -> Right {
    if policy.disable_eviction {
        ("delete", Resource::PODS)
    } else {
        ("create", Resource::PODS.subresource("eviction"))
    }
}

/// The rights that careen can do without, as found.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Abilities {
    /// To watch nodes, pods and PDBs all over the cluster.
    pub(crate) watch: bool,
    /// This is not a right. In a large cluster, pods and workloads are first listed from the API
    /// server's cache. A small one costs little to read exactly.
    pub(crate) is_large: bool,
    pub(crate) volumes: bool,
    pub(crate) workloads: bool,
    pub(crate) jobs: bool,
    pub(crate) quotas: bool,
    pub(crate) webhooks: bool,
    /// To read all that decides whether a pod may be surged.
    pub(crate) judge_surge: bool,
    pub(crate) patch_pods: bool,
    pub(crate) mark_unready: bool,
    /// To read claims and their PersistentVolumes.
    pub(crate) persistent_volumes: bool,
    pub(crate) events: bool,
}

#[derive(Clone)]
pub(crate) struct Access {
    client: Client,
    may_do_anything: bool,
    pub(crate) eviction: Option<EvictionVersion>,
}

impl Access {
    /// The first contact. A server that cannot be reached now is an error; from here on it is waited for.
    pub(crate) async fn open(client: &Client) -> Result<Self> {
        let eviction = match client.eviction_version().await {
            Err(error) if error.is_transient() && error.status().is_some() => {
                patiently(|| client.eviction_version()).await
            }
            result => result,
        }?;
        let everything = Resource::new("*", "*", "*");
        let may_do_anything = patiently(|| client.can("*", &everything, None)).await?;
        Ok(Self {
            client: client.clone(),
            may_do_anything,
            eviction,
        })
    }

    /// The kind in the version that this cluster serves.
    pub(crate) fn api_of(&self, kind: WatchedKind) -> ApiResource {
        served_version(kind.api(), self.eviction)
    }

    pub(crate) fn budgets(&self) -> Resource {
        resource_of(self.api_of(WatchedKind::PodDisruptionBudget))
    }

    async fn missing(&self, rights: &[Right], name: Option<&str>) -> Result<Vec<String>> {
        if self.may_do_anything {
            return Ok(Vec::new());
        }
        let checks = rights.iter().map(async |(verb, resource)| {
            let is_allowed = patiently(|| self.client.can(verb, resource, name)).await?;
            Ok::<_, Error>((!is_allowed).then(|| format!("{verb} {resource}")))
        });
        Ok(try_join_all(checks).await?.into_iter().flatten().collect())
    }

    pub(crate) async fn has(&self, rights: &[Right]) -> Result<bool> {
        Ok(self.missing(rights, None).await?.is_empty())
    }

    /// With `name`, the rights are needed for that one object only.
    pub(crate) async fn require(&self, rights: &[Right], name: Option<&str>) -> Result<()> {
        let missing = self.missing(rights, name).await?;
        if missing.is_empty() {
            Ok(())
        } else {
            Err(Error::MissingRights(missing))
        }
    }

    pub(crate) fn require_eviction(&self, policy: &PodPolicy) -> Result<()> {
        if self.eviction.is_none() && !policy.disable_eviction {
            Err(Error::NoEviction)
        } else {
            Ok(())
        }
    }

    /// `verbs` are what reading takes: `list` for one look, and `watch` as well for a run.
    pub(crate) async fn abilities(&self, verbs: &[&'static str]) -> Result<Abilities> {
        use WatchedKind as K;
        let may_read = async |kinds: &[WatchedKind]| {
            let resources: Vec<_> = kinds
                .iter()
                .map(|kind| resource_of(self.api_of(*kind)))
                .collect();
            self.has(&to(verbs, &resources)).await
        };
        let events = self
            .has(&[("create", Resource::EVENTS.in_namespace("default"))])
            .await?;
        if !may_read(&[K::Node, K::Pod, K::PodDisruptionBudget]).await? {
            return Ok(Abilities {
                events,
                ..Abilities::default()
            });
        }
        let nodes = Resource::NODES;
        let workloads = may_read(&[K::Deployment, K::ReplicaSet, K::StatefulSet]).await?;
        let services = may_read(&[K::Service]).await?;
        let claims = may_read(&[K::PersistentVolumeClaim]).await?;
        let webhook_configurations = [
            K::ValidatingWebhookConfiguration,
            K::MutatingWebhookConfiguration,
        ];
        Ok(Abilities {
            watch: true,
            is_large: patiently(|| self.client.has_more_than(&nodes, SMALL_CLUSTER)).await?,
            volumes: claims && may_read(&[K::VolumeAttachment]).await?,
            workloads,
            webhooks: services && may_read(&webhook_configurations).await?,
            judge_surge: workloads && services && claims && may_read(&[K::NetworkPolicy]).await?,
            patch_pods: self.has(&[("patch", Resource::PODS)]).await?,
            mark_unready: self
                .has(&[("patch", Resource::PODS.subresource("status"))])
                .await?,
            jobs: may_read(&[K::Job]).await?,
            quotas: may_read(&[K::ResourceQuota]).await?,
            persistent_volumes: claims && may_read(&[K::PersistentVolume]).await?,
            events,
        })
    }
}

impl Abilities {
    /// Whether the user may read this kind, and also the others without which it is of no use.
    pub(crate) fn can_use(&self, kind: WatchedKind) -> bool {
        use WatchedKind as K;
        match kind {
            // A run that needs these asks for the rights to them, and fails without.
            K::Node | K::Pod | K::PodDisruptionBudget | K::Lease => true,
            K::Deployment | K::ReplicaSet | K::StatefulSet => self.workloads,
            K::Job => self.jobs,
            K::ResourceQuota => self.quotas,
            K::PersistentVolumeClaim => self.volumes || self.judge_surge || self.persistent_volumes,
            K::PersistentVolume => self.persistent_volumes,
            K::VolumeAttachment => self.volumes,
            K::Service => self.webhooks || self.judge_surge,
            K::NetworkPolicy => self.judge_surge,
            K::ValidatingWebhookConfiguration | K::MutatingWebhookConfiguration => self.webhooks,
        }
    }
    /// Turns off what cannot be done, and says so once.
    pub(crate) fn restrict(&self, policy: &mut PodPolicy, session: &Session) {
        let can_surge = self.judge_surge && self.patch_pods;
        let losses = [
            (!self.watch, "polls and goes node by node"),
            (policy.surge && !can_surge, "skips surge"),
            (
                policy.surge && can_surge && !self.mark_unready && !policy.endpoint_wait.is_zero(),
                "evicts pods that are still in their Services",
            ),
            (!self.volumes, "does not wait for volumes to detach"),
            (
                !self.workloads && !policy.allow_downtime,
                "does not pace apps that have no PodDisruptionBudget",
            ),
            (
                !self.jobs && !policy.ignore_holds,
                "does not wait for Jobs that an eviction would fail",
            ),
            (!self.webhooks, "does not move webhook backends first"),
        ];
        let losses: Vec<_> = losses
            .into_iter()
            .filter_map(|(is_lost, what)| is_lost.then_some(what))
            .collect();
        if !losses.is_empty() {
            (session.observer)(Update::Notice(&format!(
                "for lack of rights, careen {}",
                losses.join(", ")
            )));
        }
        policy.surge &= can_surge;
        policy.may_patch_pods = self.patch_pods;
        if !self.mark_unready {
            policy.endpoint_wait = std::time::Duration::ZERO;
        }
    }
}
