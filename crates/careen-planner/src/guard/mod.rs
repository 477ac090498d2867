//! `careen guard`: surges the pods whose eviction someone else has asked for.
//!
//! ```text
//! asked for → held → evicted by the guard
//!               ├──→ given up: the next eviction passes, and the move goes on meanwhile
//!               └──→ withdrawn: the node is open or the drainer silent, and the pod is reattached
//! ```
//!
//! `rules` says which evictions are held, and for how long. `holds` moves the held pods, with the
//! same mover as a drain. `observation` stands in for it under `--observe`.

mod holds;
mod messages;
mod observation;
mod rules;

pub(crate) use self::holds::Guard;
pub use self::messages::{EvictionRequest, GuardNote, GuardSpec, HoldEnd, Verdict};
