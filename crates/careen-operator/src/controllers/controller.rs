//! What the controllers of all kinds have in common: their object, and its status.

use std::{
    cell::{Cell, RefCell},
    sync::Arc,
    time::Duration,
};

use careen_executor::{Commands, HistoryOptions};
use careen_kube::{Resource, patiently};
use careen_model::{Action, RollOptions, RollRef, RollSpec, Selection};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{
    Error, Result,
    operator::{Activity, Operator},
    resources::{Kind, Object, Reason, Status},
};

const STATUS_RETRY: Duration = Duration::from_secs(2);
const GATE_TIMEOUT: Duration = Duration::from_secs(10 * 60);

pub(super) struct Controller<'o> {
    pub(super) operator: &'o Operator,
    pub(super) kind: Kind,
    /// The object as it was when the work under way began.
    pub(super) object: RefCell<Arc<Object>>,
    /// The status as it should be. [`Self::publish`] writes it.
    pub(super) status: RefCell<Status>,
    stored_status: RefCell<Status>,
    /// After a write of the status has failed, the next one waits until then.
    next_write: Cell<Instant>,
    /// The generation of a Cluster that this process has applied.
    pub(super) applied_generation: Cell<Option<i64>>,
    /// A policy's outdated nodes, and when their groups were asked.
    pub(super) outdated: RefCell<Option<(Instant, std::collections::BTreeSet<String>)>>,
}

impl<'o> Controller<'o> {
    pub(super) fn new(operator: &'o Operator, kind: Kind, object: Arc<Object>) -> Self {
        let status: Status = serde_json::from_value(object.status.clone()).unwrap_or_default();
        Self {
            operator,
            kind,
            object: RefCell::new(object),
            stored_status: RefCell::new(status.clone()),
            status: RefCell::new(status),
            next_write: Cell::new(Instant::now()),
            outdated: RefCell::default(),
            applied_generation: Cell::default(),
        }
    }

    /// The object as the cache has it now, or `None` if it is gone.
    pub(super) fn current(&self) -> Option<Arc<Object>> {
        let namespace = &self.operator.settings.namespace;
        self.operator
            .caches
            .current(self.kind, namespace, &self.object.borrow())
    }

    pub(super) fn generation(&self) -> i64 {
        self.object.borrow().metadata.generation
    }

    /// Whether the spec is still the one that the work under way began with.
    pub(super) fn is_unchanged(&self) -> bool {
        self.current()
            .is_some_and(|now| now.metadata.generation == self.generation())
    }

    pub(super) fn title(&self) -> String {
        format!("{}/{}", self.kind, self.object.borrow().metadata.name)
    }

    pub(super) fn roll_name(&self) -> String {
        self.object.borrow().roll_name()
    }

    fn resource(&self) -> Resource {
        self.kind.resource(&self.operator.settings.namespace)
    }

    /// The reason of the Ready condition, if that is about this generation.
    pub(super) fn reason(&self) -> Option<Reason> {
        self.status.borrow().reason_at(self.generation())
    }

    pub(super) fn set_condition(&self, reason: Reason, message: &str) {
        let now = self.operator.client.now();
        self.status
            .borrow_mut()
            .set_condition(self.generation(), reason, message, now);
    }

    /// Sets the Ready condition, and clears the blockers.
    pub(super) fn set_unblocked(&self, reason: Reason, message: &str) {
        self.set_condition(reason, message);
        self.status.borrow_mut().blockers.clear();
    }

    pub(super) fn update_activity(&self, edit: impl FnOnce(&mut Activity)) {
        let mut activities = self.operator.activities.borrow_mut();
        if let Some(activity) = activities.get_mut(&self.roll_name()) {
            edit(activity);
        }
    }

