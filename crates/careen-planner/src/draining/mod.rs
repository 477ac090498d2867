//! Gets the pods and volumes off cordoned nodes. This is the one drain loop: `drain` and `roll`
//! both come here.

mod drainer;
mod node_drain;
mod order;
mod returns;
mod room;
mod webhooks;

pub(crate) use self::{drainer::Drainer, node_drain::DrainState};
