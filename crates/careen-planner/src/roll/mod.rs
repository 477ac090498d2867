//! `careen roll`: takes nodes out of service a few at a time, has them acted on, and puts them back.
//!
//! ```text
//! pending → Provisioning → Draining → Drained → Acting → Rebooting → Recovering → Verifying → done
//! ```
//!
//! `reconcile` holds the roll's Lease, `pass` goes over its nodes, and `admission` gives pending
//! nodes their slots. From then on, `node_state` derives a node's state and `node_driver` advances
//! it. With `--max-surge`, `successors` brings up each node's successor first.

mod admission;
mod after_action;
mod before_action;
mod ending;
mod feasibility;
mod health;
mod heartbeat;
mod lease;
mod members;
mod node_driver;
mod node_state;
mod node_writes;
mod objections;
mod pass;
mod reboot;
mod reconcile;
mod slots;
mod steering;
mod successors;
mod view;

pub(crate) use self::reconcile::Roll;
