use std::{path::PathBuf, time::Duration};

use careen_executor::{Commands, HistoryOptions};
use careen_forecast::Assumptions;
use careen_model::{
    Action, ActionOptions, Expect, Limit, MaxSurge, PodPolicy, Provisioner, Reboot, ReplaceOptions,
    RollOptions, RollRef, RollSpec, Selection, Selector, none_if_zero, parse_duration,
};
use clap::{ArgGroup, Args, ValueEnum, builder::NonEmptyStringValueParser};

use super::{Connection, PluginFlags, PodFlags, duration::DurationFlag};
use crate::output::Output;

#[derive(Args)]
#[command(group = ArgGroup::new("nodes-to-roll").required(true).args(["names", "selector", "all"]))]
#[command(group = ArgGroup::new("replacing").args(["replace", "provision"]))]
pub(crate) struct RollFlags {
    /// Nodes by name
    #[arg(value_name = "NODE", value_parser = super::node_name)]
    names: Vec<String>,
    /// Nodes by label, such as pool=web,zone!=a
    #[arg(short = 'l', long, value_parser = super::node_selector)]
    selector: Option<Selector>,
    /// Every node but the control plane's and virtual ones
    #[arg(long)]
    all: bool,
    /// Run this under sh -c for each drained node, with its name in CAREEN_NODE
    #[arg(long, value_name = "CMD", value_parser = NonEmptyStringValueParser::new())]
    exec: Option<String>,
    /// Reboot each drained node from a privileged pod on it, after --exec if that is given
    #[arg(long, conflicts_with = "expect")]
    reboot: bool,
    /// Replace each node through its Auto Scaling group or its Cluster API Machine
    #[arg(long, conflicts_with_all = ["exec", "reboot", "expect"])]
    replace: bool,
    /// Replace each node with commands: this one asks for a new node, and --exec ends the old machine
    #[arg(long, value_name = "CMD", requires = "exec", conflicts_with_all = ["reboot", "expect"], value_parser = NonEmptyStringValueParser::new())]
    provision: Option<String>,
    /// What the action does to the machine, and so what to wait for after it
    #[arg(long, value_enum, value_name = "WHAT")]
    expect: Option<Expectation>,
    /// Move no pods: cordon, act and uncordon. The pods go down with their node, whatever their PDBs say
    #[arg(long, conflicts_with_all = ["replace", "provision"])]
    in_place: bool,
    /// How many nodes may be out at once; a percentage is of one failure domain [default: 1]
    #[arg(long, value_name = "N|P%", allow_hyphen_values = true)]
    max_unavailable: Option<Limit>,
    /// Do not ask
    #[arg(short, long)]
    pub(crate) yes: bool,
    /// Have the plan list every pod, node and app
    #[arg(long)]
    pub(crate) show_pods: bool,
    /// The roll's name [default: made from the selection and the action]
    #[arg(long, value_parser = careen_executor::check_name)]
    name: Option<String>,

