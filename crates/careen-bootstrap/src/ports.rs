//! Chooses ports on loopback.

use std::{
    io,
    net::{Ipv4Addr, TcpListener},
    ops::Range,
};

use crate::error::{Doing, Result};

/// These lie below Linux's ephemeral range, so no outgoing connection takes one during a restart.
const PORTS: Range<u16> = 20_000..32_000;
const RETRIES: usize = 100;

pub fn free_ports<const N: usize>() -> Result<[u16; N]> {
    choose().doing("find a free port on loopback")
}

fn choose<const N: usize>() -> io::Result<[u16; N]> {
    let mut ports = [0; N];
    // The listeners stay open until the end, so that no port is chosen twice.
    let mut listeners = Vec::new();
    for port in &mut ports {
        let listener = bind_any()?;
        *port = listener.local_addr()?.port();
        listeners.push(listener);
    }
    Ok(ports)
}

fn bind_any() -> io::Result<TcpListener> {
    let bind = || TcpListener::bind((Ipv4Addr::LOCALHOST, fastrand::u16(PORTS)));
    for _ in 0..RETRIES {
        if let Ok(listener) = bind() {
            return Ok(listener);
        }
    }
    bind()
}
