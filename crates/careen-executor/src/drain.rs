//! `drain`: cordons the nodes, and has the engine drain them.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use careen_forecast::{Assumptions, Forecast, NodeForecast, PodDisposition, forecast};
use careen_kube::{Resource, Selectors};
use careen_model::{
    ClusterState, DrainRecord, Ending, Node, PendingPostDrain, Pod, PodPolicy, Selection,
};
use careen_planner::{Blocker, Cause, NodeResult, Operation, Outcome, Report, Step, is_left_alone};
use futures::future::join_all;

use crate::{
    DryRun, Error, Result, Session,
    cordon::require_node_patches,
    executor::Executor,
    holder,
    perform::Performer,
    rights::{self, Abilities, Access},
    view::{Narrowing, Neighbourhood, View},
};

const FEW_NODES: usize = 5;
const FEW_NAMESPACES: usize = 20;

/// A drain whose nodes exist and whose rights are there. Nothing has been changed yet.
pub struct Drain {
    session: Session,
    access: Access,
    abilities: Abilities,
    nodes: Vec<Arc<Node>>,
    policy: PodPolicy,
    timeout: Option<Duration>,
    dry_run: Option<DryRun>,
    record: Option<DrainRecord>,
}

impl Session {
    pub async fn prepare_drain(
        &self,
        selection: &Selection,
        mut policy: PodPolicy,
        timeout: Option<Duration>,
        dry_run: Option<DryRun>,
    ) -> Result<Drain> {
        let access = Access::open(&self.client).await?;
        access.require_eviction(&policy)?;
        access
            .require(
                &rights::to(&["list"], &[Resource::NODES, Resource::PODS]),
                None,
            )
            .await?;
        let nodes = self.find_nodes(selection).await?;
        let mut abilities = access.abilities(&["list", "watch"]).await?;
        if dry_run == Some(DryRun::Client) {
            abilities.patch_pods = true;
        } else {
            require_node_patches(&access, &nodes).await?;
            self.require_pod_removal(&access, &nodes, &policy).await?;
        }
        if dry_run.is_none() && !self.plugins.is_empty() {
            access.require(&self.rights_to_leases(), None).await?;
        }
        abilities.restrict(&mut policy, self);
        policy.plugins = self.plugins.ids();
        Ok(Drain {
            session: self.clone(),
            access,
            abilities,
            nodes,
            policy,
            timeout,
            dry_run,
            record: None,
        })
    }

    /// As for kubectl, it is enough to have the right in the namespaces whose pods must leave.
    async fn require_pod_removal(
        &self,
        access: &Access,
        nodes: &[Arc<Node>],
        policy: &PodPolicy,
    ) -> Result<()> {
        let (verb, resource) = rights::to_remove_pods(policy);
        if access.has(&[(verb, resource.clone())]).await? {
            return Ok(());
        }
        let mut namespaces = BTreeSet::new();
        for node in nodes {
            let pods: Vec<Pod> = self
                .list(&Resource::PODS, &Selectors::on_node(&node.name))
                .await?;
            let leaving = pods
                .into_iter()
                .filter(|pod| !is_left_alone(policy, pod, self.client.now()));
            namespaces.extend(leaving.map(|pod| pod.key.namespace));
        }
        let rights: Vec<_> = namespaces
            .iter()
            .map(|namespace| (verb, resource.in_namespace(namespace)))
            .collect();
        access.require(&rights, None).await
    }
}

impl Drain {
    /// Has the cordon say who drains the nodes, and why, for `careen status`.
    pub async fn sign(&mut self, reason: Option<String>) {
        self.record = Some(DrainRecord {
            host: holder::user_and_host(),
            user: self.session.user_name().await,
            reason,
            since: self.session.client.now(),
        });
    }

    pub async fn run(self) -> Result<Report> {
        self.finish_earlier_drains().await?;
        if self.session.stop.is_cancelled() {
            return Err(Error::Interrupted);
        }
        // The watches start after this, so their first lists show the cordons.
        self.session
            .write_cordons(&self.nodes, true, self.record.as_ref(), None)
            .await?;
        let mut report = Report::default();
        for nodes in self.batches() {
            let view = match self.view(&nodes, false).await {
                Err(Error::Interrupted) => {
                    report.absorb(Report::interrupted(nodes));
                    continue;
                }
                view => view?,
            };
            let performer = self.performer();
            let policy = self.policy.clone();
            let executor = Executor {
                view,
                performer,
                policy,
                publishes_events: self.abilities.events,
            };
            report.absorb(
                executor
                    .run(
                        Operation::Drain {
                            nodes,
                            timeout: self.timeout,
                        },
                        &(),
                    )
                    .await?,
            );
        }
        Ok(report)
    }

    /// A node that kubectl has uncordoned would pass for one that the plugins have let go, once it is cordoned again.
    async fn finish_earlier_drains(&self) -> Result<()> {
        if self.policy.plugins.is_empty() || self.pending_post_drain().await?.is_none() {
            return Ok(());
        }
        self.session.send_due_post_drains().await?;
        match self.pending_post_drain().await? {
            None => Ok(()),
            Some(call) => Err(Error::PostDrainPending(Box::new(
                Blocker::from(&call).cause,
            ))),
        }
    }

    /// A call that one of this run's plugins has yet to get for one of its uncordoned nodes.
    async fn pending_post_drain(&self) -> Result<Option<PendingPostDrain>> {
        let uncordoned = self.nodes.iter().filter(|node| !node.cordoned);
        let names = Vec::from_iter(uncordoned.map(|node| &node.name));
        let pending = self.session.pending_post_drains_for(&names).await?;
        let is_ours = |call: &PendingPostDrain| self.policy.plugins.contains(&call.plugin);
        Ok(pending.into_iter().find(is_ours))
    }

