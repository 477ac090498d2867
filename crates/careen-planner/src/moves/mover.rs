//! Runs each pod's state machine, and carries out what is decided.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use careen_model::{HashMap, HashSet, Key, Name, Node, Pod, SurgeRecord, Uid, after};
use jiff::Timestamp;

use super::{
    app_pods::AppPodsCache,
    decision::{Eviction, PodAction},
    eviction::LONGEST_PDB_WRITE,
    implied_pdb::DisplacedApps,
    memory::{LeavingServices, Memory, UncountedMarks},
    pod_move::{Circumstances, PodMove},
    probes::PdbBackoff,
    reattach::Aftercare,
    scale_ups::ScaleUps,
    state::MoveState,
};
use crate::{
    Cause, Note, Outcome, Step,
    inputs::{Inputs, NextTime},
    outbox::{CleanUp, Dispatch, Outbox},
    requests::{Request, Requests, Subject},
};

/// Probes get only one in this many of the requests in flight, because an eviction that would be
/// granted queues behind them.
const REQUESTS_PER_PROBE: usize = 16;

/// One mover serves all nodes, because an app's pods and PDBs span them.
pub(crate) struct Mover {
    memory: Memory,
    displaced: DisplacedApps,
    counts: AppPodsCache,
    scale_ups: ScaleUps,
    probes_in_flight: usize,
    /// The surged pods whose move goes on in this pass.
    moving: HashSet<Uid>,
    /// The detached pods that the user has been told of.
    announced: BTreeMap<Uid, Key>,
    /// How often the memory of each namespace's pods has changed.
    revisions: HashMap<Name, u64>,
    /// The holders that were known to be dead in the last pass, and how often that has changed.
    dead_holders: (BTreeSet<String>, u64),
}

/// The last decisions about one node's pods, for the pods that had nothing to do but wait.
#[derive(Default)]
pub(crate) struct UnchangedPods(HashMap<Uid, Unchanged>);

struct Unchanged {
    inputs: Revisions,
    valid_until: Option<Timestamp>,
    blocker: Cause,
    is_moving: bool,
}

/// It stands for all that a decision about a pod reads, except the time.
#[derive(PartialEq)]
struct Revisions {
    cluster: u64,
    requests: u64,
    memory: u64,
    dead_holders: u64,
    scale_ups: u64,
    last_outage: Timestamp,
    circumstances: Circumstances,
}

/// What came of carrying out an action.
enum Applied {
    /// Something was sent or remembered, or may be in the next pass.
    Changed,
    /// Nothing will come of the action before this time, or before a request is answered.
    Nothing { until: Option<Timestamp> },
}

impl From<Dispatch> for Applied {
    fn from(dispatch: Dispatch) -> Self {
        match dispatch {
            Dispatch::Sent => Self::Changed,
            Dispatch::Busy => Self::Nothing { until: None },
            Dispatch::BackingOff { until } => Self::Nothing { until: Some(until) },
        }
    }
}

impl Mover {
    pub(crate) fn new(now: Timestamp) -> Self {
        Self {
            memory: Memory::default(),
            displaced: DisplacedApps::new(now),
            counts: AppPodsCache::default(),
            scale_ups: ScaleUps::default(),
            probes_in_flight: 0,
            moving: HashSet::default(),
            announced: BTreeMap::new(),
            revisions: HashMap::default(),
            dead_holders: Default::default(),
        }
    }

    pub(crate) fn begin_pass(&mut self, inputs: &Inputs, requests: &Requests) {
        self.counts.clear();
        self.moving.clear();
        self.memory.forget_what_is_gone(inputs.cluster);
        self.scale_ups.update(inputs, requests);

        let eviction_of = |uid: &Uid| requests.get(Subject::eviction(uid));
        let is_recent = |request: &Request| !inputs.is_past(after(request.sent, LONGEST_PDB_WRITE));
        self.memory.recent_evictions.retain(|_, pods| {
            pods.retain(|uid| eviction_of(uid).is_some_and(is_recent));
            !pods.is_empty()
        });
        let probes = self.memory.pods_held_by_pdbs().filter_map(eviction_of);
        self.probes_in_flight = probes.filter(|probe| probe.is_in_flight()).count();

        let (known, revision) = &mut self.dead_holders;
        if *known != inputs.cluster.dead_holders {
            known.clone_from(&inputs.cluster.dead_holders);
            *revision += 1;
        }
    }

