//! Compares a spec with what exists, and says what comes next. No I/O.

use std::{cmp::Reverse, collections::BTreeSet};

use serde::Serialize;

use crate::{
    installed::ContentChanges,
    machine::{Machine, Phase},
    nodes::Nodes,
    spec::{NodePool, ProviderName, Role, Spec, Strategy, Version},
};

/// What an apply would do.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Changes {
    pub creates: bool,
    /// The version that the control plane leaves.
    pub upgrades_from: Option<Version>,
    /// The fields below `spec` that differ from the stored ones.
    pub fields: Vec<String>,
    pub pools: Vec<PoolChange>,
    pub contents: ContentChanges,
    /// The strategy that the record is moved for.
    pub moves_to: Option<Strategy>,
    /// An earlier run did not finish.
    pub continues: bool,
    /// Apps that will have no ready pod for a while.
    pub downtime: Vec<String>,
    /// Fields that the provider stores and does not act on.
    pub recorded_only: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct PoolChange {
    pub pool: String,
    #[serde(rename = "type")]
    pub role: Role,
    pub add: usize,
    /// Machines that are half made, or whose Node is missing.
    pub finish: Vec<String>,
    pub replace: Vec<String>,
    pub remove: Vec<String>,
    /// Those of `remove` whose hosts are gone, and which are not drained.
    pub lost: Vec<String>,
    /// Real machines that are drained, and then get the version or new certificates.
    pub renew: Vec<String>,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        !self.creates
            && !self.continues
            && self.fields.is_empty()
            && self.pools.is_empty()
            && self.contents.is_empty()
            && self.moves_to.is_none()
    }

    pub fn is_destructive(&self) -> bool {
        self.pools
            .iter()
            .any(|pool| pool.draining().next().is_some())
            || !self.contents.removes.is_empty()
    }
}

impl PoolChange {
    pub(crate) fn retiring(&self) -> impl Iterator<Item = &String> {
        self.remove.iter().chain(&self.replace)
    }

    pub(crate) fn draining(&self) -> impl Iterator<Item = &String> {
        self.retiring().chain(&self.renew)
    }

