//! Places a node's replacements by the scheduler's rules, and reports those that find no room.

use std::{cmp::Reverse, sync::Arc};

use careen_model::{
    ClusterState, ExceededQuota, HardSpread, HashMap, Misfit, Misfits, Node, Pod, Scheduler, Uid,
    WhatIf,
};

use super::needs::{Need, is_surged, needs_of, pods_to_replace};
use crate::{Cause, RoomForecast, RoomHint, inputs::Inputs};

/// These bound the work for one node. Beyond them the trial is more hopeful than it could be.
const MOST_PODS_OF_OTHER_NODES: usize = 250;
const MOST_OBSTACLES: usize = 10;
/// How often the lucky packing is tried again, with the pods that found no room placed first.
const MOST_RETRIES: usize = 3;

/// A pod that would keep its node from being drained.
pub struct Obstacle {
    pub pod: Arc<Pod>,
    pub cause: Cause,
    /// The pod is surged, so its replacement can look for room while it serves.
    pub(crate) is_surged: bool,
    /// A node that an autoscaler adds could clear it.
    pub is_cleared_by_new_node: bool,
}

#[derive(Clone, Copy)]
enum Packing {
    Unlucky,
    Lucky,
}

/// What the drain of one node needs.
pub(crate) struct Lookahead<'a, 'c> {
    inputs: &'a Inputs<'c>,
    node: &'a Node,
    others: &'a [&'a Node],
    pods: Vec<&'c Arc<Pod>>,
    /// The largest comes first.
    needs: Vec<Need<'c>>,
    most_obstacles: usize,
}

impl<'a, 'c> Lookahead<'a, 'c> {
    /// `others` are nodes that are out or about to be, and whose pods need room too.
    pub(crate) fn new(inputs: &'a Inputs<'c>, node: &'a Node, others: &'a [&'a Node]) -> Self {
        let pods = pods_to_replace(inputs, node);
        let mut needs = needs_of(inputs, node, &pods);
        needs.sort_by_cached_key(|need| Reverse(size_of(need, node)));
        Self {
            inputs,
            node,
            others,
            pods,
            needs,
            most_obstacles: MOST_OBSTACLES,
        }
    }

    pub(super) fn without_limit(self) -> Self {
        Self {
            most_obstacles: usize::MAX,
            ..self
        }
    }

    /// The obstacles if the pods that can do without a replacement take their room first.
    pub(crate) fn possible_obstacles(&self) -> Vec<Obstacle> {
        if self.needs.is_empty() {
            return Vec::new();
        }
        let others = self.others.iter();
        let of_others = others.flat_map(|other| pods_to_replace(self.inputs, other));
        let is_needed = |pod: &Pod| self.needs.iter().any(|need| is_about(need, &pod.uid));
        let not_needed = self.pods.iter().copied().filter(|pod| !is_needed(pod));

        let mut trial = self.trial(Packing::Unlucky);
        for pod in of_others.take(MOST_PODS_OF_OTHER_NODES).chain(not_needed) {
            // It does no harm if one of these finds no room.
            let _ = trial.replace(pod, false);
        }
        trial.meet(&self.needs, self.most_obstacles)
    }

    /// The obstacles even if only the replacements that are needed are placed, and tightly.
    pub(crate) fn certain_obstacles(mut self) -> Vec<Obstacle> {
        let at_first = self
            .trial(Packing::Lucky)
            .meet(&self.needs, self.most_obstacles);

        // A large pod may have taken the only node that a smaller one can use.
        let mut unplaced: Vec<Uid> = at_first.iter().map(|it| it.pod.uid.clone()).collect();
        for _ in 0..MOST_RETRIES {
            let is_placed = |need: &Need| !unplaced.iter().any(|uid| is_about(need, uid));
            if self.needs.is_sorted_by_key(is_placed) {
                break;
            }
            self.needs.sort_by_key(is_placed);
            let retry = self
                .trial(Packing::Lucky)
                .meet(&self.needs, self.most_obstacles);
            if retry.is_empty() {
                return retry;
            }
            unplaced = retry.iter().map(|it| it.pod.uid.clone()).collect();
        }
        at_first
    }

    fn trial(&self, packing: Packing) -> Trial<'a, 'c> {
        Trial::new(self.inputs, self.node, self.others, packing)
    }
}

/// The largest share of the node that one of the need's pods takes, in thousandths.
fn size_of(need: &Need, node: &Node) -> u64 {
    let Need::Replacements { pods, .. } = need else {
        return u64::MAX;
    };
    let requests = pods.iter().flat_map(|pod| pod.placement.requests.iter());
    let shares = requests
        .map(|(name, amount)| amount.saturating_mul(1000) / node.allocatable.get(name).max(1));
    shares.max().unwrap_or(0)
}

/// Why a replacement could not run beside this pod, if that is certain.
pub(crate) fn no_room_for_surge(cluster: &ClusterState, pod: &Pod) -> Option<Cause> {
    let node = cluster.node_of(pod)?;
    // The pods that it must be near may be about to move too.
    if pod.placement.has_unknown_rules || pod.placement.has_pod_affinity() {
        return None;
    }
    let what_if = WhatIf::hopeful();
    let misfits = Scheduler::starting_at(&node.name)
        .next_fit(cluster, &what_if, pod)
        .err()?;
    Some(lack_of_room(cluster, &what_if, pod, node, misfits))
}

/// Why a replacement would find no node even once this pod is gone, if that is certain.
pub(super) fn no_room_for_replacement<'c>(
    inputs: &Inputs<'c>,
    node: &Node,
    pod: &'c Arc<Pod>,
) -> Option<Obstacle> {
    if pod.placement.has_pod_affinity() {
        return None;
    }
    let mut trial = Trial::new(inputs, node, &[], Packing::Unlucky);
    trial.what_if.evict(pod);
    let failure = trial.place(pod).err()?;
    Some(trial.obstacle(pod, failure))
}

