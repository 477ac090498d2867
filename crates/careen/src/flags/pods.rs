use std::time::Duration;

use careen_model::{EmptyDirConsent, PodOptions, PodPolicy, Selector, parse_duration};
use clap::{Arg, ArgAction, Args, builder::BoolishValueParser};

use super::duration::DurationFlag;

#[derive(Args)]
#[command(next_help_heading = "Pods")]
pub(crate) struct PodFlags {
    /// Evict without starting a replacement first
    #[arg(long)]
    no_surge: bool,
    /// Evict even where that takes an app down
    #[arg(long)]
    allow_downtime: bool,
    /// How long a replacement may look for room
    #[arg(long, value_name = "DURATION", default_value_t = DurationFlag(PodOptions::default().surge_timeout), value_parser = surge_timeout)]
    surge_timeout: DurationFlag,
    /// How long a surged pod is out of its Services before it is evicted; 0 skips that
    #[arg(long, value_name = "DURATION", default_value_t = DurationFlag(PodOptions::default().endpoint_wait), value_parser = endpoint_wait)]
    endpoint_wait: DurationFlag,
    /// Do not wait for pods whose Job an eviction would fail, or that ask autoscalers not to disrupt them
    #[arg(long)]
    ignore_holds: bool,
    /// How long any other pod that runs to completion, such as a CI runner, gets to finish
    #[arg(long, value_name = "DURATION", default_value_t = DurationFlag(PodOptions::default().finish_wait))]
    finish_wait: DurationFlag,
    /// Also evict pods that no controller would replace
    #[arg(long, switch = PodOptions::default().force)]
    force: bool,
    /// Also evict pods that would lose an emptyDir's data
    #[arg(long, alias = "delete-local-data", switch = PodOptions::default().delete_emptydir_data)]
    delete_emptydir_data: bool,
    /// The emptyDir volumes whose data may go: VOLUME, NAMESPACE/APP or NAMESPACE/APP/VOLUME
    #[arg(long, value_name = "WHICH", value_delimiter = ',')]
    emptydir_ok: Vec<EmptyDirConsent>,
    /// Leave DaemonSet pods alone, which is the default
    #[arg(long, switch = PodOptions::default().ignore_daemon_sets)]
    ignore_daemonsets: bool,
    /// Move only the pods with these labels
    #[arg(long, value_name = "SELECTOR")]
    pod_selector: Option<Selector>,
    /// Seconds that each pod gets to stop; a negative value keeps the pod's own
    #[arg(long, value_name = "SECONDS", default_value_t = -1, allow_negative_numbers = true)]
    grace_period: i32,
    /// Stop waiting for pods this many seconds past their deletion time; 0 keeps waiting
    #[arg(
        long,
        value_name = "SECONDS",
        default_value_t = 0,
        allow_negative_numbers = true
    )]
    skip_wait_for_delete_timeout: i32,
    /// Delete pods instead of evicting them, whatever their budgets say
    #[arg(long, switch = PodOptions::default().disable_eviction)]
    disable_eviction: bool,
}

/// Elsewhere 0 means "no limit", and here it would mean "at once".
pub(super) fn surge_timeout(text: &str) -> anyhow::Result<DurationFlag> {
    let timeout = parse_duration(text)?;
    anyhow::ensure!(
        !timeout.is_zero(),
        "it must be above 0; --no-surge turns surge off"
    );
    Ok(DurationFlag(timeout))
}

pub(super) fn endpoint_wait(text: &str) -> anyhow::Result<DurationFlag> {
    let wait = parse_duration(text)?;
    anyhow::ensure!(
        wait <= PodPolicy::LONGEST_ENDPOINT_WAIT,
        "it can be at most 8s; for more, give the app a preStop sleep"
    );
    Ok(DurationFlag(wait))
}

trait Switch {
    /// A flag that may also be written `--flag=true` or `--flag=false`, as kubectl's may.
    fn switch(self, default: bool) -> Self;
}

impl Switch for Arg {
    fn switch(self, default: bool) -> Self {
        self.action(ArgAction::Set)
            .value_parser(BoolishValueParser::new())
            .value_name("BOOL")
            .required(false)
            .num_args(0..=1)
            .require_equals(true)
            .default_value(if default { "true" } else { "false" })
            .default_missing_value("true")
            .hide_default_value(true)
            .hide_possible_values(true)
    }
}

impl PodFlags {
    pub(crate) fn policy(&self) -> PodPolicy {
        let seconds = |value: i32| u64::try_from(value).ok().map(Duration::from_secs);
        let options = PodOptions {
            no_surge: self.no_surge,
            allow_downtime: self.allow_downtime,
            surge_timeout: self.surge_timeout.0,
            endpoint_wait: self.endpoint_wait.0,
            ignore_holds: self.ignore_holds,
            finish_wait: self.finish_wait.0,
            force: self.force,
            delete_emptydir_data: self.delete_emptydir_data,
            emptydir_ok: self.emptydir_ok.clone(),
            in_place: false,
            ignore_daemon_sets: self.ignore_daemonsets,
            pod_selector: self.pod_selector.clone().unwrap_or_default(),
            grace_period: seconds(self.grace_period),
            skip_wait_for_delete_timeout: seconds(self.skip_wait_for_delete_timeout)
                .unwrap_or_default(),
            disable_eviction: self.disable_eviction,
        };
        options.into_policy()
    }
}
