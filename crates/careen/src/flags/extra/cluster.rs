use std::{net::SocketAddr, path::PathBuf};

use anyhow::{Context, Result};
use careen_cluster::{Key, ProviderName};
use clap::{Args, Subcommand, ValueEnum, builder::NonEmptyStringValueParser};

use crate::flags::PluginFlags;

#[derive(Args)]
pub(crate) struct StateFlag {
    /// Where clusters are recorded, with their keys [default: ~/.local/state/careen]
    #[arg(long, global = true, value_name = "DIR", env = "CAREEN_STATE_DIR")]
    state_dir: Option<PathBuf>,
    /// Where the clusters' records are kept
    #[arg(
        long,
        global = true,
        value_enum,
        value_name = "KIND",
        default_value = "sqlite",
        env = "CAREEN_STORE"
    )]
    pub(crate) store: StoreKind,
    /// For --store kubernetes
    #[arg(
        long,
        global = true,
        value_name = "NAME",
        default_value = "careen",
        env = "CAREEN_STORE_NAMESPACE"
    )]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    pub(crate) store_namespace: String,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum StoreKind {
    /// In the state folder
    Sqlite,
    /// In the kubeconfig's cluster, where several agents can share them
    Kubernetes,
}

impl StateFlag {
    pub(crate) fn folder(&self) -> Result<PathBuf> {
        self.state_dir
            .clone()
            .or_else(careen_cluster::default_state_folder)
            .context("there is no home folder; give --state-dir")
    }
}

#[derive(Args)]
pub(crate) struct ClusterFlags {
    #[command(subcommand)]
    pub(crate) command: ClusterCommand,
    #[command(flatten)]
    pub(crate) state: StateFlag,
}

#[derive(Subcommand)]
pub(crate) enum ClusterCommand {
    /// Create a cluster, or bring it to its spec: scale, upgrade, replace
    #[command(aliases = ["create", "scale", "upgrade"])]
    Apply {
        #[command(flatten)]
        spec: SpecFile,
        /// Do not ask before nodes or objects are replaced or removed
        #[arg(short, long)]
        yes: bool,
        #[command(flatten)]
        plugins: PluginFlags,
    },
    /// Check a spec and say what apply would change; exits 1 if the spec is wrong, and 3 if the cluster is in the way
    Validate(SpecFile),
    /// List the clusters, or show one
    #[command(alias = "list")]
    Get {
        /// The cluster; without it, all are listed
        name: Option<String>,
        /// Only clusters of this group
        #[arg(long)]
        group: Option<String>,
    },
    /// Print an administrator's kubeconfig
    Kubeconfig(ClusterName),
    /// Delete a cluster and all its data, without draining it
    Delete {
        #[command(flatten)]
        cluster: ClusterName,
        /// Do not ask
        #[arg(short, long)]
        yes: bool,
        /// Go on past hosts that cannot be reached, or a pivoted cluster that does not answer
        #[arg(long)]
        skip_unreachable: bool,
    },
    /// Bring an image archive to every node, and to those that come later
    Load {
        #[command(flatten)]
        cluster: ClusterName,
        /// A tar as `docker save` writes it, or an OCI one
        archive: PathBuf,
    },
    /// Renew the control plane's certificates, one member at a time
    RotateCerts {
        #[command(flatten)]
        cluster: ClusterName,
        /// Restart all members together, with no drain; for certificates that have expired
        #[arg(long)]
        at_once: bool,
        /// Do not ask
        #[arg(short, long)]
        yes: bool,
        #[command(flatten)]
        plugins: PluginFlags,
    },
    /// Save etcd and the cluster's keys; whoever has the file has the cluster
    Backup {
        #[command(flatten)]
        cluster: ClusterName,
        /// It must not exist yet
        file: PathBuf,
    },
    /// Put a cluster back to a backup; all that has changed since is lost
    Restore {
        #[command(flatten)]
        cluster: ClusterName,
        /// A file that `careen cluster backup` wrote
        file: PathBuf,
        /// Only bring back careen's own record and keys, and leave the cluster alone
        #[arg(long)]
        keys_only: bool,
        /// Leave out members that cannot be reached; the next apply replaces them
        #[arg(long, conflicts_with = "keys_only")]
        skip_unreachable: bool,
        /// Do not ask
        #[arg(short, long)]
        yes: bool,
    },
    /// Print the JSON Schema of a spec, for editors
    Schema,
    /// Run the processes of a sim or local cluster
    #[command(hide = true)]
    Keep { folder: PathBuf },
}

#[derive(Args)]
pub(crate) struct SpecFile {
    /// The spec, in YAML or JSON; - is standard input
    #[arg(short, long, alias = "filename")]
    pub(crate) file: PathBuf,
}

#[derive(Args)]
pub(crate) struct ClusterName {
    /// The cluster's name
    name: String,
    /// The cluster's group
    #[arg(long, default_value = Key::DEFAULT_GROUP)]
    group: String,
}

impl ClusterName {
    pub(crate) fn key(&self) -> Key {
        key(&self.name, Some(&self.group))
    }
}

/// Also as careen prints it: `GROUP/NAME`.
pub(crate) fn key(name: &str, group: Option<&str>) -> Key {
    let (group, name) = name
        .split_once('/')
        .unwrap_or((group.unwrap_or(Key::DEFAULT_GROUP), name));
    Key {
        group: group.to_owned(),
        name: name.to_owned(),
    }
}

#[derive(Args)]
pub(crate) struct AgentFlags {
    #[command(subcommand)]
    pub(crate) command: Option<AgentCommand>,
    /// The address to listen on
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:55000")]
    pub(crate) listen: SocketAddr,
    /// Serve without TLS, to every user of this machine; only on loopback
    #[arg(long)]
    pub(crate) insecure: bool,
    /// Another name or address by which clients reach it; may be repeated
    #[arg(long, value_name = "NAME", conflicts_with = "insecure")]
    pub(crate) tls_name: Vec<String>,
    /// Where new clusters get their machines
    #[arg(long, value_enum, value_name = "NAME", default_value = "sim")]
    provider: Provider,
    #[command(flatten)]
    pub(crate) state: StateFlag,
    #[command(flatten)]
    pub(crate) plugins: PluginFlags,
}

#[derive(Clone, Copy, ValueEnum)]
enum Provider {
    Sim,
    Local,
}

impl AgentFlags {
    pub(crate) fn provider(&self) -> ProviderName {
        match self.provider {
            Provider::Sim => ProviderName::Sim,
            Provider::Local => ProviderName::Local,
        }
    }
}

#[derive(Subcommand)]
pub(crate) enum AgentCommand {
    /// Issue a client's credentials; whoever has them can do anything to every cluster
    Credentials {
        /// Who they are for
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        name: String,
        /// The folder for `cloudconfig`, which MOC's Go client reads, and for ca.crt, client.crt and client.key
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
        /// How long they are valid
        #[arg(long, default_value_t = 1095, value_parser = clap::value_parser!(u16).range(1..))]
        days: u16,
    },
}