    /// Takes over from a process that began the roll at `began` and is gone. Call it before any
    /// pod is moved.
    pub(crate) fn inherit(
        &mut self,
        inputs: &Inputs,
        requests: &Requests,
        began: Timestamp,
        holder: Option<String>,
    ) {
        self.displaced.inherit(inputs, requests, began);
        self.memory.predecessor = holder;
    }

    /// Keeps the pod from being reattached at the end of this pass.
    pub(crate) fn keep_surged(&mut self, pod: &Pod) {
        if pod.surge_record().is_some() {
            self.moving.insert(pod.uid.clone());
        }
    }

    pub(crate) fn why_surge_was_given_up(&self, pod: &Pod) -> Option<&Cause> {
        let (_, cause) = self.memory.of(&pod.uid)?.gave_up.as_ref()?;
        Some(cause)
    }

    pub(crate) fn has_found_no_room(&self, pod: &Pod) -> bool {
        self.memory
            .of(&pod.uid)
            .is_some_and(|it| it.has_found_no_room())
    }

    pub(crate) fn has_surge_without_room_on(&self, inputs: &Inputs, node: &Node) -> bool {
        let mut pods = self
            .memory
            .pods_without_room()
            .filter_map(|key| inputs.cluster.pod(key));
        pods.any(|pod| pod.is_live() && pod.node.as_deref() == Some(&node.name))
    }

    /// Ends the pause after a surge that was given up, unless the pod has yet to be reattached.
    pub(crate) fn retry_surge(&mut self, inputs: &Inputs, out: &mut Outbox, pod: &Pod) {
        if let Some(pod) = inputs.cluster.current(pod)
            && pod.surge_record().is_none()
            && !out.requests().has_unconfirmed_write(pod)
        {
            self.apply(inputs, out, pod, PodAction::RetrySurge);
            self.note_change(pod);
        }
    }

    pub(crate) fn failing_app(
        &self,
        inputs: &Inputs,
        out: &mut Outbox,
        accepts_lost_volumes: bool,
    ) -> Option<Cause> {
        out.wake_at(self.displaced.next_failure_at(inputs));
        self.displaced
            .failing(inputs, out.requests(), accepts_lost_volumes)
    }

