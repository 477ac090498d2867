//! A node group for the simulation. It checks the promises about machines at each call.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use careen_model::*;
use careen_planner::*;
use fastrand::Rng;
use jiff::Timestamp;

use crate::model::Model;

/// From when a machine's Node registers until it is Ready. No watch stalls for as long.
const KUBELET_START: Duration = Duration::from_secs(10);

pub(super) struct Cloud {
    max_surge: usize,
    old_nodes: BTreeSet<String>,
    /// The old nodes whose machines have been ended.
    ended: BTreeSet<String>,
    /// When the Node of each ended machine goes.
    going: BTreeMap<String, Timestamp>,
    /// When each new Node is Ready.
    ready_at: BTreeMap<String, Timestamp>,
    has_changed_settings: bool,
}

impl Cloud {
    pub(super) fn new(cluster: &ClusterState, max_surge: usize) -> Self {
        Self {
            max_surge,
            old_nodes: cluster.nodes().map(|node| node.name.clone()).collect(),
            ended: BTreeSet::new(),
            going: BTreeMap::new(),
            ready_at: BTreeMap::new(),
            has_changed_settings: false,
        }
    }

    pub(super) fn tick(&mut self, model: &mut Model) {
        for node in Vec::from_iter(model.cluster.nodes().cloned()) {
            if self
                .going
                .get(&node.name)
                .is_some_and(|at| *at <= model.now)
            {
                model.remove_node(&node);
            } else if !self.old_nodes.contains(&node.name) {
                let ready_at = self.ready_at.entry(node.name.clone());
                let ready = *ready_at.or_insert(after(model.now, KUBELET_START)) <= model.now;
                if ready != node.ready {
                    model.put_node(Node {
                        ready,
                        ..Node::clone(&node)
                    });
                }
            }
        }
    }

    pub(super) fn answer(
        &mut self,
        model: &mut Model,
        old: &str,
        call: &GroupCall,
        rng: &mut Rng,
    ) -> Outcome {
        let table = model
            .cluster
            .slot_table()
            .get()
            .cloned()
            .unwrap_or_default();
        let successor = table.successors.get(old);
        match call {
            GroupCall::Provision(request) => {
                assert_eq!(
                    successor.map(|it| &it.token),
                    Some(&request.token),
                    "it is not on record"
                );
                assert_eq!(table.groups.len(), usize::from(request.group.is_some()));
                self.has_changed_settings = request.group.is_some();
            }
            GroupCall::EndMachine { .. } => {
                if self.ended.insert(old.to_owned()) {
                    assert_drained(&model.cluster, model.cluster.node(old).unwrap());
                    let name = successor.and_then(|it| it.node.as_ref()).unwrap();
                    assert!(model.cluster.node(name).unwrap().ready);
                    let lingers = Duration::from_secs(rng.u64(..8));
                    self.going.insert(old.to_owned(), after(model.now, lingers));
                }
                return Outcome::Done;
            }
            GroupCall::TakeBack { request, .. } => {
                assert!(
                    !self.ended.contains(old),
                    "{old} is gone, so its successor must stay"
                );
                let machine = model.launched.get(&request.token);
                let node = machine.and_then(|name| model.cluster.node(name));
                if let Some(node) = node.filter(|node| node.ready) {
                    assert_drained(&model.cluster, node);
                }
            }
            GroupCall::Restore(_) => self.has_changed_settings = false,
            _ => {}
        }
        let step = Step::AskGroup {
            node: old.to_owned(),
            call: Box::new(call.clone()),
        };
        let outcome = model.apply(&step).unwrap();
        assert!(
            self.extra_machines(model) <= self.max_surge,
            "{:?}",
            model.launched
        );

        // A group that is only told to grow does not say which machine it makes.
        match call {
            GroupCall::Provision(request) if request.group.is_some() && rng.bool() => {
                Outcome::Machine(MachineReport::default())
            }
            _ => outcome,
        }
    }

    fn extra_machines(&self, model: &Model) -> usize {
        model.launched.len() - self.ended.len()
    }

    pub(super) fn check_the_end(&self, model: &Model, is_finished: bool) {
        assert_eq!(self.extra_machines(model), 0, "{:?}", model.launched);
        assert!(!self.has_changed_settings);
        assert!(
            !is_finished || self.ended == self.old_nodes,
            "{:?}",
            self.ended
        );
        assert_eq!(model.cluster.leases().count(), 0);
        assert_eq!(model.cluster.surged_pods().count(), 0);
        for node in model
            .cluster
            .nodes()
            .filter(|it| !self.ended.contains(&it.name))
        {
            // One node may have been cordoned from the start.
            let is_clean = (!node.cordoned || node.name == "n0")
                && node.taints.is_empty()
                && node.record.get().is_none()
                && !node.has_mark(Mark::ClusterAutoscaler);
            assert!(is_clean, "{node:?}");
        }
    }
}

fn assert_drained(cluster: &ClusterState, node: &Arc<Node>) {
    let is_empty = cluster.pods_on(&node.name).next().is_none();
    assert!(node.cordoned && is_empty, "{} is in use", node.name);
}
