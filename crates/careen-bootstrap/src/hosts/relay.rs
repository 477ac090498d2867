//! Relays connections from this machine's loopback into the hosts' network.

use std::{
    fs::File,
    io,
    net::{SocketAddrV4, TcpListener},
    time::Duration,
};

use rustix::net::sockopt;
use tokio::{
    net::TcpStream,
    time::{sleep, timeout},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(2);

/// Moves the calling thread into `namespace`, and serves there for good.
///
/// A socket stays in the namespace that it was made in. So `listener` still hears this machine's
/// loopback, while new connections go to the hosts' network.
pub(super) fn serve(
    listener: TcpListener,
    namespace: &File,
    target: SocketAddrV4,
) -> io::Result<()> {
    enter(namespace)?;
    listener.set_nonblocking(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(async {
        let listener = tokio::net::TcpListener::from_std(listener)?;
        loop {
            match listener.accept().await {
                Ok((client, _)) => {
                    tokio::spawn(relay(client, target));
                }
                Err(_) => sleep(Duration::from_millis(100)).await,
            }
        }
    })
}

async fn relay(mut client: TcpStream, target: SocketAddrV4) -> io::Result<()> {
    let mut server = timeout(CONNECT_TIMEOUT, TcpStream::connect(target)).await??;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    // A host that has lost its power closes nothing, and a watch would wait on it for ever.
    sockopt::set_socket_keepalive(&server, true)?;
    sockopt::set_tcp_keepidle(&server, KEEPALIVE_INTERVAL)?;
    sockopt::set_tcp_keepintvl(&server, KEEPALIVE_INTERVAL)?;
    tokio::io::copy_bidirectional(&mut client, &mut server).await?;
    Ok(())
}

#[cfg(target_os = "linux")]
fn enter(namespace: &File) -> io::Result<()> {
    use rustix::{fd::AsFd, thread};
    Ok(thread::move_into_link_name_space(
        namespace.as_fd(),
        Some(thread::LinkNameSpaceType::Network),
    )?)
}

#[cfg(not(target_os = "linux"))]
fn enter(_: &File) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
