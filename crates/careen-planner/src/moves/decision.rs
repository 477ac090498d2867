//! What is decided about one pod in one pass.

use std::sync::Arc;

use careen_model::{Key, Pod, Uid};
use compact_str::CompactString;

use crate::{Cause, NoSurge};

pub(super) struct Decision {
    /// They are carried out in this order.
    pub(super) actions: Vec<PodAction>,
    /// What the pod then waits for.
    pub(super) blocker: Cause,
}

pub(super) enum PodAction {
    /// Claims the pod, detaches it, or renews its surge record.
    Write(Arc<Pod>),
    /// Ends the pod's surge. The clean-up at the end of the pass makes the write.
    Reattach,
    GiveUpSurge(Cause),
    /// Forgets that the surge was given up.
    RetrySurge,
    StartRolloutWait,
    /// Asks whether a node autoscaler is making room for this replacement.
    AskAutoscaler(Arc<Pod>),
    /// Remembers since when this replacement has been running without being ready.
    NoteStandby(Uid),
    FindLease(Arc<Pod>),

    MarkUnready {
        earlier_tries: u32,
    },
    MarkReady,
    /// The server keeps refusing to mark the pod unready, so it is evicted without.
    GiveUpMarking,
    StartEndpointWait,
    ResetEndpointWait,

    /// Remembers why its PDB holds the pod, or that it no longer does.
    NotePdbHold(Option<Box<Cause>>),
    Evict(Eviction),
    /// Sends an eviction that the PDB is expected to refuse, if there is room for the request.
    ProbePdb(Eviction),
    /// Finds out what has come of an eviction.
    CheckEviction,
}

pub(super) struct Eviction {
    /// The resource version that allowed it, which is the PDB's if there is one.
    pub(super) decided_on: Option<CompactString>,
    /// The PDB that the API server will write to.
    pub(super) pdb: Option<Key>,
    /// Why no replacement was started first.
    pub(super) not_surged: Option<NoSurge>,
}

impl Decision {
    pub(super) fn wait(blocker: Cause) -> Self {
        Self {
            actions: Vec::new(),
            blocker,
        }
    }

    pub(super) fn and(mut self, action: PodAction) -> Self {
        self.actions.push(action);
        self
    }

    /// Puts these actions before the others.
    pub(super) fn after(mut self, first: impl IntoIterator<Item = PodAction>) -> Self {
        self.actions.splice(..0, first);
        self
    }
}
