//! The Node objects that a roll writes. Each carries a change together with the record of how to
//! undo it, so no crash can come between the two.

use careen_model::{DoneRecord, Mark, Node, NodeRecord, Phase, Stored};

use super::{health, view::RollView};

/// They keep autoscalers from removing a node that is empty only for the moment.
const AUTOSCALER_MARKS: [Mark; 2] = [Mark::ClusterAutoscaler, Mark::Karpenter];

impl RollView<'_> {
    pub(super) fn cordoned(&self, node: &Node) -> Node {
        // A node that an aborted roll left cordoned is uncordoned by the roll that succeeds on it.
        let abandoned = node.record.get();
        let mut undo = abandoned
            .map(|record| record.undo.clone())
            .unwrap_or_default();
        undo.cordon |= !node.cordoned;
        let record = NodeRecord {
            roll: self.spec.roll.clone(),
            epoch: self.record.epoch,
            phase: Phase::Cordoned,
            since: self.inputs.now,
            undo,
            touched: abandoned.is_some() && node.cordoned,
            boot_id: String::new(),
            reboots: false,
            daemons: health::ready_daemons(self.inputs.cluster, node),
            ready_before: Vec::new(),
            failure: None,
        };
        let mut after = Node {
            cordoned: true,
            record: Stored::Valid(record),
            ..node.clone()
        };
        for mark in AUTOSCALER_MARKS {
            after.mark(mark);
        }
        after
    }

    pub(super) fn in_phase(&self, node: &Node, phase: Phase) -> Node {
        let mut after = node.clone();
        let Some(record) = after.record.get_mut() else {
            return after;
        };
        let readiness = || health::readiness_of_pods(self.inputs, node);
        match phase {
            Phase::Cordoned => record.reboots = false,
            Phase::Acting => {
                record.touched = true;
                record.boot_id.clone_from(&node.boot_id);
                record.ready_before = readiness();
                record.reboots = false;
                record.failure = None;
            }
            Phase::Acted if self.spec.action.reboot_pod().is_some() => {
                record.reboots = true;
                // The command may have restarted daemons, so their readiness is noted again just
                // before careen's own reboot.
                if record.phase == Phase::Acting && node.boot_id == record.boot_id {
                    record.ready_before = readiness();
                }
            }
            _ => {}
        }
        record.phase = phase;
        record.since = self.inputs.now;
        record.epoch = self.record.epoch;
        after
    }

    /// An abort leaves the node cordoned too, but lets autoscalers and other rolls have it.
    pub(super) fn failed(&self, node: &Node, failure: Option<String>) -> Node {
        let is_aborted = self.record.abort;
        let mut after = self.in_phase(
            node,
            if is_aborted {
                Phase::Abandoned
            } else {
                Phase::Failed
            },
        );
        if let Some(record) = after.record.get_mut() {
            record.undo.cordon |= !node.cordoned;
            record.failure = failure;
        }
        after.cordoned = true;
        for mark in AUTOSCALER_MARKS {
            if is_aborted {
                after.unmark(mark)
            } else {
                after.mark(mark)
            }
        }
        after
    }

    pub(super) fn done(&self, node: &Node, replaces: Option<&str>) -> Node {
        let done = DoneRecord {
            namespace: self.spec.roll.namespace.clone(),
            roll_id: self.record.id.clone(),
            replaces: replaces.map(String::from),
        };
        let mut after = node.clone();
        after.done.insert(self.name().clone(), Stored::Valid(done));
        after
    }
}
