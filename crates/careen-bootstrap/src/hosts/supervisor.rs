//! Holds the hosts' network, boots the hosts, and boots them again when they reboot.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Read},
    net::TcpListener,
    os::unix::{fs::symlink, process::ExitStatusExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};

use rustix::process::Signal;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::{
    layout::{
        BOOT_LOG, HOST_SPEC, HOSTS, HostSpec, NETWORK_LINK, NETWORK_LOCK, Network, OFF, PATH,
        SCRIPT, SETTINGS, Settings, host_folder,
    },
    relay,
};
use crate::{
    error::{Doing, Result},
    files::{self, ignore_missing},
    lock,
};

const TICK: Duration = Duration::from_millis(100);
/// Makes the bridge, prints a line, and then sleeps so that its namespace goes on existing.
const HOLD_NETWORK: &str = r#"set -e; ip link set lo up; ip link add name "$0" type bridge; ip address add "$1" dev "$0"
ip link set dev "$0" up; echo; exec sleep infinity"#;

/// Runs the folder's hosts until the folder is deleted. The caller has
/// [taken charge](crate::supervisor::take_charge) of it.
pub async fn supervise_hosts(folder: &Path) -> Result<()> {
    let settings = Settings::read(folder)?;
    fs::write(folder.join("machine.sh"), SCRIPT).doing("write the machines' script")?;
    start_network(folder, &settings).await?;

    let mut running = BTreeMap::<PathBuf, _>::new();
    while folder.join(SETTINGS).exists() {
        running.retain(|own_folder, _| own_folder.join(HOST_SPEC).exists());
        for own_folder in files::entries_of(&folder.join(HOSTS)) {
            if !running.contains_key(&own_folder)
                && let Ok(Some(host)) = files::read(&own_folder.join(HOST_SPEC))
                && let Some(lock) = lock::try_take(&own_folder.join(lock::FILE))
            {
                let task = tokio::spawn(run_host(folder.to_owned(), settings.clone(), host, lock));
                running.insert(own_folder, AbortOnDropHandle::new(task));
            }
        }
        sleep(TICK).await;
    }
    Ok(())
}

async fn start_network(folder: &Path, settings: &Settings) -> Result<()> {
    lock::wait_until_free(&folder.join(NETWORK_LOCK)).await?;
    let holder = if settings.network.is_private {
        make_private_network(folder, &settings.network).doing("make the network")?
    } else {
        std::process::id()
    };
    let link = folder.join(NETWORK_LINK);
    ignore_missing(fs::remove_file(&link))
        .and_then(|()| symlink(format!("/proc/{holder}/ns/net"), &link))
        .doing("link the network")?;

    let listener = TcpListener::bind(("127.0.0.1", settings.port))
        .doing(format_args!("listen on port {}", settings.port))?;
    let namespace = File::open(&link).doing("open the network")?;
    let target = settings.network.target;
    std::thread::spawn(move || {
        if let Err(error) = relay::serve(listener, &namespace, target) {
            eprintln!("cannot relay: {error}");
        }
    });
    Ok(())
}

/// Returns the ID of the process that holds the new namespace. It ends with the supervisor.
fn make_private_network(folder: &Path, network: &Network) -> io::Result<u32> {
    let lock = lock::try_take(&folder.join(NETWORK_LOCK)).ok_or(io::ErrorKind::WouldBlock)?;
    let address = format!("{}/{}", network.gateway, network.prefix);
    let mut holder = Command::new("unshare")
        .env("PATH", PATH)
        .args(["--net", "sh", "-c", HOLD_NETWORK, &network.bridge, &address])
        .stdin(lock)
        .stdout(Stdio::piped())
        .spawn()?;
    let mut output = holder.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
    output.read_exact(&mut [0])?;
    Ok(holder.id())
}

/// Dropping this future cuts the host's power.
async fn run_host(
    folder: PathBuf,
    settings: Settings,
    host: HostSpec,
    lock: File,
) -> io::Result<()> {
    let own_folder = host_folder(&folder, &host.name);
    let off = own_folder.join(OFF);
    ignore_missing(fs::remove_file(&off))?;
    loop {
        let log = File::create(own_folder.join(BOOT_LOG))?;
        let run = async |function| {
            let mut script = settings.script(&folder, &host, function);
            script
                .stdin(lock.try_clone()?)
                .stdout(log.try_clone()?)
                .stderr(log.try_clone()?)
                .status()
                .await
        };
        run("clean").await?;
        let is_reboot = run("run").await?.signal() == Some(Signal::HUP.as_raw());
        if !is_reboot {
            run("clean").await?;
            File::create(&off)?;
        }
        while off.exists() {
            sleep(TICK).await;
        }
    }
}