fn is_about(need: &Need, pod: &Uid) -> bool {
    matches!(need, Need::Replacements { pods, .. } if pods.iter().any(|it| it.uid == *pod))
}

#[derive(Clone)]
enum Failure {
    NoNode(Misfits),
    Quota(ExceededQuota),
}

struct Trial<'a, 'c> {
    inputs: &'a Inputs<'c>,
    node: &'a Node,
    packing: Packing,
    what_if: WhatIf,
    scheduler: Scheduler,
    /// A pod may be in two needs, and gets only one replacement.
    results: HashMap<Uid, Result<(), Failure>>,
}

impl<'a, 'c> Trial<'a, 'c> {
    fn new(inputs: &'a Inputs<'c>, node: &'a Node, others: &[&Node], packing: Packing) -> Self {
        let mut what_if = WhatIf::hopeful();
        what_if.cordon(node);
        for other in others {
            what_if.cordon(other);
        }
        Self {
            inputs,
            node,
            packing,
            what_if,
            scheduler: Scheduler::starting_at(&node.name),
            results: HashMap::default(),
        }
    }

    fn meet(&mut self, needs: &[Need<'c>], most_obstacles: usize) -> Vec<Obstacle> {
        let mut obstacles: Vec<Obstacle> = Vec::new();
        for need in needs {
            let obstacle = match need {
                Need::Replacements {
                    pods,
                    count,
                    before_eviction,
                } => self.replace_some(pods, *count, *before_eviction),
                Need::Unmeetable {
                    pod,
                    cause,
                    awaits_pending_pods,
                } => Some(Obstacle {
                    pod: Arc::clone(pod),
                    cause: cause.clone(),
                    is_surged: false,
                    is_cleared_by_new_node: *awaits_pending_pods,
                }),
            };
            if let Some(obstacle) = obstacle
                && !obstacles
                    .iter()
                    .any(|known| known.pod.uid == obstacle.pod.uid)
            {
                obstacles.push(obstacle);
            }
            if obstacles.len() == most_obstacles {
                break;
            }
        }
        obstacles
    }

    fn replace_some(
        &mut self,
        pods: &[&'c Arc<Pod>],
        count: usize,
        before_eviction: bool,
    ) -> Option<Obstacle> {
        let mut pods = pods.to_vec();
        // A surge that is under way may have its room already.
        pods.sort_by_key(|pod| !pod.is_detached());
        let mut replaced = 0;
        let mut first_failure = None;
        for pod in pods {
            match self.replace(pod, before_eviction) {
                Ok(()) => replaced += 1,
                Err(failure) if first_failure.is_none() => {
                    first_failure = Some(self.obstacle(pod, failure))
                }
                Err(_) => {}
            }
            if replaced == count {
                return None;
            }
        }
        first_failure
    }

    fn replace(&mut self, pod: &'c Arc<Pod>, before_eviction: bool) -> Result<(), Failure> {
        if let Some(result) = self.results.get(&pod.uid) {
            return result.clone();
        }
        let result = self.move_as_a_drain_would(pod, before_eviction);
        self.results.insert(pod.uid.clone(), result.clone());
        result
    }

    fn move_as_a_drain_would(
        &mut self,
        pod: &'c Arc<Pod>,
        before_eviction: bool,
    ) -> Result<(), Failure> {
        if is_surged(self.inputs, pod) {
            let surge = self.surge(pod);
            if surge.is_ok() {
                self.what_if.evict(pod);
            }
            if surge.is_ok() || before_eviction {
                return surge;
            }
        }
        self.what_if.evict(pod);
        self.place(pod)
    }

    fn surge(&mut self, pod: &'c Arc<Pod>) -> Result<(), Failure> {
        let cluster = self.inputs.cluster;
        let mut uncounted = None;
        if pod.is_detached()
            && let Some(app) = cluster.app_of(pod)
        {
            let siblings = cluster.split_pods_of(app);
            if siblings.attached() >= app.replicas as usize {
                // Its replacement exists.
                let is_pending = siblings
                    .others
                    .iter()
                    .any(|it| it.is_live() && it.node.is_none());
                return if is_pending { self.place(pod) } else { Ok(()) };
            }
            uncounted = Some(&**pod);
        }
        match cluster.exceeded_quota(pod, uncounted) {
            Some(quota) => Err(Failure::Quota(quota)),
            None => self.place(pod),
        }
    }

    fn place(&mut self, pod: &'c Arc<Pod>) -> Result<(), Failure> {
        let cluster = self.inputs.cluster;
        if pod.placement.has_unknown_rules {
            return Ok(());
        }
        let node = match self.packing {
            Packing::Unlucky => self.scheduler.next_fit(cluster, &self.what_if, pod),
            // The pods that it must be near may not have been placed.
            Packing::Lucky if pod.placement.has_pod_affinity() => return Ok(()),
            Packing::Lucky => Scheduler::first_fit(cluster, &self.what_if, pod),
        };
        self.what_if.replace(pod, node.map_err(Failure::NoNode)?);
        Ok(())
    }

    fn obstacle(&self, pod: &Arc<Pod>, failure: Failure) -> Obstacle {
        let cluster = self.inputs.cluster;
        let is_cleared_by_new_node =
            matches!(failure, Failure::NoNode(_)) && !cluster.can_run_only_on(pod, self.node);
        let cause = match failure {
            Failure::NoNode(misfits) => {
                lack_of_room(cluster, &self.what_if, pod, self.node, misfits)
            }
            Failure::Quota(quota) => Cause::of_quota(pod, &quota),
        };
        Obstacle {
            pod: Arc::clone(pod),
            cause,
            is_surged: is_surged(self.inputs, pod),
            is_cleared_by_new_node,
        }
    }
}

fn lack_of_room(
    cluster: &ClusterState,
    what_if: &WhatIf,
    pod: &Pod,
    node: &Node,
    nodes: Misfits,
) -> Cause {
    let is_only_node = cluster.nodes().len() == 1;
    let mut detail = if is_only_node {
        "the cluster has no other node".to_owned()
    } else {
        Misfit::describe(&nodes)
    };
    if nodes.contains_key(&Misfit::Requests)
        && let Some(shortfall) = Scheduler::smallest_shortfall(cluster, what_if, pod)
    {
        detail = format!("{detail}; {shortfall}");
    }

    let counts_cordoned_nodes =
        HardSpread::all_of(cluster, pod).any(|it| it.counts_cordoned_nodes());
    let hint = if is_only_node || cluster.can_run_only_on(pod, node) {
        RoomHint::StayInPlace
    } else if nodes.contains_key(&Misfit::Spread) && counts_cordoned_nodes {
        RoomHint::HonorTaints
    } else {
        RoomHint::MakeRoom
    };
    Cause::NoRoom {
        pod: pod.key.clone(),
        detail,
        forecast: Some(Box::new(RoomForecast { nodes, hint })),
    }
}
