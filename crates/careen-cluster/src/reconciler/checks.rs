//! What is checked before a change begins.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use careen_executor::{APPLY_PREFIX, Session};
use careen_forecast::{Assumptions, Forecast, Unplaced, forecast, unplaced_apps};
use careen_kube::{Client, patiently};
use careen_model::{Action, App, Ending, Selection, format_duration};
use careen_planner::{Operation, some_of};
use tokio::time::{Instant, sleep};

use super::{
    changes::PoolChange,
    rolls::{pod_policy, roll_spec},
};
use crate::{
    error::{Doing, Error, Result},
    machine::{Machine, Phase},
    nodes::{self, Nodes},
    providers::{ClusterContext, Provider},
    spec::{Check, NodePool, Problem, ProviderName, Role, Size, Spec, Version},
};

/// The first release without PodSecurityPolicy.
const NO_POD_SECURITY_POLICY: u32 = 25;

/// An election, or a member that is just starting, is over well within this.
const TIME_FOR_ETCD: Duration = Duration::from_secs(30);

pub(crate) async fn etcd(
    provider: &dyn Provider,
    context: &ClusterContext,
    is_excused: impl Fn(&str) -> bool,
) -> Result<()> {
    let start = Instant::now();
    loop {
        let checked = provider.etcd_members(context).await.and_then(|members| {
            for member in members {
                if !is_excused(&member.name)
                    && let Some(trouble) = member.trouble
                {
                    return Err(Error::Etcd(format!("{}: {trouble}", member.name)));
                }
            }
            Ok(())
        });
        match checked {
            Err(_) if start.elapsed() < TIME_FOR_ETCD => sleep(Duration::from_millis(500)).await,
            result => return result,
        }
    }
}

/// Applies Kubernetes' rules on version skew. `members` are the control plane's versions.
pub(crate) fn versions(target: Version, members: &[Version], nodes: &Nodes) -> Vec<Problem> {
    let (Some(oldest), Some(newest)) = (members.iter().min(), members.iter().max()) else {
        return Vec::new();
    };
    let refuse = |message: String| vec![Problem::at("spec.version", message)];
    let is_downgrade = target.minor < newest.minor || (target.patch.is_some() && target < *newest);
    if is_downgrade {
        return refuse(format!(
            "the control plane runs {newest}, and cannot be downgraded"
        ));
    }
    if target.minor > oldest.minor + 1 {
        return refuse(format!(
            "the control plane runs {oldest}, and no minor version can be skipped; go to v1.{} first",
            oldest.minor + 1
        ));
    }
    let is_too_old = |kubelet: Version| {
        let allowed_skew = if kubelet.minor < 25 { 2 } else { 3 };
        kubelet.minor + allowed_skew < target.minor
    };
    let behind: Vec<_> = nodes
        .iter()
        .filter(|(_, node)| node.version().is_some_and(is_too_old))
        .map(|(name, _)| name)
        .collect();
    if target.minor > oldest.minor && !behind.is_empty() {
        return refuse(format!(
            "the kubelet of {} would be too far behind; upgrade that first",
            some_of(behind)
        ));
    }
    Vec::new()
}

/// Fails if the cluster uses an API that the spec's version no longer has.
pub(crate) async fn removals(
    client: &Client,
    provider: &dyn Provider,
    context: &ClusterContext,
) -> Result<()> {
    let spec = context.spec();
    let target = spec.version.minor;
    let mut members = context.machines();
    members.retain(|machine| machine.role == Role::ControlPlane);
    let Some(running) = members.iter().map(|member| member.version.minor).max() else {
        return Ok(());
    };
    if running >= target {
        return Ok(());
    }

    let is_due = |check| !spec.rollout.skip_checks.contains(&check);
    let mut findings = Vec::new();
    let loses_policies = (running + 1..=target).contains(&NO_POD_SECURITY_POLICY);
    if loses_policies && is_due(Check::PodSecurityPolicies) {
        let policies = patiently(|| client.list_pod_security_policies()).await?;
        let names: Vec<_> = policies
            .into_iter()
            .filter_map(|(metadata, _)| metadata.name)
            .collect();
        if !names.is_empty() {
            findings.push(format!(
                "v1.25 has no PodSecurityPolicy, so {} would protect nothing: move to Pod Security admission and delete them, or skip the check podSecurityPolicies",
                some_of(names)
            ));
        }
    }
    if is_due(Check::RemovedApis) {
        let in_use = removed_apis_in_use(provider, context, &members, target).await?;
        if !in_use.is_empty() {
            findings.push(format!(
                "v1.{target} removes {}, which clients have used since the API servers started: update them, and then skip the check removedApis",
                some_of(in_use)
            ));
        }
    }
    if findings.is_empty() {
        Ok(())
    } else {
        Err(Error::Checks(findings))
    }
}

