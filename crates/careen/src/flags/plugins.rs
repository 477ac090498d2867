use std::path::PathBuf;

use clap::{Args, Subcommand};

#[derive(Args, Default)]
#[command(next_help_heading = "Plugins")]
pub(crate) struct PluginFlags {
    /// A drain plugin: a program, or the address of one that is running; may be repeated
    #[arg(long, value_name = "PATH")]
    pub(crate) plugin: Vec<PathBuf>,
    /// A folder of drain plugins; may be repeated
    #[arg(long, value_name = "DIR")]
    pub(crate) plugin_dir: Vec<PathBuf>,
    #[command(flatten)]
    pub(crate) config: ConfigFlag,
    /// Do without the config file's plugins and gates
    #[arg(long, conflicts_with_all = ["plugin", "plugin_dir"])]
    pub(crate) no_plugins: bool,
}

#[derive(Args, Default)]
pub(crate) struct ConfigFlag {
    /// The file with plugins and a roll's defaults [default: ~/.config/careen/config.yaml, if it exists]
    #[arg(
        long = "config",
        id = "config",
        value_name = "FILE",
        env = "CAREEN_CONFIG"
    )]
    pub(crate) path: Option<PathBuf>,
}

#[derive(Subcommand)]
pub(crate) enum PluginCommand {
    /// Start the plugins, and show what was found; needs no cluster
    List(PluginFlags),
    /// Check that a plugin keeps to the protocol; exits 1 if it does not
    Check {
        /// A program, or the address of one that is running
        path: PathBuf,
        /// Ask about this node, and really call PreDrain and PostDrain for it
        #[arg(long, value_parser = super::node_name)]
        node: Option<String>,
        #[command(flatten)]
        config: ConfigFlag,
    },
    /// Drop the PostDrain calls that are pending for a plugin which is gone for good
    Forget {
        /// The plugin's id
        id: String,
    },
}
