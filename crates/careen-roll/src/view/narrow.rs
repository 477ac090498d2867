//! A view of a few nodes and of their pods' namespaces, and of no others.

use std::collections::{BTreeMap, BTreeSet};

use careen_kube::{Resource, Selectors};
use careen_plan::{Attachment, BatchJob, Claim, Node, Pod, PodPolicy, Service, Workload};

use super::View;
use crate::{
    Result, Session,
    rights::{Abilities, Access, jobs},
};

/// Where the pods of some nodes are at home.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Neighbourhood {
    /// Those of the pods that are to leave, each with the kinds of workload that they belong to.
    pub(crate) namespaces: BTreeMap<String, BTreeSet<String>>,
    with_claims: BTreeSet<String>,
    /// A pod that is to leave is spread over topology domains, and only all the nodes tell which those are.
    needs_all_nodes: bool,
}

impl Neighbourhood {
    pub(crate) fn add(&mut self, pod: &Pod, leaves: bool) {
        self.with_claims
            .extend(pod.claims().map(|claim| claim.namespace));
        // One that a killed run has detached is given back, whether or not it is to leave.
        if leaves || pod.surge_record().is_some() {
            self.needs_all_nodes |= pod.has_hard_spread();
            self.namespaces
                .entry(pod.key.namespace.clone())
                .or_default()
                .extend(
                    pod.controller_kind()
                        .filter(|kind| ["ReplicaSet", "StatefulSet", "Job"].contains(kind))
                        .map(String::from),
                );
        }
    }
}

#[derive(Clone)]
pub(crate) struct Narrowing {
    pub(crate) nodes: Vec<String>,
    pub(crate) neighbourhood: Neighbourhood,
    pub(crate) access: Access,
    pub(crate) abilities: Abilities,
    pub(crate) has_leases: bool,
}

impl View {
    /// All that a drain looks at, as far as it bears on the pods that are to leave these nodes.
    pub(crate) fn watch_around(&mut self, narrowing: Narrowing) {
        let Narrowing {
            ref nodes,
            ref neighbourhood,
            ref access,
            abilities,
            ..
        } = narrowing;
        self.from_cache = abilities.is_large;
        // Two watches of one pod could deliver its versions out of order, so none overlaps another.
        let elsewhere = String::from_iter(
            neighbourhood
                .namespaces
                .keys()
                .map(|name| format!(",metadata.namespace!={name}")),
        );
        self.watch_all::<Node>(neighbourhood.needs_all_nodes, [Resource::NODES]);
        for node in nodes {
            if !neighbourhood.needs_all_nodes {
                self.watch::<Node>(Resource::NODES, Selectors::named(node));
            }
            self.watch::<Pod>(
                Resource::PODS,
                Selectors::default().fields(format!("spec.nodeName={node}{elsewhere}")),
            );
        }
        for (namespace, controllers) in &neighbourhood.namespaces {
            let (here, has) = (
                |resource: Resource| [resource.in_namespace(namespace)],
                |kind| abilities.workloads && controllers.contains(kind),
            );
            self.watch_all::<Pod>(true, here(Resource::PODS));
            self.watch_budgets(access, access.budgets().in_namespace(namespace));
            self.watch_all::<Workload>(
                has("ReplicaSet"),
                [Resource::DEPLOYMENTS, Resource::REPLICA_SETS]
                    .into_iter()
                    .flat_map(here),
            );
            self.watch_all::<Workload>(has("StatefulSet"), here(Resource::STATEFUL_SETS));
            self.watch_all::<BatchJob>(abilities.jobs && controllers.contains("Job"), here(jobs()));
            self.watch_all::<Service>(
                abilities.webhooks || abilities.judge_surge,
                here(Resource::SERVICES),
            );
        }
        let claims = neighbourhood
            .with_claims
            .iter()
            .map(|namespace| Resource::CLAIMS.in_namespace(namespace));
        self.watch_all::<Claim>(abilities.volumes || abilities.judge_surge, claims);
        // They cannot be selected by their node, and nothing else tells of one that fails to detach.
        self.watch_all::<Attachment>(abilities.volumes, [Resource::VOLUME_ATTACHMENTS]);
        self.watch_rules(abilities);
        self.narrowing = Some(narrowing);
    }

    /// Takes in the namespace of a pod that has arrived late, which would else be evicted with its app and budget unseen.
    pub(crate) async fn widen(&mut self, session: &Session, policy: &PodPolicy) -> Result<()> {
        while let Some(narrowing) = &self.narrowing {
            let mut neighbourhood = narrowing.neighbourhood.clone();
            for pod in narrowing
                .nodes
                .iter()
                .flat_map(|node| self.fleet.pods_on(node))
            {
                neighbourhood.add(pod, !policy.leaves_alone(pod, session.client.now()));
            }
            if neighbourhood == narrowing.neighbourhood {
                break;
            }
            // Not from a cache, which could be behind what this view has seen.
            let abilities = Abilities {
                is_large: false,
                ..narrowing.abilities
            };
            let mut wider = Self::new(&session.client);
            wider.watch_around(Narrowing {
                neighbourhood,
                abilities,
                ..narrowing.clone()
            });
            if narrowing.has_leases {
                wider.watch_leases(&session.state_namespace);
            }
            wider.sync(session).await?;
            wider
                .check_daemon_sets(&session.client, &narrowing.nodes)
                .await?;
            *self = wider;
        }
        Ok(())
    }
}