/// Asks every member, because an API server knows only of the requests that it has served.
async fn removed_apis_in_use(
    provider: &dyn Provider,
    context: &ClusterContext,
    members: &[Machine],
    target: u32,
) -> Result<BTreeSet<String>> {
    let mut in_use = BTreeSet::new();
    for member in members {
        if member.phase != Phase::Running || member.is_lost {
            continue;
        }
        let metrics = provider
            .ask(context, member, "/metrics")
            .await
            .doing(format_args!("ask {} which APIs are in use", member.name))?;
        in_use.extend(removed_apis(&metrics, target));
    }
    Ok(in_use)
}

fn removed_apis(metrics: &str, target: u32) -> impl Iterator<Item = String> {
    metrics
        .lines()
        .filter_map(move |line| removed_api(line, target))
}

/// Names the API that a line of metrics reports as used, if the minor version `target` lacks it.
fn removed_api(line: &str, target: u32) -> Option<String> {
    let series = line.strip_prefix("apiserver_requested_deprecated_apis{")?;
    let (labels, _) = series.split_once('}')?;
    let labels: BTreeMap<_, _> = labels
        .split(',')
        .filter_map(|label| label.split_once('='))
        .collect();
    let label = |name| labels.get(name).map_or("", |value| value.trim_matches('"'));
    let removed_in: Version = label("removed_release").parse().ok()?;
    let resource = label("resource");
    // The controller manager itself watches those policies, and they have a check of their own.
    if removed_in.minor > target || resource == "podsecuritypolicies" {
        return None;
    }
    let version = format!("{}/{}", label("group"), label("version"));
    Some(format!("{resource} in {}", version.trim_start_matches('/')))
}

/// Forecasts the rolls as one, with every new node in its place. Returns the apps that will be down for a while.
pub(crate) async fn plan(
    session: &Session,
    spec: &Spec,
    changes: &[PoolChange],
    nodes: &Nodes,
) -> Result<Vec<String>> {
    let drained = changes
        .iter()
        .flat_map(|change| change.draining().filter(|name| !change.lost.contains(name)));
    let drained: BTreeSet<_> = drained
        .filter(|name| nodes.contains_key(*name))
        .cloned()
        .collect();
    if drained.is_empty() {
        return Ok(Vec::new());
    }
    let mut roll = roll_spec(
        session,
        spec,
        &format!("{APPLY_PREFIX}all"),
        Selection::Names(drained),
    );
    let mut policy = pod_policy(spec);
    roll.action = Action::Retire;
    // Local volumes have a check of their own, which knows the nodes that are only renewed.
    roll.delete_local_volumes = true;
    let mut cluster = session.look(&mut roll, &mut policy).await?;
    cluster.forget_rolls(|name| name.starts_with(APPLY_PREFIX));
    let mut retirements: BTreeMap<_, _> = changes
        .iter()
        .flat_map(PoolChange::retiring)
        .map(|name| (name.clone(), None))
        .collect();
    for (change, pool) in changes
        .iter()
        .filter(|change| change.role.is_node())
        .filter_map(|change| {
            Some((
                change,
                spec.node_pools
                    .iter()
                    .find(|pool| pool.name == change.pool)?,
            ))
        })
    {
        let pool = NodePool {
            size: expected_size(spec, pool, nodes),
            ..pool.clone()
        };
        let node_for = |name: String, old: Option<&nodes::Node>| {
            nodes::forecast_node(&pool, spec.version, name, old)
        };
        (0..change.add)
            .filter_map(|index| node_for(format!("{}-new{index}", pool.name), None))
            .for_each(|node| cluster.insert(node));
        let replaced = change
            .replace
            .iter()
            .map(|old| (old.clone(), node_for(format!("{old}-new"), nodes.get(old))));
        retirements.extend(replaced);
    }
    // The user has accepted that these lose their volumes, and so that their pods cannot run.
    let retiring = retirements.keys().filter_map(|name| cluster.node(name));
    let excused =
        BTreeSet::from_iter(retiring.flat_map(|node| cluster.apps_with_local_volumes(node)));
    let assumptions = Assumptions {
        retirements,
        ..Assumptions::default()
    };
    let now = session.client.now();
    let work = move || {
        let forecast = forecast(
            &cluster,
            Operation::Roll(Box::new(roll)),
            &policy,
            &assumptions,
            now,
        );
        // The roll moves pods node by node. If each finds room that way, another order of packing them does not matter.
        let unplaced = match forecast.no_room.is_empty() {
            true => BTreeMap::new(),
            false => unplaced_apps(&cluster, &assumptions.retirements, now),
        };
        (forecast, unplaced)
    };
    let (forecast, unplaced) = tokio::task::spawn_blocking(work)
        .await
        .doing("plan the roll")?;
    if !spec.rollout.skip_checks.contains(&Check::Plan) {
        if forecast.outcome != Ending::Finished {
            return Err(Error::WouldBlock(Box::new(forecast)));
        }
        require_room(&forecast, &unplaced, &excused)?;
    }
    let describe = |down: &careen_forecast::Downtime| {
        format!(
            "{} {}, {}",
            down.kind,
            down.app,
            down.duration.map_or("for good".into(), |time| format!(
                "for about {}",
                format_duration(time)
            ))
        )
    };
    Ok(forecast.downtime.iter().map(describe).collect())
}

