//! The command line. Doc comments in this module are the text of `--help`.

mod check;
mod connection;
mod duration;
mod examples;
#[cfg_attr(not(all_commands), path = "absent.rs")]
pub(crate) mod extra;
mod help;
mod plugins;
mod pods;
mod roll;

use std::{path::PathBuf, time::Duration};

use careen_model::{Limit, Selection, Selector, parse_duration};
use clap::{Args, CommandFactory, Parser, Subcommand, ValueEnum};

pub(crate) use self::{
    check::CheckFlags,
    connection::Connection,
    help::connection_options,
    plugins::{ConfigFlag, PluginCommand, PluginFlags},
    pods::PodFlags,
    roll::{HistoryFlags, RehearseFlags, ReportFlag, RollFlags},
};

/// Drain and roll Kubernetes nodes with the apps up
#[derive(Parser)]
#[command(
    name = "careen",
    version,
    args_override_self = true,
    max_term_width = 110
)]
#[command(after_help = "Exit status: 0 done, 1 error, 2 wrong usage, 3 blocked.")]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    #[command(flatten)]
    pub(crate) output: Output,
    #[command(flatten)]
    pub(crate) connection: Connection,
}

impl Cli {
    /// The parser for this program's flags, under the name by which it was called.
    pub(crate) fn parser() -> clap::Command {
        let program = PathBuf::from(std::env::args_os().next().unwrap_or_default());
        let name = if program.ends_with("kubectl-careen") {
            "kubectl careen"
        } else {
            "careen"
        };
        help::lay_out(Self::command().bin_name(name))
    }
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Cordon nodes and move their pods off them; takes every flag of kubectl drain
    Drain(DrainFlags),
    /// Mark nodes as unschedulable
    Cordon(CordonFlags),
    /// Mark nodes as schedulable, tell the plugins, and return a node that failed in a roll to service
    Uncordon {
        #[command(flatten)]
        cordon: CordonFlags,
        #[command(flatten)]
        plugins: PluginFlags,
    },
    /// Take nodes out a few at a time, run an action on each, and put them back
    Roll {
        #[command(flatten)]
        roll: RollFlags,
        #[command(flatten)]
        report: ReportFlag,
        #[command(flatten)]
        history: HistoryFlags,
    },
    /// Say what a drain would do to each app, and how to fix it; exits 3 if one blocks or loses data
    Check(CheckFlags),
    /// Say how a roll would go, and change nothing; exits 3 if it would block
    Plan {
        /// In place of the cluster: a snapshot, kubectl's JSON or YAML, a dump's folder or a support bundle
        #[arg(long, value_name = "PATH")]
        from: Vec<PathBuf>,
        #[command(flatten)]
        roll: RollFlags,
    },
    /// Save what matters to a roll, without Secrets, images, arguments or environment
    Snapshot {
        /// - is standard output
        file: PathBuf,
    },
    /// Show the rolls and drains under way, and whatever a crash has left
    Status(RollName),
    /// List the last ten rolls, or show one over all its runs
    History {
        /// A roll's ID, or its name for the latest of that name
        roll: Option<String>,
        #[command(flatten)]
        report: ReportFlag,
    },
    /// Start no more nodes; those under way finish
    Pause(RollName),
    /// Let a paused roll go on, or change its limit
    Resume {
        #[command(flatten)]
        roll: RollName,
        /// The new limit
        #[arg(long, value_name = "N|P%")]
        max_unavailable: Option<Limit>,
    },
    /// End a roll and put everything back, except nodes whose action failed
    Abort {
        #[command(flatten)]
        roll: RollName,
        /// For a roll with --provision whose process is gone: its --exec, to end the extra machines
        #[arg(long, value_name = "CMD", value_parser = clap::builder::NonEmptyStringValueParser::new())]
        exec: Option<String>,
        #[command(flatten)]
        plugins: PluginFlags,
    },
    /// List and check drain plugins
    #[command(subcommand)]
    Plugin(PluginCommand),
    #[command(flatten)]
    Extra(extra::ExtraCommand),
    /// Print a shell's completion script
    Completion { shell: clap_complete::Shell },
    /// List the flags that choose a cluster, which every command takes
    Options,
    /// Write the man pages into a folder
    #[command(hide = true)]
    Man { folder: PathBuf },
}

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub(crate) struct Output {
    /// The form of the result
    #[arg(
        short = 'o',
        long = "output",
        value_enum,
        default_value = "text",
        global = true,
        display_order = 100
    )]
    pub(crate) format: Format,
    /// From 1 up, log each request and its outcome
    #[arg(
        short = 'v',
        long = "v",
        value_name = "LEVEL",
        default_value_t = 0,
        global = true,
        display_order = 100
    )]
    pub(crate) verbosity: u8,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
    /// Only for check
    Markdown,
}

