//! A roll from its Lease to its report.

use std::{collections::BTreeSet, sync::Arc};

use careen_model::{Halt, Lease, RollRecord, RollRef, RollSpec, Selection};
use jiff::Timestamp;

use super::{
    ending,
    feasibility::Feasibility,
    health::Recoveries,
    lease::{RollLease, Standing},
    members::Members,
    pass::{Pass, Timers},
    slots,
    successors::SuccessorMemory,
    view::RollView,
};
use crate::{
    LeaseState, Report,
    draining::Drainer,
    inputs::{Inputs, deadline},
    outbox::Outbox,
    plugins::Plugins,
};

pub(crate) struct Roll {
    spec: RollSpec,
    started: Timestamp,
    lease: RollLease,
    /// They are fixed when this process first holds the Lease.
    members: Option<Members>,
    recoveries: Recoveries,
    feasibility: Feasibility,
    successors: SuccessorMemory,
    timers: Timers,
}

impl Roll {
    pub(crate) fn new(spec: RollSpec, now: Timestamp) -> Self {
        Self {
            spec,
            started: now,
            lease: RollLease::default(),
            members: None,
            recoveries: Recoveries::default(),
            feasibility: Feasibility::default(),
            successors: SuccessorMemory::default(),
            timers: Timers::default(),
        }
    }

    pub(crate) fn abort(roll: RollRef, now: Timestamp) -> Self {
        let spec = RollSpec::new(roll, Selection::Names(BTreeSet::new()));
        Self {
            lease: RollLease::to_abort(),
            ..Self::new(spec, now)
        }
    }

    pub(crate) fn lease_state(&self, inputs: &Inputs) -> LeaseState {
        RollLease::state(inputs, &self.spec)
    }

    /// Returns the report once the run is over.
    pub(crate) fn reconcile(
        &mut self,
        inputs: &Inputs,
        out: &mut Outbox,
        drainer: &mut Drainer,
        plugins: &mut Plugins,
    ) -> Result<Option<Report>, Halt> {
        match self.lease.acquire_or_renew(inputs, out, &self.spec)? {
            Standing::Holding(lease, record) => {
                self.drive(inputs, out, drainer, plugins, lease, record)?
            }
            Standing::Waiting => {}
            Standing::Ended(ending) => {
                return Ok(Some(ending::report(
                    inputs,
                    out.board_mut(),
                    &self.spec.roll,
                    ending,
                )));
            }
        }
        Ok(None)
    }

    fn drive(
        &mut self,
        inputs: &Inputs,
        out: &mut Outbox,
        drainer: &mut Drainer,
        plugins: &mut Plugins,
        lease: &Arc<Lease>,
        record: &RollRecord,
    ) -> Result<(), Halt> {
        let spec = &self.spec;
        let slots = inputs.cluster.readable_slot_table()?;
        let members = self.members.get_or_insert_with(|| {
            if let Some(takeover) = self.lease.takeover() {
                drainer.inherit(
                    inputs,
                    out.requests(),
                    record.started,
                    takeover.from.clone(),
                );
            }
            Members::enlist(inputs, out.board_mut(), spec, record)
        });
        if let Some(ending) = record.outcome {
            if ending::clean_up(inputs, out, spec, slots).is_done() {
                self.lease.delete(out, lease, ending);
            }
            return Ok(());
        }

        let taken = slots::nodes_taken(inputs.cluster, spec, record, slots)?;
        let has_node_returned = members.note_departures(inputs, out, spec, record, &taken) > 0;
        if has_node_returned {
            self.timers.last_done = Some(inputs.now);
        }
        self.feasibility.begin_pass(inputs.now, has_node_returned);
        let timeout = deadline(self.started, spec.timeout);
        let refusal_timeout = self.timers.refusal_timeout(spec);
        out.wake_at(timeout);
        out.wake_at(refusal_timeout);
        let is_retreating = inputs.is_stopping || record.abort || inputs.is_past(timeout);
        let is_winding_down = is_retreating || inputs.is_past(refusal_timeout);
        let view = RollView {
            inputs,
            spec,
            record,
            slots,
            members,
            is_retreating,
            is_winding_down,
        };

        let pass = Pass {
            view,
            out,
            drainer,
            plugins,
            feasibility: &mut self.feasibility,
            successors: &mut self.successors,
            timers: &mut self.timers,
        };
        if let Some(ending) = pass.run(&taken, &mut self.recoveries) {
            self.lease.conclude(inputs, out, lease, record, ending);
        }
        Ok(())
    }
}