/// A host is as large as it is, whatever its pool says. Unless the spec gives a size, a new one is taken to be like the
/// largest node of its type.
fn expected_size(spec: &Spec, pool: &NodePool, nodes: &Nodes) -> Size {
    if spec.provider != ProviderName::Ssh || pool.size != Size::default() {
        return pool.size.clone();
    }
    let sizes = nodes
        .values()
        .filter(|node| node.role() == pool.role)
        .map(nodes::Node::size);
    sizes
        .max_by_key(|size| (size.gibibytes, size.cpus))
        .unwrap_or_default()
}

/// Stops a change after which an app would lack pods for good.
fn require_room(
    forecast: &Forecast,
    unplaced: &BTreeMap<App, Unplaced>,
    excused: &BTreeSet<App>,
) -> Result<()> {
    let mut losses = BTreeMap::new();
    // A pod with no controller is evicted only with `force`, which accepts its loss.
    for down in forecast
        .downtime
        .iter()
        .filter(|down| down.duration.is_none() && down.kind != "Pod")
    {
        losses.insert((&down.kind, &down.app), "all its pods".to_owned());
    }
    for (app, Unplaced { pods, reason }) in unplaced {
        let noun = if *pods == 1 { "pod" } else { "pods" };
        losses.insert((&app.kind, &app.key), format!("{pods} {noun}: {reason}"));
    }
    for app in excused {
        losses.remove(&(&app.kind, &app.key));
    }
    if losses.is_empty() {
        return Ok(());
    }
    let apps = some_of(
        losses
            .iter()
            .map(|((kind, name), loss)| format!("{kind} {name} ({loss})")),
    );
    Err(Error::Checks(vec![format!(
        "no node would have room for {apps}; check the pools' names and replicas, or scale those apps down first. `rollout.skipChecks: [plan]` goes on all the same"
    )]))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_new_host_is_expected_to_be_like_the_others_unless_the_spec_says_otherwise() {
        let node = serde_json::from_value(
            json!({ "status": { "capacity": { "cpu": "32", "memory": "128Gi" } } }),
        );
        let nodes = Nodes::from([("n".into(), node.unwrap())]);
        for (provider, size, expected) in [
            (ProviderName::Ssh, Size::default(), "32x128"),
            (ProviderName::Ssh, Size::custom(2, 8), "2x8"),
            (ProviderName::Sim, Size::default(), "Default"),
        ] {
            let spec = Spec {
                provider,
                ..Spec::default()
            };
            let pool = NodePool {
                size,
                ..NodePool::default()
            };
            assert_eq!(expected_size(&spec, &pool, &nodes).to_string(), expected);
        }
    }

    #[test]
    fn a_version_may_rise_by_one_minor_and_never_fall() {
        for (members, kubelet, target, expected) in [
            ("1.33.4", "v1.33.4", "1.34", ""),
            ("1.33.4", "v1.33.4", "1.33", ""),
            ("1.33.4", "v1.33.4", "1.33.5", ""),
            ("1.33.4 1.34.3", "v1.31.0-eks-1", "1.34", ""),
            ("1.33.4", "v1.33.4", "1.33.3", "cannot be downgraded"),
            (
                "1.33.4 1.34.3",
                "v1.33.4",
                "1.33",
                "runs v1.34.3, and cannot be downgraded",
            ),
            ("1.32.3", "v1.32.3", "1.34", "go to v1.33 first"),
            ("1.33.4 1.34.3", "v1.33.4", "1.35", "go to v1.34 first"),
            (
                "1.33.4",
                "v1.30.0",
                "1.34",
                "the kubelet of n would be too far behind",
            ),
            ("1.26.1", "v1.24.0", "1.27", "too far behind"),
        ] {
            let members: Vec<_> = members
                .split(' ')
                .map(|version| version.parse().unwrap())
                .collect();
            let node = serde_json::from_value(
                json!({ "status": { "nodeInfo": { "kubeletVersion": kubelet } } }),
            )
            .unwrap();
            let problem = versions(
                target.parse().unwrap(),
                &members,
                &[("n".into(), node)].into(),
            )
            .pop();
            assert!(
                problem
                    .as_ref()
                    .map_or(expected.is_empty(), |it| !expected.is_empty()
                        && it.message.contains(expected)),
                "{target}: {problem:?}"
            );
        }
    }
}
