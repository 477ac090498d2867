//! The drain plugins of one run: programs, services and built-in gates, all called the same way.

mod calls;
mod error;
mod gates;
mod loading;
mod setup;

pub use self::{
    calls::Plugins,
    error::PluginError,
    gates::Webhook,
    loading::{Found, FoundPlugin},
    setup::PluginSetup,
};
