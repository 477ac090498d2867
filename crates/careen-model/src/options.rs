//! The options that users can set, their defaults, and what they mean to a roll.
//!
//! The flags, the custom resources and a cluster's spec each spell some of these in their own way.
//! They only copy values into the types here, and take every default from here.

use std::time::Duration;

use crate::{
    action::Action,
    empty_dir::EmptyDirConsent,
    policy::{PodPolicy, RollSpec, Selection},
    record::RollRef,
    replacement::ReplaceOptions,
    selector::Selector,
    units::Limit,
};

/// Users write zero for a time limit or a wait that they do not want.
pub fn none_if_zero(duration: Duration) -> Option<Duration> {
    if duration.is_zero() {
        None
    } else {
        Some(duration)
    }
}

/// The order, pace and limits of a roll. [`RollSpec`] says what each of them does.
#[derive(Debug, Clone)]
pub struct RollOptions {
    pub include_control_plane: bool,
    pub max_unavailable: Option<Limit>,
    pub topology_key: String,
    /// This overrides `topology_key`.
    pub any_domain: bool,
    pub canary: usize,
    pub pause_between: Duration,
    pub steer: bool,
    pub last: Vec<Selector>,
    pub ignore_forecast: bool,
    pub has_gate: bool,
    pub max_failures: usize,
    pub min_ready: Duration,
    pub lb_wait: Duration,
    pub replace: ReplaceOptions,
    pub delete_local_volumes: bool,
    pub node_timeout: Duration,
    pub health_timeout: Duration,
    pub timeout: Duration,
}

impl Default for RollOptions {
    fn default() -> Self {
        Self {
            include_control_plane: false,
            max_unavailable: None,
            topology_key: RollSpec::ZONE_LABEL.into(),
            any_domain: false,
            canary: 0,
            pause_between: Duration::ZERO,
            steer: false,
            last: Vec::new(),
            ignore_forecast: false,
            has_gate: false,
            max_failures: 0,
            min_ready: Duration::ZERO,
            lb_wait: Duration::ZERO,
            replace: ReplaceOptions::default(),
            delete_local_volumes: false,
            node_timeout: Duration::from_secs(30 * 60),
            health_timeout: Duration::from_secs(30 * 60),
            timeout: Duration::ZERO,
        }
    }
}

impl RollOptions {
    pub fn into_spec(self, roll: RollRef, selection: Selection, action: Action) -> RollSpec {
        let topology_key = if self.any_domain {
            None
        } else {
            Some(self.topology_key)
        };
        RollSpec {
            roll,
            selection,
            action,
            include_control_plane: self.include_control_plane,
            max_unavailable: self.max_unavailable,
            topology_key,
            canaries: self.canary,
            pause_between: self.pause_between,
            steer: self.steer,
            last: self.last,
            ignores_forecast: self.ignore_forecast,
            has_gate: self.has_gate,
            max_failures: self.max_failures,
            min_ready: self.min_ready,
            lb_wait: none_if_zero(self.lb_wait),
            replace: self.replace,
            delete_local_volumes: self.delete_local_volumes,
            node_timeout: none_if_zero(self.node_timeout),
            health_timeout: none_if_zero(self.health_timeout),
            timeout: none_if_zero(self.timeout),

            // Only careen itself sets the rest.
            current_nodes: Default::default(),
            awaits_heartbeat: false,
            is_for_maintenance: false,
            exempt: None,
            continues_only: false,
            keeps_failures: false,
            window: None,
            gate_reports_progress: false,
        }
    }
}

impl RollSpec {
    /// A roll with the default options and the default action.
    pub fn new(roll: RollRef, selection: Selection) -> Self {
        RollOptions::default().into_spec(roll, selection, Action::default())
    }
}

