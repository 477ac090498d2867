//! The nodes that an autoscaler has said it is adding.
//!
//! It says so in an Event on a pending pod, but not on each one. Karpenter limits the rate of its
//! Events, and cluster-autoscaler sends none for a pod that fits a node that is coming already. So
//! one pod's Event counts for every pod that the same kind of node would take.

use careen_model::{HashMap, Placement, Pod, Shared, after};
use jiff::Timestamp;

use crate::{
    Outcome,
    inputs::Inputs,
    requests::{Requests, Subject},
};

#[derive(Default)]
pub(super) struct ScaleUps {
    /// By the rules of the pods that have had such an Event: when the last of them got its node.
    /// It is `None` while one is still pending.
    arrivals: HashMap<Shared<Placement>, Option<Timestamp>>,
    /// Some pod's Events are being read, and may yet speak for the others.
    pub(super) is_answer_awaited: bool,
    pub(super) has_been_asked: bool,
    /// How often any of this has changed.
    pub(super) revision: u64,
}

impl ScaleUps {
    pub(super) fn update(&mut self, inputs: &Inputs, requests: &Requests) {
        if !self.has_been_asked {
            return;
        }
        let mut arrivals = self.arrivals.clone();
        for arrival in arrivals.values_mut() {
            arrival.get_or_insert(inputs.now);
        }
        let mut is_answer_awaited = false;
        for pod in inputs
            .cluster
            .unready_pods()
            .filter(|pod| pod.node.is_none())
        {
            let question = Subject::autoscaler(&pod.uid);
            is_answer_awaited |= requests.is_in_flight(question);
            if requests.outcome(question) == Some(&Outcome::Answer(true)) {
                arrivals.insert(pod.placement.clone(), None);
            }
        }
        if arrivals != self.arrivals || is_answer_awaited != self.is_answer_awaited {
            self.arrivals = arrivals;
            self.is_answer_awaited = is_answer_awaited;
            self.revision += 1;
        }
    }

    /// Until when a replacement for this pod can expect a node. One that does not fit the node that
    /// has come gets `--surge-timeout` to bring about another.
    pub(super) fn expected_until(&self, inputs: &Inputs, pod: &Pod) -> Option<Timestamp> {
        if self.arrivals.is_empty() {
            return None;
        }
        // Nobody knows what the new node will be like, so the pod's own node stands for it.
        let node = inputs.cluster.node_of(pod)?;
        let alike = self
            .arrivals
            .iter()
            .filter(|(placement, _)| placement.selects(node) && placement.tolerates_taints(node));
        let ends = alike.map(|(_, arrival)| match arrival {
            Some(time) => after(*time, inputs.policy.surge_timeout),
            None => Timestamp::MAX,
        });
        ends.max()
    }
}
