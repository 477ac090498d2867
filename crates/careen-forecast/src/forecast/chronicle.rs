//! Follows a run in the model, and writes down what a user would want to have known.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::{Downtime, Forecast, NoRoom, NodeForecast, PodFate, PodForecast, Work, WorkFate};
use crate::{
    App, Cause, Fleet, Job, Key, Misfit, NoSurge, NodeResult, Note, Pod, PodPolicy, Report,
    RollSpec, Stage, between,
    fate::{Fate, fate, may_surge},
    model::{Event, Model},
};

/// A replacement that waits less than this, for the old pod to stop perhaps, has not lacked room.
const BRIEF_WAIT: Duration = Duration::from_millis(1500);

pub(super) struct Chronicle<'a> {
    fleet: &'a Fleet,
    policy: &'a PodPolicy,
    topology_key: Option<String>,
    began: Timestamp,
    /// For each node: when it started, was empty, and ended.
    times: BTreeMap<String, [Option<Duration>; 3]>,
    /// How each pod was last asked to leave, and from which node.
    evictions: BTreeMap<(String, Key), Option<NoSurge>>,
    apps: BTreeMap<App, Availability>,
    /// The pod in today's cluster that each replacement descends from, by UID.
    ancestors: BTreeMap<String, Key>,
    pending: BTreeMap<String, (Timestamp, BTreeMap<Misfit, usize>)>,
    no_room: BTreeMap<Key, BTreeMap<Misfit, usize>>,
}

#[derive(Default)]
struct Availability {
    serving: u32,
    down_since: Option<Timestamp>,
    downtime: Duration,
    reason: Option<NoSurge>,
}

impl<'a> Chronicle<'a> {
    pub(super) fn new(
        fleet: &'a Fleet,
        policy: &'a PodPolicy,
        job: &Job,
        began: Timestamp,
    ) -> Self {
        let apps = fleet
            .serving_apps()
            .into_iter()
            .map(|(app, serving)| {
                (
                    app,
                    Availability {
                        serving,
                        ..Availability::default()
                    },
                )
            })
            .collect();
        let topology_key = match job {
            Job::Roll(spec) => spec.topology_key.clone(),
            _ => Some(RollSpec::ZONE_LABEL.into()),
        };
        let (times, evictions, ancestors, pending, no_room) = Default::default();
        Self {
            fleet,
            policy,
            topology_key,
            began,
            times,
            evictions,
            apps,
            ancestors,
            pending,
            no_room,
        }
    }

    pub(super) fn note(&mut self, note: &Note, now: Timestamp) {
        let (node, moment) = match note {
            Note::Entered {
                node,
                stage: Stage::Admitted | Stage::Emptying,
            } => (node, 0),
            Note::Entered { node, .. } => (node, 1),
            Note::Ended(report) => (&report.name, 2),
            Note::Evicting { node, pod, plain } => {
                self.evictions
                    .insert((node.clone(), pod.clone()), plain.clone());
                return;
            }
            _ => return,
        };
        self.times.entry(node.clone()).or_default()[moment].get_or_insert(between(self.began, now));
    }

    pub(super) fn observe(&mut self, model: &mut Model) {
        for event in std::mem::take(&mut model.events) {
            match event {
                Event::Serving(pod, is_serving) => self.serving(&pod, is_serving, model.now),
                Event::Created {
                    replacement,
                    original,
                } => {
                    let ancestor = self
                        .ancestors
                        .get(&original.uid)
                        .unwrap_or(&original.key)
                        .clone();
                    self.ancestors.insert(replacement.uid.clone(), ancestor);
                }
                Event::Unschedulable(pod, misfits) => {
                    self.pending
                        .entry(pod.uid.clone())
                        .or_insert((model.now, misfits));
                }
                Event::NoLongerPending(uid) => self.end_wait(&uid, model.now),
            }
        }
    }

    fn serving(&mut self, pod: &Pod, is_serving: bool, now: Timestamp) {
        // A pod that has completed is no outage.
        let Some(app) = self.fleet.app_name_of(pod).filter(|_| !pod.has_succeeded()) else {
            return;
        };
        let app = self.apps.entry(app).or_default();
        app.serving = app
            .serving
            .saturating_add_signed(if is_serving { 1 } else { -1 });
        if app.serving > 0 {
            app.downtime += app
                .down_since
                .take()
                .map_or(Duration::ZERO, |since| between(since, now));
        } else {
            let eviction = self
                .evictions
                .get(&(pod.node.clone().unwrap_or_default(), pod.key.clone()));
            app.down_since = Some(now);
            app.reason
                .get_or_insert(eviction.cloned().flatten().unwrap_or(NoSurge::GivenUp));
        }
    }

