//! The cluster's one address. Each connection is passed on to an API server that is ready.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError},
};

use jiff::Timestamp;
use tokio::net::{TcpListener, TcpStream};

use super::member::Member;

/// The ports of the ready members, by age.
#[derive(Clone, Default)]
pub(super) struct Backends(Arc<Mutex<BTreeMap<Timestamp, u16>>>);

impl Backends {
    pub(super) fn set(&self, member: &Member, is_ready: bool) {
        let mut ports = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if is_ready {
            ports.insert(member.created, member.api_port);
        } else {
            ports.remove(&member.created);
        }
    }

    /// Returns the newest member's port first, because an upgrade removes that member last.
    fn ports(&self) -> Vec<u16> {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .values()
            .rev()
            .copied()
            .collect()
    }

    pub(super) async fn serve(self, listener: TcpListener) {
        loop {
            match listener.accept().await {
                Ok((client, _)) => {
                    tokio::spawn(relay(client, self.ports()));
                }
                // The process is most likely out of file descriptors.
                Err(_) => tokio::time::sleep(std::time::Duration::from_millis(100)).await,
            }
        }
    }
}

async fn relay(mut client: TcpStream, ports: Vec<u16>) -> std::io::Result<()> {
    for port in ports {
        if let Ok(mut server) = TcpStream::connect(("127.0.0.1", port)).await {
            client.set_nodelay(true)?;
            server.set_nodelay(true)?;
            tokio::io::copy_bidirectional(&mut client, &mut server).await?;
            break;
        }
    }
    Ok(())
}
