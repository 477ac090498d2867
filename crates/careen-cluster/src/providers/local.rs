//! `local`: hosts in namespaces on this machine.
//!
//! They reach the outside only through a bridge of the user's, because routing or masquerading for
//! them would change the whole machine.

use std::{
    net::{Ipv4Addr, SocketAddrV4},
    path::{Path, PathBuf},
    time::Duration,
};

use async_trait::async_trait;
use careen_bootstrap::{HostSpec, Lookup, NamespaceHosts, Network, Supervisor, base_tree};
use ipnet::Ipv4Net;
use tokio::process::Command;

use super::{
    context::ClusterContext,
    kubeadm::{API_PORT, Endpoint, Host, HostSource},
};
use crate::{
    digest::digest,
    error::{Doing, Error, Result},
    event::{Event, Observer},
    machine::{Machine, Placement},
    spec::{Problem, Spec},
};

const DEFAULT_NETWORK: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 77, 0, 0), 24);
const DEFAULT_IMAGE: &str = "default";
/// The addresses before this one in the network are left to the user, and it is the API's by
/// default.
const FIRST_ADDRESS: usize = 9;

pub(super) struct Local {
    pub(super) supervisor: Supervisor,
}

fn namespaces(context: &ClusterContext) -> NamespaceHosts {
    NamespaceHosts::at(context.folder.join("local"))
}

fn range(spec: &Spec) -> Ipv4Net {
    spec.network.control_plane_cidr.unwrap_or(DEFAULT_NETWORK)
}

