//! What the cluster cannot tell about moving pods: timers, and what was tried. Losing it in a crash
//! only makes a wait start over.

use careen_model::{ClusterState, HashMap, HashSet, Key, Pod, Uid};
use compact_str::CompactString;
use jiff::Timestamp;

use super::probes::PdbBackoff;
use crate::Cause;

#[derive(Default)]
pub(super) struct Memory {
    pods: HashMap<Uid, PodMemory>,
    /// For each PDB, the pods whose evictions the API server may still be recording in it.
    pub(super) recent_evictions: HashMap<Key, Vec<Uid>>,
    /// For each PDB, the pods that were marked unready and that its status does not reflect yet.
    pub(super) uncounted_marks: HashMap<Key, UncountedMarks>,
    pub(super) pdb_backoffs: HashMap<Key, PdbBackoff>,
    /// The holder whose roll this process has taken over.
    pub(super) predecessor: Option<String>,
}

pub(super) struct PodMemory {
    key: Key,
    /// When the pod's surge was given up, and why.
    pub(super) gave_up: Option<(Timestamp, Cause)>,
    /// Since when it has been waiting for its Deployment's rollout to end.
    pub(super) rollout_since: Option<Timestamp>,
    /// Its replacement, and since when that has been running without being ready.
    pub(super) standby: Option<(Uid, Timestamp)>,
    pub(super) leaving_services: Option<LeavingServices>,
    /// It was marked ready again because its replacement failed.
    pub(super) was_marked_ready_again: bool,
    /// Since when its PDB has allowed no disruption, and the blocker that says so.
    pub(super) pdb_hold: Option<(Timestamp, Cause)>,
    /// The user has been told that it cannot be reattached.
    pub(super) is_stranded: bool,
}

impl PodMemory {
    pub(super) fn has_found_no_room(&self) -> bool {
        matches!(self.gave_up, Some((_, Cause::NoRoom { .. })))
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct LeavingServices {
    /// How often the kubelet has marked the pod ready again before the wait was over.
    pub(super) earlier_tries: u32,
    /// When `--endpoint-wait` began. That is when the pod was first seen unready or, for a pod that
    /// is not marked, when its replacement was first seen available.
    pub(super) wait_since: Option<Timestamp>,
}

pub(super) struct UncountedMarks {
    pub(super) pdb_version: CompactString,
    pub(super) pods: HashSet<Uid>,
}

impl Memory {
    pub(super) fn of(&self, uid: &Uid) -> Option<&PodMemory> {
        self.pods.get(uid)
    }

    pub(super) fn of_mut(&mut self, pod: &Pod) -> &mut PodMemory {
        self.pods
            .entry(pod.uid.clone())
            .or_insert_with(|| PodMemory {
                key: pod.key.clone(),
                gave_up: None,
                rollout_since: None,
                standby: None,
                leaving_services: None,
                was_marked_ready_again: false,
                pdb_hold: None,
                is_stranded: false,
            })
    }

    pub(super) fn pods_held_by_pdbs(&self) -> impl Iterator<Item = &Uid> {
        self.pods
            .iter()
            .filter(|(_, it)| it.pdb_hold.is_some())
            .map(|(uid, _)| uid)
    }

    /// The pods whose surge was given up for lack of room.
    pub(super) fn pods_without_room(&self) -> impl Iterator<Item = &Key> {
        self.pods
            .values()
            .filter(|it| it.has_found_no_room())
            .map(|it| &it.key)
    }

    pub(super) fn forget_what_is_gone(&mut self, cluster: &ClusterState) {
        self.pdb_backoffs
            .retain(|key, _| cluster.pdb(key).is_some_and(|pdb| pdb.allowed == 0));
        self.pods
            .retain(|uid, it| cluster.pod(&it.key).is_some_and(|pod| pod.uid == *uid));
        self.uncounted_marks.retain(|key, marks| {
            cluster
                .pdb(key)
                .is_some_and(|pdb| pdb.version == marks.pdb_version)
        });
    }
}
