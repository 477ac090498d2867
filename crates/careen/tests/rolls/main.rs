//! careen against a real control plane. The tests share one, and each has a pool of nodes and a
//! namespace of its own, which is also its state namespace.

#![allow(clippy::unwrap_used, reason = "a test's helpers fail as the test does")]

mod bad_input;
mod blockers;
mod check;
mod client;
mod clock;
mod completion;
mod connecting;
mod control;
mod crashes;
mod drain;
mod gates;
mod guard;
mod guides;
mod harness;
mod history;
mod informers;
mod lookahead;
mod machines;
mod nodes;
mod old_version;
mod operator;
mod outages;
mod plan;
mod plugin_protocol;
mod plugins;
mod program;
mod reboot;
mod rehearsal;
mod replacement;
mod roll;
mod roll_defaults;
mod scale;
mod stalled_output;
mod stored_formats;
mod surge;
mod surge_harm;
mod suspension;
