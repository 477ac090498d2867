//! Findings about an app's pods themselves: their data, their work and their marks.

use std::{collections::BTreeSet, time::Duration};

use careen_model::{Pod, SAFE_VOLUMES_ANNOTATION, after};
use careen_planner::{Cause, objections_to, some_of};
use serde_json::{Value, json};

use super::{
    app_view::AppView,
    report::{
        Effect::{Blocks, LosesData, LosesWork, NoGap, Waits},
        Finding, FindingKind,
    },
};

/// A pod that is still there so long after its grace period is taken to be stuck.
const STUCK_AFTER: Duration = Duration::from_secs(5 * 60);

pub(super) fn findings(view: &AppView) -> Vec<Finding> {
    let context = view.context;
    let mut findings: Vec<Finding> = Vec::new();
    for pod in &view.pods {
        let causes = objections_to(context.cluster, context.policy, pod, context.now);
        let of_causes = causes
            .iter()
            .filter_map(|cause| of_objection(view, pod, cause));
        let is_awaited = causes
            .iter()
            .any(|it| !matches!(it, Cause::EmptyDir { .. } | Cause::Finishing { .. }));
        // Virtual machines and storage engines do not restart either, but their operators move them.
        let work =
            (pod.is_live() && pod.is_working() && !is_awaited && pod.pdb_operator().is_none())
                .then(cut_short);
        for finding in of_causes
            .chain(work)
            .chain(stuck(view, pod))
            .chain(local_volume(view, pod))
        {
            if !findings.iter().any(|known| known.kind == finding.kind) {
                findings.push(finding);
            }
        }
    }
    findings.extend(comes_back(view));
    findings
}

fn of_objection(view: &AppView, pod: &Pod, cause: &Cause) -> Option<Finding> {
    let finding = match cause {
        Cause::EmptyDir { volumes, .. } => empty_dir(view, pod, volumes),
        Cause::Unmanaged { .. } => Finding::new(
            FindingKind::Unmanaged,
            Blocks,
            LosesWork,
            "It has no controller, so nothing would replace it.",
        )
        .fixed_by(
            "Run it under a Deployment or a Job, or delete it before the drain.",
            [],
        ),
        Cause::Held { mark, .. } if pod.is_working() => awaited(mark),
        Cause::WaitCompleted { .. } if pod.runs_to_completion => {
            awaited("cluster.x-k8s.io/drain=wait-completed")
        }
        Cause::Held { mark, .. } => {
            let marks = [
                Some(*mark),
                pod.hold.as_ref().and_then(|hold| hold.other_mark),
            ];
            let marks = Vec::from_iter(marks.into_iter().flatten());
            let message = format!(
                "Its pods are marked {}, which careen's rolls and autoscalers heed.",
                marks.join(" and ")
            );
            let keys = marks.iter().filter_map(|mark| mark.split('=').next());
            Finding::new(FindingKind::Held, Blocks, NoGap, message).fixed_by(
                "Remove the mark, or accept that its node waits for you.",
                keys.map(|key| view.annotate_pods(key, Value::Null)),
            )
        }
        Cause::WaitCompleted { .. } => Finding::new(
            FindingKind::Held,
            Blocks,
            NoGap,
            "Its pods ask to run to completion, but never complete.",
        )
        .fixed_by("Remove their label cluster.x-k8s.io/drain.", []),
        Cause::JobWouldFail { .. } => job_would_fail(view),
        Cause::UnreadableRecord { .. } => Finding::new(
            FindingKind::Stuck,
            Blocks,
            NoGap,
            format!("careen {cause}."),
        )
        .fixed_by(format!("To go on, {}.", cause.remedy()), []),
        _ => return None,
    };
    Some(finding)
}