    /// How many extra machines there may be; with 0 the old node goes first [default: 1, but 0 for Cluster API]
    #[arg(
        long,
        value_name = "N|P%",
        requires = "replacing",
        allow_hyphen_values = true,
        help_heading = "Replacement"
    )]
    max_surge: Option<MaxSurge>,
    /// Only the nodes that differ from what their group would start now
    #[arg(long, requires = "replacing", help_heading = "Replacement")]
    outdated: bool,
    /// Only the nodes that are older than this, such as 30d; with --outdated, those too
    #[arg(long, value_name = "DURATION", requires = "replacing", value_parser = parse_duration, help_heading = "Replacement")]
    older_than: Option<Duration>,
    /// A new node counts as a successor only if it has these labels
    #[arg(long, value_name = "SELECTOR", value_parser = super::node_selector, help_heading = "Replacement")]
    successors: Option<Selector>,

    /// Only the nodes that need it, as the operator's agent reports
    #[arg(long, requires = "reboot", help_heading = "Reboot")]
    if_required: bool,
    /// The pod's image, which needs sh and nsenter [default: busybox]
    #[arg(long, value_name = "IMAGE", requires = "reboot", value_parser = NonEmptyStringValueParser::new(), help_heading = "Reboot")]
    reboot_image: Option<String>,
    /// Run under the node's own sh -c, as root
    #[arg(long, value_name = "CMD", default_value = "systemctl reboot", requires = "reboot", value_parser = NonEmptyStringValueParser::new(), help_heading = "Reboot")]
    reboot_command: String,

    /// Finish this many nodes before any other starts
    #[arg(
        long,
        value_name = "N",
        default_value_t = RollOptions::default().canary,
        help_heading = "Order and pace"
    )]
    canary: usize,
    /// Start no node for this long after one has finished
    #[arg(long, value_name = "DURATION", default_value_t = DurationFlag(RollOptions::default().pause_between), help_heading = "Order and pace")]
    pause_between: DurationFlag,
    /// Also roll control-plane nodes, first and one at a time
    #[arg(long, help_heading = "Order and pace")]
    include_control_plane: bool,
    /// The label whose values are the failure domains
    #[arg(long, value_name = "LABEL", default_value_t = RollOptions::default().topology_key, help_heading = "Order and pace")]
    topology_key: String,
    /// Let nodes of different failure domains be out together
    #[arg(long, conflicts_with = "topology_key", help_heading = "Order and pace")]
    any_domain: bool,
    /// Taint pending nodes PreferNoSchedule, so that fewer pods move twice
    #[arg(long, help_heading = "Order and pace")]
    steer: bool,

    /// Leave a node until the end if it or one of its pods has these labels, as for a database's primary; may be repeated
    #[arg(long, value_name = "SELECTOR", value_parser = super::node_selector, help_heading = "Order and pace")]
    last: Vec<Selector>,

    /// Must succeed before and after each node; it is run until it does
    #[arg(long, value_name = "CMD", value_parser = NonEmptyStringValueParser::new(), help_heading = "Safety")]
    gate: Option<String>,
    /// Halt once more nodes than this have failed
    #[arg(long, value_name = "N", default_value_t = RollOptions::default().max_failures, help_heading = "Safety")]
    max_failures: usize,
    /// How long a node must be Ready after its action
    #[arg(long, value_name = "DURATION", default_value_t = DurationFlag(RollOptions::default().min_ready), help_heading = "Safety")]
    min_ready: DurationFlag,
    /// Take a drained node out of external load balancers this long before its action
    #[arg(long, value_name = "DURATION", default_value_t = DurationFlag(RollOptions::default().lb_wait), help_heading = "Safety")]
    lb_wait: DurationFlag,
    /// Also replace nodes that have local PersistentVolumes, whose data is then lost
    #[arg(long, help_heading = "Safety")]
    delete_local_volumes: bool,

    /// For a node to drain, and for a roll in which no node can start
    #[arg(long, value_name = "DURATION", default_value_t = DurationFlag(RollOptions::default().node_timeout), help_heading = TIME_LIMITS)]
    node_timeout: DurationFlag,
    /// For each run of --exec, --provision or the gate
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = parse_duration, help_heading = TIME_LIMITS)]
    exec_timeout: Duration,
    /// For a node to be healthy after its action, and for a successor to be ready
    #[arg(long, value_name = "DURATION", default_value_t = DurationFlag(RollOptions::default().health_timeout), help_heading = TIME_LIMITS)]
    health_timeout: DurationFlag,
    /// For the whole run, which then stops as after Ctrl-C
    #[arg(long, value_name = "DURATION", default_value_t = DurationFlag(RollOptions::default().timeout), help_heading = TIME_LIMITS)]
    timeout: DurationFlag,

    /// Try a node even if the forecast says that its drain cannot finish
    #[arg(long, help_heading = "Forecast")]
    ignore_forecast: bool,
    /// How long the action takes, until the node is healthy
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = parse_duration, help_heading = "Forecast")]
    action_time: Duration,
    /// How long a successor takes from the request until it is Ready
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = parse_duration, help_heading = "Forecast")]
    boot_time: Duration,
    /// How long a pod takes to stop
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = parse_duration, help_heading = "Forecast")]
    stop_time: Duration,
    /// How long a volume takes to detach
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = parse_duration, help_heading = "Forecast")]
    detach_time: Duration,

    #[command(flatten)]
    pods: PodFlags,
    #[command(flatten)]
    pub(crate) plugins: PluginFlags,
}

#[derive(Args)]
pub(crate) struct ReportFlag {
    /// Also write the result as one HTML page
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    report: Option<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = "History")]
pub(crate) struct HistoryFlags {
    /// Why, such as the number of a change ticket
    #[arg(long, value_name = "TEXT", value_parser = super::reason)]
    reason: Option<String>,
    /// Keep no history of this run in the cluster
    #[arg(long, env = "CAREEN_NO_HISTORY", value_parser = clap::builder::BoolishValueParser::new())]
    no_history: bool,
}

