//! `local`: hosts in namespaces on this machine.

use std::{
    net::{Ipv4Addr, SocketAddrV4},
    path::{Path, PathBuf},
    time::Duration,
};

use async_trait::async_trait;
use careen_sandbox::{Keeper, Lookup, Network, Yard};
use ipnet::Ipv4Net;
use sha2::{Digest, Sha256};
use tokio::process::Command;

use super::{
    Site,
    kubeadm::{API_PORT, Endpoint, Host, Supply},
};
use crate::{
    Error, Event, Problem, Result, Spec,
    clusters::Observer,
    error::Doing,
    record::{Machine, Place},
};

const DEFAULT_NETWORK: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 77, 0, 0), 24);
const DEFAULT_IMAGE: &str = "default";
/// The addresses before this one in the network are left to the user, and it is the API's by default.
const FIRST_ADDRESS: usize = 9;

pub(super) struct Local {
    pub(super) keeper: Keeper,
}

fn yard(site: &Site) -> Yard {
    Yard::at(site.folder.join("local"))
}

fn range(spec: &Spec) -> Ipv4Net {
    spec.network.control_plane_cidr.unwrap_or(DEFAULT_NETWORK)
}

/// `10.0.0.254/24` names its gateway. That of `10.0.0.0/24` is its first address.
fn gateway(spec: &Spec) -> Ipv4Addr {
    let range = range(spec);
    range
        .hosts()
        .next()
        .filter(|_| range.addr() == range.network())
        .unwrap_or(range.addr())
}

fn api_address(spec: &Spec) -> Ipv4Addr {
    spec.network
        .load_balancer_vip
        .or(range(spec).hosts().nth(FIRST_ADDRESS))
        .unwrap_or(gateway(spec))
}

fn addresses(spec: &Spec) -> impl Iterator<Item = Ipv4Addr> {
    range(spec)
        .hosts()
        .skip(FIRST_ADDRESS + 1)
        .filter(|address| ![gateway(spec), api_address(spec)].contains(address))
}

fn cache() -> PathBuf {
    Lookup::new("").cache.with_file_name("local")
}

fn is_installed(program: &str) -> bool {
    ["/usr/sbin", "/usr/bin", "/sbin", "/bin"]
        .iter()
        .any(|folder| Path::new(folder).join(program).exists())
}

/// One that this machine has already.
async fn joins_a_bridge(spec: &Spec) -> bool {
    let Some(name) = &spec.network.virtual_network else {
        return false;
    };
    let mut ip = Command::new("ip");
    ip.env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
        .args(["-o", "link", "show", "dev", name, "type", "bridge"]);
    ip.output()
        .await
        .is_ok_and(|output| !output.stdout.is_empty())
}

#[async_trait(?Send)]
impl Supply for Local {
    fn only_records(&self, _: &Spec) -> Vec<String> {
        Vec::new()
    }

    async fn review(&self, spec: &Spec) -> Vec<Problem> {
        let mut problems = Vec::new();
        let mut refuse = |field: &str, message: String| {
            problems.push(Problem::at(format!("spec.{field}"), message))
        };
        if !cfg!(target_os = "linux") || !rustix::process::geteuid().is_root() {
            refuse("provider", "local needs root on Linux".into());
        }
        if cfg!(target_os = "linux") && !Path::new("/proc/sys/net/bridge").exists() {
            refuse(
                "provider",
                "local needs the kernel's bridge filter; load it with `modprobe br_netfilter`"
                    .into(),
            );
        }
        let needs_debootstrap = !cache().join("trees").exists()
            && spec
                .node_pools
                .iter()
                .any(|pool| pool.image == DEFAULT_IMAGE);
        let programs = ["ip", "unshare", "nsenter"]
            .into_iter()
            .chain(needs_debootstrap.then_some("debootstrap"));
        for program in programs.filter(|program| !is_installed(program)) {
            refuse("provider", format!("local needs the program {program}"));
        }
        for (index, pool) in spec
            .node_pools
            .iter()
            .enumerate()
            .filter(|(_, pool)| pool.image != DEFAULT_IMAGE)
        {
            if !pool.image.starts_with('/')
                || !Path::new(&pool.image).join("lib/systemd/systemd").exists()
            {
                refuse(
                    &format!("nodePools[{index}].image"),
                    "expected `default`, or the absolute path of a tree with systemd".into(),
                );
            }
        }
        let (range, network) = (range(spec), &spec.network);
        let machines = spec
            .node_pools
            .iter()
            .map(|pool| pool.replicas as usize)
            .sum();
        if range.prefix_len() < 16 || addresses(spec).nth(machines).is_none() {
            refuse(
                "network.controlPlaneCidr",
                format!(
                    "{range} must be at most a /16, with room for {machines} machines and 12 more addresses"
                ),
            );
        }
        if network.control_plane_cidr.is_none()
            && [network.pod_cidr, network.cluster_cidr]
                .iter()
                .any(|it| it.contains(&range) || range.contains(it))
        {
            refuse(
                "network.controlPlaneCidr",
                format!("its default, {range}, overlaps another range"),
            );
        }
        if network
            .load_balancer_vip
            .is_some_and(|vip| !range.contains(&vip) || vip == gateway(spec))
        {
            refuse(
                "network.loadBalancerVip",
                format!("expected a free address in {range}"),
            );
        }
        match &network.virtual_network {
            Some(name)
                if name.len() > 15
                    || !name
                        .chars()
                        .all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_')) =>
            {
                refuse(
                    "network.virtualNetwork",
                    "a bridge's name has up to 15 letters, digits, hyphens and underscores".into(),
                );
            }
            Some(name) if network.control_plane_cidr.is_none() && joins_a_bridge(spec).await => {
                refuse(
                    "network.controlPlaneCidr",
                    format!(
                        "{name} is a bridge of this machine, so give its address, as in 192.168.5.1/24"
                    ),
                );
            }
            _ => {}
        }
        problems
    }

