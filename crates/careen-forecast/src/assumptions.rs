//! What a forecast must assume, because the cluster cannot tell it.

use std::{collections::BTreeMap, time::Duration};

use careen_model::Node;
use serde::Serialize;

use crate::{Answers, seconds::seconds};

#[derive(Debug, Clone, Serialize)]
pub struct Assumptions {
    #[serde(rename = "actionSeconds", serialize_with = "seconds")]
    pub action: Duration,
    /// How long a successor takes from the request until it is Ready.
    #[serde(
        rename = "bootSeconds",
        serialize_with = "seconds",
        skip_serializing_if = "Duration::is_zero"
    )]
    pub boot: Duration,
    /// How long a pod takes to stop, within its grace period.
    #[serde(rename = "stopSeconds", serialize_with = "seconds")]
    pub stop: Duration,
    #[serde(rename = "detachSeconds", serialize_with = "seconds")]
    pub detach: Duration,
    /// careen's own rate limit. In a large cluster it is what a roll waits for.
    #[serde(skip)]
    pub requests_a_second: f64,
    /// False if careen sees only a part of the cluster, so that there may be room out of sight.
    #[serde(skip)]
    pub judges_room: bool,
    #[serde(skip)]
    pub answers: Answers,
    /// The nodes that the action deletes. A successor joins first, when it is provisioned.
    #[serde(skip)]
    pub retirements: BTreeMap<String, Option<Node>>,
}

impl Default for Assumptions {
    fn default() -> Self {
        Self {
            action: Duration::ZERO,
            boot: Duration::ZERO,
            stop: Duration::from_secs(1),
            detach: Duration::from_secs(2),
            requests_a_second: 100.0,
            judges_room: true,
            answers: Answers::default(),
            retirements: BTreeMap::new(),
        }
    }
}