    /// Takes the next step to move one pod, and returns what the pod then waits for.
    pub(crate) fn advance<'c>(
        &mut self,
        inputs: &Inputs<'c>,
        out: &mut Outbox,
        pod: &'c Arc<Pod>,
        circumstances: Circumstances,
        unchanged: &mut UnchangedPods,
    ) -> Cause {
        let revisions = self.revisions_for(inputs, out.requests(), pod, circumstances);
        if let Some(last) = unchanged.0.get(&pod.uid)
            && last.inputs == revisions
            && !inputs.is_past(last.valid_until)
        {
            if last.is_moving {
                self.keep_surged(pod);
            }
            out.wake_at(last.valid_until);
            return last.blocker.clone();
        }

        let circumstances = &revisions.circumstances;
        let state = PodMove {
            circumstances,
            ..self.view(inputs, out.requests(), pod)
        }
        .state();
        let is_yet_to_leave = !matches!(
            state,
            MoveState::HeldBack(_) | MoveState::Evicting | MoveState::Terminating(_)
        );
        let mut has_changed = is_yet_to_leave && self.displaced.track(inputs, out.requests(), pod);
        let decision = PodMove {
            circumstances,
            ..self.view(inputs, out.requests(), pod)
        }
        .decide(state);

        let is_moving = !decision
            .actions
            .iter()
            .any(|action| matches!(action, PodAction::Reattach));
        if is_moving {
            self.keep_surged(pod);
        }
        let mut valid_until = NextTime::after(inputs.now);
        for action in decision.actions {
            match self.apply(inputs, out, pod, action) {
                Applied::Changed => has_changed = true,
                Applied::Nothing { until } => valid_until.add(until),
            }
        }
        valid_until.add(self.view(inputs, out.requests(), pod).next_deadline());
        out.wake_at(valid_until.get());

        if has_changed {
            self.note_change(pod);
        // What a terminating pod waits for depends on its node too, and takes no time to find.
        } else if inputs.tuning.takes_shortcuts && pod.deletion.is_none() {
            let last = Unchanged {
                inputs: revisions,
                valid_until: valid_until.get(),
                blocker: decision.blocker.clone(),
                is_moving,
            };
            unchanged.0.insert(pod.uid.clone(), last);
        }
        decision.blocker
    }

    fn view<'a, 'c>(
        &'a self,
        inputs: &'a Inputs<'c>,
        requests: &'a Requests,
        pod: &'c Arc<Pod>,
    ) -> PodMove<'a, 'c> {
        PodMove {
            pod,
            inputs,
            requests,
            memory: &self.memory,
            displaced: &self.displaced,
            counts: &self.counts,
            scale_ups: &self.scale_ups,
            circumstances: Circumstances::NONE,
        }
    }

    fn revisions_for(
        &self,
        inputs: &Inputs,
        requests: &Requests,
        pod: &Pod,
        circumstances: Circumstances,
    ) -> Revisions {
        let namespace = &pod.key.namespace;
        Revisions {
            cluster: inputs.cluster.revision_of(namespace),
            requests: requests.revision_of(namespace),
            memory: self.revisions.get(namespace).copied().unwrap_or(0),
            dead_holders: self.dead_holders.1,
            last_outage: inputs.last_outage,
            scale_ups: self.scale_ups.revision,
            circumstances,
        }
    }

    fn note_change(&mut self, pod: &Pod) {
        *self.revisions.entry(pod.key.namespace.clone()).or_default() += 1;
    }

    fn apply(
        &mut self,
        inputs: &Inputs,
        out: &mut Outbox,
        pod: &Arc<Pod>,
        action: PodAction,
    ) -> Applied {
        let now = inputs.now;
        match action {
            PodAction::Write(after) => return write_pod(out, pod, after).into(),
            PodAction::Reattach => return Applied::Nothing { until: None },
            PodAction::AskAutoscaler(replacement) => {
                self.scale_ups.has_been_asked = true;
                return out.send(Step::AskAutoscaler(replacement), None).into();
            }
            PodAction::FindLease(leader) => return out.send(Step::FindLease(leader), None).into(),
            PodAction::MarkReady => return mark_ready(out, pod).into(),
            PodAction::MarkUnready { earlier_tries } => {
                return self.mark_unready(inputs, out, pod, earlier_tries).into();
            }
            PodAction::Evict(eviction) => return self.evict(inputs, out, pod, eviction).into(),
            PodAction::ProbePdb(eviction) => return self.probe_pdb(inputs, out, pod, eviction),
            PodAction::CheckEviction => return check_eviction(out, pod),

            PodAction::GiveUpSurge(cause) => self.memory.of_mut(pod).gave_up = Some((now, cause)),
            PodAction::RetrySurge => {
                self.memory.of_mut(pod).gave_up = None;
                out.requests_mut().forget(Subject::pod(&pod.uid));
            }
            PodAction::NoteStandby(uid) => self.memory.of_mut(pod).standby = Some((uid, now)),
            PodAction::StartRolloutWait => self.memory.of_mut(pod).rollout_since = Some(now),
            PodAction::GiveUpMarking => self.memory.of_mut(pod).leaving_services = None,
            PodAction::StartEndpointWait => self.set_endpoint_wait(pod, Some(now)),
            PodAction::ResetEndpointWait => self.set_endpoint_wait(pod, None),
            PodAction::NotePdbHold(cause) => {
                let hold = &mut self.memory.of_mut(pod).pdb_hold;
                let since = hold.as_ref().map_or(now, |(since, _)| *since);
                *hold = cause.map(|cause| (since, *cause));
            }
        }
        Applied::Changed
    }

    fn set_endpoint_wait(&mut self, pod: &Pod, since: Option<Timestamp>) {
        let leaving = &mut self.memory.of_mut(pod).leaving_services;
        leaving.get_or_insert_default().wait_since = since;
    }

    fn mark_unready(
        &mut self,
        inputs: &Inputs,
        out: &mut Outbox,
        pod: &Arc<Pod>,
        earlier_tries: u32,
    ) -> Dispatch {
        let dispatch = out.send(Step::MarkUnready(Arc::clone(pod)), Some(&pod.version));
        if dispatch != Dispatch::Sent {
            return dispatch;
        }
        self.memory.of_mut(pod).leaving_services = Some(LeavingServices {
            earlier_tries,
            wait_since: None,
        });
        if let Some(pdb) = self.view(inputs, out.requests(), pod).pdbs().pop() {
            let marks = self.memory.uncounted_marks.entry(pdb.key.clone());
            let marks = marks.or_insert_with(|| UncountedMarks {
                pdb_version: pdb.version.clone(),
                pods: HashSet::default(),
            });
            marks.pods.insert(pod.uid.clone());
        }
        dispatch
    }

    fn evict(
        &mut self,
        inputs: &Inputs,
        out: &mut Outbox,
        pod: &Arc<Pod>,
        eviction: Eviction,
    ) -> Dispatch {
        let is_first_try = out.requests().get(Subject::eviction(&pod.uid)).is_none();
        let dispatch = out.send(Step::Evict(Arc::clone(pod)), eviction.decided_on.as_deref());
        if dispatch != Dispatch::Sent {
            return dispatch;
        }
        if let Some(pdb) = eviction.pdb {
            self.memory
                .recent_evictions
                .entry(pdb)
                .or_default()
                .push(pod.uid.clone());
        }
        if is_first_try && let Some(what) = overridden_protection(pod, inputs.now) {
            out.note(Note::Overridden {
                pod: pod.key.clone(),
                what,
            });
        }
        out.note(Note::Evicting {
            node: pod.node.as_deref().unwrap_or_default().to_owned(),
            pod: pod.key.clone(),
            plain: eviction.not_surged,
        });
        dispatch
    }

    fn probe_pdb(
        &mut self,
        inputs: &Inputs,
        out: &mut Outbox,
        pod: &Arc<Pod>,
        eviction: Eviction,
    ) -> Applied {
        let limit = inputs.tuning.max_in_flight;
        if self.probes_in_flight >= limit / REQUESTS_PER_PROBE
            || out.requests().in_flight_to_pods() >= limit
        {
            // There may be room in the next pass, whatever happens in this pod's namespace.
            return Applied::Changed;
        }
        let last = out.requests().answered(Subject::eviction(&pod.uid));
        let refusal = last.filter(|it| matches!(it.outcome(), Some(Outcome::Pdb(_))));
        let repeat = refusal.map(|it| it.sent).zip(eviction.pdb.clone());
        if let Some((last_asked, pdb)) = &repeat
            && let Some(backoff) = self.memory.pdb_backoffs.get(pdb)
        {
            let until = backoff.next_for(*last_asked);
            if !inputs.is_past(until) {
                return Applied::Nothing { until: Some(until) };
            }
        }

        let dispatch = self.evict(inputs, out, pod, eviction);
        if dispatch == Dispatch::Sent {
            self.probes_in_flight += 1;
            if let Some((last_asked, pdb)) = repeat {
                let backoff = self
                    .memory
                    .pdb_backoffs
                    .entry(pdb)
                    .or_insert_with(|| PdbBackoff::new(inputs.now));
                backoff.note_probe(last_asked, inputs.now);
            }
        }
        dispatch.into()
    }

    /// Reattaches the surged pods that are no longer moving. It is done once no pod is surged that
    /// this process is responsible for.
    pub(crate) fn clean_up(&mut self, inputs: &Inputs, out: &mut Outbox) -> CleanUp {
        let mut is_done = true;
        for pod in inputs.cluster.surged_pods() {
            let Some(record) = pod.surge_record() else {
                continue;
            };
            if record.holder != inputs.holder && !inputs.policy.may_patch_pods {
                continue;
            }
            // Reattaching the pod of a process that is at work would take the app down.
            if self
                .view(inputs, out.requests(), pod)
                .is_of_live_other(record)
            {
                out.wake_at(record.expires);
                continue;
            }
            is_done &= self.clean_up_pod(inputs, out, pod, record).is_done();
        }
        self.announce_reattached(inputs, out);
        // Even if the pod's own node is no longer drained, other nodes may wait for its app.
        for pod in out.requests().unconfirmed_evictions() {
            check_eviction(out, &pod);
        }
        CleanUp::done_if(is_done)
    }

    fn clean_up_pod<'c>(
        &mut self,
        inputs: &Inputs<'c>,
        out: &mut Outbox,
        pod: &'c Arc<Pod>,
        record: &SurgeRecord,
    ) -> CleanUp {
        let is_moving = self.moving.contains(&pod.uid);
        if record.detached && !self.announced.contains_key(&pod.uid) {
            self.announced.insert(pod.uid.clone(), pod.key.clone());
            if is_moving {
                out.note(Note::Detached {
                    pod: pod.key.clone(),
                });
            }
        }
        match self
            .view(inputs, out.requests(), pod)
            .aftercare(record, is_moving)
        {
            Aftercare::Nothing => {}
            Aftercare::AwaitEviction => {
                check_eviction(out, pod);
                if !is_moving {
                    out.block_run(Cause::Stopping {
                        pod: pod.key.clone(),
                    });
                }
            }
            Aftercare::MarkReady => {
                mark_ready(out, pod);
                self.memory.of_mut(pod).was_marked_ready_again = true;
                self.note_change(pod);
            }
            Aftercare::Wait { until } => out.wake_at(until),
            Aftercare::AwaitProxies { until } => {
                let leaving = self
                    .memory
                    .of_mut(pod)
                    .leaving_services
                    .get_or_insert_default();
                leaving.wait_since.get_or_insert(inputs.now);
                self.note_change(pod);
                out.wake_at(until);
            }
            Aftercare::Reattach => return self.reattach(out, pod),
        }
        CleanUp::UnderWay
    }

    fn reattach(&mut self, out: &mut Outbox, pod: &Arc<Pod>) -> CleanUp {
        write_pod(out, pod, Arc::new(pod.reattached()));
        let Some(cause) = out.requests().refusal_of_pod(pod) else {
            return CleanUp::UnderWay;
        };
        if !out.requests().keeps_being_refused(Subject::pod(&pod.uid)) {
            out.block_run(cause);
            return CleanUp::UnderWay;
        }
        // A webhook that keeps refusing must not keep every run from ending.
        let memory = self.memory.of_mut(pod);
        if !memory.is_stranded {
            memory.is_stranded = true;
            out.note(Note::Stranded {
                pod: pod.key.clone(),
                cause,
            });
        }
        CleanUp::Done
    }

    fn announce_reattached(&mut self, inputs: &Inputs, out: &mut Outbox) {
        self.announced.retain(|uid, key| {
            let pod = inputs.cluster.pod(key);
            let Some(pod) = pod.filter(|pod| pod.uid == *uid && pod.deletion.is_none()) else {
                return false;
            };
            if !pod.is_detached() {
                out.note(Note::Reattached { pod: key.clone() });
            }
            pod.is_detached()
        });
    }
}