    /// Writes the status if it has changed. A write that fails is made again later.
    pub(super) async fn publish(&self) {
        self.update_activity(|activity| {
            activity.is_known = true;
            activity.blockers = self.status.borrow().blockers.clone();
        });
        if self.next_write.get() <= Instant::now()
            && let Err(error) = self.store_status().await
            && self.current().is_some()
        {
            tracing::warn!(object = self.title(), "cannot write the status: {error}");
            self.next_write.set(Instant::now() + STATUS_RETRY);
        }
    }

    pub(super) async fn store_status(&self) -> careen_kube::Result<()> {
        let status = self.status.borrow().clone();
        if status == *self.stored_status.borrow() {
            return Ok(());
        }
        // A null clears a field, but the server warns of one that this kind does not have.
        let before = json!(*self.stored_status.borrow());
        let mut fields = json!(status);
        if let Some(fields) = fields.as_object_mut() {
            fields.retain(|key, value| !value.is_null() || !before[key].is_null());
        }
        let object = Arc::clone(&self.object.borrow());
        let patch = json!({ "metadata": { "uid": object.metadata.uid }, "status": fields });
        let resource = self.resource().subresource("status");
        self.operator
            .client
            .patch::<IgnoredAny>(&resource, &object.metadata.name, &patch)
            .await?;
        self.stored_status.replace(status);
        Ok(())
    }

    pub(super) async fn edit_object(&self, edit: impl Fn(&mut Value)) -> Result<()> {
        let resource = self.resource();
        let name = self.object.borrow().metadata.name.clone();
        patiently(|| self.operator.client.update(&resource, &name, &edit)).await?;
        Ok(())
    }

    /// The object's roll over these nodes.
    pub(super) fn roll_spec(
        &self,
        selection: Selection,
        action: Action,
        options: RollOptions,
    ) -> RollSpec {
        let roll = RollRef {
            namespace: self.operator.settings.state_namespace.clone(),
            name: self.roll_name(),
        };
        options.into_spec(roll, selection, action)
    }

    /// The chart gives the operator the right to keep a history only on request.
    pub(super) fn history_options(&self) -> HistoryOptions {
        HistoryOptions {
            reason: Some(self.title()),
            is_turned_off: false,
            is_optional: true,
        }
    }

    /// Publishes an Event on the object. It is not worth waiting or failing for.
    pub(super) fn publish_event(&self, is_normal: bool, reason: &str, message: &str) {
        let metadata = &self.object.borrow().metadata;
        let object = json!({
            "apiVersion": Kind::api_version(),
            "kind": self.kind.to_string(),
            "name": metadata.name,
            "uid": metadata.uid,
        });
        let client = self.operator.client.clone();
        let event = careen_executor::event_about(&object, is_normal, reason, message, client.now());
        tokio::spawn(async move {
            // That is where the Events of objects with no namespace are.
            let events = Resource::EVENTS.in_namespace("default");
            if let Err(error) = client.create::<IgnoredAny>(&events, &event).await {
                tracing::debug!(%error, "cannot publish an Event");
            }
        });
    }

    /// Reboots the nodes that report that they need it, with the operator's own image and command.
    pub(super) fn reboot_action(&self) -> Action {
        Action::Reboot {
            pod: self.operator.settings.reboot.clone(),
            after_command: false,
            if_required: true,
        }
    }

    /// Looks up the gate that a spec names.
    pub(super) fn gate(&self, name: Option<&String>) -> Result<Commands> {
        let settings = &self.operator.settings;
        if let Some(name) = name
            && !settings.gates.contains_key(name)
        {
            return Err(Error::Invalid(format!(
                "gate: the operator has none named {name:?}; the chart's value `gates` defines them"
            )));
        }
        Ok(Commands {
            gate: name.and_then(|name| settings.gates.get(name)).cloned(),
            environment: settings.plugins.environment.clone(),
            timeout: Some(GATE_TIMEOUT),
            action: None,
            provision: None,
        })
    }

    /// Ends the object's roll, and puts back what it has left.
    pub(super) async fn abort_roll(&self) -> Result<()> {
        self.operator.abort(&self.roll_name()).await
    }
}
