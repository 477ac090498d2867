//! Takes, keeps and gives up the roll's Lease, so that one process at a time drives a roll.

use std::sync::Arc;

use careen_model::{Ending, Halt, Lease, Phase, RollRecord, RollSpec, Stored, Waiting, after};

use crate::{
    Cause, LeaseState, Step,
    board::Board,
    inputs::Inputs,
    lease_holder::{HolderWatch, is_ours, other_holder},
    outbox::Outbox,
    requests::{Request, Subject},
};

/// So many blockers are enough for `careen status`, and far from an annotation's size limit.
const MOST_PUBLISHED: usize = 20;
const LONGEST_MESSAGE: usize = 1000;

pub(super) enum Standing<'a> {
    Holding(&'a Arc<Lease>, &'a RollRecord),
    Waiting,
    Ended(Ending),
}

#[derive(Default)]
pub(super) struct RollLease {
    /// This process only wants the roll aborted, by whoever holds it.
    aborts: bool,
    takeover: Option<Takeover>,
    has_seen_lease: bool,
    has_held: bool,
    other_holder: HolderWatch,
    /// Set once a write that gives the Lease up may be under way.
    leaving: Option<Ending>,
}

/// The roll existed before this process took it.
pub(super) struct Takeover {
    /// Who held it then, if anybody.
    pub(super) from: Option<String>,
}

impl RollLease {
    pub(super) fn to_abort() -> Self {
        Self {
            aborts: true,
            ..Self::default()
        }
    }

    pub(super) fn takeover(&self) -> Option<&Takeover> {
        self.takeover.as_ref()
    }

    pub(super) fn state(inputs: &Inputs, spec: &RollSpec) -> LeaseState {
        match inputs.cluster.roll_lease(&spec.roll.name) {
            Some(lease) if is_ours(inputs, lease) && lease.is_fresh(inputs.now) => LeaseState::Held,
            _ => LeaseState::Unconfirmed,
        }
    }