fn write_pod(out: &mut Outbox, before: &Arc<Pod>, after: Arc<Pod>) -> Dispatch {
    out.send(
        Step::WritePod {
            before: Arc::clone(before),
            after,
        },
        Some(&before.version),
    )
}

fn mark_ready(out: &mut Outbox, pod: &Arc<Pod>) -> Dispatch {
    out.send(Step::MarkReady(Arc::clone(pod)), Some(&pod.version))
}

/// Finds out what has come of an eviction that the cache does not show. Even one that was granted
/// may have left the pod running, because a webhook can make it a dry run.
///
/// The eviction is not just sent again. The app may have lost other pods meanwhile. And the server
/// records an eviction in the PDB before it compares the UID, so one that meets a new pod of the
/// same name uses up a disruption for two minutes.
fn check_eviction(out: &mut Outbox, pod: &Pod) -> Applied {
    let Some(request) = out.requests().answered(Subject::eviction(&pod.uid)) else {
        return Applied::Nothing { until: None };
    };
    match (&request.step, request.outcome()) {
        // A pod that was found terminating or gone does not come back.
        (Step::GetPod(_), Some(Outcome::Done | Outcome::Stale)) => {
            out.block_run(Cause::watch_is_behind());
            Applied::Changed
        }
        (Step::Evict(sent) | Step::GetPod(sent), _) => {
            let step = Step::GetPod(Arc::clone(sent));
            let decided_on = request.decided_on.clone();
            out.send(step, decided_on.as_deref()).into()
        }
        _ => Applied::Nothing { until: None },
    }
}

/// What would have kept the pod from being evicted, but for the user's options.
fn overridden_protection(pod: &Pod, now: Timestamp) -> Option<&'static str> {
    if !pod.is_live() {
        return None;
    }
    let is_unmanaged = pod.original_controller().is_none();
    pod.hold_annotation(now)
        .or(is_unmanaged.then_some("no controller"))
}