/// A range such as `10.0.0.254/24` names its gateway. That of `10.0.0.0/24` is its first address.
fn gateway(spec: &Spec) -> Ipv4Addr {
    let range = range(spec);
    if range.addr() != range.network() {
        return range.addr();
    }
    range.hosts().next().unwrap_or(range.addr())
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

/// Whether the spec names a bridge that this machine has already.
async fn joins_a_bridge(spec: &Spec) -> bool {
    let Some(name) = &spec.network.virtual_network else {
        return false;
    };
    let output = Command::new("ip")
        .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
        .args(["-o", "link", "show", "dev", name, "type", "bridge"])
        .output()
        .await;
    output.is_ok_and(|output| !output.stdout.is_empty())
}

fn uses_default_image(spec: &Spec) -> bool {
    spec.node_pools
        .iter()
        .any(|pool| pool.image == DEFAULT_IMAGE)
}

fn review_this_machine(spec: &Spec) -> Vec<Problem> {
    let mut problems = Vec::new();
    let mut refuse = |message: &str| problems.push(Problem::at("spec.provider", message));
    if !cfg!(target_os = "linux") || !rustix::process::geteuid().is_root() {
        refuse("local needs root on Linux");
    }
    if cfg!(target_os = "linux") && !Path::new("/proc/sys/net/bridge").exists() {
        refuse("local needs the kernel's bridge filter; load it with `modprobe br_netfilter`");
    }
    let mut tools = vec!["ip", "unshare", "nsenter"];
    if uses_default_image(spec) && !cache().join("trees").exists() {
        tools.push("debootstrap");
    }
    for tool in tools {
        if !is_installed(tool) {
            refuse(&format!("local needs the program {tool}"));
        }
    }
    problems
}

fn review_images(spec: &Spec) -> Vec<Problem> {
    let mut problems = Vec::new();
    for (index, pool) in spec.node_pools.iter().enumerate() {
        let tree = Path::new(&pool.image);
        let is_tree = tree.is_absolute() && tree.join("lib/systemd/systemd").exists();
        if pool.image != DEFAULT_IMAGE && !is_tree {
            problems.push(Problem::at(
                format!("spec.nodePools[{index}].image"),
                "expected `default`, or the absolute path of a tree with systemd",
            ));
        }
    }
    problems
}

async fn review_network(spec: &Spec) -> Vec<Problem> {
    let mut problems = Vec::new();
    let mut refuse = |field: &str, message: String| {
        problems.push(Problem::at(format!("spec.network.{field}"), message));
    };
    let network = &spec.network;
    let range = range(spec);
    let machines = spec.node_pools.iter().map(|it| it.replicas as usize).sum();
    if range.prefix_len() < 16 || addresses(spec).nth(machines).is_none() {
        let message = format!(
            "{range} must be at most a /16, with room for {machines} machines and 12 more addresses"
        );
        refuse("controlPlaneCidr", message);
    }
    let is_default_range = network.control_plane_cidr.is_none();
    let overlaps = |other: Ipv4Net| other.contains(&range) || range.contains(&other);
    if is_default_range && (overlaps(network.pod_cidr) || overlaps(network.cluster_cidr)) {
        let message = format!("its default, {range}, overlaps another range");
        refuse("controlPlaneCidr", message);
    }
    if let Some(vip) = network.load_balancer_vip
        && (!range.contains(&vip) || vip == gateway(spec))
    {
        refuse(
            "loadBalancerVip",
            format!("expected a free address in {range}"),
        );
    }
    if let Some(name) = &network.virtual_network {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
        if name.len() > 15 || !name.chars().all(is_allowed) {
            let message = "a bridge's name has up to 15 letters, digits, hyphens and underscores";
            refuse("virtualNetwork", message.into());
        } else if is_default_range && joins_a_bridge(spec).await {
            let message = format!(
                "{name} is a bridge of this machine, so give its address, as in 192.168.5.1/24"
            );
            refuse("controlPlaneCidr", message);
        }
    }
    problems
}

#[async_trait(?Send)]
impl HostSource for Local {
    fn only_records(&self, _: &Spec) -> Vec<String> {
        Vec::new()
    }

    async fn review(&self, spec: &Spec) -> Vec<Problem> {
        let mut problems = review_this_machine(spec);
        problems.extend(review_images(spec));
        problems.extend(review_network(spec).await);
        problems
    }

    /// Looks for another cluster on the same bridge, whose addresses a new one would take.
    async fn check_hosts(&self, context: &ClusterContext) -> Vec<Problem> {
        let spec = context.spec();
        if !context.machines().is_empty() || !joins_a_bridge(spec).await {
            return Vec::new();
        }
        let address = api_address(spec);
        let connect = tokio::net::TcpStream::connect((address, API_PORT));
        match tokio::time::timeout(Duration::from_secs(1), connect).await {
            Ok(Ok(_)) => vec![Problem::at(
                "spec.network.controlPlaneCidr",
                format!("another cluster answers at {address}"),
            )],
            _ => Vec::new(),
        }
    }

    async fn is_lost(&self, context: &ClusterContext, machine: &Machine, _: bool) -> bool {
        namespaces(context).is_powered_off(&machine.name)
    }

    async fn prepare_images(&self, spec: &Spec, observer: &Observer) -> Result<()> {
        if uses_default_image(spec) {
            base_tree(&cache(), |progress| observer(Event::Fetching(progress))).await?;
        }
        Ok(())
    }

    async fn open(&self, context: &ClusterContext) -> Result<Endpoint> {
        let spec = context.spec();
        let namespaces = namespaces(context);
        let bridge = spec.network.virtual_network.clone();
        let network = Network {
            is_private: !joins_a_bridge(spec).await,
            bridge: bridge.unwrap_or("nodes".into()),
            gateway: gateway(spec),
            prefix: range(spec).prefix_len(),
            target: SocketAddrV4::new(api_address(spec), API_PORT),
        };
        namespaces.open(network, &self.supervisor).await?;
        Ok(Endpoint {
            address: api_address(spec),
            floats: true,
            server: format!("https://127.0.0.1:{}", namespaces.port()?),
        })
    }

    async fn place(&self, context: &ClusterContext, _: &Machine, slot: u32) -> Result<Placement> {
        let address = addresses(context.spec())
            .nth(slot as usize)
            .ok_or("controlPlaneCidr is full")
            .doing("find an address")?;
        Ok(Placement {
            slot,
            address,
            host: None,
        })
    }

    async fn acquire(&self, context: &ClusterContext, machine: &Machine) -> Result<()> {
        let tree = match machine.image.as_str() {
            DEFAULT_IMAGE => base_tree(&cache(), |_| {}).await?,
            path => path.into(),
        };
        // Binaries are uploaded, and images built, once for all machines of a tree.
        let tree_id = digest(tree.as_os_str().as_encoded_bytes());
        let shared = cache().join("shared").join(tree_id);
        let host = HostSpec {
            name: machine.name.clone(),
            address: machine.placement()?.address,
            cpus: machine.size.cpus,
            gibibytes: machine.size.gibibytes,
        };
        Ok(namespaces(context).boot(&host, &tree, &shared).await?)
    }

    fn host(&self, context: &ClusterContext, machine: &Machine) -> Box<dyn Host> {
        Box::new(NamespaceHost {
            namespaces: namespaces(context),
            name: machine.name.clone(),
            owner: context.owner_of(machine),
        })
    }

    async fn release(&self, context: &ClusterContext, machine: &Machine) -> Result<()> {
        Ok(namespaces(context).remove(&machine.name).await?)
    }

    async fn close(&self, context: &ClusterContext) -> Result<()> {
        Ok(namespaces(context).delete().await?)
    }
}

struct NamespaceHost {
    namespaces: NamespaceHosts,
    name: String,
    owner: String,
}

impl Host for NamespaceHost {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn owner(&self) -> &str {
        &self.owner
    }

    fn shell(&self, words: &[&str]) -> Result<Command> {
        let mut shell = self
            .namespaces
            .shell(&self.name)
            .map_err(|error| Error::Unreachable {
                host: self.name(),
                cause: error.to_string(),
            })?;
        shell.args(words);
        Ok(shell)
    }
}
