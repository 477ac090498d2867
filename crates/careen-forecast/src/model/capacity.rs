//! Whether the apps still fit once some nodes are gone for good.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::Model;
use crate::{App, Assumptions, Fleet, Kind, Node, Pod, fleet::Trouble, units::after};

/// Longer than any pod takes to stop in the model.
const TIME_TO_SETTLE: Duration = Duration::from_secs(10 * 60);

/// An app that would end up with fewer pods than it has now.
#[derive(Debug, Clone, PartialEq)]
pub struct Unplaced {
    pub pods: usize,
    /// Why no node takes them, in the manner of the scheduler.
    pub reason: String,
}

/// `retirements` are the nodes that go, each with its successor if it has one.
/// A pod that is failing or pending already is not counted, so an app that is broken today loses nothing.
pub fn unplaced_apps(
    fleet: &Fleet,
    retirements: &BTreeMap<String, Option<Node>>,
    now: Timestamp,
) -> BTreeMap<App, Unplaced> {
    let mut model = Model::new(fleet.clone(), Assumptions::default(), now);
    model.ignores_budgets = true;
    let before = model.placed_pods();
    for (name, successor) in retirements {
        model.retire(name, successor.clone());
    }
    let end = after(now, TIME_TO_SETTLE);
    while model.now < end {
        model.advance(end);
    }

    let remaining = model.placed_pods();
    let mut unplaced = BTreeMap::new();
    for pod in model
        .unscheduled
        .iter()
        .filter_map(|key| model.fleet.pods.get(key))
    {
        let (Some(app), Some(Trouble::Unschedulable(reason))) =
            (model.fleet.app_name_of(pod), &pod.trouble)
        else {
            continue;
        };
        let count = |pods: &BTreeMap<App, usize>| pods.get(&app).copied().unwrap_or(0);
        let pods = count(&before).saturating_sub(count(&remaining));
        if pods > 0 {
            unplaced.insert(
                app,
                Unplaced {
                    pods,
                    reason: reason.clone(),
                },
            );
        }
    }
    unplaced
}

impl Model {
    fn retire(&mut self, name: &str, successor: Option<Node>) {
        let pods: Vec<Arc<Pod>> = self.fleet.pods_on(name).cloned().collect();
        if let Some(node) = self.fleet.node(name).cloned() {
            node.store(&mut self.fleet, false);
        }
        if let Some(successor) = successor {
            self.put_node(successor);
        }
        for pod in &pods {
            self.evict(pod);
        }
    }

    /// How many pods of each app have a node, and are ready or on their way to it.
    fn placed_pods(&self) -> BTreeMap<App, usize> {
        let is_placed = |pod: &Pod| {
            pod.is_live()
                && pod.node.is_some()
                && !pod.is_detached()
                && !self.broken.contains(&pod.uid)
        };
        let mut counts = BTreeMap::new();
        for app in self
            .fleet
            .pods
            .values()
            .filter(|pod| is_placed(pod))
            .filter_map(|pod| self.fleet.app_name_of(pod))
        {
            *counts.entry(app).or_default() += 1;
        }
        counts
    }
}
