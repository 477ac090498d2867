//! What is to become of one pod: kubectl's filters, the holds that others set, and the conditions for surge.

use std::{fmt, sync::Arc};

use jiff::Timestamp;
use serde::Serialize;

use crate::{
    Cause, Fleet, Key, Pod, PodPolicy, Stored, Workload,
    completion::reason_to_await,
    fleet::{HASH_LABEL, in_namespace},
    spread::HardSpread,
    units::{Share, after},
};

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Fate {
    Stays(Stay),
    /// No pod on its node is touched.
    Refused(Cause),
    /// It is waited for, while the others go.
    Awaited(Cause),
    Leaves,
}

/// Why a pod stays on its node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Stay {
    DaemonSet,
    Static,
    SkipLabel,
    NotSelected,
    LongDeleted,
    /// It holds nothing on the node, and its controller may have yet to read its result.
    Finished,
}

pub(crate) fn fate(fleet: &Fleet, policy: &PodPolicy, pod: &Pod, now: Timestamp) -> Fate {
    fate_with(fleet, policy, pod, now, false)
}

/// `has_waited` says that the node's `--finish-wait` is over.
pub(crate) fn fate_with(
    fleet: &Fleet,
    policy: &PodPolicy,
    pod: &Pod,
    now: Timestamp,
    has_waited: bool,
) -> Fate {
    let key = || pod.key.clone();
    let daemon_set = pod.daemon_set().filter(|_| !pod.is_finished());
    let is_orphan = daemon_set
        .as_ref()
        .is_some_and(|owner| fleet.missing_daemon_sets.contains(owner));
    let kept: Vec<_> = pod
        .empty_dirs
        .iter()
        .filter(|name| !policy.emptydir_ok.contains(*name))
        .cloned()
        .collect();
    let gets_time_to_finish = pod.is_working() && policy.finish_wait.is_some() && !has_waited;
    let awaited = || {
        reason_to_await(fleet, policy, pod, now)
            .or(gets_time_to_finish.then(|| Cause::Finishing { pod: key() }))
    };

    if !policy.pod_selector.matches(&pod.labels) {
        Fate::Stays(Stay::NotSelected)
    } else if not_awaited_from(policy, pod).is_some_and(|time| time <= now) {
        Fate::Stays(Stay::LongDeleted)
    } else if daemon_set.is_some() && !is_orphan {
        if policy.ignore_daemon_sets {
            Fate::Stays(Stay::DaemonSet)
        } else {
            Fate::Refused(Cause::DaemonSetPod { pod: key() })
        }
    } else if pod.mirror {
        Fate::Stays(Stay::Static)
    } else if pod.drain_label() == Some("skip") {
        Fate::Stays(Stay::SkipLabel)
    } else if is_over(pod)
        && (!policy.delete_finished_pods || pod.deletion.is_some() || awaited().is_some())
    {
        Fate::Stays(Stay::Finished)
    } else if !pod.is_live() {
        Fate::Leaves
    } else if let Some(cause) = awaited() {
        Fate::Awaited(cause)
    } else if let Stored::Unreadable(detail) = &pod.surge {
        Fate::Refused(Cause::UnreadableRecord {
            object: format!("pod {}", pod.key),
            detail: detail.clone(),
        })
    } else if !kept.is_empty() && !policy.delete_emptydir_data {
        Fate::Refused(Cause::EmptyDir {
            pod: key(),
            volumes: kept,
        })
    } else if (pod.home().is_none() || is_orphan) && !policy.force {
        Fate::Refused(Cause::Unmanaged { pod: key() })
    } else if let Some(mark) = policy.heeded_hold(pod, now) {
        Fate::Refused(Cause::Held { pod: key(), mark })
    } else {
        Fate::Leaves
    }
}

/// Whether the pod has finished, and nothing needs it to be gone. An evicted pod of an app also ends as finished,
/// but its replacement may be made only once it is gone.
fn is_over(pod: &Pod) -> bool {
    pod.is_finished()
        && pod
            .deletion
            .is_none_or(|deletion| deletion.stopped && pod.runs_to_completion)
}

fn not_awaited_from(policy: &PodPolicy, pod: &Pod) -> Option<Timestamp> {
    Some(after(pod.deletion?.due, policy.skip_wait_after?))
}

/// The times at which this pod's fate changes by itself.
pub(crate) fn turning_points(
    policy: &PodPolicy,
    pod: &Pod,
) -> impl Iterator<Item = Timestamp> + use<> {
    not_awaited_from(policy, pod)
        .into_iter()
        .chain(pod.hold.and_then(|hold| hold.until))
}

/// Why a pod is evicted the plain way.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "camelCase")]
#[non_exhaustive]
pub enum NoSurge {
    TurnedOff,
    NotServing,
    NotADeployment,
    OptedOut,
    Recreate,
    NoMaxSurge,
    ExclusiveVolume,
    SelectsOnHash {
        object: String,
    },
    Budget {
        budget: Key,
    },
    RollingOut,
    /// The scheduler would count the old pod when it spreads the new one.
    Spread,
    /// It was tried, and the replacement found no room or never became ready.
    GivenUp,
}