/// How pods leave a node. [`PodPolicy`] says what each of them does.
#[derive(Debug, Clone)]
pub struct PodOptions {
    pub no_surge: bool,
    pub allow_downtime: bool,
    pub surge_timeout: Duration,
    pub endpoint_wait: Duration,
    pub ignore_holds: bool,
    pub finish_wait: Duration,
    pub force: bool,
    pub delete_emptydir_data: bool,
    pub emptydir_ok: Vec<EmptyDirConsent>,
    pub in_place: bool,
    pub ignore_daemon_sets: bool,
    pub pod_selector: Selector,
    /// `None` keeps each pod's own grace period, and zero stops the pod at once.
    pub grace_period: Option<Duration>,
    pub skip_wait_for_delete_timeout: Duration,
    pub disable_eviction: bool,
}

impl Default for PodOptions {
    fn default() -> Self {
        Self {
            no_surge: false,
            allow_downtime: false,
            surge_timeout: Duration::from_secs(30),
            endpoint_wait: Duration::from_secs(2),
            ignore_holds: false,
            finish_wait: Duration::ZERO,
            force: false,
            delete_emptydir_data: false,
            emptydir_ok: Vec::new(),
            in_place: false,
            ignore_daemon_sets: true,
            pod_selector: Selector::default(),
            grace_period: None,
            skip_wait_for_delete_timeout: Duration::ZERO,
            disable_eviction: false,
        }
    }
}

impl PodOptions {
    pub fn into_policy(self) -> PodPolicy {
        PodPolicy {
            surge: !self.no_surge,
            allow_downtime: self.allow_downtime,
            surge_timeout: self.surge_timeout,
            endpoint_wait: self.endpoint_wait,
            ignore_holds: self.ignore_holds,
            finish_wait: none_if_zero(self.finish_wait),
            force: self.force,
            delete_emptydir_data: self.delete_emptydir_data,
            emptydir_ok: self.emptydir_ok,
            in_place: self.in_place,
            ignore_daemon_sets: self.ignore_daemon_sets,
            pod_selector: self.pod_selector,
            grace_period: self.grace_period,
            skip_wait_after: none_if_zero(self.skip_wait_for_delete_timeout),
            disable_eviction: self.disable_eviction,

            // Only careen itself sets the rest.
            ignore_do_not_disrupt: false,
            delete_finished_pods: false,
            may_patch_pods: true,
            plugins: Vec::new(),
        }
    }
}

impl Default for PodPolicy {
    fn default() -> Self {
        PodOptions::default().into_policy()
    }
}

/// Writes a duration as a user would set it, such as `30m`. Help texts and schemas show defaults so.
pub fn option_text(duration: Duration) -> String {
    let seconds = duration.as_secs();
    if duration.is_zero() {
        "0".into()
    } else if duration.subsec_nanos() > 0 || !seconds.is_multiple_of(60) {
        format!("{}s", duration.as_secs_f64())
    } else {
        format!("{}m", seconds / 60)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::units::parse_duration;

    #[test]
    fn a_duration_is_written_as_it_was_typed() {
        for text in ["0", "0.5s", "2s", "90s", "30m"] {
            assert_eq!(option_text(parse_duration(text).unwrap()), text);
        }
    }

    #[test]
    fn zero_turns_a_limit_off_but_is_a_real_grace_period() {
        let roll = RollRef {
            namespace: "kube-system".into(),
            name: "test".into(),
        };
        let options = RollOptions {
            node_timeout: Duration::ZERO,
            ..RollOptions::default()
        };
        let spec = options.into_spec(roll, Selection::All, Action::default());
        assert_eq!(spec.node_timeout, None);
        assert_eq!(spec.health_timeout, Some(Duration::from_secs(30 * 60)));

        let options = PodOptions {
            grace_period: Some(Duration::ZERO),
            ..PodOptions::default()
        };
        let policy = options.into_policy();
        assert_eq!(policy.grace_period, Some(Duration::ZERO));
        assert_eq!((policy.finish_wait, policy.skip_wait_after), (None, None));
    }
}
