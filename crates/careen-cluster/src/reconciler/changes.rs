//! Compares a spec with what exists, and says what comes next. No I/O.

use std::cmp::Reverse;

use serde::Serialize;

use super::ContentChanges;
use crate::{
    NodePool, ProviderName, Role, Spec, Strategy,
    nodes::Nodes,
    record::{Machine, Phase},
    spec::Version,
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

/// The control plane is one pool whatever its name, so that it is never without members. So are the load balancers.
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

/// Each needs the one before it: members join through the load balancer, and no kubelet may be newer than an API server.
fn tier(role: Role) -> u8 {
    match role {
        Role::LoadBalancer => 0,
        Role::ControlPlane => 1,
        Role::LinuxWorker | Role::WindowsWorker => 2,
    }
}

/// By tier, and last the pools that the spec no longer has. `nodes` is `None` where nobody has looked.
pub(crate) fn compare(spec: &Spec, machines: &[Machine], nodes: Option<&Nodes>) -> Vec<PoolChange> {
    let mut pools: Vec<_> = spec
        .node_pools
        .iter()
        .filter(|pool| pool.role.is_node() || spec.provider.is_real())
        .cloned()
        .collect();
    pools.sort_by_key(|pool| tier(pool.role));
    for machine in machines {
        if !pools.iter().any(|pool| belongs(machine, pool)) {
            pools.push(NodePool {
                name: machine.pool.clone(),
                ..NodePool::of(machine.role, 0)
            });
        }
    }
    let changes = pools
        .iter()
        .map(|pool| compare_pool(spec, pool, machines, nodes));
    changes
        .filter(|change| change.grows() || change.draining().next().is_some())
        .collect()
}

fn compare_pool(
    spec: &Spec,
    pool: &NodePool,
    machines: &[Machine],
    nodes: Option<&Nodes>,
) -> PoolChange {
    let nodes = nodes.filter(|_| pool.role.is_node());
    let has_version =
        |machine: &Machine| spec.version.is_met_by(machine.version) || !pool.role.is_node();
    let is_current = |machine: &Machine| {
        (&machine.pool, machine.role) == (&pool.name, pool.role)
            && match spec.provider {
                ProviderName::Ssh => machine.host().is_none_or(|host| pool.hosts.contains(host)),
                provider => {
                    (&machine.image, &machine.size) == (&pool.image, &pool.size)
                        && (provider.is_real() || has_version(machine))
                }
            }
    };
    let node = |machine: &Machine| nodes?.get(&machine.name);
    let has_successor = |machine: &Machine| {
        machines
            .iter()
            .any(|other| other.replaces.as_ref() == Some(&machine.name))
    };
    // A load balancer has nothing to hand over, and nor has a real machine that never got as far as running.
    let needs_no_successor = |machine: &Machine| {
        !pool.role.is_node() || (spec.provider.is_real() && machine.phase == Phase::Creating)
    };
    let is_doomed = |machine: &&Machine| {
        machine.phase == Phase::Removing
            || machine.is_lost
            || (needs_no_successor(machine) && !is_current(machine))
    };
    let (removing, mut staying): (Vec<_>, Vec<_>) = machines
        .iter()
        .filter(|machine| belongs(machine, pool))
        .partition(is_doomed);
    // Those that should go first come first, and among equals the newest.
    staying.reverse();
    staying.sort_by_cached_key(|machine| {
        let is_unwell = nodes.is_some() && node(machine).is_none_or(|node| !node.is_ready());
        let is_retiring = node(machine).is_some_and(|node| node.roll().is_some());
        let is_unprotected =
            machine.local_claims.is_empty() && !node(machine).is_some_and(|node| node.is_held());
        Reverse((
            !is_current(machine),
            has_successor(machine),
            is_unprotected,
            is_retiring,
            is_unwell,
        ))
    });
    let wanted = pool.replicas as usize;
    let (surplus, kept) = staying.split_at(staying.len().saturating_sub(wanted));
    let is_unfinished = |machine: &&&Machine| {
        machine.phase == Phase::Creating || (nodes.is_some() && node(machine).is_none())
    };
    let name = |machine: &&Machine| machine.name.clone();
    PoolChange {
        pool: pool.name.clone(),
        role: pool.role,
        add: wanted - kept.len(),
        finish: kept.iter().filter(is_unfinished).map(name).collect(),
        replace: kept
            .iter()
            .filter(|machine| !is_current(machine))
            .map(name)
            .collect(),
        remove: removing.iter().chain(surplus).map(name).collect(),
        lost: removing
            .iter()
            .filter(|machine| machine.is_lost)
            .map(name)
            .collect(),
        renew: kept
            .iter()
            .filter(|it| is_current(it) && (it.renews_certificates || !has_version(it)))
            .map(name)
            .collect(),
    }
}

pub(super) fn next_step(spec: &Spec, machines: &[Machine], nodes: Option<&Nodes>) -> Option<Step> {
    let changes = compare(spec, machines, nodes);
    let unwanted: std::collections::BTreeSet<_> =
        changes.iter().flat_map(|change| &change.remove).collect();
    let grows = |role| {
        changes
            .iter()
            .any(|change| change.role == role && change.grows())
    };
    let has_no_pods = |machine: &&Machine| match machine.role {
        _ if machine.phase == Phase::Removing || machine.is_lost => true,
        // What runs there serves, with a Node or without, until its successor does.
        Role::LoadBalancer | Role::ControlPlane
            if machine.phase == Phase::Running && grows(machine.role) =>
        {
            false
        }
        _ => nodes.is_none_or(|nodes| !nodes.contains_key(&machine.name)),
    };
    let doomed: Vec<_> = machines
        .iter()
        .filter(|machine| unwanted.contains(&machine.name))
        .filter(has_no_pods)
        .collect();
    if !doomed.is_empty() {
        return Some(Step::Destroy(
            doomed
                .into_iter()
                .map(|machine| machine.name.clone())
                .collect(),
        ));
    }
    let first = changes.iter().map(|change| tier(change.role)).min();
    let mut changes: Vec<_> = changes
        .into_iter()
        .filter(|change| Some(tier(change.role)) == first)
        .collect();
    if changes.iter().any(PoolChange::grows) {
        changes.retain(PoolChange::grows);
        return Some(Step::Grow(changes));
    }
    changes.into_iter().next().map(|change| {
        if change.retiring().next().is_some() {
            Step::Retire(change)
        } else {
            Step::Renew(change)
        }
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each machine is `POOL-N:MINOR`, with marks: `+` half made, `-` drained, `?` no Node, `!` not ready, `x` lost,
    /// `d` with a local volume, `o` of another image, `>OLD` a successor.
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
        let (mut all, mut nodes) = (Vec::new(), Nodes::new());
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
            let ready = json!({ "type": "Ready", "status": if marks.contains('!') { "False" } else { "True" } });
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
            // A dead member leaves before a new one joins, and the quorum is whole before an upgrade.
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
