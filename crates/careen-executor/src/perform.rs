//! Turns one step into one request, and the reply into an outcome.

use careen_kube::{DeleteOptions, EvictionVersion, PodId, Resource, Selectors};
use careen_model::{Lease, Node, Phase, Pod, PodPolicy};
use careen_planner::{Cached, Outcome, Step};
use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use crate::{Actor, Session, groups::NodeGroups, reboot, rights};

/// On each Eviction that careen sends, so that a guard lets it pass.
pub const OWN_EVICTION_LABEL: &str = "careen.dev/eviction";

pub(crate) struct Performer {
    pub(crate) session: Session,
    /// `None` deletes pods instead.
    eviction: Option<EvictionVersion>,
    pub(crate) delete_options: DeleteOptions,
    pub(crate) groups: NodeGroups,
}

#[derive(Deserialize)]
struct Versioned {
    metadata: Version,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Version {
    resource_version: String,
}

impl Performer {
    pub(crate) fn new(
        session: &Session,
        eviction: Option<EvictionVersion>,
        policy: &PodPolicy,
    ) -> Self {
        let mut delete_options = DeleteOptions::default();
        delete_options.grace_period_seconds = policy
            .grace_period
            .and_then(|period| period.as_secs().try_into().ok());
        let eviction = if policy.disable_eviction {
            None
        } else {
            eviction
        };
        Self {
            session: session.clone(),
            eviction,
            delete_options,
            groups: NodeGroups::new(session),
        }
    }

    /// `grace_period` is in seconds. It is for an eviction, and overrides the policy's.
    pub(crate) async fn perform(
        &self,
        step: &Step,
        actor: &impl Actor,
        grace_period: Option<u32>,
    ) -> Outcome {
        let client = &self.session.client;
        let leases = self.session.leases();
        let done = |_: IgnoredAny| Outcome::Done;
        let result = match step {
            Step::WriteNode { before, after } => {
                if is_cordon(before, after)
                    && let Err(detail) = actor.before_cordon(&after.name).await
                {
                    return Outcome::Failed(detail);
                }
                let written = self.session.write_node(before, after).await;
                written.map(|()| Outcome::Done)
            }
            Step::WritePod { before, after } => self.write_pod(before, after).await.map(done),
            Step::WriteLease(lease) => return self.write_lease(&leases, lease).await,
            Step::DeleteLease(lease) => {
                let mut options = DeleteOptions::default();
                options.resource_version = Some(lease.version.clone());
                client
                    .delete(&leases, &lease.name, &options)
                    .await
                    .map(|()| Outcome::Done)
            }
            Step::MarkUnready(pod) => self
                .write_status(pod, Pod::patch_to_mark_unready)
                .await
                .map(|()| Outcome::Done),
            Step::MarkReady(pod) => self
                .write_status(pod, Pod::patch_to_mark_ready)
                .await
                .map(|()| Outcome::Done),
            Step::Evict(pod) => return self.evict(pod, grace_period).await,
            Step::GetPod(pod) => {
                let pods = Resource::PODS.in_namespace(&pod.key.namespace);
                let named = Selectors::named(&pod.key.name);
                let found = client.list::<Pod>(&pods, &named).await;
                found.map(|found| {
                    Outcome::of_get_pod(found.iter().find(|other| other.uid == pod.uid))
                })
            }
            Step::IsCurrent(cached) => self.is_current(cached).await.map(Outcome::Answer),
            Step::StartReboot { node, pod, reboot } => reboot::start(client, node, pod, reboot)
                .await
                .map(|()| Outcome::Done),
            Step::EndReboot { pod, .. } => reboot::end(client, pod).await.map(|()| Outcome::Done),
            Step::AllowRemediation { node, machine } => self
                .session
                .allow_remediation(node, machine)
                .await
                .map(|()| Outcome::Done),
            Step::ListPods { node } => client
                .list(&Resource::PODS, &Selectors::on_node(node))
                .await
                .map(Outcome::Pods),
            Step::ReadHeartbeat { node } => {
                let found = client.find::<Lease>(&rights::node_leases(), node).await;
                found.map(|lease| Outcome::Heartbeat(lease.map(|lease| lease.renewed)))
            }
            Step::AskAutoscaler(pod) => self.is_node_coming_for(pod).await.map(Outcome::Answer),
            Step::FindLease(pod) => self.holds_a_lease(pod).await.map(Outcome::Answer),
            Step::IsCordoned { node } => {
                let found = client
                    .list::<Node>(&Resource::NODES, &Selectors::named(node))
                    .await;
                found.map(|nodes| Outcome::Answer(nodes.iter().any(|node| node.cordoned)))
            }
            Step::AskGroup { node, call } => {
                return self.groups.answer(node, call, actor.node_group()).await;
            }
            Step::CallPlugin(call) => return self.session.plugins.call(call).await,
            Step::Run { node, command } => return actor.act(*command, node).await,
        };
        result.unwrap_or_else(|error| classify(&error))
    }

    async fn write_pod(&self, before: &Pod, after: &Pod) -> careen_kube::Result<IgnoredAny> {
        let pods = Resource::PODS.in_namespace(&before.key.namespace);
        let patch = async |after: &Pod| {
            self.session
                .client
                .patch(&pods, &before.key.name, &before.patch_to(after))
                .await
        };
        match (patch(after).await, after.without_blocking_owners()) {
            // Some clusters let only those who may update an owner's finalizers set `blockOwnerDeletion`.
            (Err(error), Some(modest)) if error.is_forbidden() => patch(&modest).await,
            (result, _) => result,
        }
    }

