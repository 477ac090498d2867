//! Waits for a sign of life from a node after its action.
//!
//! A node stays Ready for most of a minute after its machine has gone down. Without this wait, an
//! action that ends by rebooting would have the roll go on to the next nodes meanwhile. A kubelet
//! renews its Lease every ten seconds.

use std::{collections::BTreeMap, time::Duration};

use careen_model::after;
use jiff::Timestamp;

use crate::{Outcome, Step, outbox::Outbox, requests::Subject};

/// A machine that is shutting down may still send a heartbeat for this long.
const SHUTDOWN: Duration = Duration::from_secs(3);

pub(super) enum Heartbeat {
    Seen,
    Awaited,
    /// The node has no Lease, or its Lease cannot be read.
    Unknowable,
}

/// For each node, the last renewal that proves nothing. The time is by the node's clock, so only a
/// change of it counts.
#[derive(Default)]
pub(super) struct Heartbeats(BTreeMap<String, Timestamp>);

impl Heartbeats {
    /// Reads the node's Lease again and again until it has been renewed since the action.
    pub(super) fn poll(
        &mut self,
        out: &mut Outbox,
        node: &str,
        action_ended: Timestamp,
    ) -> Heartbeat {
        if let Some(request) = out.requests().answered(Subject::heartbeat(node)) {
            match request.outcome() {
                Some(Outcome::Heartbeat(Some(renewed))) => {
                    let earlier = self.0.entry(node.to_owned()).or_insert(*renewed);
                    if request.sent < after(action_ended, SHUTDOWN) {
                        *earlier = *renewed;
                    } else if earlier != renewed {
                        return Heartbeat::Seen;
                    }
                }
                Some(Outcome::Heartbeat(None)) => return Heartbeat::Unknowable,
                _ if request.keeps_being_refused() => return Heartbeat::Unknowable,
                _ => {}
            }
        }
        out.send(
            Step::ReadHeartbeat {
                node: node.to_owned(),
            },
            None,
        );
        Heartbeat::Awaited
    }
}
