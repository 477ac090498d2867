use std::{net::SocketAddr, path::PathBuf, time::Duration};

use careen_model::parse_duration;
use clap::{Args, Subcommand};

use crate::flags::PluginFlags;

#[derive(Args)]
pub(crate) struct OperatorFlags {
    #[command(subcommand)]
    pub(crate) command: Option<OperatorCommand>,
    /// Where /metrics, /healthz and /readyz are served
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:8080")]
    pub(crate) listen: SocketAddr,
    /// The namespace for Jobs, and for Clusters and their Secrets
    #[arg(long, value_name = "NAME", default_value = "careen")]
    pub(crate) own_namespace: String,
    /// The node that this process runs on, if it is a pod
    #[arg(long, value_name = "NODE", env = "CAREEN_OWN_NODE")]
    pub(crate) own_node: Option<String>,
    /// Let a Roll run its own programs on nodes, as root
    #[arg(long)]
    pub(crate) allow_jobs: bool,
    /// Act on Cluster objects, and keep their records in this folder
    #[arg(long, value_name = "DIR")]
    pub(crate) clusters: Option<PathBuf>,
    /// A command that specs may name as their gate; may be repeated
    #[arg(long, value_name = "NAME=CMD", value_parser = named_command)]
    pub(crate) gate: Vec<(String, String)>,
    /// The image of the pod that reboots a node [default: busybox]
    #[arg(long, value_name = "IMAGE")]
    pub(crate) reboot_image: Option<String>,
    /// Run under the node's own sh -c, as root
    #[arg(long, value_name = "CMD", default_value = "systemctl reboot")]
    pub(crate) reboot_command: String,
    /// The cluster's name in notifications, which go to CAREEN_WEBHOOK_URL [default: the context]
    #[arg(long, value_name = "NAME")]
    pub(crate) cluster_name: Option<String>,
    /// How long a blocker lasts before it is worth a notification
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse_duration)]
    pub(crate) notify_after: Duration,
    /// A file with the time that policies go by, for tests
    #[arg(long, hide = true)]
    pub(crate) clock: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) plugins: PluginFlags,
}

fn named_command(text: &str) -> Result<(String, String), &'static str> {
    let parts = text
        .split_once('=')
        .filter(|(name, command)| !name.is_empty() && !command.trim().is_empty());
    parts
        .map(|(name, command)| (name.to_owned(), command.to_owned()))
        .ok_or("expected NAME=CMD")
}

#[derive(Subcommand)]
pub(crate) enum OperatorCommand {
    /// Print the CustomResourceDefinitions
    Crds,
    /// Report on one node whether it needs a reboot
    Agent(SentinelFlags),
}

#[derive(Args)]
pub(crate) struct SentinelFlags {
    #[arg(long, env = "CAREEN_OWN_NODE", value_parser = crate::flags::node_name)]
    pub(crate) node: String,
    /// A reboot is needed while this exists
    #[arg(long, value_name = "FILE", default_value = "/var/run/reboot-required")]
    pub(crate) sentinel: PathBuf,
    /// A reboot is needed while this succeeds, under sh -c
    #[arg(long, value_name = "CMD", conflicts_with = "sentinel", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub(crate) sentinel_command: Option<String>,
    /// How often to check
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = parse_duration)]
    pub(crate) period: Duration,
}
