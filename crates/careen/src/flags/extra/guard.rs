use std::{net::SocketAddr, time::Duration};

use careen_guard::{Settings, WebhookUrl};
use careen_model::{PodOptions, PodPolicy, parse_duration};
use careen_planner::GuardSpec;
use clap::{Args, Subcommand};

use crate::flags::{
    duration::DurationFlag,
    pods::{endpoint_wait, surge_timeout},
};

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(crate) struct GuardFlags {
    #[command(subcommand)]
    pub(crate) command: Option<GuardCommand>,
    /// Where the webhook is served, over TLS
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:8443")]
    listen: SocketAddr,
    /// Outside the cluster: register the webhook for this address, such as https://192.0.2.7:8443, until the guard stops
    #[arg(long)]
    url: Option<WebhookUrl>,
    /// Where /metrics, /healthz and /readyz are served
    #[arg(long, value_name = "IP:PORT")]
    metrics: Option<SocketAddr>,
    /// The longest that a pod's eviction is held
    #[arg(long, value_name = "DURATION", default_value_t = DurationFlag(Settings::MAX_HOLD), value_parser = max_hold)]
    max_hold: DurationFlag,
    /// Hold nothing, and report what would have been held and the downtime that this would have saved
    #[arg(long)]
    observe: bool,
    /// How long a replacement may look for room
    #[arg(long, value_name = "DURATION", default_value_t = DurationFlag(PodOptions::default().surge_timeout), value_parser = surge_timeout)]
    surge_timeout: DurationFlag,
    /// How long a surged pod is out of its Services before it is evicted; 0 skips that
    #[arg(long, value_name = "DURATION", default_value_t = DurationFlag(PodOptions::default().endpoint_wait), value_parser = endpoint_wait)]
    endpoint_wait: DurationFlag,
    // Tests cannot wait for a day.
    #[arg(long, hide = true, value_parser = parse_duration)]
    renew_every: Option<Duration>,
}

#[derive(Subcommand)]
pub(crate) enum GuardCommand {
    /// Delete the webhook, and wait until the pods that guards have detached are back
    Remove,
}

/// Elsewhere 0 means "no limit", and a hold must have one.
fn max_hold(text: &str) -> anyhow::Result<DurationFlag> {
    let limit = parse_duration(text)?;
    anyhow::ensure!(
        !limit.is_zero(),
        "it must be above 0; --observe holds nothing"
    );
    Ok(DurationFlag(limit))
}

impl GuardFlags {
    pub(crate) fn settings(self) -> Settings {
        Settings {
            listen: self.listen,
            metrics: self.metrics,
            url: self.url,
            spec: GuardSpec {
                max_hold: self.max_hold.0,
                observes: self.observe,
            },
            policy: PodPolicy {
                surge_timeout: self.surge_timeout.0,
                endpoint_wait: self.endpoint_wait.0,
                ..PodPolicy::default()
            },
            renewal_period: self.renew_every.unwrap_or(Settings::RENEWAL_PERIOD),
        }
    }
}
