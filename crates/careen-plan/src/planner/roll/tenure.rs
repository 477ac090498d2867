//! Takes, keeps and gives up the roll's Lease, so that one process at a time drives a roll.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;

use crate::{
    Cause, Ending, Halt, Lease, Node, NodeRecord, Outcome, Phase, RollRecord, RollSpec, Step,
    Stored, Waiting,
    planner::{LeaseState, requests::Subject, turn::Turn},
};

/// Enough for `status`, and far from an annotation's size limit.
const MOST_PUBLISHED: usize = 20;

pub(super) enum Standing<'a> {
    Holding(&'a Arc<Lease>, &'a RollRecord),
    Waiting,
    Ended(Ending),
}

#[derive(Default)]
pub(super) struct Tenure {
    /// This process only wants the roll aborted, by whoever holds it.
    pub(super) aborts: bool,
    /// Whether the roll existed before this process took it, and who held it then.
    pub(super) inherited: Option<Option<String>>,
    has_seen_lease: bool,
    has_held: bool,
    /// Another holder's renewal time, and when we first saw it.
    watched: Option<(Timestamp, Timestamp)>,
    /// Set once a write that gives the Lease up may be under way.
    leaving: Option<Ending>,
}

impl Tenure {
    pub(super) fn standing<'a>(
        &mut self,
        turn: &mut Turn<'a>,
        spec: &RollSpec,
    ) -> Result<Standing<'a>, Halt> {
        let (roll, name) = (spec.roll.name.clone(), Lease::name_for(&spec.roll.name));
        let lease = turn.fleet.leases.get(&name);
        let is_ours = lease.is_some_and(|lease| lease.holder.as_deref() == Some(turn.holder));
        if !is_ours || !lease.is_some_and(|lease| lease.is_fresh(turn.now)) {
            turn.decision.lease = LeaseState::Unconfirmed;
        }
        let subject = Subject::Lease(&name);
        match (self.leaving, turn.requests.outcome(subject).cloned()) {
            _ if is_ours => {}
            (Some(ending), _) => return Ok(Standing::Ended(ending)),
            _ if self.has_held => return Err(Halt::Superseded { roll }),
            (_, Some(Outcome::Failed(detail) | Outcome::Webhook(detail))) => {
                return Err(Halt::Refused(detail));
            }
            _ if turn.stopping
                && !turn.is_unseen(subject, lease.map_or("", |lease| &lease.version)) =>
            {
                return Ok(Standing::Ended(Ending::Interrupted));
            }
            _ => {}
        }
        let Some(lease) = lease else {
            return match (self.has_seen_lease || spec.continues_only, self.aborts) {
                (true, true) => Ok(Standing::Ended(Ending::Aborted)),
                (true, false) => Err(Halt::Superseded { roll }),
                (false, _) => {
                    let record = self.first_record(turn, spec);
                    write(
                        turn,
                        &Lease {
                            name,
                            ..Lease::default()
                        },
                        true,
                        record,
                    );
                    Ok(Standing::Waiting)
                }
            };
        };
        self.has_seen_lease = true;
        let record = lease.readable_roll()?;
        if !is_ours {
            return self
                .take_over(turn, spec, lease, record)
                .map(|()| Standing::Waiting);
        }
        self.has_held = true;
        if turn.elapsed(lease.renewed, Lease::RENEWAL) {
            write(
                turn,
                lease,
                true,
                RollRecord {
                    waiting: published_blockers(turn),
                    ..record.clone()
                },
            );
            let refusal = turn.refusal(subject, || format!("Lease {name}"));
            turn.holds.extend(refusal);
        }
        // A process that was frozen or cut off must first learn whether it still holds the roll.
        Ok(if lease.is_fresh(turn.now) {
            Standing::Holding(lease, record)
        } else {
            Standing::Waiting
        })
    }

    fn take_over(
        &mut self,
        turn: &mut Turn,
        spec: &RollSpec,
        lease: &Lease,
        record: &RollRecord,
    ) -> Result<(), Halt> {
        let roll = spec.roll.name.clone();
        if !self.aborts {
            spec.check_records(turn.fleet)?;
        }
        if let Some(holder) = lease
            .holder
            .clone()
            .filter(|holder| !turn.fleet.dead_holders.contains(holder))
        {
            let since = match self.watched {
                Some((renewed, since)) if renewed == lease.renewed => since,
                Some(_) if !self.aborts => return Err(Halt::Busy { roll, holder }),
                _ => turn.now,
            };
            self.watched = Some((lease.renewed, since));
            if !turn.elapsed(since, Lease::DURATION)
                && !turn.elapsed(lease.renewed, Lease::BEYOND_SKEW)
            {
                if self.aborts && !record.abort {
                    let roll = Stored::Valid(RollRecord {
                        abort: true,
                        ..record.clone()
                    });
                    turn.send(
                        Step::WriteLease(Box::new(Lease {
                            roll,
                            ..lease.clone()
                        })),
                        &lease.version,
                    );
                }
                turn.holds.push(Cause::OtherHolder { roll, holder });
                return Ok(());
            }
        }
        self.inherited = Some(lease.holder.clone());
        let record = RollRecord {
            epoch: record.epoch.saturating_add(1),
            abort: record.abort || self.aborts,
            outcome: record
                .outcome
                .filter(|ending| matches!(ending, Ending::Finished | Ending::Aborted)),
            max_unavailable: spec.max_unavailable.unwrap_or(record.max_unavailable),
            waiting: Vec::new(),
            ..record.clone()
        };
        write(turn, lease, true, record);
        Ok(())
    }

    fn first_record(&self, turn: &Turn, spec: &RollSpec) -> RollRecord {
        let fleet = turn.fleet;
        let covered = || fleet.nodes().filter(|node| spec.covers(node));
        // What another roll has out is counted as out, not taken for the state of things.
        let names = |test: fn(&Node, Option<&NodeRecord>) -> bool| -> BTreeSet<String> {
            let passes = |node: &Node| {
                test(
                    node,
                    node.record
                        .get()
                        .filter(|record| record.phase != Phase::Abandoned),
                )
            };
            covered()
                .filter(|node| passes(node))
                .map(|node| node.name.clone())
                .collect()
        };
        // Records can outlive a Lease that someone deleted.
        let earlier = fleet
            .nodes()
            .filter_map(|node| node.record.get())
            .filter(|record| record.roll == spec.roll);
        RollRecord {
            id: format!("{:x}", turn.now.as_nanosecond()),
            selection: spec.describe_selection(),
            started: turn.now,
            nodes: covered().count(),
            newest_node: covered().map(|node| node.created).max().unwrap_or_default(),
            down_at_start: names(|node, record| !node.ready && record.is_none()),
            closed_at_start: names(|node, record| {
                node.cordoned && record.is_none_or(|record| !record.undo.cordon)
            }),
            max_unavailable: spec.max_unavailable.unwrap_or_default(),
            epoch: earlier
                .map(|record| record.epoch)
                .max()
                .unwrap_or(0)
                .saturating_add(1),
            paused: false,
            abort: self.aborts,
            outcome: None,
            waiting: Vec::new(),
        }
    }

    /// Records how the run ended. A roll that is over keeps its holder, who cleans up and calls [`Self::delete`].
    pub(super) fn conclude(
        &mut self,
        turn: &mut Turn,
        lease: &Lease,
        record: &RollRecord,
        ending: Ending,
    ) {
        let is_over = matches!(ending, Ending::Finished | Ending::Aborted);
        self.leaving = (!is_over).then_some(ending);
        let report = turn.board.report(ending);
        let reasons = report
            .nodes
            .iter()
            .filter_map(|node| Some(waiting(Some(&node.name), &node.blockers.first()?.cause)));
        let waiting = reasons.take(MOST_PUBLISHED).collect();
        write(
            turn,
            lease,
            is_over,
            RollRecord {
                outcome: Some(ending),
                waiting,
                ..record.clone()
            },
        );
    }

    pub(super) fn delete(&mut self, turn: &mut Turn, lease: &Arc<Lease>, ending: Ending) {
        self.leaving = Some(ending);
        turn.send(Step::DeleteLease(Arc::clone(lease)), &lease.version);
    }
}

fn write(turn: &mut Turn, lease: &Lease, holds: bool, record: RollRecord) {
    let holder = holds.then(|| turn.holder.to_owned());
    let after = Lease {
        holder,
        renewed: turn.now,
        roll: Stored::Valid(record),
        ..lease.clone()
    };
    turn.send(Step::WriteLease(Box::new(after)), &lease.version);
}

fn published_blockers(turn: &Turn) -> Vec<Waiting> {
    let progress = turn.board.progress();
    let of_run = progress
        .blockers
        .iter()
        .map(|blocker| waiting(None, &blocker.cause));
    let of_nodes = progress
        .under_way
        .iter()
        .filter_map(|row| Some(waiting(Some(&row.node), &row.blockers.first()?.cause)));
    of_run.chain(of_nodes).take(MOST_PUBLISHED).collect()
}

fn waiting(node: Option<&String>, cause: &Cause) -> Waiting {
    Waiting {
        node: node.cloned(),
        message: cause.to_string().chars().take(1000).collect(),
        remedy: cause.remedy().to_string(),
    }
}