    fn end_wait(&mut self, uid: &str, now: Timestamp) {
        let wait = self
            .pending
            .remove(uid)
            .filter(|(since, _)| between(*since, now) > BRIEF_WAIT);
        if let Some(((_, misfits), ancestor)) = wait.zip(self.ancestors.get(uid)) {
            self.no_room.entry(ancestor.clone()).or_insert(misfits);
        }
    }

    fn fate_of(&self, node: &str, pod: &Pod) -> PodFate {
        let intended = || may_surge(self.fleet, self.policy, pod).err();
        match fate(self.fleet, self.policy, pod, self.began) {
            Fate::Stays(reason) => PodFate::Stays { reason },
            Fate::Refused(_) => PodFate::Refused,
            Fate::Awaited(_) => PodFate::Awaited,
            Fate::Leaves => {
                match self
                    .evictions
                    .get(&(node.to_owned(), pod.key.clone()))
                    .cloned()
                    .unwrap_or_else(intended)
                {
                    Some(reason) => PodFate::Evicted { reason },
                    None => PodFate::Surged,
                }
            }
        }
    }

    fn work_on(&self, node: &str) -> impl Iterator<Item = Work> {
        let running = self
            .fleet
            .pods_on(node)
            .filter(|pod| pod.runs_to_completion && pod.is_live());
        running.filter_map(move |pod| {
            let fate = match fate(self.fleet, self.policy, pod, self.began) {
                Fate::Awaited(Cause::Finishing { .. }) => WorkFate::GivenTime,
                Fate::Awaited(_) => WorkFate::Awaited,
                Fate::Leaves
                    if self
                        .evictions
                        .contains_key(&(node.to_owned(), pod.key.clone())) =>
                {
                    WorkFate::CutShort
                }
                Fate::Leaves | Fate::Stays(_) | Fate::Refused(_) => return None,
            };
            Some(Work {
                pod: pod.key.clone(),
                node: node.to_owned(),
                fate,
            })
        })
    }

    pub(super) fn conclude(mut self, report: Report, ended: Timestamp) -> Forecast {
        for uid in Vec::from_iter(self.pending.keys().cloned()) {
            self.end_wait(&uid, Timestamp::MAX);
        }
        let nodes = report.nodes.into_iter().map(|node| {
            let [start, empty, end] = self.times.get(&node.name).copied().unwrap_or_default();
            let is_due =
                start.is_some() || matches!(node.result, NodeResult::LeftOver | NodeResult::Failed);
            let pods = self.fleet.pods_on(&node.name).filter(|_| is_due);
            let labels = self.fleet.node(&node.name).map(|found| &found.labels);
            NodeForecast {
                domain: self
                    .topology_key
                    .as_ref()
                    .and_then(|key| labels?.get(key).cloned()),
                pods: pods
                    .map(|pod| PodForecast {
                        pod: pod.key.clone(),
                        fate: self.fate_of(&node.name, pod),
                    })
                    .collect(),
                result: node.result,
                start,
                empty: empty.or(end.filter(|_| node.result == NodeResult::Done)),
                end: start.and(end),
                blockers: node.blockers,
                name: node.name,
            }
        });
        let mut nodes: Vec<_> = nodes.collect();
        nodes.sort_by_key(|node| node.start.unwrap_or(Duration::MAX));
        let work = nodes
            .iter()
            .filter(|node| node.start.is_some())
            .flat_map(|node| self.work_on(&node.name))
            .collect();
        let downtime = self
            .apps
            .into_iter()
            .filter_map(|(App { kind, key: app }, found)| {
                Some(Downtime {
                    kind,
                    app,
                    duration: found.down_since.is_none().then_some(found.downtime),
                    reason: found.reason?,
                })
            });
        Forecast {
            outcome: report.outcome,
            duration: between(self.began, ended),
            nodes,
            downtime: downtime.collect(),
            work,
            owed: report.owed,
            no_room: self
                .no_room
                .into_iter()
                .map(|(pod, nodes)| NoRoom { pod, nodes })
                .collect(),
        }
    }
}