#[derive(Args)]
#[group(required = true, multiple = false, id = "nodes-to-take")]
pub(crate) struct Nodes {
    /// Nodes by name
    #[arg(value_name = "NODE", value_parser = node_name)]
    names: Vec<String>,
    /// Nodes by label, such as pool=web,zone!=a
    #[arg(short = 'l', long, value_parser = node_selector)]
    selector: Option<Selector>,
}

impl Nodes {
    pub(crate) fn selection(&self) -> Selection {
        selection(&self.names, self.selector.as_ref())
    }
}

fn selection(names: &[String], selector: Option<&Selector>) -> Selection {
    selector.cloned().map_or_else(
        || Selection::Names(names.iter().cloned().collect()),
        Selection::Labels,
    )
}

/// Also in the form that `kubectl get -o name` prints.
fn node_name(text: &str) -> Result<String, &'static str> {
    let name = ["node/", "nodes/", "no/"]
        .iter()
        .find_map(|prefix| text.strip_prefix(prefix))
        .unwrap_or(text);
    if name.is_empty() || name.contains('/') {
        Err("that is not a node's name")
    } else {
        Ok(name.to_owned())
    }
}

fn reason(text: &str) -> Result<String, &'static str> {
    if text.chars().count() > 200 {
        return Err("it can have at most 200 characters");
    }
    Ok(text.replace(char::is_control, " "))
}

/// An unset shell variable must not select the whole cluster.
fn node_selector(text: &str) -> anyhow::Result<Selector> {
    anyhow::ensure!(
        !text.trim().is_empty(),
        "an empty selector would match every node"
    );
    Ok(text.parse()?)
}

#[derive(Args)]
pub(crate) struct CordonFlags {
    #[command(flatten)]
    pub(crate) nodes: Nodes,
    /// Change nothing; with server, the API server checks each request
    #[arg(long, value_enum, default_value = "none", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "client", value_name = "MODE")]
    dry_run: DryRun,
}

#[derive(Clone, Copy, ValueEnum)]
enum DryRun {
    #[value(alias = "false")]
    None,
    #[value(alias = "true")]
    Client,
    Server,
}

impl CordonFlags {
    pub(crate) fn dry_run(&self) -> Option<careen_executor::DryRun> {
        match self.dry_run {
            DryRun::None => None,
            DryRun::Client => Some(careen_executor::DryRun::Client),
            DryRun::Server => Some(careen_executor::DryRun::Server),
        }
    }
}

#[derive(Args)]
pub(crate) struct DrainFlags {
    #[command(flatten)]
    pub(crate) cordon: CordonFlags,
    /// Give up on a node after this long; 0 waits for ever
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = parse_duration, allow_hyphen_values = true)]
    pub(crate) timeout: Duration,
    /// Why, for careen status
    #[arg(long, value_name = "TEXT", value_parser = reason)]
    pub(crate) reason: Option<String>,
    // Old scripts pass this; going on to the next node is what always happens.
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true)]
    ignore_errors: Option<Option<bool>>,
    #[command(flatten)]
    pub(crate) pods: PodFlags,
    #[command(flatten)]
    pub(crate) plugins: PluginFlags,
}

#[derive(Args)]
pub(crate) struct RollName {
    /// The roll; without it, the only one, or for status all
    pub(crate) name: Option<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_definition_is_consistent() {
        Cli::command().debug_assert();
    }
}
