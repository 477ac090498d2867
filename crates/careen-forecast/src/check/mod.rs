//! `careen check`: what a drain of its node does to each app, and what its owner can do about it.
//!
//! Whether a pod is refused, may be surged, passes its PodDisruptionBudget (PDB) or finds room is
//! always the planner's answer. This module only asks every question instead of the first, and
//! adds the fix.

mod app_view;
mod availability;
mod changes;
mod owner;
mod pdbs;
mod pods;
mod report;

use std::{cmp::Reverse, collections::BTreeSet, sync::Arc};

use careen_model::{
    ACCEPT_ANNOTATION, App, ClusterState, HashMap, HashSet, Key, Pod, PodPolicy, Selector,
};
use careen_planner::{Disposition, disposition};
use jiff::Timestamp;

pub use self::report::{
    AppOwner, Change, ChangeAction, CheckReport, CheckedApp, Downtime, Effect, Finding,
    FindingKind, FindingStatus,
};
use self::{
    app_view::{AppView, Context},
    availability::Shortages,
};
use crate::{Applied, MetadataIndex, ObjectMetadata};

pub struct Check<'a> {
    pub cluster: &'a ClusterState,
    pub metadata: &'a MetadataIndex,
    pub policy: &'a PodPolicy,
    pub now: Timestamp,
    /// The input has no PDBs at all, as a dump of kubectl's never has.
    pub lacks_pdbs: bool,
    /// Only the apps in this namespace, with these labels, or of this owner.
    pub namespace: Option<&'a str>,
    pub selector: Option<&'a Selector>,
    pub owner: Option<&'a str>,
    /// The label or annotation that names an app's owner, in place of the usual ones.
    pub owner_key: Option<&'a str>,
    /// Only the apps that these manifests define or put under a PDB.
    pub applied: Option<&'a Applied>,
}

/// As [`ClusterState::app_name_of`], but a Job is an app too, because its work can be lost.
pub(crate) fn app_of(cluster: &ClusterState, pod: &Pod) -> App {
    cluster.app_name_of(pod).unwrap_or_else(|| {
        let controller = pod.original_controller();
        App {
            kind: controller.map_or("Pod", |it| &it.kind).to_owned(),
            key: Key::new(
                &pod.key.namespace,
                controller.map_or(&pod.key.name, |it| &it.name),
            ),
        }
    })
}

/// Marks the findings that the app's annotation or its pod's names, and returns those names.
fn accept<'a>(
    findings: &mut [Finding],
    metadata: Option<&'a ObjectMetadata>,
    of_pod: Option<&'a str>,
) -> Vec<&'a str> {
    let of_app = metadata.and_then(|it| it.annotations.get(ACCEPT_ANNOTATION));
    let lists = of_app.map(String::as_str).into_iter().chain(of_pod);
    let names: Vec<&str> = lists
        .flat_map(|list| list.split(','))
        .map(str::trim)
        .collect();
    for finding in findings
        .iter_mut()
        .filter(|it| it.status == FindingStatus::Open)
    {
        if names
            .iter()
            .any(|name| name.eq_ignore_ascii_case(&finding.kind.to_string()))
        {
            finding.status = FindingStatus::Accepted;
        }
    }
    names
}

