//! In a cluster that is short of room, the replacements that a drain cannot do without go first.
//!
//! They get the room before other pods take it. Where there is none, such a replacement is the
//! pending pod that makes an autoscaler add a node. Until then no other pod is touched.

use std::sync::Arc;

use careen_model::{Node, Pod};

use crate::{Cause, inputs::Inputs, lookahead::Lookahead, moves::Mover, outbox::Outbox};

#[derive(Default)]
pub(super) enum Room {
    #[default]
    Unchecked,
    Enough,
    /// These pods' replacements may find no room unless they go first.
    Tight(Vec<Arc<Pod>>),
    /// A surge has found no room, no node has come, and the drain cannot finish as things are.
    Lacking(Vec<Arc<Pod>>, Vec<Cause>),
}

impl Room {
    pub(super) fn update(
        &mut self,
        inputs: &Inputs,
        out: &mut Outbox,
        node: &Node,
        mover: &mut Mover,
    ) {
        if !inputs.judges_room {
            return;
        }
        if matches!(self, Self::Enough) && !mover.has_surge_without_room_on(inputs, node) {
            return;
        }
        let next = Self::of(inputs, node, mover);
        if let Self::Lacking(pods, _) = self
            && !matches!(next, Self::Lacking(..))
        {
            for pod in pods {
                mover.retry_surge(inputs, out, pod);
            }
            *self = Self::of(inputs, node, mover);
        } else {
            *self = next;
        }
    }

    fn of(inputs: &Inputs, node: &Node, mover: &Mover) -> Self {
        let lookahead = Lookahead::new(inputs, node, &[]);
        let mut at_risk = lookahead.possible_obstacles();
        if at_risk.iter().any(|it| mover.has_found_no_room(&it.pod)) {
            let certain = lookahead.certain_obstacles();
            if certain.iter().any(|it| mover.has_found_no_room(&it.pod)) {
                let (pods, causes) = certain.into_iter().map(|it| (it.pod, it.cause)).unzip();
                return Self::Lacking(pods, causes);
            }
        }
        at_risk.retain(|it| it.is_surged && !mover.has_found_no_room(&it.pod));
        if at_risk.is_empty() {
            return Self::Enough;
        }
        Self::Tight(at_risk.into_iter().map(|it| it.pod).collect())
    }

    pub(super) fn puts_first(&self, pod: &Pod) -> bool {
        match self {
            Self::Tight(pods) | Self::Lacking(pods, _) => pods.iter().any(|it| it.uid == pod.uid),
            Self::Unchecked | Self::Enough => false,
        }
    }
}