fn empty_dir(view: &AppView, pod: &Pod, volumes: &[String]) -> Finding {
    let message = format!(
        "A pod that moves loses the data in its emptyDir {} {}.",
        if volumes.len() == 1 {
            "volume"
        } else {
            "volumes"
        },
        some_of(volumes.iter().map(|name| format!("\"{name}\"")))
    );
    let safe = BTreeSet::from_iter(
        volumes
            .iter()
            .chain(&pod.volumes.safe_empty_dirs)
            .map(String::as_str),
    );
    let annotation = view.annotate_pods(
        SAFE_VOLUMES_ANNOTATION,
        Vec::from_iter(safe).join(",").into(),
    );
    Finding::new(FindingKind::EmptyDir, Blocks, LosesData, message).fixed_by(
        "If that data may go, say so. Otherwise move it to a PersistentVolumeClaim.",
        [annotation],
    )
}

fn job_would_fail(view: &AppView) -> Finding {
    let rule = json!({ "action": "Ignore", "onPodConditions": [{ "type": "DisruptionTarget" }] });
    let spec = json!({
        "podFailurePolicy": { "rules": [rule] },
        // Kubernetes takes a pod failure policy only with this.
        "template": { "spec": { "restartPolicy": "Never" } },
    });
    Finding::new(
        FindingKind::JobWouldFail,
        Waits,
        LosesWork,
        "An eviction would fail the Job for good.",
    )
    .fixed_by(
        "If its work can start over, make this the first rule of its pod failure policy.",
        [view.patch_spec(spec)],
    )
}

fn awaited(mark: &str) -> Finding {
    let message =
        format!("It is marked {mark}, so careen waits until it has finished. kubectl does not.");
    Finding::new(FindingKind::Work, Waits, LosesWork, message).into_note()
}

fn cut_short() -> Finding {
    let message =
        "Its running pod is cut short and starts over, unless --finish-wait gives it time.";
    Finding::new(FindingKind::Work, LosesWork, LosesWork, message).into_note()
}

fn stuck(view: &AppView, pod: &Pod) -> Option<Finding> {
    let deletion = pod
        .deletion
        .filter(|it| after(it.due, STUCK_AFTER) <= view.context.now)?;
    let key = pod.key.clone();
    let (cause, fix) = if deletion.stopped && !pod.finalizers.is_empty() {
        let finalizers = pod.finalizers.clone();
        (
            Cause::Finalizer {
                pod: key,
                finalizers,
            },
            "Find out why the finalizer's controller does not remove it.",
        )
    } else {
        (
            Cause::Overdue { pod: key },
            "See whether its node is up, and the kubelet's log there.",
        )
    };
    Some(Finding::new(FindingKind::Stuck, Blocks, Blocks, format!("{cause}.")).fixed_by(fix, []))
}

/// A cloud's upgrade replaces the machine. Elsewhere it is usually patched, and keeps its disks.
fn local_volume(view: &AppView, pod: &Pod) -> Option<Finding> {
    let cluster = view.context.cluster;
    pod.claims().next()?;
    let node = cluster.node_of(pod)?;
    let local = cluster.local_claims(node);
    let claim = pod.claims().find(|claim| local.contains(claim))?;
    let message = format!(
        "Claim {} is on the disk of {}, and is lost if that machine is replaced. careen refuses to replace it.",
        claim.name, node.name
    );
    if !node.is_in_a_scalable_pool() {
        return Some(Finding::new(FindingKind::LocalVolume, NoGap, NoGap, message).into_note());
    }
    let finding = Finding::new(FindingKind::LocalVolume, NoGap, LosesData, message).fixed_by(
        "Move it to a network volume, unless the app can rebuild that data.",
        [],
    );
    Some(finding)
}

fn comes_back(view: &AppView) -> Option<Finding> {
    view.workload().filter(|workload| workload.names_node)?;
    let message = "Its template names a node, so its pods come straight back to the cordoned node.";
    let finding = Finding::new(FindingKind::ComesBack, Blocks, NoGap, message);
    if view.pod().volumes.has_host_path {
        return Some(finding.fixed_by("It has a hostPath volume there, so move that data first, or roll that node with --in-place.", []));
    }
    let change = view.patch_spec(json!({ "template": { "spec": { "nodeName": null } } }));
    Some(finding.fixed_by("Leave the choice to the scheduler.", [change]))
}
