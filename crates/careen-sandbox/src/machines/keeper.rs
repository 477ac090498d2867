//! Holds a yard's network, boots its machines, and boots them again when they reboot.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Read},
    net::{SocketAddrV4, TcpListener},
    os::unix::{fs::symlink, process::ExitStatusExt},
    path::PathBuf,
    process::{Command, Stdio},
    time::Duration,
};

use rustix::process::Signal;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::{MACHINE, Machine, Network, OFF, PATH, SCRIPT, SETTINGS, Settings, Yard};
use crate::{
    Result,
    error::Doing,
    kept::{self, LOCK, read, try_lock, unless_missing},
};

pub(super) const NETWORK_LOCK: &str = "network.lock";
const TICK: Duration = Duration::from_millis(100);
/// Makes the bridge, says so, and then only keeps its namespace in being.
const HOLDER: &str = r#"set -e; ip link set lo up; ip link add name "$0" type bridge; ip address add "$1" dev "$0"
ip link set dev "$0" up; echo; exec sleep infinity"#;

pub(crate) async fn keep(folder: PathBuf) -> Result<()> {
    let yard = Yard::at(folder);
    let settings = yard.settings()?;
    fs::write(yard.folder.join("machine.sh"), SCRIPT).doing("write the machines' script")?;
    kept::until_free(&yard.folder.join(NETWORK_LOCK)).await?;
    let holder = if settings.network.is_private {
        hold(&yard, &settings.network).doing("make the network")?
    } else {
        std::process::id()
    };
    let link = yard.network_namespace();
    unless_missing(fs::remove_file(&link))
        .and_then(|()| symlink(format!("/proc/{holder}/ns/net"), &link))
        .doing("link the network")?;
    let listener = TcpListener::bind(("127.0.0.1", settings.port))
        .doing(format_args!("listen on port {}", settings.port))?;
    let (namespace, target) = (
        File::open(&link).doing("open the network")?,
        settings.network.target,
    );
    std::thread::spawn(move || {
        relay(listener, &namespace, target).inspect_err(|error| eprintln!("cannot relay: {error}"))
    });

    let mut running = BTreeMap::new();
    while yard.folder.join(SETTINGS).exists() {
        running.retain(|folder: &PathBuf, _| folder.join(MACHINE).exists());
        for folder in kept::folders_in(&yard.folder.join("machines")) {
            if let (false, Ok(Some(machine))) =
                (running.contains_key(&folder), read(&folder.join(MACHINE)))
                && let Some(lock) = try_lock(&folder.join(LOCK))
            {
                running.insert(
                    folder,
                    AbortOnDropHandle::new(tokio::spawn(power(
                        yard.clone(),
                        settings.clone(),
                        machine,
                        lock,
                    ))),
                );
            }
        }
        sleep(TICK).await;
    }
    Ok(())
}

/// Returns the process that holds the new namespace. It ends with the keeper.
fn hold(yard: &Yard, network: &Network) -> io::Result<u32> {
    let lock = try_lock(&yard.folder.join(NETWORK_LOCK)).ok_or(io::ErrorKind::WouldBlock)?;
    let mut command = Command::new("unshare");
    command.env("PATH", PATH).args([
        "--net",
        "sh",
        "-c",
        HOLDER,
        &network.bridge,
        &format!("{}/{}", network.gateway, network.prefix),
    ]);
    let mut holder = command.stdin(lock).stdout(Stdio::piped()).spawn()?;
    holder
        .stdout
        .take()
        .ok_or(io::ErrorKind::BrokenPipe)?
        .read_exact(&mut [0])?;
    Ok(holder.id())
}

/// A socket stays in the namespace that it was made in. So this thread hears the machine's loopback, and dials in the yard.
fn relay(listener: TcpListener, namespace: &File, target: SocketAddrV4) -> io::Result<()> {
    enter(namespace)?;
    listener.set_nonblocking(true)?;
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(async {
            let listener = tokio::net::TcpListener::from_std(listener)?;
            loop {
                let Ok((mut client, _)) = listener.accept().await else {
                    sleep(TICK).await;
                    continue;
                };
                tokio::spawn(async move {
                    let mut server = tokio::time::timeout(
                        Duration::from_secs(3),
                        tokio::net::TcpStream::connect(target),
                    )
                    .await??;
                    client.set_nodelay(true).and(server.set_nodelay(true))?;
                    // A machine that has lost its power closes nothing, and a watch would wait on it for ever.
                    let probe = Duration::from_secs(2);
                    rustix::net::sockopt::set_socket_keepalive(&server, true)?;
                    rustix::net::sockopt::set_tcp_keepidle(&server, probe)
                        .and(rustix::net::sockopt::set_tcp_keepintvl(&server, probe))?;
                    tokio::io::copy_bidirectional(&mut client, &mut server).await
                });
            }
        })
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

/// Dropping it cuts the power.
async fn power(yard: Yard, settings: Settings, machine: Machine, lock: File) -> io::Result<()> {
    let folder = yard.folder_of(&machine.name);
    unless_missing(fs::remove_file(folder.join(OFF)))?;
    loop {
        let log = File::create(folder.join("boot.log"))?;
        let run = async |verb| {
            let mut script = yard.script(&settings, &machine, verb);
            script
                .stdin(lock.try_clone()?)
                .stdout(log.try_clone()?)
                .stderr(log.try_clone()?)
                .status()
                .await
        };
        run("clean").await?;
        if run("run").await?.signal() != Some(Signal::HUP.as_raw()) {
            run("clean").await?;
            File::create(folder.join(OFF))?;
        }
        while folder.join(OFF).exists() {
            sleep(TICK).await;
        }
    }
}
