//! Which evictions the guard holds, and for how long. docs/reference/guard.md has each drainer's own limits.

use std::{sync::Arc, time::Duration};

use careen_model::{ClusterState, Node, Pod, PodPolicy};

use super::messages::EvictionRequest;
use crate::may_surge;

/// A pod with this label set to `false` is never held. The guard's own pods have it.
const OPT_OUT_LABEL: &str = "careen.dev/guard";

/// cluster-autoscaler and the AWS termination handler give up after two minutes, and the handler
/// counts the pod's grace period towards that. AWS ends a Spot instance two minutes after its notice.
const FOR_CLUSTER_AUTOSCALER: Duration = Duration::from_secs(90);
const FOR_TWO_MINUTES_NOTICE: Duration = Duration::from_secs(60);
/// Azure gives 30 seconds' notice.
const FOR_HALF_A_MINUTES_NOTICE: Duration = Duration::from_secs(5);

const LIMITS_BY_TAINT: [(&str, Duration); 5] = [
    ("ToBeDeletedByClusterAutoscaler", FOR_CLUSTER_AUTOSCALER),
    (
        "aws-node-termination-handler/spot-itn",
        FOR_TWO_MINUTES_NOTICE,
    ),
    (
        "aws-node-termination-handler/asg-lifecycle-termination",
        FOR_TWO_MINUTES_NOTICE,
    ),
    (
        "cloud.google.com/impending-node-termination",
        Duration::ZERO,
    ),
    (
        "remediator.kubernetes.azure.com/unschedulable",
        Duration::ZERO,
    ),
];

/// Nothing on a Spot node tells an interruption from any other drain, so each is taken to be one.
const LIMITS_BY_LABEL: [(&str, &str, Duration); 4] = [
    ("karpenter.sh/capacity-type", "spot", FOR_TWO_MINUTES_NOTICE),
    (
        "eks.amazonaws.com/capacityType",
        "SPOT",
        FOR_TWO_MINUTES_NOTICE,
    ),
    (
        "node.kubernetes.io/lifecycle",
        "spot",
        FOR_TWO_MINUTES_NOTICE,
    ),
    (
        "kubernetes.azure.com/scalesetpriority",
        "spot",
        FOR_HALF_A_MINUTES_NOTICE,
    ),
];

/// By default the handler only cordons, so its service account is the one sign of it.
const TERMINATION_HANDLER: &str = "node-termination-handler";
/// EKS may cordon the nodes of a managed group only after it has drained them.
const EKS_UPDATE_TAINT: &str = "eks.amazonaws.com/nodegroup";

/// The pod's node, if that is being drained and still runs its pods.
pub(super) fn draining_node_of<'c>(cluster: &'c ClusterState, pod: &Pod) -> Option<&'c Arc<Node>> {
    let node = cluster.node_of(pod)?;
    let is_updated_by_eks = node
        .taints
        .iter()
        .any(|it| it.key == EKS_UPDATE_TAINT && it.value == "unschedulable");
    let is_draining = node.cordoned || node.is_being_removed() || is_updated_by_eks;
    (is_draining && node.ready).then_some(node)
}

pub(super) fn is_worth_holding(cluster: &ClusterState, policy: &PodPolicy, pod: &Pod) -> bool {
    let has_opted_out = pod
        .labels
        .get(OPT_OUT_LABEL)
        .is_some_and(|it| it == "false");
    let is_being_surged = pod.surge_record().is_some();
    pod.is_live() && !has_opted_out && (is_being_surged || may_surge(cluster, policy, pod).is_ok())
}

pub(super) fn longest_hold(max_hold: Duration, node: &Node, request: &EvictionRequest) -> Duration {
    let mut limit = max_hold;
    for (key, of_taint) in LIMITS_BY_TAINT {
        if node.taints.iter().any(|taint| taint.key == key) {
            limit = limit.min(of_taint);
        }
    }
    for (key, value, of_label) in LIMITS_BY_LABEL {
        if node.labels.get(key).is_some_and(|found| found == value) {
            limit = limit.min(of_label);
        }
    }
    if request.username.contains(TERMINATION_HANDLER) {
        limit = limit.min(FOR_TWO_MINUTES_NOTICE);
    }
    limit
}
