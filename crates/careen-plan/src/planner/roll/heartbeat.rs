//! Waits for a sign of life from a node after its action.
//!
//! A node stays Ready for most of a minute after its machine has gone down. Without this, an action that ends by
//! rebooting would have the roll go on to the next nodes meanwhile. A kubelet renews its Lease every ten seconds.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use crate::{
    Outcome, Step,
    planner::{requests::Subject, turn::Turn},
    units::after,
};

/// A machine that is shutting down may still send a heartbeat for this long.
const SHUTDOWN: Duration = Duration::from_secs(3);

/// By node: the last renewal that proves nothing. It is by the node's clock, so only a change of it counts.
#[derive(Default)]
pub(super) struct Heartbeats(BTreeMap<String, Timestamp>);

impl Heartbeats {
    /// Also true for a node that has no Lease, or whose Lease cannot be read.
    pub(super) fn has_one_since(
        &mut self,
        turn: &mut Turn,
        node: &str,
        action_ended: Timestamp,
    ) -> bool {
        if let Some(request) = turn
            .requests
            .get(Subject::Heartbeat(node))
            .filter(|request| !request.in_flight)
        {
            match request.outcome() {
                Some(Outcome::Heartbeat(Some(renewed))) => {
                    let earlier = self.0.entry(node.to_owned()).or_insert(*renewed);
                    if request.sent < after(action_ended, SHUTDOWN) {
                        *earlier = *renewed;
                    } else if earlier != renewed {
                        return true;
                    }
                }
                Some(Outcome::Heartbeat(None)) => return true,
                _ if request.keeps_being_refused() => return true,
                _ => {}
            }
        }
        turn.send(
            Step::ReadHeartbeat {
                node: node.to_owned(),
            },
            "",
        );
        false
    }
}
