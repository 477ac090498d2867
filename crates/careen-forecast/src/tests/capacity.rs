use careen_model::*;
use serde_json::json;

use super::world::{World, owned_by, pod, start};
use crate::*;

/// What each app loses, such as "db 2". Each of `replaced` gets a successor like itself.
fn losses(world: &World, removed: &[&str], replaced: &[&str]) -> String {
    let successor = |name: &str| Node {
        name: format!("{name}-new"),
        ..Node::clone(world.cluster.node(name).unwrap())
    };
    let removed = removed.iter().map(|name| (name.to_string(), None));
    let retirements = removed
        .chain(
            replaced
                .iter()
                .map(|name| (name.to_string(), Some(successor(name)))),
        )
        .collect();
    let unplaced = unplaced_apps(&world.cluster, &retirements, start());
    Vec::from_iter(
        unplaced
            .iter()
            .map(|(app, lost)| format!("{} {}", app.key.name, lost.pods)),
    )
    .join(", ")
}

/// Its pods take more than half of a node each.
fn large(world: World, nodes: &[usize]) -> World {
    let spec = json!({ "containers": [{ "resources": { "requests": { "cpu": "60" } } }] });
    world.with_deployment("large", nodes, json!({}), json!({ "spec": spec }))
}

#[test]
fn an_app_is_named_with_the_pods_that_no_remaining_node_takes() {
    let world = large(World::new("aaa"), &[0, 1, 2]).with_stateful_set("db", &[0, 1]);
    assert_eq!(losses(&world, &["n0", "n1", "n2"], &[]), "large 3, db 2");
    assert_eq!(losses(&world, &["n0"], &[]), "large 1");
    assert_eq!(losses(&world, &[], &["n0", "n1", "n2"]), "");
}

#[test]
fn what_is_broken_already_or_has_no_controller_is_no_loss() {
    let unready = json!({ "status": { "conditions": [] } });
    let crashing = World::new("a").with_deployment("web", &[0], json!({}), unready);
    assert_eq!(losses(&crashing, &["n0"], &[]), "");
    assert_eq!(
        losses(
            &World::new("a").with::<Pod>(pod("bare", "n0", &json!({}))),
            &["n0"],
            &[]
        ),
        ""
    );

    // Of its three pods, one has had no room all along.
    let pending = json!({
        "metadata": { "ownerReferences": owned_by("ReplicaSet", "large-hash") },
        "spec": { "containers": [{ "resources": { "requests": { "cpu": "60" } } }] },
        "status": { "phase": "Pending", "conditions": [] },
    });
    let crowded = large(World::new("aa"), &[0, 1, 1]).with::<Pod>(pod("large-2", "", &pending));
    assert_eq!(losses(&crowded, &[], &["n0", "n1"]), "");
    assert_eq!(losses(&crowded, &["n0"], &[]), "large 1");
}
