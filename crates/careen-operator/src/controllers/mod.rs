//! A controller attends to one object for as long as that exists. Its trouble is that object's condition, and nobody else's.

mod cluster;
mod cluster_deletion;
pub(crate) mod janitor;
mod maintenance;
pub(crate) mod nodes;
mod policy;
mod roll;

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    sync::Arc,
    time::Duration,
};

use careen_kube::{Resource, patiently};
use careen_plan::{RollRef, RollSpec, Selection};
use careen_roll::Commands;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{
    Error, Result,
    operator::{Operator, TICK},
    resources::{Kind, Object, Obstacle, Reason, Status},
};

const FIRST_RETRY: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_secs(5 * 60);
const TIME_FOR_A_GATE: Duration = Duration::from_secs(10 * 60);

/// What a controller has in hand, for the nodes' conditions and the metrics.
#[derive(Default)]
pub(crate) struct Standing {
    /// False until the controller has had its first look.
    pub(crate) is_known: bool,
    pub(crate) why: String,
    pub(crate) planned: BTreeSet<String>,
    pub(crate) draining: Option<String>,
    pub(crate) drained: Option<String>,
    pub(crate) blockers: Vec<Obstacle>,
}

pub(crate) struct Controller<'o> {
    pub(crate) operator: &'o Operator,
    kind: Kind,
    /// As it was when the work under way began.
    object: RefCell<Arc<Object>>,
    pub(crate) status: RefCell<Status>,
    stored: RefCell<Status>,
    /// After a write that failed.
    next_write: Cell<Instant>,
    /// For a Cluster: the generation that this process has applied.
    applied: Cell<Option<i64>>,
}

/// Returns the name of the object's roll, once the object is gone.
pub(crate) async fn attend(operator: &Operator, kind: Kind, object: Arc<Object>) -> String {
    let roll = object.roll_name();
    let status: Status = serde_json::from_value(object.status.clone()).unwrap_or_default();
    let this = Controller {
        operator,
        kind,
        object: object.into(),
        stored: status.clone().into(),
        status: status.into(),
        next_write: Instant::now().into(),
        applied: Cell::default(),
    };
    // When to try again, how long that wait is, and for which generation.
    let mut setback: Option<(Instant, Duration, i64)> = None;
    while let Some(object) = this.current().filter(|_| !operator.stop.is_cancelled()) {
        let generation = object.metadata.generation;
        setback = setback.filter(|(.., failed)| *failed == generation);
        if setback.is_none_or(|(until, ..)| until <= Instant::now()) {
            this.object.replace(Arc::clone(&object));
            let result = match kind {
                Kind::NodeMaintenance => Box::pin(this.reconcile_maintenance(&object)).await,
                Kind::Roll => Box::pin(this.reconcile_roll(&object)).await,
                Kind::MaintenancePolicy => Box::pin(this.reconcile_policy(&object)).await,
                Kind::Cluster => Box::pin(this.reconcile_cluster(&object)).await,
            };
            // The next leader goes on, so the status stays as it was.
            if operator.stop.is_cancelled() {
                break;
            }
            // A spec that can no longer be carried out must not keep nodes closed.
            if result
                .as_ref()
                .is_err_and(|error| matches!(error.reason(), Reason::Invalid | Reason::TurnedOff))
                && operator.world.has_nodes_under_way(&roll)
                && let Err(error) = Box::pin(this.abort_roll()).await
            {
                tracing::warn!(object = this.title(), "cannot abort its roll: {error}");
            }
            setback = result.err().map(|error| {
                tracing::warn!(object = this.title(), "{error}");
                this.say(error.reason(), &error.to_string());
                let wait = setback.map_or(FIRST_RETRY, |(_, wait, _)| LONGEST_RETRY.min(wait * 2));
                (Instant::now() + wait, wait, generation)
            });
        }
        this.publish().await;
        sleep(TICK).await;
    }
    roll
}

