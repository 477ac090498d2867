//! Follows a run in the model, and writes down what a user would want to have known.

use std::{collections::BTreeMap, time::Duration};

use careen_model::{
    App, ClusterState, HashMap, Key, Misfits, Pod, PodPolicy, RollSpec, Uid, between,
};
use careen_planner::{
    Cause, Disposition, NoSurge, NodeReport, NodeResult, Note, Operation, Report, Stage,
    disposition, may_surge,
};
use jiff::Timestamp;

use crate::{
    Downtime, Forecast, NoRoom, NodeForecast, PodDisposition, PodForecast, Work, WorkDisposition,
    model::{Event, Model},
};

/// A replacement that waits less than this, perhaps for the old pod to stop, has not lacked room.
const BRIEF_WAIT: Duration = Duration::from_millis(1500);

pub(crate) struct Chronicle<'a> {
    /// The cluster as it is today.
    cluster: &'a ClusterState,
    policy: &'a PodPolicy,
    topology_key: Option<String>,
    began: Timestamp,
    times: HashMap<String, NodeTimes>,
    /// Why each evicted pod was not surged. `None` if it was.
    evictions: HashMap<Uid, Option<Box<NoSurge>>>,
    apps: HashMap<App, Availability>,
    /// The pod in today's cluster that each replacement descends from.
    ancestors: HashMap<Uid, &'a Key>,
    /// The replacements that no node takes now, and since when.
    pending: BTreeMap<Uid, (Timestamp, Misfits)>,
    no_room: BTreeMap<Key, Misfits>,
}

/// They count from the start of the run.
#[derive(Clone, Copy, Default)]
struct NodeTimes {
    start: Option<Duration>,
    drained: Option<Duration>,
    end: Option<Duration>,
}

#[derive(Default)]
struct Availability {
    serving: u32,
    down_since: Option<Timestamp>,
    downtime: Duration,
    /// Why the app was first down.
    reason: Option<NoSurge>,
}

impl<'a> Chronicle<'a> {
    pub(crate) fn new(
        cluster: &'a ClusterState,
        policy: &'a PodPolicy,
        operation: &Operation,
        began: Timestamp,
    ) -> Self {
        let serving = cluster.serving_apps().into_iter();
        let apps = serving.map(|(app, serving)| {
            (
                app,
                Availability {
                    serving,
                    ..Availability::default()
                },
            )
        });
        let topology_key = match operation {
            Operation::Roll(spec) => spec.topology_key.clone(),
            _ => Some(RollSpec::ZONE_LABEL.into()),
        };
        Self {
            cluster,
            policy,
            topology_key,
            began,
            times: HashMap::default(),
            evictions: HashMap::default(),
            apps: apps.collect(),
            ancestors: HashMap::default(),
            pending: BTreeMap::new(),
            no_room: BTreeMap::new(),
        }
    }

    pub(crate) fn note(&mut self, note: &Note, model: &Model) {
        let elapsed = between(self.began, model.now);
        match note {
            Note::Entered {
                node,
                stage: Stage::Admitted | Stage::Draining,
            } => {
                self.times_of(node).start.get_or_insert(elapsed);
            }
            // The node is still in service.
            Note::Entered {
                stage: Stage::Provisioning,
                ..
            } => {}
            Note::Entered { node, .. } => {
                self.times_of(node).drained.get_or_insert(elapsed);
            }
            Note::Ended(report) => {
                self.times_of(&report.name).end.get_or_insert(elapsed);
            }
            Note::Evicting { pod, plain, .. } => {
                if let Some(pod) = model.cluster.pod(pod) {
                    let reason = plain.clone().map(Box::new);
                    self.evictions.insert(pod.uid.clone(), reason);
                }
            }
            _ => {}
        }
    }

    fn times_of(&mut self, node: &str) -> &mut NodeTimes {
        self.times.entry(node.to_owned()).or_default()
    }

    /// Takes the model's events.
    pub(crate) fn observe(&mut self, model: &mut Model) {
        let now = model.now;
        for event in model.events.drain(..) {
            match event {
                Event::Serving(pod, is_serving) => self.note_serving(&pod, is_serving, now),
                Event::Created {
                    replacement,
                    original,
                } => {
                    let today = || self.cluster.current(&original).map(|pod| &pod.key);
                    if let Some(key) = self.ancestors.get(&original.uid).copied().or_else(today) {
                        self.ancestors.insert(replacement, key);
                    }
                }
                Event::Unschedulable(uid, misfits) => {
                    self.pending.entry(uid).or_insert((now, misfits));
                }
                Event::NoLongerPending(uid) => self.end_wait(&uid, now),
            }
        }
    }

    fn note_serving(&mut self, pod: &Pod, is_serving: bool, now: Timestamp) {
        // A pod that has completed is no outage.
        if pod.has_succeeded() {
            return;
        }
        let Some(name) = self.cluster.app_name_of(pod) else {
            return;
        };
        let app = self.apps.entry(name).or_default();
        app.serving = app
            .serving
            .saturating_add_signed(if is_serving { 1 } else { -1 });
        if app.serving == 0 {
            let eviction = self.evictions.get(&pod.uid).cloned().flatten();
            let stays = matches!(
                disposition(self.cluster, self.policy, pod, now),
                Disposition::Stays(_)
            );
            let otherwise = if stays {
                NoSurge::InPlace
            } else {
                NoSurge::GivenUp
            };
            app.reason
                .get_or_insert(eviction.map_or(otherwise, |why| *why));
            app.down_since = Some(now);
        } else if let Some(since) = app.down_since.take() {
            app.downtime += between(since, now);
        }
    }