    /// What [`run`](Self::run) would do. A server dry run also puts each eviction before the admission webhooks.
    pub async fn dry_run(self) -> Result<Forecast> {
        self.session
            .write_cordons(
                &self.nodes,
                true,
                None,
                self.dry_run.or(Some(DryRun::Client)),
            )
            .await?;
        let mut performer = self.performer();
        performer.delete_options.dry_run = true;
        let mut whole = Forecast::default();
        for nodes in self.batches() {
            let cluster = self.view(&nodes, true).await?.cluster;
            let answers = self.session.ask_plugins(&nodes).await;
            let job = Operation::Drain {
                nodes,
                timeout: self.timeout,
            };
            let requests_a_second = self.session.client.rate_limit().qps();
            let assumptions = Assumptions {
                judges_room: self.abilities.watch,
                answers,
                requests_a_second,
                ..Assumptions::default()
            };
            let seen = cluster.clone();
            let policy = self.policy.clone();
            let now = self.session.client.now();
            // On a thread of its own, so that Ctrl-C is heard meanwhile.
            let work = tokio::task::spawn_blocking(move || {
                forecast(&seen, job, &policy, &assumptions, now)
            });
            let mut part = work
                .await
                .unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
            if self.dry_run == Some(DryRun::Server) {
                for node in &mut part.nodes {
                    for cause in self.refused_evictions(&performer, &cluster, node).await {
                        node.blockers.push(Blocker { cause, since: now });
                        node.result = NodeResult::LeftOver;
                        part.outcome = Ending::Incomplete;
                    }
                }
            }
            whole.absorb(part);
        }
        Ok(whole)
    }

    /// Sends a dry run of each eviction that is forecast for the node.
    async fn refused_evictions(
        &self,
        performer: &Performer,
        cluster: &ClusterState,
        node: &NodeForecast,
    ) -> Vec<Cause> {
        let leaving = node.pods.iter().filter(|pod| {
            matches!(
                pod.disposition,
                PodDisposition::Surged | PodDisposition::Evicted { .. }
            )
        });
        let pods = leaving.filter_map(|leaving| {
            cluster
                .pods_on(&node.name)
                .find(|pod| pod.key == leaving.pod)
        });
        let refusals = pods.map(async |pod| {
            let outcome = performer
                .perform(&Step::Evict(Arc::clone(pod)), &(), None)
                .await;
            let pod = pod.key.clone();
            match outcome {
                Outcome::Webhook(detail) => Some(Cause::Webhook { pod, detail }),
                Outcome::Failed(detail) | Outcome::Unavailable { detail, .. } => {
                    Some(Cause::EvictionRefused { pod, detail })
                }
                // A forecast that has seen the PDBs knows better, because a surge can make one allow the eviction.
                Outcome::Pdb(detail) if !self.abilities.watch => {
                    Some(Cause::EvictionRefused { pod, detail })
                }
                _ => None,
            }
        });
        join_all(refusals).await.into_iter().flatten().collect()
    }

    /// All nodes side by side, or one by one for a user who cannot watch the cluster.
    fn batches(&self) -> Vec<Vec<String>> {
        let names: Vec<_> = self.nodes.iter().map(|node| node.name.clone()).collect();
        let size = if self.abilities.watch {
            names.len().max(1)
        } else {
            1
        };
        names.chunks(size).map(Vec::from).collect()
    }

    async fn view(&self, nodes: &[String], for_forecast: bool) -> Result<View> {
        let mut view = View::new(&self.session.client);
        let has_leases = !self.policy.plugins.is_empty()
            && self.access.has(&[("list", self.session.leases())]).await?;
        if !self.abilities.watch {
            nodes.iter().for_each(|node| view.watch_node(node));
        } else if !for_forecast && let Some(neighbourhood) = self.neighbourhood().await? {
            let access = self.access.clone();
            let abilities = self.abilities;
            view.watch_around(Narrowing {
                nodes: nodes.to_vec(),
                neighbourhood,
                access,
                abilities,
                has_leases,
            });
        } else {
            view.watch_cluster(&self.access, self.abilities);
        }
        if for_forecast {
            view.watch_persistent_volumes(self.abilities);
        }
        if has_leases {
            view.watch_leases(&self.session.state_namespace);
        }
        view.sync(&self.session).await?;
        view.check_daemon_sets(&self.session.client, nodes).await?;
        Ok(view)
    }

    /// `None` if it takes fewer requests to watch the whole cluster.
    async fn neighbourhood(&self) -> Result<Option<Neighbourhood>> {
        let mut neighbourhood = Neighbourhood::default();
        if self.nodes.len() > FEW_NODES {
            return Ok(None);
        }
        for node in &self.nodes {
            let on_it = Selectors::on_node(&node.name).cached(self.abilities.is_large);
            for pod in self.session.list::<Pod>(&Resource::PODS, &on_it).await? {
                neighbourhood.add(
                    &pod,
                    !is_left_alone(&self.policy, &pod, self.session.client.now()),
                );
            }
        }
        if self.nodes.len() > 1 && neighbourhood.namespaces.len() > FEW_NAMESPACES {
            return Ok(None);
        }
        Ok(Some(neighbourhood))
    }

    fn performer(&self) -> Performer {
        Performer::new(&self.session, self.access.eviction, &self.policy)
    }
}