impl Check<'_> {
    pub fn run(&self) -> CheckReport {
        let context = Context::new(self.cluster, self.policy, self.now);
        let mut views: Vec<_> = self
            .pods_by_app()
            .into_iter()
            .map(|(app, pods)| AppView::new(&context, self.metadata, app, pods))
            .collect();
        views.retain(|view| self.selects(view));
        let nodes = views
            .iter()
            .flat_map(|view| &view.pods)
            .filter_map(|pod| pod.node.as_ref());
        let shortages = Shortages::on(&context, HashSet::from_iter(nodes));

        let mut apps: Vec<_> = views
            .iter()
            .map(|view| self.judge(view, &shortages))
            .collect();
        let mut total = apps.len();
        for pdb in self.pdbs_without_pods(&context) {
            total += usize::from(
                pdb.findings
                    .iter()
                    .any(|it| it.status != FindingStatus::Note),
            );
            apps.push(pdb);
        }
        apps.retain(|app| !app.findings.is_empty());
        apps.sort_by_cached_key(|app| {
            (
                Reverse(app.worst()),
                Reverse(app.plain_drain),
                app.app.key.clone(),
                app.app.kind.clone(),
            )
        });
        CheckReport::new(total, apps)
    }

    /// The names that `owner` can take in this cluster or namespace.
    pub fn owners(&self) -> BTreeSet<String> {
        let context = Context::new(self.cluster, self.policy, self.now);
        self.pods_by_app()
            .into_iter()
            .map(|(app, pods)| AppView::new(&context, self.metadata, app, pods))
            .map(|view| self.owner_of(&view).name)
            .collect()
    }

    /// The pods that a drain of their node would move, or refuse to.
    fn pods_by_app(&self) -> HashMap<App, Vec<&Arc<Pod>>> {
        let cluster = self.cluster;
        let mut apps: HashMap<App, Vec<_>> = HashMap::default();
        for pod in cluster.pods() {
            let is_wanted = self.namespace.is_none_or(|name| pod.key.namespace == name);
            let has_a_machine =
                pod.node.is_some() && !cluster.node_of(pod).is_some_and(|it| it.is_virtual());
            if is_wanted
                && has_a_machine
                && !pod.is_finished()
                && !matches!(
                    disposition(cluster, self.policy, pod, self.now),
                    Disposition::Stays(_)
                )
            {
                apps.entry(app_of(cluster, pod)).or_default().push(pod);
            }
        }
        apps
    }

    fn selects(&self, view: &AppView) -> bool {
        let has_labels = |selector: &Selector| {
            view.metadata.is_some_and(|it| selector.matches(&it.labels))
                || selector.matches(&view.pod().labels)
        };
        let is_touched = |applied: &Applied| {
            applied.apps.contains(&view.app)
                || view.pdbs.iter().any(|pdb| applied.pdbs.contains(&pdb.key))
        };
        self.selector.is_none_or(has_labels)
            && self.applied.is_none_or(is_touched)
            && self
                .owner
                .is_none_or(|name| self.owner_of(view).name == name)
    }

    fn owner_of(&self, view: &AppView) -> AppOwner {
        owner::find(self.metadata, &view.app, Some(view.pod()), self.owner_key)
    }

    fn judge(&self, view: &AppView, shortages: &Shortages) -> CheckedApp {
        let mut findings = pdbs::findings(view);
        findings.extend(pods::findings(view));
        findings.extend(availability::findings(view, shortages));

        if let Some(misfits) = self
            .applied
            .and_then(|applied| applied.unplaced.get(&view.app))
        {
            findings.retain(|finding| finding.kind != FindingKind::NoRoom);
            findings.push(availability::unplaced(view, misfits));
        }
        let accepted = accept(
            &mut findings,
            view.metadata,
            view.pod().accepted_findings.as_deref(),
        );
        let changes = changes::combined(view, &findings, &accepted);
        let caveat = changes::caveat(view, &changes, self.lacks_pdbs);
        CheckedApp {
            caveat,
            ..CheckedApp::new(view.app.clone(), self.owner_of(view), findings, changes)
        }
    }

    /// A manifest's PDB may be for pods that are in no manifest, such as an operator's.
    fn pdbs_without_pods(&self, context: &Context) -> Vec<CheckedApp> {
        let Some(applied) = self.applied else {
            return Vec::new();
        };
        let keys = applied.pdbs.iter();
        let mut apps = Vec::new();
        for pdb in keys.filter_map(|key| self.cluster.pdb(key)) {
            let has_pods = context.selects_any(&pdb.key.namespace, &pdb.selector, |_| true)
                || applied.unmoved_pods.iter().any(|pod| pdb.covers(pod));
            let app = App {
                kind: changes::PDB.to_owned(),
                key: pdb.key.clone(),
            };
            let owner = owner::find(self.metadata, &app, None, self.owner_key);
            let is_wanted = self.namespace.is_none_or(|name| pdb.key.namespace == name)
                && self.owner.is_none_or(|name| owner.name == name)
                && self.selector.is_none();
            if is_wanted && !has_pods {
                let mut findings = pdbs::findings_without_pods(self.cluster, pdb);
                accept(&mut findings, self.metadata.of_app(&app), None);
                let changes = findings.iter().flat_map(|it| it.changes.clone()).collect();
                apps.push(CheckedApp::new(app, owner, findings, changes));
            }
        }
        apps
    }
}