impl Controller<'_> {
    pub(crate) fn current(&self) -> Option<Arc<Object>> {
        self.operator.world.current(
            self.kind,
            &self.operator.settings.namespace,
            &self.object.borrow(),
        )
    }

    fn generation(&self) -> i64 {
        self.object.borrow().metadata.generation
    }

    /// Whether the spec is still the one that the work under way began with.
    fn is_unchanged(&self) -> bool {
        self.current()
            .is_some_and(|now| now.metadata.generation == self.generation())
    }

    pub(crate) fn title(&self) -> String {
        format!("{:?}/{}", self.kind, self.object.borrow().metadata.name)
    }

    fn resource(&self) -> Resource {
        self.kind.resource(&self.operator.settings.namespace)
    }

    pub(crate) fn reason(&self) -> Option<Reason> {
        self.status.borrow().reason_at(self.generation())
    }

    pub(crate) fn say(&self, reason: Reason, message: &str) {
        self.status.borrow_mut().set(
            self.generation(),
            reason,
            message,
            self.operator.client.now(),
        );
    }

    /// Like [`Self::say`], when nothing is under way or in the way.
    fn rest(&self, reason: Reason, message: &str) {
        self.say(reason, message);
        self.status.borrow_mut().blockers.clear();
    }

    fn stand(&self, edit: impl FnOnce(&mut Standing)) {
        self.operator
            .standings
            .borrow_mut()
            .get_mut(&self.object.borrow().roll_name())
            .map(edit);
    }

    /// Writes the status if it has changed. A write that fails is made again later.
    pub(crate) async fn publish(&self) {
        self.stand(|standing| {
            (standing.is_known, standing.blockers) = (true, self.status.borrow().blockers.clone())
        });
        if self.next_write.get() <= Instant::now()
            && let Err(error) = self.store_status().await
            && self.current().is_some()
        {
            tracing::warn!(object = self.title(), "cannot write the status: {error}");
            self.next_write.set(Instant::now() + FIRST_RETRY);
        }
    }

    async fn store_status(&self) -> careen_kube::Result<()> {
        let (status, object) = (
            self.status.borrow().clone(),
            Arc::clone(&self.object.borrow()),
        );
        if status == *self.stored.borrow() {
            return Ok(());
        }
        // A null clears a field, but the server warns of one that this kind does not have.
        let (mut fields, before) = (json!(status), json!(*self.stored.borrow()));
        fields
            .as_object_mut()
            .into_iter()
            .for_each(|it| it.retain(|key, value| !value.is_null() || !before[key].is_null()));
        let patch = json!({ "metadata": { "uid": object.metadata.uid }, "status": fields });
        self.operator
            .client
            .patch::<IgnoredAny>(
                &self.resource().subresource("status"),
                &object.metadata.name,
                &patch,
            )
            .await?;
        self.stored.replace(status);
        Ok(())
    }

    async fn edit_object(&self, edit: impl Fn(&mut Value)) -> Result<()> {
        let (resource, name) = (self.resource(), self.object.borrow().metadata.name.clone());
        patiently(|| self.operator.client.update(&resource, &name, &edit)).await?;
        Ok(())
    }

    /// With no action yet.
    fn roll_spec(&self, selection: Selection) -> RollSpec {
        let roll = RollRef {
            namespace: self.operator.settings.state_namespace.clone(),
            name: self.object.borrow().roll_name(),
        };
        RollSpec {
            has_action: false,
            ..RollSpec::new(roll, selection)
        }
    }

    fn gate(&self, name: Option<&String>) -> Result<Commands> {
        let gates = &self.operator.settings.gates;
        let unknown = |name| {
            Error::Invalid(format!(
                "gate: the operator has none named {name:?}; the chart's value `gates` defines them"
            ))
        };
        Ok(Commands {
            gate: name
                .map(|name| gates.get(name).cloned().ok_or_else(|| unknown(name)))
                .transpose()?,
            environment: self.operator.settings.plugins.environment.clone(),
            timeout: Some(TIME_FOR_A_GATE),
            action: None,
        })
    }

    /// Ends the object's roll, and puts back what it has left.
    async fn abort_roll(&self) -> Result<()> {
        let roll = self.object.borrow().roll_name();
        self.operator.abort(&roll).await
    }
}
