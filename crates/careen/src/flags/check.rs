use std::path::PathBuf;

use careen_forecast::Effect;
use careen_model::Selector;
use clap::{Args, ValueEnum, builder::NonEmptyStringValueParser};

use super::{ConfigFlag, PodFlags, ReportFlag};

#[derive(Args)]
pub(crate) struct CheckFlags {
    /// Check these manifests, with no cluster: a file, a folder, or - for standard input
    #[arg(short, long, value_name = "PATH")]
    pub(crate) filename: Vec<PathBuf>,
    /// Judge the manifests as if they were applied to the cluster; --context and --kubeconfig imply it
    #[arg(long, requires = "filename", conflicts_with = "from")]
    pub(crate) live: bool,
    /// In place of the cluster: a snapshot, kubectl's JSON or YAML, a dump's folder or a support bundle
    #[arg(long, value_name = "PATH")]
    pub(crate) from: Vec<PathBuf>,
    /// Only the apps in this namespace, which is also that of manifests that name none
    #[arg(short, long, value_name = "NAME")]
    pub(crate) namespace: Option<String>,
    /// Only the apps with these labels, on the workload or on its pods
    #[arg(
        short = 'l',
        id = "app_selector",
        long = "selector",
        value_name = "SELECTOR"
    )]
    pub(crate) selector: Option<Selector>,
    /// The label or annotation that names an app's owner [default: team or owner, else the namespace]
    #[arg(long, value_name = "LABEL", value_parser = NonEmptyStringValueParser::new())]
    pub(crate) by: Option<String>,
    /// Only the apps of this owner
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub(crate) owner: Option<String>,
    /// What makes it exit with 3
    #[arg(long, value_enum, value_name = "WHAT", default_value = "blockers")]
    pub(crate) fail_on: FailOn,
    #[command(flatten)]
    _config: ConfigFlag,
    #[command(flatten)]
    pub(crate) report: ReportFlag,
    #[command(flatten)]
    pub(crate) pods: PodFlags,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum FailOn {
    /// An app blocks a drain, or loses data
    Blockers,
    /// Also an app that goes down, or loses work
    Downtime,
}

impl FailOn {
    pub(crate) fn mildest_effect(self) -> Effect {
        match self {
            Self::Blockers => Effect::LosesData,
            Self::Downtime => Effect::Downtime,
        }
    }
}
