use std::path::PathBuf;

use clap::Args;

#[derive(Args)]
pub(crate) struct DemoFlags {
    /// Leave the cluster running until Ctrl-C, and print its kubeconfig's path
    #[arg(long)]
    pub(crate) keep: bool,
    /// Show the guard instead: the same kubectl drain without it and with it
    #[arg(long, conflicts_with = "keep")]
    pub(crate) guard: bool,
    /// The version to run
    #[arg(long, value_name = "VERSION", default_value = careen_bootstrap::Lookup::DEFAULT_VERSION)]
    pub(crate) kubernetes: String,
    /// A folder with etcd, kubectl and the control plane's binaries
    #[arg(long, value_name = "DIR", env = careen_bootstrap::Lookup::FOLDER_VARIABLE)]
    pub(crate) programs: Option<PathBuf>,
}
