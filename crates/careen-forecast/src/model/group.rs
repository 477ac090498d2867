//! The model's node groups. A successor is a copy of the node that it replaces, with the same daemons.

use std::sync::Arc;

use careen_model::{GroupRef, GroupSettings, Key, Kind, Node, Pod, Uid, after};
use careen_planner::{GroupCall, GroupReport, MachineReport, Outcome};

use super::cluster::{Model, Timer};

impl Model {
    /// The end of an old node's machine has no answer yet. It comes later, from [`Self::advance`].
    pub(super) fn answer_of_group(&mut self, name: &str, call: &GroupCall) -> Option<Outcome> {
        let report = |machine: Option<&String>| {
            Outcome::Machine(MachineReport {
                machine: machine.cloned(),
                ..MachineReport::default()
            })
        };
        Some(match call {
            GroupCall::Inspect(_) => Outcome::Group(Box::new(GroupReport {
                settings: GroupSettings {
                    group: GroupRef::MachineSet {
                        key: Key::new("model", "all"),
                    },
                    size: 0,
                    max_size: None,
                    rebalances: false,
                },
                machines: self.launched.values().cloned().collect(),
            })),
            GroupCall::Provision(request) => {
                let planned = self.assumptions.retirements.get_mut(name);
                match planned.and_then(Option::take) {
                    Some(successor) => self.put_node(successor),
                    None => self.launch(name, &request.token, None),
                }
                report(self.launched.get(&request.token))
            }
            GroupCall::Find(request) => report(self.launched.get(&request.token)),
            GroupCall::TakeBack { request, .. } => {
                let machine = self.launched.remove(&request.token);
                if let Some(node) = machine.and_then(|name| self.cluster.node(&name).cloned()) {
                    self.remove_node(&node);
                }
                Outcome::Done
            }
            GroupCall::EndMachine { .. } => {
                let end = after(self.now, self.assumptions.action);
                let node = name.to_owned();
                let call = Box::new(call.clone());
                self.set_timer(end, Timer::MachineEnded { node, call });
                return None;
            }
            GroupCall::IsOutdated(_) => Outcome::Answer(false),
            GroupCall::Restore(_) => Outcome::Done,
        })
    }

    /// The successors that an earlier run has asked for are taken to come.
    pub(crate) fn resume_launches(&mut self, roll: &str) {
        let Some(table) = self.cluster.slot_table().get().cloned() else {
            return;
        };
        for (name, successor) in table.successors_of(roll) {
            match &successor.node {
                Some(node) => drop(self.launched.insert(successor.token.clone(), node.clone())),
                None => self.launch(name, &successor.token, successor.machine.clone()),
            }
        }
    }

    fn launch(&mut self, old: &str, token: &str, machine: Option<String>) {
        let Some(old) = self.cluster.node(old).cloned() else {
            return;
        };
        // With no surge, the old node has been given a successor of the same name.
        let has_surged = self.has_successor_on_record(&old.name);
        if self.launched.contains_key(token) || !has_surged {
            return;
        }
        let uid = self.next_id();
        let name = machine.unwrap_or_else(|| format!("{}-{uid}", old.name));
        let mut labels = old.labels.clone();
        labels.extend(Node::named(&name).labels);
        let node = Node {
            uid: uid.into(),
            name: name.clone(),
            provider_id: format!("model:///{name}"),
            labels,
            taints: old.hard_taints().cloned().collect(),
            ready: true,
            allocatable: old.allocatable.clone(),
            ..Node::default()
        };
        let pods = self.cluster.pods_on(&old.name);
        let daemons = pods.filter(|pod| pod.daemon_set().is_some() && pod.is_serving());
        let timer = Timer::Joined {
            token: token.to_owned(),
            node: Box::new(node),
            daemons: daemons.cloned().collect(),
        };
        self.launched.insert(token.to_owned(), name);
        self.set_timer(after(self.now, self.assumptions.boot), timer);
    }

    fn has_successor_on_record(&self, node: &str) -> bool {
        let table = self.cluster.slot_table().get();
        table.is_some_and(|table| table.successors.contains_key(node))
    }

    pub(super) fn join(&mut self, token: &str, node: Node, daemons: &[Arc<Pod>]) {
        if self.launched.get(token) != Some(&node.name) {
            return;
        }
        for daemon in daemons {
            let uid = Uid::from(self.next_id().as_str());
            self.put_pod(Pod {
                key: Key::new(&daemon.key.namespace, format!("{}-{uid}", daemon.key.name)),
                uid,
                node: Some(node.name.as_str().into()),
                ..Pod::clone(daemon)
            });
        }
        let created = self.next_creation_time();
        self.put_node(Node { created, ..node });
    }

    pub(crate) fn end_machine(&mut self, name: &str) {
        let Some(node) = self.cluster.node(name).cloned() else {
            return;
        };
        if self.assumptions.retirements.contains_key(name) {
            node.store(&mut self.cluster, false);
        } else if self.has_successor_on_record(name) {
            self.lose_local_volumes(&node);
            self.remove_node(&node);
        } else {
            self.replace_node(&node);
        }
    }

    pub(crate) fn remove_node(&mut self, node: &Arc<Node>) {
        for pod in Vec::from_iter(self.cluster.pods_on(&node.name).cloned()) {
            self.disappear(&pod);
        }
        Arc::clone(node).store(&mut self.cluster, false);
    }
}
