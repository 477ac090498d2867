//! What the drains of all nodes share.

use std::{collections::BTreeMap, sync::Arc};

use careen_model::{HashSet, Node, Pod};
use jiff::Timestamp;

use super::{
    node_drain::{DrainState, NodeDrain},
    webhooks::WebhookBackends,
};
use crate::{
    Cause,
    inputs::Inputs,
    moves::{Circumstances, Mover, Permission, UnchangedPods},
    outbox::{CleanUp, Outbox},
    requests::Requests,
};

/// In each pass, call [`Self::begin_pass`] and [`Self::set_draining_nodes`], then [`Self::drain`]
/// for each node, and then [`Self::clean_up`].
pub(crate) struct Drainer {
    nodes: BTreeMap<String, NodeDrain>,
    mover: Mover,
    webhooks: WebhookBackends,
}

impl Drainer {
    pub(crate) fn new(now: Timestamp) -> Self {
        Self {
            nodes: BTreeMap::new(),
            mover: Mover::new(now),
            webhooks: WebhookBackends::default(),
        }
    }

    pub(crate) fn begin_pass(&mut self, inputs: &Inputs, requests: &Requests) {
        self.mover.begin_pass(inputs, requests);
    }

    /// Takes over from a process that began the roll at `began` and is gone.
    pub(crate) fn inherit(
        &mut self,
        inputs: &Inputs,
        requests: &Requests,
        began: Timestamp,
        holder: Option<String>,
    ) {
        self.mover.inherit(inputs, requests, began, holder);
    }

    /// `nodes` are all that may be drained in this pass.
    pub(crate) fn set_draining_nodes(
        &mut self,
        inputs: &Inputs,
        out: &mut Outbox,
        nodes: &[&String],
    ) {
        let names: HashSet<&str> = nodes.iter().map(|name| name.as_str()).collect();
        self.nodes.retain(|name, _| names.contains(name.as_str()));
        self.webhooks.update(inputs, &names);
        out.wake_at(self.webhooks.patience_ends());
    }

    /// Takes the next steps to drain a node, and shows what it waits for.
    pub(crate) fn drain(
        &mut self,
        inputs: &Inputs,
        out: &mut Outbox,
        node: &Arc<Node>,
    ) -> DrainState {
        let drain = self
            .nodes
            .entry(node.name.clone())
            .or_insert_with(|| NodeDrain::new(inputs.now));
        drain.advance(inputs, out, node, &mut self.mover, &self.webhooks)
    }

    /// Takes the next step to surge one pod, apart from the others on its node, and returns what it
    /// waits for. The pod is evicted only once it has a replacement.
    pub(crate) fn surge<'c>(
        &mut self,
        inputs: &Inputs<'c>,
        out: &mut Outbox,
        pod: &'c Arc<Pod>,
        node: &Node,
        unchanged: &mut UnchangedPods,
    ) -> Cause {
        let has_begun = pod.surge_record().is_some();
        if !has_begun && out.requests().in_flight_to_pods() >= inputs.tuning.max_in_flight {
            return Cause::RateLimit;
        }
        let circumstances = Circumstances {
            permission: Permission::EvictIfReplaced,
            awaited_webhook: None,
            may_autoscale: inputs.cluster.may_autoscale(node),
        };
        self.mover
            .advance(inputs, out, pod, circumstances, unchanged)
    }

    pub(crate) fn retry_surge(&mut self, inputs: &Inputs, out: &mut Outbox, pod: &Pod) {
        self.mover.retry_surge(inputs, out, pod);
    }

    pub(crate) fn why_surge_was_given_up(&self, pod: &Pod) -> Option<&Cause> {
        self.mover.why_surge_was_given_up(pod)
    }

    /// Whether the node's drain waited for room in the last pass that looked at it.
    pub(crate) fn lacks_room(&self, node: &str) -> bool {
        self.nodes.get(node).is_some_and(NodeDrain::lacks_room)
    }

    /// For a node whose drain goes on in a moment. A pod that was reattached meanwhile would be
    /// stopped by its ReplicaSet with no warning.
    pub(crate) fn keep_surges_on(&mut self, inputs: &Inputs, node: &str) {
        for pod in inputs.cluster.pods_on(node).filter(|pod| pod.is_detached()) {
            self.mover.keep_surged(pod);
        }
    }

    /// Reattaches the surged pods that no node has moved on in this pass. It is done once no pod is
    /// surged, and the cache shows every write to a node or a pod.
    pub(crate) fn clean_up(&mut self, inputs: &Inputs, out: &mut Outbox) -> CleanUp {
        let pods = self.mover.clean_up(inputs, out);
        out.check_unconfirmed_writes(inputs.cluster);
        CleanUp::done_if(
            pods.is_done() && out.requests().unconfirmed_writes(inputs.cluster).is_empty(),
        )
    }

    /// An app that this run has displaced, and whose pods are failing.
    pub(crate) fn failing_app(
        &self,
        inputs: &Inputs,
        out: &mut Outbox,
        accepts_lost_volumes: bool,
    ) -> Option<Cause> {
        self.mover.failing_app(inputs, out, accepts_lost_volumes)
    }
}