    fn grows(&self) -> bool {
        self.add > 0 || !self.finish.is_empty()
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum Step {
    /// Ends machines that have drained, or that have no Node and are not wanted.
    Destroy(Vec<String>),
    Grow(Vec<PoolChange>),
    Retire(PoolChange),
    Renew(PoolChange),
}

/// All control plane machines belong to one pool, whatever its name, so that renaming it never
/// leaves it without members. The same holds for load balancers.
fn belongs(machine: &Machine, pool: &NodePool) -> bool {
    if [pool.role, machine.role]
        .iter()
        .any(|role| matches!(role, Role::ControlPlane | Role::LoadBalancer))
    {
        machine.role == pool.role
    } else {
        machine.pool == pool.name
    }
}

/// Lower tiers change first: members join through the load balancer, and no kubelet may be newer
/// than an API server.
fn tier(role: Role) -> u8 {
    match role {
        Role::LoadBalancer => 0,
        Role::ControlPlane => 1,
        Role::LinuxWorker | Role::WindowsWorker => 2,
    }
}

/// Returns the pools that must change, by tier, and last those that the spec no longer has.
/// `nodes` is `None` if they have not been listed.
pub(crate) fn compare(spec: &Spec, machines: &[Machine], nodes: Option<&Nodes>) -> Vec<PoolChange> {
    let mut pools = spec.node_pools.clone();
    pools.retain(|pool| pool.role.is_node() || spec.provider.is_real());
    pools.sort_by_key(|pool| tier(pool.role));
    for machine in machines {
        if !pools.iter().any(|pool| belongs(machine, pool)) {
            pools.push(NodePool {
                name: machine.pool.clone(),
                ..NodePool::of(machine.role, 0)
            });
        }
    }
    pools
        .iter()
        .map(|pool| compare_pool(spec, pool, machines, nodes))
        .filter(|change| change.grows() || change.draining().next().is_some())
        .collect()
}

fn has_version(spec: &Spec, pool: &NodePool, machine: &Machine) -> bool {
    spec.version.is_met_by(machine.version) || !pool.role.is_node()
}

/// Whether the machine can stay. A real one can get another version in place.
fn is_current(spec: &Spec, pool: &NodePool, machine: &Machine) -> bool {
    if machine.pool != pool.name || machine.role != pool.role {
        return false;
    }
    if spec.provider == ProviderName::Ssh {
        return machine.host().is_none_or(|host| pool.hosts.contains(host));
    }
    machine.image == pool.image
        && machine.size == pool.size
        && (spec.provider.is_real() || has_version(spec, pool, machine))
}

/// Whether the machine goes at once, and does not count towards the pool's replicas.
fn goes_without_successor(spec: &Spec, pool: &NodePool, machine: &Machine) -> bool {
    // A load balancer runs no pods, and nor does a real machine that never finished joining.
    let runs_no_pods =
        !pool.role.is_node() || (spec.provider.is_real() && machine.phase == Phase::Creating);
    machine.phase == Phase::Removing
        || machine.is_lost
        || (runs_no_pods && !is_current(spec, pool, machine))
}

fn names_where(machines: &[&Machine], condition: impl Fn(&Machine) -> bool) -> Vec<String> {
    let matching = machines.iter().filter(|machine| condition(machine));
    matching.map(|machine| machine.name.clone()).collect()
}

fn compare_pool(
    spec: &Spec,
    pool: &NodePool,
    machines: &[Machine],
    nodes: Option<&Nodes>,
) -> PoolChange {
    let nodes = if pool.role.is_node() { nodes } else { None };
    let node_of = |machine: &Machine| nodes?.get(&machine.name);
    let (removing, mut staying): (Vec<_>, Vec<_>) = machines
        .iter()
        .filter(|machine| belongs(machine, pool))
        .partition(|machine| goes_without_successor(spec, pool, machine));

    // The machines that should go first are sorted to the front, and among equals the newest.
    staying.reverse();
    staying.sort_by_cached_key(|machine| {
        let node = node_of(machine);
        let is_outdated = !is_current(spec, pool, machine);
        let has_successor = machines
            .iter()
            .any(|other| other.replaces.as_ref() == Some(&machine.name));
        let is_unprotected =
            machine.local_claims.is_empty() && !node.is_some_and(|node| node.is_held());
        let is_retiring = node.is_some_and(|node| node.roll().is_some());
        let is_unready = nodes.is_some() && node.is_none_or(|node| !node.is_ready());
        Reverse((
            is_outdated,
            has_successor,
            is_unprotected,
            is_retiring,
            is_unready,
        ))
    });
    let wanted = pool.replicas as usize;
    let (surplus, kept) = staying.split_at(staying.len().saturating_sub(wanted));

    let is_unfinished = |machine: &Machine| {
        machine.phase == Phase::Creating || (nodes.is_some() && node_of(machine).is_none())
    };
    let needs_renewal = |machine: &Machine| {
        is_current(spec, pool, machine)
            && (machine.renews_certificates || !has_version(spec, pool, machine))
    };
    let removed = removing.iter().chain(surplus);
    PoolChange {
        pool: pool.name.clone(),
        role: pool.role,
        add: wanted - kept.len(),
        finish: names_where(kept, is_unfinished),
        replace: names_where(kept, |machine| !is_current(spec, pool, machine)),
        remove: removed.map(|machine| machine.name.clone()).collect(),
        lost: names_where(&removing, |machine| machine.is_lost),
        renew: names_where(kept, needs_renewal),
    }
}

pub(super) fn next_step(spec: &Spec, machines: &[Machine], nodes: Option<&Nodes>) -> Option<Step> {
    let mut changes = compare(spec, machines, nodes);
    let unwanted: BTreeSet<_> = changes.iter().flat_map(|change| &change.remove).collect();
    let to_destroy: Vec<_> = machines
        .iter()
        .filter(|machine| unwanted.contains(&machine.name))
        .filter(|machine| needs_no_drain(machine, &changes, nodes))
        .map(|machine| machine.name.clone())
        .collect();
    if !to_destroy.is_empty() {
        return Some(Step::Destroy(to_destroy));
    }

    let lowest_tier = changes.iter().map(|change| tier(change.role)).min()?;
    changes.retain(|change| tier(change.role) == lowest_tier);
    if changes.iter().any(PoolChange::grows) {
        changes.retain(PoolChange::grows);
        return Some(Step::Grow(changes));
    }
    let change = changes.into_iter().next()?;
    if change.retiring().next().is_some() {
        Some(Step::Retire(change))
    } else {
        Some(Step::Renew(change))
    }
}

fn needs_no_drain(machine: &Machine, changes: &[PoolChange], nodes: Option<&Nodes>) -> bool {
    if machine.phase == Phase::Removing || machine.is_lost {
        return true;
    }
    // A member or a load balancer serves the API, with a Node or without, until its successor does.
    let serves_api = matches!(machine.role, Role::LoadBalancer | Role::ControlPlane)
        && machine.phase == Phase::Running;
    if serves_api
        && changes
            .iter()
            .any(|change| change.role == machine.role && change.grows())
    {
        return false;
    }
    nodes.is_none_or(|nodes| !nodes.contains_key(&machine.name))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each machine is `POOL-N:MINOR`, with marks: `+` half made, `-` drained, `?` no Node, `!` not
    /// ready, `x` lost, `d` with a local volume, `o` of another image, `>OLD` a successor.
    fn next(provider: ProviderName, pools: &str, machines: &str) -> String {
        let pool = |name: &str, replicas| NodePool {
            name: name.into(),
            ..NodePool::of(
                match name {
                    "cp" => Role::ControlPlane,
                    "lb" => Role::LoadBalancer,
                    _ => Role::LinuxWorker,
                },
                replicas,
            )
        };
        let pools = pools
            .split(' ')
            .filter_map(|word| word.split_once('='))
            .map(|(name, count)| pool(name, count.parse().unwrap()));
        let spec = Spec {
            provider,
            version: "1.34".parse().unwrap(),
            node_pools: pools.collect(),
            ..Spec::default()
        };
        let mut all = Vec::new();
        let mut nodes = Nodes::new();
        for (name, marks) in machines.split(' ').filter_map(|word| word.split_once(':')) {
            let (marks, old) = marks
                .split_once('>')
                .map_or((marks, None), |(marks, old)| (marks, Some(old.to_owned())));
            let version = format!("1.{}.1", &marks[..2]).parse().unwrap();
            let phase = [('+', Phase::Creating), ('-', Phase::Removing)]
                .into_iter()
                .find(|(mark, _)| marks.contains(*mark));
            let machine = Machine::new(&pool(name.split_once('-').unwrap().0, 0), version, &[]);
            all.push(Machine {
                name: name.into(),
                phase: phase.map_or(Phase::Running, |(_, phase)| phase),
                replaces: old,
                is_lost: marks.contains('x'),
                local_claims: Vec::from_iter(
                    marks
                        .contains('d')
                        .then(|| careen_model::Key::new("ns", "data")),
                ),
                image: if marks.contains('o') {
                    "other"
                } else {
                    "default"
                }
                .into(),
                ..machine
            });
            let ready = json!({
                "type": "Ready",
                "status": if marks.contains('!') { "False" } else { "True" },
            });
            let node =
                serde_json::from_value(json!({ "status": { "conditions": [ready] } })).unwrap();
            nodes.extend((!marks.contains('?')).then(|| (name.to_owned(), node)));
        }
        match next_step(&spec, &all, Some(&nodes)) {
            None => "nothing".into(),
            Some(Step::Destroy(names)) => format!("destroy {}", names.join(" ")),
            Some(Step::Renew(change)) => format!("renew {}", change.renew.join(" ")),
            Some(Step::Retire(change)) => {
                format!("remove {:?}, replace {:?}", change.remove, change.replace).replace('"', "")
            }
            Some(Step::Grow(changes)) => Vec::from_iter(
                changes
                    .iter()
                    .map(|it| format!("{}+{} {}", it.pool, it.add, it.finish.join(" "))),
            )
            .join("")
            .trim()
            .into(),
        }
    }

    #[test]
    fn the_next_step() {
        for (pools, machines, expected) in [
            ("a=2 cp=3", "", "cp+3"),
            ("a=2 b=1 cp=1", "cp-1:34", "a+2 b+1"),
            ("cp=1 a=1", "cp-1:34 a-1:34", "nothing"),
            ("cp=1 a=1", "cp-1:34 a-1:34?", "a+0 a-1"),
            // Scaling down takes what is outdated, then what is unwell, then the newest.
            (
                "cp=1 a=1",
                "cp-1:34 a-1:34! a-2:33 a-3:34 a-4:34",
                "remove [a-2, a-1, a-4], replace []",
            ),
            ("cp=1 a=1", "cp-1:34 a-1:34 a-2:34+?", "destroy a-2"),
            (
                "cp=1 a=2",
                "cp-1:34 a-1:34 a-2:34d! a-3:34d",
                "remove [a-1], replace []",
            ),
            // A pool that is renamed grows before the old one goes.
            ("cp=1 b=1", "cp-1:34 a-1:34", "b+1"),
            (
                "cp=1 b=1",
                "cp-1:34 a-1:34 b-1:34",
                "remove [a-1], replace []",
            ),
            // An upgrade, cut off at each of its steps.
            (
                "cp=1 a=3",
                "cp-1:33 a-1:33 a-2:33",
                "remove [], replace [cp-1]",
            ),
            (
                "cp=1 a=2",
                "cp-1:33 a-1:33 a-2:33 cp-2:34+?>cp-1",
                "cp+0 cp-2",
            ),
            ("cp=1", "cp-1:33? cp-2:34+?>cp-1", "cp+0 cp-2"),
            (
                "cp=1 a=2",
                "cp-1:33 a-1:33 a-2:33 cp-2:34>cp-1",
                "remove [cp-1], replace []",
            ),
            (
                "cp=1 a=2",
                "cp-1:33- a-1:33 a-2:33 cp-2:34>cp-1",
                "destroy cp-1",
            ),
            (
                "cp=1 a=2",
                "a-1:33 a-2:33 cp-2:34 a-3:34>a-1",
                "remove [a-1], replace [a-2]",
            ),
            // The change is taken back: it is the successor that goes.
            (
                "cp=1 a=1",
                "cp-1:34 a-1:34 a-2:33>a-1",
                "remove [a-2], replace []",
            ),
        ] {
            assert_eq!(
                next(ProviderName::Sim, pools, machines),
                expected,
                "{pools}; {machines}"
            );
        }
    }

    #[test]
    fn the_next_step_with_real_machines() {
        for (pools, machines, expected) in [
            ("a=1 cp=3 lb=2", "", "lb+2"),
            ("cp=1 lb=1", "lb-1:33? cp-1:34", "nothing"),
            ("cp=1 lb=1", "lb-1:34?o cp-1:34", "lb+1"),
            ("cp=1 lb=1", "lb-1:34?o lb-2:34? cp-1:34", "destroy lb-1"),
            ("cp=1 a=2", "cp-1:33 a-1:33 a-2:33", "renew cp-1"),
            ("cp=1 a=2", "cp-1:34 a-1:34 a-2:33", "renew a-2"),
            // What is replaced anyway is not upgraded first.
            ("cp=1 a=1", "cp-1:34 a-1:33o", "remove [], replace [a-1]"),
            // A dead member leaves before a new one joins, and the quorum is whole before an
            // upgrade.
            ("cp=3", "cp-1:33 cp-2:33x cp-3:33", "destroy cp-2"),
            ("cp=3", "cp-1:33 cp-3:33", "cp+1"),
            ("cp=1", "cp-1:34+?o", "destroy cp-1"),
        ] {
            assert_eq!(
                next(ProviderName::Local, pools, machines),
                expected,
                "{pools}; {machines}"
            );
        }
    }
}
