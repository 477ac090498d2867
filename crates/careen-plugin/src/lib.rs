//! Write a drain plugin: let an application say when its node may go.
//!
//! Implement [`Plugin`] and call [`serve`]. The program speaks the `DrainService` protocol, so it
//! runs under careen and under any other host of that protocol on hashicorp/go-plugin.
//!
//! ```no_run
#![doc = include_str!("../examples/hold-file.rs")]
//! ```

#![cfg_attr(
    not(feature = "host"),
    allow(unreachable_pub, dead_code, reason = "the host uses more than the SDK")
)]

mod call;
mod config;
#[cfg(feature = "host")]
#[doc(hidden)]
pub mod host;
mod plugin;
mod serve;
mod wire;

pub use config::NoConfig;
pub use plugin::{Answer, Error, Plugin, Result};
pub use serve::serve;