    /// By a list, which needs no right beyond those of the watch.
    async fn is_current(&self, cached: &Cached) -> careen_kube::Result<bool> {
        let client = &self.session.client;
        let (client, resource, name) = match cached {
            Cached::Node(node) => (client.clone(), Resource::NODES, node.name.as_str()),
            Cached::Pod(pod) => (
                client.clone(),
                Resource::PODS.in_namespace(&pod.key.namespace),
                pod.key.name.as_str(),
            ),
            Cached::Lease { name, .. } => (
                client.past_the_rate_limit(),
                self.session.leases(),
                name.as_str(),
            ),
        };
        let found: Vec<Versioned> = client.list(&resource, &Selectors::named(name)).await?;
        Ok(found.first().map_or("", |it| &it.metadata.resource_version) == cached.version())
    }

    async fn write_status(
        &self,
        pod: &Pod,
        patch: fn(&Pod, Timestamp) -> Value,
    ) -> careen_kube::Result<()> {
        let statuses = Resource::PODS
            .subresource("status")
            .in_namespace(&pod.key.namespace);
        let client = &self.session.client;
        client
            .patch_strategically(&statuses, &pod.key.name, &patch(pod, client.now()))
            .await
    }

    async fn write_lease(&self, leases: &Resource, lease: &Lease) -> Outcome {
        let client = self.session.client.past_the_rate_limit();
        let is_new = lease.version.is_empty();
        let result = match is_new {
            true => client.create(leases, &lease.manifest()).await,
            false => client.patch(leases, &lease.name, &lease.manifest()).await,
        };
        match result {
            Ok(IgnoredAny) => Outcome::Done,
            // It is the namespace that is missing.
            Err(error) if is_new && error.is_not_found() => Outcome::Failed(error.to_string()),
            Err(error) => classify(&error),
        }
    }

    async fn evict(&self, pod: &Pod, grace_period: Option<u32>) -> Outcome {
        let id = PodId {
            namespace: pod.key.namespace.to_string(),
            name: pod.key.name.to_string(),
            uid: pod.uid.to_string(),
        };
        let mut options = self.delete_options.clone();
        options.resource_version = pod.version_to_evict().map(String::from);
        options.grace_period_seconds = grace_period.or(options.grace_period_seconds);
        options
            .eviction_labels
            .insert(OWN_EVICTION_LABEL.into(), "true".into());
        let result = match self.eviction {
            Some(version) => self.session.client.evict_pod(&id, version, &options).await,
            None => self.session.client.delete_pod(&id, &options).await,
        };
        result.map_or_else(|error| classify(&error), |()| Outcome::Done)
    }

    async fn holds_a_lease(&self, pod: &Pod) -> careen_kube::Result<bool> {
        let leases = Resource::LEASES.in_namespace(&pod.key.namespace);
        let leases: Vec<Lease> = self
            .session
            .client
            .list(&leases, &Selectors::default())
            .await?;
        Ok(leases.iter().any(|lease| lease.is_held_by(pod)))
    }

    /// The cluster autoscaler and Karpenter each say so in an Event on the pod.
    async fn is_node_coming_for(&self, pod: &Pod) -> careen_kube::Result<bool> {
        #[derive(Deserialize)]
        struct Event {
            reason: Option<String>,
        }
        let about_it = Selectors::default().fields(format!("involvedObject.uid={}", pod.uid));
        let events: Vec<Event> = self
            .session
            .client
            .list(
                &Resource::EVENTS.in_namespace(&pod.key.namespace),
                &about_it,
            )
            .await?;
        Ok(events.iter().any(|event| {
            matches!(
                event.reason.as_deref(),
                Some("TriggeredScaleUp" | "Nominated")
            )
        }))
    }
}

/// A roll also cordons a node that was unschedulable already. That write only adds its record.
fn is_cordon(before: &Node, after: &Node) -> bool {
    let is_taken = |node: &Node| {
        let record = node.record.get();
        record.is_some_and(|record| record.phase == Phase::Cordoned)
    };
    let becomes_unschedulable = after.cordoned && !before.cordoned;
    becomes_unschedulable || (is_taken(after) && !is_taken(before))
}

fn classify(error: &careen_kube::Error) -> Outcome {
    let detail = error.to_string();
    let budget = error
        .status()
        .and_then(|status| status.cause("DisruptionBudget"));
    // A webhook picks its own code, so its message is the only sure sign.
    if detail.contains("admission webhook") || detail.contains("failed calling webhook") {
        Outcome::Webhook(detail)
    } else if let Some(cause) = budget {
        Outcome::Pdb(cause.to_owned())
    } else if detail.contains("more than one PodDisruptionBudget") {
        Outcome::Pdb(detail)
    } else if error.is_conflict() || error.is_not_found() {
        Outcome::Stale
    } else if error.is_transient() || matches!(error.code(), None | Some(401)) {
        // Credentials that have lapsed say nothing about the request, so no surge is given up for them.
        Outcome::Unavailable {
            detail,
            retry_after: error.retry_after(),
        }
    } else {
        Outcome::Failed(detail)
    }
}
