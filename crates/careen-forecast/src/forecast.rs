//! What a forecast says.

use std::{collections::BTreeMap, time::Duration};

use careen_model::{Ending, Key, Misfit};
use careen_planner::{Blocker, NoSurge, NodeResult, Stay};
use serde::Serialize;

use crate::seconds::{optional_seconds, seconds};

#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Forecast {
    pub outcome: Ending,
    #[serde(rename = "seconds", serialize_with = "seconds")]
    pub duration: Duration,
    /// In the order in which they start; those that never do come last.
    pub nodes: Vec<NodeForecast>,
    pub downtime: Vec<Downtime>,
    pub no_room: Vec<NoRoom>,
    pub work: Vec<Work>,
    #[serde(rename = "owed")]
    pub pending_post_drains: Vec<Blocker>,
}

#[derive(Debug, Clone, Serialize)]
pub struct NodeForecast {
    pub name: String,
    pub domain: Option<String>,
    pub result: NodeResult,
    /// These three count from the start of the run.
    #[serde(rename = "startSeconds", serialize_with = "optional_seconds")]
    pub start: Option<Duration>,
    #[serde(rename = "emptySeconds", serialize_with = "optional_seconds")]
    pub drained: Option<Duration>,
    #[serde(rename = "endSeconds", serialize_with = "optional_seconds")]
    pub end: Option<Duration>,
    pub pods: Vec<PodForecast>,
    pub blockers: Vec<Blocker>,
}

#[derive(Debug, Clone, Serialize)]
pub struct PodForecast {
    pub pod: Key,
    #[serde(flatten)]
    pub disposition: PodDisposition,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "fate", rename_all = "camelCase")]
pub enum PodDisposition {
    Surged,
    Evicted {
        reason: NoSurge,
    },
    Stays {
        reason: Stay,
    },
    /// careen will not evict it. The node's blockers say why.
    Refused,
    /// It is to run to completion, and nobody can tell when that will be.
    Awaited,
}

/// An app that will have no ready pod for a while.
#[derive(Debug, Clone, Serialize)]
pub struct Downtime {
    pub kind: String,
    pub app: Key,
    /// `None` if it is still down when the run has ended and the cluster has settled.
    #[serde(rename = "seconds", serialize_with = "optional_seconds")]
    pub duration: Option<Duration>,
    pub reason: NoSurge,
}

/// A running pod that would complete by itself, on a node that is drained.
#[derive(Debug, Clone, Serialize)]
pub struct Work {
    pub pod: Key,
    pub node: String,
    #[serde(rename = "fate")]
    pub disposition: WorkDisposition,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum WorkDisposition {
    /// Until it has finished.
    Awaited,
    /// For `--finish-wait` at most, and then it is cut short.
    GivenTime,
    CutShort,
}

/// A pod whose replacement will wait for a node.
#[derive(Debug, Clone, Serialize)]
pub struct NoRoom {
    pub pod: Key,
    /// How many nodes each rule excludes.
    pub nodes: BTreeMap<Misfit, usize>,
}

impl Forecast {
    /// Slows the whole run down evenly, so that it takes at least this long.
    pub(crate) fn stretch_to(&mut self, least: Duration) {
        if self.duration.is_zero() || least <= self.duration {
            return;
        }
        let factor = least.div_duration_f64(std::mem::replace(&mut self.duration, least));
        for time in self
            .nodes
            .iter_mut()
            .flat_map(|node| [&mut node.start, &mut node.drained, &mut node.end])
            .flatten()
        {
            *time = time.mul_f64(factor);
        }
    }

    /// Adds the forecast of a run that follows this one.
    pub fn absorb(&mut self, next: Self) {
        self.outcome = self.outcome.max(next.outcome);
        self.duration += next.duration;
        self.nodes.extend(next.nodes);
        self.downtime.extend(next.downtime);
        self.no_room.extend(next.no_room);
        self.work.extend(next.work);
        self.pending_post_drains.extend(next.pending_post_drains);
    }
}
