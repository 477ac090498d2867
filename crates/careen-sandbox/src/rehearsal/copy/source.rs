//! The snapshot that is copied, and the questions that the copy asks about it.

use std::collections::{BTreeMap, BTreeSet};

use careen_forecast::{Snapshot, Startups};
use jiff::Timestamp;
use serde_json::Value;

use super::json::{controller_of, text};

static NO_OBJECTS: BTreeMap<String, Value> = BTreeMap::new();

pub(super) struct Source<'a> {
    /// The objects are keyed by UID.
    objects: &'a BTreeMap<String, Value>,
    startups: Startups,
    priority_classes: BTreeSet<&'a str>,
    pub(super) speed: f64,
    pub(super) now: Timestamp,
    /// When the snapshot was taken.
    pub(super) taken: Timestamp,
}

impl<'a> Source<'a> {
    pub(super) fn new(snapshot: &'a Snapshot, speed: f64, now: Timestamp) -> Self {
        let mut source = Self {
            objects: snapshot.objects.as_ref().unwrap_or(&NO_OBJECTS),
            startups: Startups::of(&snapshot.cluster),
            priority_classes: BTreeSet::new(),
            speed,
            now,
            taken: snapshot.taken.unwrap_or(now),
        };
        source.priority_classes = source
            .all("PriorityClass")
            .map(|class| text(&class["metadata"]["name"]))
            .collect();
        source
    }

    /// The objects of a kind, except those that are being deleted.
    pub(super) fn all(&self, kind: &'static str) -> impl Iterator<Item = &'a Value> + use<'a> {
        self.objects
            .values()
            .filter(move |it| it["kind"] == kind && it["metadata"]["deletionTimestamp"].is_null())
    }

    pub(super) fn namespaces(&self) -> BTreeSet<&'a str> {
        self.objects
            .values()
            .filter_map(|it| it["metadata"]["namespace"].as_str())
            .collect()
    }

    pub(super) fn has_owner(&self, reference: &Value) -> bool {
        self.objects.contains_key(text(&reference["uid"]))
    }

    /// Every cluster has the `system-` classes.
    pub(super) fn has_priority_class(&self, name: &str) -> bool {
        self.priority_classes.contains(name) || name.starts_with("system-")
    }

    /// The pod names a controller that the snapshot does not have.
    pub(super) fn lacks_controller(&self, pod: &Value) -> bool {
        let owner = controller_of(pod);
        !owner.is_null() && owner["kind"] != "Node" && !self.has_owner(owner)
    }

    /// A pod needs a stand-in if its controller will not be in the sandbox, as with a Job or an
    /// operator.
    pub(super) fn needs_stand_in(&self, pod: &Value) -> bool {
        self.lacks_controller(pod) && controller_of(pod)["kind"] != "DaemonSet"
    }

    /// How many seconds a pod of the controller with this UID is to take to start.
    pub(super) fn startup_of(&self, controller: &Value) -> String {
        let measured = self.startups.of_controller(&text(controller).into());
        format!("{:.3}", measured.as_secs_f64() / self.speed)
    }
}
