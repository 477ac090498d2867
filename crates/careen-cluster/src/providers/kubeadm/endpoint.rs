//! The addresses of a cluster's API.

use std::net::Ipv4Addr;

use crate::{error::Result, machine::Machine};

pub(in crate::providers) const API_PORT: u16 = 6443;

/// Where the API is.
pub(in crate::providers) struct Endpoint {
    /// The address by which the nodes reach it.
    pub(in crate::providers) address: Ipv4Addr,
    /// Whether that is a virtual address, which keepalived moves to a host that serves.
    pub(in crate::providers) floats: bool,
    /// The URL by which this computer reaches it.
    pub(in crate::providers) server: String,
}

/// The URL of a member's own API server.
pub(super) fn server_of(member: &Machine) -> Result<String> {
    Ok(format!(
        "https://{}:{API_PORT}",
        member.placement()?.address
    ))
}
