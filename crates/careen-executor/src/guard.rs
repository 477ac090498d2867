//! `careen guard`: the engine's side. `careen-guard` has the webhook.

use careen_kube::Resource;
use careen_model::PodPolicy;
use careen_planner::{GuardSpec, Operation};
use tokio::sync::mpsc;

use crate::{
    Result, Session,
    executor::{Executor, Review},
    perform::Performer,
    rights::{self, Abilities, Access},
    view::View,
};

/// Its cache is in sync. Nothing has been changed yet.
pub struct PreparedGuard {
    spec: GuardSpec,
    executor: Executor,
}

impl Session {
    pub async fn prepare_guard(
        &self,
        spec: GuardSpec,
        mut policy: PodPolicy,
    ) -> Result<PreparedGuard> {
        let access = Access::open(&self.client).await?;
        access.require_eviction(&policy)?;
        let kinds = [
            Resource::NODES,
            Resource::PODS,
            access.budgets(),
            Resource::DEPLOYMENTS,
            Resource::REPLICA_SETS,
            Resource::STATEFUL_SETS,
            Resource::SERVICES,
            Resource::CLAIMS,
            Resource::new("networking.k8s.io", "v1", "networkpolicies"),
        ];
        let mut needed = rights::to(&["list", "watch"], &kinds);
        if !spec.observes {
            needed.extend(rights::to(
                &["patch"],
                &[Resource::PODS, Resource::PODS.subresource("status")],
            ));
            needed.push(rights::to_remove_pods(&policy));
        }
        access.require(&needed, None).await?;
        policy.may_patch_pods = !spec.observes;

        // A surge needs none of these.
        let abilities = Abilities {
            volumes: false,
            persistent_volumes: false,
            jobs: false,
            webhooks: false,
            ..access.abilities(&["list", "watch"]).await?
        };
        let mut view = View::new(&self.client);
        view.watch_cluster(&access, abilities);
        view.sync(self).await?;
        let executor = Executor {
            view,
            performer: Performer::new(self, access.eviction, &policy),
            policy,
            publishes_events: abilities.events,
        };
        Ok(PreparedGuard { spec, executor })
    }
}

impl PreparedGuard {
    /// Answers reviews until the session is stopped, and then reattaches its pods.
    pub async fn run(self, reviews: mpsc::Receiver<Review>) -> Result<()> {
        let operation = Operation::Guard(self.spec);
        self.executor
            .run_with_reviews(operation, &(), reviews)
            .await?;
        Ok(())
    }
}
