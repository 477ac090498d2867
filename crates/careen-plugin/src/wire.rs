//! What both ends agree on.

#![allow(
    unreachable_pub,
    dead_code,
    reason = "the generated code has both ends of every service"
)]

pub(crate) mod drain {
    tonic::include_proto!("api.plugins.proto.v1");
}

pub(crate) mod go_plugin {
    tonic::include_proto!("plugin");
}

/// Tells a plugin that a host has started it, not a person. It is no secret.
pub(crate) const COOKIE: (&str, &str) =
    ("NODEDRAIN_PLUGIN", "4ae46e30-c5de-4ab9-a2c5-4618fdcab7ae");
pub(crate) const SOCKET_FOLDER: &str = "PLUGIN_UNIX_SOCKET_DIR";
/// These turn on go-plugin's mutual TLS and its multiplexing, which this protocol does without.
pub(crate) const UNUSED_MODES: [&str; 2] = ["PLUGIN_CLIENT_CERT", "PLUGIN_MULTIPLEX_GRPC"];
/// The name under which go-plugin asks for health.
pub(crate) const HEALTH_SERVICE: &str = "plugin";
/// The messages have no field for the reason of a "no", so it travels in this header.
pub(crate) const REASON_HEADER: &str = "careen-reason-bin";

/// One line, and short enough for a header, an Event and a record.
pub fn brief(text: &str) -> String {
    const LONGEST: usize = 500;
    let words: Vec<_> = text[..text.floor_char_boundary(LONGEST)]
        .split_whitespace()
        .collect();
    words.join(" ") + if text.len() > LONGEST { "…" } else { "" }
}

/// For a socket: whoever can reach it can call the hooks.
pub(crate) fn private_folder(parent: &std::path::Path) -> std::io::Result<tempfile::TempDir> {
    use std::os::unix::fs::PermissionsExt;
    tempfile::Builder::new()
        .prefix("plugin")
        .permissions(std::fs::Permissions::from_mode(0o700))
        .tempdir_in(parent)
}
