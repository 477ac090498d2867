//! A roll's options as flags, for its history. A command could hold a secret, so only its flag is named.

use std::time::Duration;

use careen_model::{Action, Expect, PodPolicy, Provisioner, RollSpec, option_text};

pub(super) fn describe(spec: &RollSpec, policy: &PodPolicy) -> Vec<String> {
    let usual_spec = RollSpec::new(spec.roll.clone(), spec.selection.clone());
    let usual = flags(&usual_spec, &PodPolicy::default());
    let mut own = flags(spec, policy);
    own.retain(|flag| !usual.contains(flag));
    let of_action = action_flags(&spec.action).into_iter().map(String::from);
    of_action.chain(own).collect()
}

fn action_flags(action: &Action) -> Vec<&'static str> {
    let expectation = |expect: &Expect| match expect {
        Expect::Reboot => "--expect reboot",
        Expect::Replacement => "--expect replacement",
    };
    match action {
        Action::Run { expect } => ["--exec"]
            .into_iter()
            .chain(expect.iter().map(expectation))
            .collect(),
        Action::Await(expect) => vec![expectation(expect)],
        Action::Reboot {
            after_command,
            if_required,
            ..
        } => {
            let flags = [
                (*after_command, "--exec"),
                (true, "--reboot"),
                (*if_required, "--if-required"),
            ];
            flags
                .into_iter()
                .filter_map(|(is_set, flag)| is_set.then_some(flag))
                .collect()
        }
        Action::Replace(Provisioner::Commands) => vec!["--provision", "--exec"],
        Action::Replace(Provisioner::NodeGroup) | Action::Retire => vec!["--replace"],
        Action::Rehearsal(action) => action_flags(action),
    }
}

fn flags(spec: &RollSpec, policy: &PodPolicy) -> Vec<String> {
    let time = |duration: Option<Duration>| Some(option_text(duration.unwrap_or_default()));
    let seconds = |duration: Option<Duration>| duration.map(|it| it.as_secs().to_string());
    let joined = |items: Vec<String>| Some(items.join(",")).filter(|text| !text.is_empty());
    let values = [
        (
            "max-unavailable",
            spec.max_unavailable.map(|it| it.to_string()),
        ),
        ("max-surge", spec.replace.max_surge.map(|it| it.to_string())),
        ("older-than", time(spec.replace.older_than)),
        ("successors", Some(spec.replace.successors.to_string())),
        ("topology-key", spec.topology_key.clone()),
        ("canary", Some(spec.canaries.to_string())),
        ("pause-between", time(Some(spec.pause_between))),
        ("max-failures", Some(spec.max_failures.to_string())),
        ("min-ready", time(Some(spec.min_ready))),
        ("lb-wait", time(spec.lb_wait)),
        ("node-timeout", time(spec.node_timeout)),
        ("health-timeout", time(spec.health_timeout)),
        ("timeout", time(spec.timeout)),
        ("surge-timeout", time(Some(policy.surge_timeout))),
        ("endpoint-wait", time(Some(policy.endpoint_wait))),
        ("finish-wait", time(policy.finish_wait)),
        ("pod-selector", Some(policy.pod_selector.to_string())),
        ("grace-period", seconds(policy.grace_period)),
        (
            "skip-wait-for-delete-timeout",
            seconds(policy.skip_wait_after),
        ),
        (
            "emptydir-ok",
            joined(policy.emptydir_ok.iter().map(ToString::to_string).collect()),
        ),
        ("plugin", joined(policy.plugins.clone())),
    ];
    let switches = [
        ("outdated", spec.replace.outdated),
        ("any-domain", spec.topology_key.is_none()),
        ("steer", spec.steer),
        ("gate", spec.has_gate),
        ("delete-local-volumes", spec.delete_local_volumes),
        ("ignore-forecast", spec.ignores_forecast),
        ("in-place", policy.in_place),
        ("no-surge", !policy.surge),
        ("allow-downtime", policy.allow_downtime),
        ("ignore-holds", policy.ignore_holds),
        ("force", policy.force),
        ("delete-emptydir-data", policy.delete_emptydir_data),
        ("disable-eviction", policy.disable_eviction),
    ];
    let values = values
        .into_iter()
        .filter_map(|(name, value)| Some(format!("--{name} {}", value?)));
    let switches = switches
        .into_iter()
        .filter(|(_, is_set)| *is_set)
        .map(|(name, _)| format!("--{name}"));
    let last = spec
        .last
        .iter()
        .map(|selector| format!("--last {selector}"));
    values.chain(last).chain(switches).collect()
}
