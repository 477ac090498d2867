//! Changes that have not happened, for asking the scheduler's rules about a drain beforehand.

use std::sync::Arc;

use crate::{Name, Node, Pod, Uid};

/// They lie on top of the cluster's state, which is too large to copy for each question.
#[derive(Debug, Clone)]
pub struct WhatIf {
    /// Whether pods count as gone if they are on their way out, or could be preempted.
    is_hopeful: bool,
    cordoned: Vec<String>,
    evicted: Vec<Uid>,
    /// Each is a pod that has got a replacement, and the replacement's node.
    replacements: Vec<(Arc<Pod>, Name)>,
}

/// The cluster just as it is.
pub(super) static AS_IT_IS: WhatIf = WhatIf::new(false);

impl WhatIf {
    const fn new(is_hopeful: bool) -> Self {
        Self {
            is_hopeful,
            cordoned: Vec::new(),
            evicted: Vec::new(),
            replacements: Vec::new(),
        }
    }

    /// The cluster as it may soon be by itself: pods that are terminating, surged, running to
    /// completion or of a lower priority are in nobody's way. A pod that does not fit even then
    /// will not fit by waiting.
    pub fn hopeful() -> Self {
        Self::new(true)
    }

    pub fn cordon(&mut self, node: &Node) {
        self.cordoned.push(node.name.clone());
    }

    /// For a pod on a cordoned node, where the room that it frees is of no use.
    pub fn evict(&mut self, pod: &Pod) {
        self.evicted.push(pod.uid.clone());
    }

    pub fn replace(&mut self, pod: &Arc<Pod>, node: Name) {
        self.replacements.push((Arc::clone(pod), node));
    }

    pub(super) fn is_hopeful(&self) -> bool {
        self.is_hopeful
    }

    pub(super) fn replacements(&self) -> impl Iterator<Item = (&Pod, &Name)> {
        self.replacements.iter().map(|(pod, node)| (&**pod, node))
    }

    pub(super) fn is_cordoned(&self, node: &Node) -> bool {
        node.cordoned || self.cordoned.contains(&node.name)
    }

    pub(super) fn is_evicted(&self, pod: &Pod) -> bool {
        self.evicted.contains(&pod.uid)
    }

    /// Whether `other` keeps its room, its host ports and its anti-affinity against `pod`.
    pub(super) fn is_in_the_way(&self, other: &Pod, pod: &Pod) -> bool {
        if other.is_finished() || self.is_evicted(other) {
            return false;
        }
        if !self.is_hopeful || other.uid == pod.uid {
            return true;
        }
        let is_going = !other.is_live() || other.is_detached() || other.runs_to_completion;
        !is_going && !pod.placement.may_preempt(&other.placement)
    }
}