impl HistoryFlags {
    pub(crate) fn options(&self) -> HistoryOptions {
        HistoryOptions {
            reason: self.reason.clone(),
            is_turned_off: self.no_history,
            is_optional: false,
        }
    }
}

impl ReportFlag {
    pub(crate) fn prepare(&self) -> anyhow::Result<Option<Output>> {
        self.report.as_deref().map(Output::prepare).transpose()
    }
}

#[derive(Args)]
pub(crate) struct RehearseFlags {
    /// In place of the cluster: a snapshot, kubectl's JSON or YAML, a dump's folder or a support bundle
    #[arg(long, value_name = "PATH")]
    pub(crate) from: Vec<PathBuf>,
    /// Let time pass this many times as fast
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=100))]
    pub(crate) speed: u16,
    #[command(flatten)]
    pub(crate) roll: RollFlags,
    #[command(flatten)]
    pub(crate) report: ReportFlag,
}

const TIME_LIMITS: &str = "Time limits (0 is none)";

#[derive(Clone, Copy, ValueEnum)]
enum Expectation {
    Reboot,
    Replacement,
}

impl RollFlags {
    /// Returns `None` if no flag names an action.
    pub(crate) fn action(&self) -> Option<Action> {
        let reboot = self.reboot.then(|| Reboot {
            image: self.reboot_image.clone(),
            command: self.reboot_command.clone(),
        });
        let expect = self.expect.map(|expectation| match expectation {
            Expectation::Reboot => Expect::Reboot,
            Expectation::Replacement => Expect::Replacement,
        });
        let replace = match self.provision {
            Some(_) => Some(Provisioner::Commands),
            None => self.replace.then_some(Provisioner::NodeGroup),
        };
        Action::from_options(ActionOptions {
            has_command: self.exec.is_some(),
            reboot,
            if_required: self.if_required,
            replace,
            expect,
        })
    }

    fn options(&self) -> RollOptions {
        RollOptions {
            include_control_plane: self.include_control_plane,
            max_unavailable: self.max_unavailable,
            topology_key: self.topology_key.clone(),
            any_domain: self.any_domain,
            canary: self.canary,
            pause_between: self.pause_between.0,
            steer: self.steer,
            last: self.last.clone(),
            ignore_forecast: self.ignore_forecast,
            has_gate: self.gate.is_some(),
            max_failures: self.max_failures,
            min_ready: self.min_ready.0,
            lb_wait: self.lb_wait.0,
            replace: ReplaceOptions {
                max_surge: self.max_surge,
                successors: self.successors.clone().unwrap_or_default(),
                outdated: self.outdated,
                older_than: self.older_than,
            },
            delete_local_volumes: self.delete_local_volumes,
            node_timeout: self.node_timeout.0,
            health_timeout: self.health_timeout.0,
            timeout: self.timeout.0,
        }
    }

    pub(crate) fn spec(&self, state_namespace: &str) -> RollSpec {
        let roll = RollRef {
            namespace: state_namespace.to_owned(),
            name: String::new(),
        };
        let selection = if self.all {
            Selection::All
        } else {
            super::selection(&self.names, self.selector.as_ref())
        };
        let action = self.action().unwrap_or_default();
        let mut spec = self.options().into_spec(roll, selection, action);
        spec.roll.name = self
            .name
            .clone()
            .unwrap_or_else(|| careen_executor::default_name(&spec, self.exec.as_deref()));
        spec
    }

    pub(crate) fn policy(&self) -> PodPolicy {
        PodPolicy {
            in_place: self.in_place,
            ..self.pods.policy()
        }
    }

    pub(crate) fn commands(&self, connection: &Connection) -> Commands {
        Commands {
            action: self.exec.clone(),
            gate: self.gate.clone(),
            provision: self.provision.clone(),
            timeout: none_if_zero(self.exec_timeout),
            environment: connection.environment_for_commands(),
        }
    }

    pub(crate) fn assumptions(&self) -> Assumptions {
        Assumptions {
            action: self.action_time,
            boot: self.boot_time,
            stop: self.stop_time,
            detach: self.detach_time,
            ..Assumptions::default()
        }
    }
}
