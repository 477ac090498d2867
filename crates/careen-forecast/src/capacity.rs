//! Whether the apps still fit once some nodes are gone for good.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use careen_model::{App, ClusterState, Kind, Node, Pod, Trouble, after};
use jiff::Timestamp;

use crate::{Assumptions, model::Model};

/// This is longer than any pod takes to stop in the model.
const TIME_TO_SETTLE: Duration = Duration::from_secs(10 * 60);

/// An app that would end up with fewer pods than it has now.
#[derive(Debug, Clone, PartialEq)]
pub struct Unplaced {
    pub pods: usize,
    /// Why no node takes them, in the manner of the scheduler.
    pub reason: String,
}

/// `retirements` are the nodes that go, each with its successor if it has one. A pod that is
/// failing or pending already is not counted, so an app that is broken today loses nothing.
pub fn unplaced_apps(
    cluster: &ClusterState,
    retirements: &BTreeMap<String, Option<Node>>,
    now: Timestamp,
) -> BTreeMap<App, Unplaced> {
    let mut model = Model::new(cluster.clone(), Assumptions::default(), now);
    model.ignores_pdbs = true;
    let before = placed_pods(&model);
    for (name, successor) in retirements {
        retire(&mut model, name, successor.clone());
    }
    let end = after(now, TIME_TO_SETTLE);
    while model.now < end {
        model.advance(end);
    }
    let remaining = placed_pods(&model);

    let mut unplaced = BTreeMap::new();
    for pod in model
        .cluster
        .unready_pods()
        .filter(|pod| pod.node.is_none())
    {
        let Some(app) = model.cluster.app_name_of(pod) else {
            continue;
        };
        let Some(Trouble::Unschedulable(reason)) = &pod.trouble else {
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

fn retire(model: &mut Model, name: &str, successor: Option<Node>) {
    let pods: Vec<Arc<Pod>> = model.cluster.pods_on(name).cloned().collect();
    if let Some(node) = model.cluster.node(name).cloned() {
        node.store(&mut model.cluster, false);
    }
    if let Some(successor) = successor {
        model.put_node(successor);
    }
    for pod in &pods {
        model.evict(pod);
    }
}

/// How many pods of each app have a node, and are ready or about to be.
fn placed_pods(model: &Model) -> BTreeMap<App, usize> {
    let mut counts = BTreeMap::new();
    for pod in model.cluster.pods() {
        let is_placed =
            pod.is_live() && pod.node.is_some() && !pod.is_detached() && !model.is_broken(pod);
        if is_placed && let Some(app) = model.cluster.app_name_of(pod) {
            *counts.entry(app).or_default() += 1;
        }
    }
    counts
}