impl fmt::Display for NoSurge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TurnedOff => f.write_str("surge is off"),
            Self::NotServing => f.write_str("it is not ready"),
            Self::NotADeployment => f.write_str("only Deployments can be surged"),
            Self::OptedOut => f.write_str("it says careen.dev/surge=false"),
            Self::Recreate => f.write_str("its strategy is Recreate"),
            Self::NoMaxSurge => f.write_str("its maxSurge is 0"),
            Self::ExclusiveVolume => f.write_str("its volume can be on one node only"),
            Self::SelectsOnHash { object } => write!(f, "{object} selects on pod-template-hash"),
            Self::Budget { budget } => write!(
                f,
                "budget {} would not let it go even with a replacement",
                budget.name
            ),
            Self::RollingOut => f.write_str("it is in mid-rollout"),
            Self::Spread => f.write_str("a second pod could break its topology spread"),
            Self::GivenUp => f.write_str("a replacement cannot run beside it"),
        }
    }
}

/// The pod's Deployment, if its own rollout would also run a second pod beside this one.
pub(crate) fn may_surge<'a>(
    fleet: &'a Fleet,
    policy: &PodPolicy,
    pod: &Pod,
) -> Result<&'a Arc<Workload>, NoSurge> {
    let require = |holds: bool, otherwise: NoSurge| if holds { Ok(()) } else { Err(otherwise) };
    require(pod.is_serving(), NoSurge::NotServing)?;
    let app = fleet
        .app_of(pod)
        .filter(|app| app.is_deployment && !app.deleting);
    let app = app
        .filter(|_| pod.owners.len() == 1 && pod.labels.contains_key(HASH_LABEL))
        .ok_or(NoSurge::NotADeployment)?;
    let choice = pod.surge_choice.or(app.surge_choice);
    require(
        pod.surge_choice != Some(false) && app.surge_choice != Some(false),
        NoSurge::OptedOut,
    )?;
    require(
        app.max_surge
            .as_ref()
            .ok_or(NoSurge::Recreate)?
            .of(app.replicas)
            > 0,
        NoSurge::NoMaxSurge,
    )?;
    require(policy.surge, NoSurge::TurnedOff)?;

    let is_shareable = |name| {
        fleet
            .claims
            .get(&Key::new(&pod.key.namespace, name))
            .is_some_and(|claim| claim.shareable)
    };
    require(
        !pod.inline_disk && pod.shared_claims.iter().all(is_shareable),
        NoSurge::ExclusiveVolume,
    )?;
    let by_flag = policy
        .pod_selector
        .depends_on(HASH_LABEL, &pod.labels)
        .then(|| "--pod-selector".to_owned());
    if let Some(object) = by_flag.or_else(|| selects_on_hash(fleet, pod)) {
        return Err(NoSurge::SelectsOnHash { object });
    }
    let budgets = if policy.disable_eviction {
        Vec::new()
    } else {
        fleet.budgets_of(pod)
    };
    for budget in &budgets {
        let is_beyond_reach = budget.observed
            && matches!(budget.min_available, Some(Share::Count(needed)) if needed > budget.expected);
        let forbids =
            budgets.len() > 1 || is_beyond_reach || (budget.says_never() && choice != Some(true));
        require(
            !forbids,
            NoSurge::Budget {
                budget: budget.key.clone(),
            },
        )?;
    }
    require(!is_rolling_out(fleet, app, pod), NoSurge::RollingOut)?;
    let mut spreads = HardSpread::counting_when_detached(fleet, pod);
    require(
        !spreads.any(|spread| spread.is_unsettled(app) || spread.could_be_broken_by_surge()),
        NoSurge::Spread,
    )?;
    Ok(app)
}

/// Whether the Deployment wants pods from any ReplicaSet but this pod's, or none from it.
pub(crate) fn is_rolling_out(fleet: &Fleet, app: &Workload, pod: &Pod) -> bool {
    let home = pod.home().map(|home| &home.uid);
    fleet
        .replica_sets_of(app)
        .any(|set| (Some(&set.uid) == home) != (set.replicas > 0))
}

/// An object that would treat the pod differently without its hash label.
fn selects_on_hash(fleet: &Fleet, pod: &Pod) -> Option<String> {
    let depends = |selector: &Option<crate::Selector>| {
        selector
            .iter()
            .any(|s| s.depends_on(HASH_LABEL, &pod.labels))
    };
    let namespace = &pod.key.namespace;
    let service =
        in_namespace(&fleet.services, namespace).find(|service| depends(&service.selector));
    let budget = in_namespace(&fleet.budgets, namespace).find(|budget| depends(&budget.selector));
    let policy = fleet
        .network_policies
        .values()
        .find(|policy| policy.depends_on_hash(pod));
    (service.map(|service| format!("Service {}", service.key)))
        .or(budget.map(|budget| format!("budget {}", budget.key)))
        .or(policy.map(|policy| format!("NetworkPolicy {}", policy.key)))
}