    fn end_wait(&mut self, uid: &Uid, now: Timestamp) {
        if let Some((since, misfits)) = self.pending.remove(uid)
            && between(since, now) > BRIEF_WAIT
            && let Some(&ancestor) = self.ancestors.get(uid)
        {
            self.no_room.entry(ancestor.clone()).or_insert(misfits);
        }
    }

    pub(crate) fn conclude(mut self, report: Report, ended: Timestamp) -> Forecast {
        for uid in Vec::from_iter(self.pending.keys().cloned()) {
            self.end_wait(&uid, Timestamp::MAX);
        }
        for blocker in report.nodes.iter().flat_map(|node| &node.blockers) {
            if let Cause::NoRoom {
                pod,
                forecast: Some(forecast),
                ..
            } = &blocker.cause
                && !forecast.nodes.is_empty()
            {
                self.no_room
                    .entry(pod.clone())
                    .or_insert_with(|| forecast.nodes.clone());
            }
        }
        let mut nodes: Vec<_> = report
            .nodes
            .into_iter()
            .map(|node| self.forecast_of_node(node))
            .collect();
        nodes.sort_by_key(|node| node.start.unwrap_or(Duration::MAX));
        let started = nodes.iter().filter(|node| node.start.is_some());
        let pods = started.flat_map(|node| self.cluster.pods_on(&node.name));
        let work = pods.filter_map(|pod| self.work_of(pod)).collect();

        let mut downtime = Vec::new();
        for (App { kind, key }, found) in BTreeMap::from_iter(self.apps) {
            if let Some(reason) = found.reason {
                let duration = found.down_since.is_none().then_some(found.downtime);
                downtime.push(Downtime {
                    kind,
                    app: key,
                    duration,
                    reason,
                });
            }
        }
        Forecast {
            outcome: report.outcome,
            duration: between(self.began, ended),
            nodes,
            downtime,
            work,
            pending_post_drains: report.pending_post_drains,
            no_room: self
                .no_room
                .into_iter()
                .map(|(pod, nodes)| NoRoom { pod, nodes })
                .collect(),
        }
    }

    fn forecast_of_node(
        &self,
        NodeReport {
            name,
            result,
            blockers,
        }: NodeReport,
    ) -> NodeForecast {
        let NodeTimes {
            start,
            mut drained,
            end,
        } = self.times.get(&name).copied().unwrap_or_default();
        // A drain has no stage after the draining.
        if result == NodeResult::Done {
            drained = drained.or(end);
        }
        let mut pods = Vec::new();
        if start.is_some() || matches!(result, NodeResult::LeftOver | NodeResult::Failed) {
            let on_node = self.cluster.pods_on(&name);
            pods.extend(on_node.map(|pod| PodForecast {
                pod: pod.key.clone(),
                disposition: self.disposition_of(pod),
            }));
        }
        let labels = self.cluster.node(&name).map(|node| &node.labels);
        let domain = self
            .topology_key
            .as_ref()
            .and_then(|key| labels?.get(key).cloned());
        NodeForecast {
            name,
            domain,
            result,
            start,
            drained,
            end: start.and(end),
            pods,
            blockers,
        }
    }

    fn disposition_of(&self, pod: &Pod) -> PodDisposition {
        match disposition(self.cluster, self.policy, pod, self.began) {
            Disposition::Stays(reason) => PodDisposition::Stays { reason },
            Disposition::Refused(_) => PodDisposition::Refused,
            Disposition::Awaited(_) => PodDisposition::Awaited,
            Disposition::Leaves => {
                let not_surged = match self.evictions.get(&pod.uid) {
                    Some(why) => why.as_deref().cloned(),
                    // The run never came to it, so this is what was intended.
                    None => may_surge(self.cluster, self.policy, pod).err(),
                };
                not_surged.map_or(PodDisposition::Surged, |reason| PodDisposition::Evicted {
                    reason,
                })
            }
        }
    }

    fn work_of(&self, pod: &Pod) -> Option<Work> {
        if !pod.runs_to_completion || !pod.is_live() {
            return None;
        }
        let disposition = match disposition(self.cluster, self.policy, pod, self.began) {
            Disposition::Awaited(Cause::Finishing { .. }) => WorkDisposition::GivenTime,
            Disposition::Awaited(_) => WorkDisposition::Awaited,
            Disposition::Leaves if self.evictions.contains_key(&pod.uid) => {
                WorkDisposition::CutShort
            }
            Disposition::Leaves | Disposition::Stays(_) | Disposition::Refused(_) => return None,
        };
        Some(Work {
            pod: pod.key.clone(),
            node: pod.node.as_deref()?.to_owned(),
            disposition,
        })
    }
}