    /// Clusters on one bridge would otherwise take each other's addresses.
    async fn survey(&self, site: &Site) -> Vec<Problem> {
        let (spec, address) = (site.spec(), api_address(site.spec()));
        let probe = || {
            tokio::time::timeout(
                Duration::from_secs(1),
                tokio::net::TcpStream::connect((address, API_PORT)),
            )
        };
        let is_taken = site.machines().is_empty()
            && joins_a_bridge(spec).await
            && matches!(probe().await, Ok(Ok(_)));
        Vec::from_iter(is_taken.then(|| {
            Problem::at(
                "spec.network.controlPlaneCidr",
                format!("another cluster answers at {address}"),
            )
        }))
    }

    async fn is_lost(&self, site: &Site, machine: &Machine, _: bool) -> bool {
        yard(site).is_powered_off(&machine.name)
    }

    async fn obtain(&self, spec: &Spec, observer: &Observer) -> Result<()> {
        if spec
            .node_pools
            .iter()
            .any(|pool| pool.image == DEFAULT_IMAGE)
        {
            careen_sandbox::base_tree(&cache(), |at| observer(Event::Fetching(at))).await?;
        }
        Ok(())
    }

    async fn open(&self, site: &Site) -> Result<Endpoint> {
        let (spec, yard) = (site.spec(), yard(site));
        let bridge = spec.network.virtual_network.clone();
        let network = Network {
            is_private: !joins_a_bridge(spec).await,
            bridge: bridge.unwrap_or("nodes".into()),
            gateway: gateway(spec),
            prefix: range(spec).prefix_len(),
            target: SocketAddrV4::new(api_address(spec), API_PORT),
        };
        yard.open(network, &self.keeper).await?;
        Ok(Endpoint {
            address: api_address(spec),
            floats: true,
            server: format!("https://127.0.0.1:{}", yard.port()?),
        })
    }

    async fn place(&self, site: &Site, _: &Machine, slot: u32) -> Result<Place> {
        let address = addresses(site.spec())
            .nth(slot as usize)
            .ok_or("controlPlaneCidr is full")
            .doing("find an address")?;
        Ok(Place {
            slot,
            address,
            host: None,
        })
    }

    async fn acquire(&self, site: &Site, machine: &Machine) -> Result<()> {
        let tree = match machine.image.as_str() {
            DEFAULT_IMAGE => careen_sandbox::base_tree(&cache(), |_| {}).await?,
            path => path.into(),
        };
        // Programs and images are uploaded and built once for all machines of a tree.
        let digest = Sha256::digest(tree.as_os_str().as_encoded_bytes());
        let shared = cache().join("shared").join(
            digest
                .iter()
                .take(8)
                .map(|byte| format!("{byte:02x}"))
                .collect::<String>(),
        );
        let (name, size) = (machine.name.clone(), &machine.size);
        let host = careen_sandbox::Machine {
            name,
            address: machine.place()?.address,
            cpus: size.cpus,
            gibibytes: size.gibibytes,
        };
        Ok(yard(site).boot(&host, &tree, &shared).await?)
    }

    fn host(&self, site: &Site, machine: &Machine) -> Box<dyn Host> {
        Box::new(InYard {
            yard: yard(site),
            name: machine.name.clone(),
            owner: site.owner_of(machine),
        })
    }

    async fn release(&self, site: &Site, machine: &Machine) -> Result<()> {
        Ok(yard(site).remove(&machine.name).await?)
    }

    async fn close(&self, site: &Site) -> Result<()> {
        Ok(yard(site).dissolve().await?)
    }
}

struct InYard {
    yard: Yard,
    name: String,
    owner: String,
}

impl Host for InYard {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn owner(&self) -> &str {
        &self.owner
    }

    fn shell(&self, words: &[&str]) -> Result<Command> {
        let mut shell = self
            .yard
            .shell(&self.name)
            .map_err(|error| Error::Unreachable {
                host: self.name(),
                cause: error.to_string(),
            })?;
        shell.args(words);
        Ok(shell)
    }
}
