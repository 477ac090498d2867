//! Reattaches the pods that a killed run has left detached. Such a pod would serve old code through every later rollout.

use careen_kube::{Resource, Selectors};
use careen_plan::{DETACHED_LABEL, Job, Pod, PodPolicy, SurgeRecord, some_of};

use crate::{
    Result, Session, Update, executor::Executor, holder, perform::Performer, rights, rights::Access, view::View,
};

impl Session {
    /// A user who may not list pods sees none, and that is no error.
    pub async fn reattach_abandoned_pods(&self) -> Result<()> {
        let marked = Selectors::default().labels(DETACHED_LABEL);
        // There are almost never any, so the API server's cache is asked first.
        let abandoned = match self.abandoned_pods(&marked.clone().cached(true)).await {
            Err(error) if error.is_forbidden() => return Ok(()),
            found => found?,
        };
        if abandoned.is_empty() {
            return Ok(());
        }
        let access = Access::open(&self.client).await?;
        access.require(&rights::to(&["watch", "patch"], &[Resource::PODS]), None).await?;

        let (mut view, policy) = (View::new(&self.client), PodPolicy::default());
        view.watch::<Pod>(Resource::PODS, marked);
        view.sync(self).await?;
        let executor =
            Executor { view, performer: Performer::new(self, None, &policy), policy, publishes_events: false };
        // Every run does this, even one with no nodes.
        executor.run(Job::Drain { nodes: Vec::new(), timeout: None }, &()).await?;

        self.tell_of_reattached(&abandoned).await
    }

    /// Names those of `abandoned` that are no longer detached.
    pub(crate) async fn tell_of_reattached(&self, abandoned: &[Pod]) -> Result<()> {
        if abandoned.is_empty() {
            return Ok(());
        }
        let left = self.abandoned_pods(&Selectors::default().labels(DETACHED_LABEL)).await?;
        let reattached = Vec::from_iter(abandoned.iter().filter(|pod| left.iter().all(|other| other.uid != pod.uid)));
        if !reattached.is_empty() {
            let pods = some_of(reattached.iter().map(|pod| &pod.key));
            (self.observer)(Update::Notice(&format!("reattached what a killed run had left detached: {pods}")));
        }
        Ok(())
    }

    async fn abandoned_pods(&self, selectors: &Selectors) -> Result<Vec<Pod>> {
        let mut pods: Vec<Pod> = self.list(&Resource::PODS, selectors).await?;
        pods.retain(|pod| self.is_abandoned(pod));
        Ok(pods)
    }

    pub(crate) fn is_abandoned(&self, pod: &Pod) -> bool {
        let is_over = |record: &SurgeRecord| record.expires <= self.client.now() || holder::is_dead(&record.holder);
        !pod.is_being_deleted() && pod.surge_record().is_some_and(is_over)
    }
}