    pub(super) fn acquire_or_renew<'a>(
        &mut self,
        inputs: &Inputs<'a>,
        out: &mut Outbox,
        spec: &RollSpec,
    ) -> Result<Standing<'a>, Halt> {
        match inputs.cluster.roll_lease(&spec.roll.name) {
            Some(lease) if is_ours(inputs, lease) => self.renew(inputs, out, lease),
            other => self.acquire(inputs, out, spec, other),
        }
    }

    fn renew<'a>(
        &mut self,
        inputs: &Inputs,
        out: &mut Outbox,
        lease: &'a Arc<Lease>,
    ) -> Result<Standing<'a>, Halt> {
        self.has_seen_lease = true;
        let record = lease.readable_roll()?;
        self.has_held = true;
        let renew_at = after(lease.renewed, Lease::RENEWAL);
        out.wake_at(renew_at);
        if inputs.is_past(renew_at) {
            let record = RollRecord {
                waiting: published_blockers(out.board()),
                ..record.clone()
            };
            write(inputs, out, lease, Some(inputs.holder), record);
            out.block_run_on(out.requests().refusal_of_lease(&lease.name));
        }
        // A process that was frozen or cut off must first learn whether it still holds the roll.
        if !lease.is_fresh(inputs.now) {
            return Ok(Standing::Waiting);
        }
        Ok(Standing::Holding(lease, record))
    }

    fn acquire(
        &mut self,
        inputs: &Inputs,
        out: &mut Outbox,
        spec: &RollSpec,
        lease: Option<&Arc<Lease>>,
    ) -> Result<Standing<'static>, Halt> {
        let superseded = || Halt::Superseded {
            roll: spec.roll.name.clone(),
        };
        let name = Lease::name_for(&spec.roll.name);
        let subject = Subject::lease(&name);
        if let Some(ending) = self.leaving {
            return Ok(Standing::Ended(ending));
        }
        if self.has_held {
            return Err(superseded());
        }
        if let Some(detail) = out.requests().get(subject).and_then(Request::refusal) {
            return Err(Halt::Refused(detail.clone()));
        }
        if inputs.is_stopping {
            // If our write has landed, the Lease is ours and must be given up properly.
            let version = inputs.cluster.lease_version(&name);
            if !out.requests().is_unconfirmed(subject, version) {
                return Ok(Standing::Ended(Ending::Interrupted));
            }
            out.check_unconfirmed_write(subject, version);
        }

        let should_exist = self.has_seen_lease || spec.continues_only;
        match lease {
            Some(lease) => {
                self.has_seen_lease = true;
                self.take_over(inputs, out, spec, lease)?;
            }
            None if should_exist && self.aborts => return Ok(Standing::Ended(Ending::Aborted)),
            None if should_exist => return Err(superseded()),
            None => {
                let lease = Lease {
                    name,
                    ..Lease::default()
                };
                write(
                    inputs,
                    out,
                    &lease,
                    Some(inputs.holder),
                    self.first_record(inputs, spec),
                );
            }
        }
        Ok(Standing::Waiting)
    }

    fn take_over(
        &mut self,
        inputs: &Inputs,
        out: &mut Outbox,
        spec: &RollSpec,
        lease: &Lease,
    ) -> Result<(), Halt> {
        let record = lease.readable_roll()?;
        if !self.aborts {
            spec.check_records(inputs.cluster)?;
        }
        if let Some(holder) = other_holder(inputs, lease).cloned() {
            let roll = spec.roll.name.clone();
            let sighting = self.other_holder.observe(lease, inputs.now);
            if sighting.was_renewed && !self.aborts {
                return Err(Halt::Busy { roll, holder });
            }
            if !inputs.is_past(sighting.expires) {
                if self.aborts && !record.abort {
                    let roll = Stored::Valid(RollRecord {
                        abort: true,
                        ..record.clone()
                    });
                    out.send(
                        Step::WriteLease(Box::new(Lease {
                            roll,
                            ..lease.clone()
                        })),
                        Some(&lease.version),
                    );
                }
                out.wake_at(sighting.expires);
                out.block_run(Cause::OtherHolder { roll, holder });
                return Ok(());
            }
        }
        self.takeover = Some(Takeover {
            from: lease.holder.clone(),
        });
        let record = RollRecord {
            epoch: record.epoch.saturating_add(1),
            abort: record.abort || self.aborts,
            outcome: record.outcome.filter(|ending| is_over(*ending)),
            max_unavailable: spec.max_unavailable.unwrap_or(record.max_unavailable),
            waiting: Vec::new(),
            ..record.clone()
        };
        write(inputs, out, lease, Some(inputs.holder), record);
        Ok(())
    }

    fn first_record(&self, inputs: &Inputs, spec: &RollSpec) -> RollRecord {
        let mut record = RollRecord {
            id: format!("{:x}", inputs.now.as_nanosecond()),
            selection: spec.describe_selection(),
            started: inputs.now,
            nodes: 0,
            newest_node: Default::default(),
            down_at_start: Default::default(),
            cordoned_at_start: Default::default(),
            max_unavailable: spec.max_unavailable.unwrap_or_default(),
            epoch: 1,
            paused: false,
            abort: self.aborts,
            outcome: None,
            waiting: Vec::new(),
        };
        for node in inputs.cluster.nodes() {
            // Records on nodes can outlive a Lease that someone has deleted.
            if let Some(earlier) = node.record.get().filter(|it| it.roll == spec.roll) {
                record.epoch = record.epoch.max(earlier.epoch.saturating_add(1));
            }
            if !spec.covers(node) {
                continue;
            }
            record.nodes += 1;
            record.newest_node = record.newest_node.max(node.created);
            // What another roll has done to a node counts against the limit, and is not taken
            // for the state in which this roll found it.
            let of_a_roll = node.record.get().filter(|it| it.phase != Phase::Abandoned);
            if !node.ready && of_a_roll.is_none() {
                record.down_at_start.insert(node.name.clone());
            }
            if node.cordoned && of_a_roll.is_none_or(|it| !it.undo.cordon) {
                record.cordoned_at_start.insert(node.name.clone());
            }
        }
        record
    }

    /// Records how the run ended. A roll that is over keeps its holder, who cleans up and calls
    /// [`Self::delete`]. Any other is left for the next run to take over.
    pub(super) fn conclude(
        &mut self,
        inputs: &Inputs,
        out: &mut Outbox,
        lease: &Lease,
        record: &RollRecord,
        ending: Ending,
    ) {
        let holder = is_over(ending).then_some(inputs.holder);
        self.leaving = (!is_over(ending)).then_some(ending);
        let report = out.board().report(ending);
        let reasons = report
            .nodes
            .iter()
            .filter_map(|node| Some(published(Some(&node.name), &node.blockers.first()?.cause)));
        let record = RollRecord {
            outcome: Some(ending),
            waiting: reasons.take(MOST_PUBLISHED).collect(),
            ..record.clone()
        };
        write(inputs, out, lease, holder, record);
    }

    pub(super) fn delete(&mut self, out: &mut Outbox, lease: &Arc<Lease>, ending: Ending) {
        self.leaving = Some(ending);
        out.send(Step::DeleteLease(Arc::clone(lease)), Some(&lease.version));
    }
}

/// Whether no later run goes on with the roll.
fn is_over(ending: Ending) -> bool {
    matches!(ending, Ending::Finished | Ending::Aborted)
}

fn write(
    inputs: &Inputs,
    out: &mut Outbox,
    lease: &Lease,
    holder: Option<&str>,
    record: RollRecord,
) {
    let after = Lease {
        holder: holder.map(String::from),
        renewed: inputs.now,
        roll: Stored::Valid(record),
        ..lease.clone()
    };
    out.send(Step::WriteLease(Box::new(after)), Some(&lease.version));
}

fn published_blockers(board: &Board) -> Vec<Waiting> {
    let progress = board.progress();
    let of_run = progress
        .blockers
        .iter()
        .map(|blocker| published(None, &blocker.cause));
    let of_nodes = progress
        .under_way
        .iter()
        .filter_map(|row| Some(published(Some(&row.node), &row.blockers.first()?.cause)));
    of_run.chain(of_nodes).take(MOST_PUBLISHED).collect()
}

fn published(node: Option<&String>, cause: &Cause) -> Waiting {
    Waiting {
        node: node.cloned(),
        message: cause.to_string().chars().take(LONGEST_MESSAGE).collect(),
        remedy: cause.remedy().to_string(),
    }
}
