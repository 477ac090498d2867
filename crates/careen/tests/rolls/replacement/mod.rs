//! Rolls that replace nodes, with the new one first.

#[cfg(feature = "aws")]
mod auto_scaling;
#[cfg(feature = "aws")]
pub(crate) mod aws;
mod cluster_api;
mod commands;

use careen_sandbox::App;
use serde_json::json;

/// Apps of one replica, each of which leaves no room for a second on its node.
pub(crate) fn apps_that_fill(nodes: usize) -> impl Iterator<Item = App> {
    (0..nodes).map(|index| {
        let requests = "/spec/template/spec/containers/0/resources/requests/cpu";
        App::deployment(&format!("app{index}"), 1).with(requests, json!("12"))
    })
}
