//! What an earlier release has stored is still read and finished.

use std::{fs::DirBuilder, os::unix::fs::DirBuilderExt};

use serde_json::json;

use crate::{
    items,
    workplace::{Workplace, name_of},
};

const STORE: &str = include_str!("../fixtures/cut_off_creation_version_1.sql");
/// The machine that was being created.
const MEMBER: &str = "control-plane-ttrbj";

#[tokio::test]
async fn a_creation_of_version_1_that_was_cut_off_is_finished() {
    let place = Workplace::new(&["1.34"]).await;
    DirBuilder::new()
        .mode(0o700)
        .create(place.path("state"))
        .unwrap();
    rusqlite::Connection::open(place.path("state/clusters.db"))
        .unwrap()
        .execute_batch(STORE)
        .unwrap();
    place
        .run("cluster get dev")
        .await
        .exits(0)
        .says("create failed")
        .says(MEMBER);

    let spec =
        json!({ "version": "1.34", "nodePools": [{ "type": "ControlPlane" }, { "replicas": 2 }] });
    place
        .apply(&spec)
        .await
        .exits(0)
        .says("an earlier run did not finish");
    place.write(
        "kubeconfig",
        place.run("cluster kubeconfig dev").await.exits(0).stdout,
    );
    let status = place.status().await;
    assert_eq!(
        (&status["health"], items(&status["nodes"]).len()),
        (&json!("ok"), 3),
        "{status:#}"
    );
    assert_eq!(
        Vec::from_iter(place.nodes("control-plane").await.iter().map(name_of)),
        [MEMBER]
    );

    place.run("cluster delete dev --yes").await.exits(0);
    place.assert_nothing_left_but(&["clusters.db"]);
}
