//! Reattaches the pods that a killed run has left detached. Such a pod would serve old code through every later rollout.

use careen_kube::{Resource, Selectors};
use careen_model::{DETACHED_LABEL, Pod, PodPolicy, SurgeRecord, WatchedKind};
use careen_planner::some_of;

use crate::{
    Result, Session, Update,
    executor::{Executor, clean_up_only},
    holder,
    perform::Performer,
    rights,
    rights::Access,
    view::View,
};

impl Session {
    /// Returns the detached pods whose holder may still be at work. A user who may not list pods sees none, and that
    /// is no error.
    pub async fn reattach_abandoned_pods(&self) -> Result<Vec<Pod>> {
        let marked = Selectors::default().labels(DETACHED_LABEL);
        // There are almost never any, so the API server's cache is asked first.
        let pods: Vec<Pod> = match self
            .list(&Resource::PODS, &marked.clone().cached(true))
            .await
        {
            Err(error) if error.is_forbidden() => return Ok(Vec::new()),
            found => found?,
        };
        let (abandoned, held): (Vec<_>, Vec<_>) = pods
            .into_iter()
            .filter(|pod| !pod.is_being_deleted())
            .partition(|pod| self.is_abandoned(pod));
        if abandoned.is_empty() {
            return Ok(held);
        }
        let access = Access::open(&self.client).await?;
        access
            .require(&rights::to(&["watch", "patch"], &[Resource::PODS]), None)
            .await?;

        let mut view = View::new(&self.client);
        let policy = PodPolicy::default();
        view.watch(WatchedKind::Pod, marked);
        view.sync(self).await?;
        let executor = Executor {
            view,
            performer: Performer::new(self, None, &policy),
            policy,
            publishes_events: false,
        };
        executor.run(clean_up_only(), &()).await?;

        self.tell_of_reattached(&abandoned).await.map(|()| held)
    }

    /// Names those of `abandoned` that are no longer detached.
    pub(crate) async fn tell_of_reattached(&self, abandoned: &[Pod]) -> Result<()> {
        if abandoned.is_empty() {
            return Ok(());
        }
        let mut left: Vec<Pod> = self
            .list(
                &Resource::PODS,
                &Selectors::default().labels(DETACHED_LABEL),
            )
            .await?;
        left.retain(|pod| self.is_abandoned(pod));
        let reattached = Vec::from_iter(
            abandoned
                .iter()
                .filter(|pod| left.iter().all(|other| other.uid != pod.uid)),
        );
        if !reattached.is_empty() {
            let pods = some_of(reattached.iter().map(|pod| &pod.key));
            (self.observer)(Update::Notice(&format!(
                "reattached what a killed run had left detached: {pods}"
            )));
        }
        Ok(())
    }

    pub(crate) fn is_abandoned(&self, pod: &Pod) -> bool {
        let is_over = |record: &SurgeRecord| {
            record.expires <= self.client.now() || holder::is_dead(&record.holder)
        };
        !pod.is_being_deleted() && pod.surge_record().is_some_and(is_over)
    }
}
