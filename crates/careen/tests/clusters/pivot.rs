//! A record that moves into its cluster, and back.

use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicI32, Ordering::SeqCst},
    },
};

use careen_kube::{Client, Resource};
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use crate::{admission, eventually, workplace::Workplace};

const APPLY: &str = "cluster apply -f dev.yaml --yes";

fn spec(strategy: &str, workers: u32) -> Value {
    json!({
        "version": "1.34",
        "managementStrategy": strategy,
        "nodePools": [{ "type": "ControlPlane" }, { "replicas": workers }],
        "containerRegistry": { "name": "registry.example", "username": "me", "password": "hunter2" },
        "deploymentManifest": "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: mine}\n",
    })
}

fn has_password(place: &Workplace, state_folder: &str) -> bool {
    String::from_utf8_lossy(&fs::read(place.path(state_folder).join("clusters.db")).unwrap())
        .contains("hunter2")
}

#[tokio::test]
#[ignore = "long"]
async fn whoever_has_the_kubeconfig_manages_a_pivoted_cluster_and_so_does_an_operator_in_it() {
    let place = Workplace::new(&["1.34"]).await;
    place.create(&spec("Pivoted", 1)).await;
    assert!(place.status().await["pivoted"] == true && !has_password(&place, "state"));
    let resource = place
        .kubectl("get cluster dev -n careen -o json")
        .await
        .json();
    assert_eq!(
        resource["spec"]["containerRegistry"]["password"]["secretKeyRef"]["key"],
        "password"
    );

    place.describe(&spec("Pivoted", 2));
    place
        .run(&format!("{APPLY} --state-dir second"))
        .await
        .exits(0)
        .says("is to be changed");
    assert_eq!(place.status().await["spec"]["nodePools"][1]["replicas"], 2);
    place
        .run("cluster get dev --store kubernetes --state-dir third")
        .await
        .exits(0)
        .says("in the cluster itself");

    place.write(
        "crds.yaml",
        place.run("operator crds").await.exits(0).stdout,
    );
    place.kubectl("apply --server-side -f crds.yaml").await;
    place
        .kubectl("wait crd --all --for=condition=Established")
        .await;
    let revision = place.status().await["revision"].take();
    let operator = place.start("operator --listen 127.0.0.1:0 --clusters inside");
    let reaches = async |reason: &str| {
        let is_so = |it: Value| {
            it["status"]["observedGeneration"] == it["metadata"]["generation"]
                && it["status"]["conditions"][0]["reason"] == reason
        };
        eventually(reason, async || {
            is_so(
                place
                    .kubectl("get cluster dev -n careen -o json")
                    .await
                    .json(),
            )
        })
        .await;
    };
    reaches("Reached").await;
    assert_eq!(
        place.status().await["revision"],
        revision,
        "the resource says just what the record does"
    );
    place.kubectl(r#"patch cluster dev -n careen --type json -p [{"op":"replace","path":"/spec/nodePools/1/replicas","value":3}]"#).await;
    reaches("Reached").await;
    assert_eq!(place.nodes("linux").await.len(), 3);
    place.kubectl(r#"patch cluster dev -n careen --type merge -p {"spec":{"managementStrategy":"Distinct"}}"#).await;
    reaches("Invalid").await;
    place.kubectl("delete cluster dev -n careen").await;
    operator.interrupt().await.exits(0);
    assert_eq!(place.status().await["health"], "ok");

    // The second takes it back, and the first is told so.
    place.describe(&spec("Distinct", 3));
    place
        .run(&format!("{APPLY} --state-dir second"))
        .await
        .exits(0)
        .says("record: move it out of the cluster");
    assert!(has_password(&place, "second"));
    assert_eq!(
        place
            .kubectl("get clusters,secrets -n careen -o jsonpath={..data}{..spec}")
            .await
            .stdout,
        ""
    );
    place
        .apply(&spec("Pivoted", 1))
        .await
        .exits(1)
        .says("has been moved back to another manager");
    place
        .run("cluster delete dev --yes")
        .await
        .exits(0)
        .says("is forgotten");
    assert_eq!(place.nodes("linux").await.len(), 3);

    place.describe(&spec("Pivoted", 3));
    place
        .run(&format!("{APPLY} --state-dir second"))
        .await
        .exits(0);
    place
        .run("cluster delete dev --yes --kubeconfig kubeconfig")
        .await
        .exits(0)
        .says("moving the record out")
        .says("is deleted");
    place.assert_nothing_left_but(&["clusters.db"]);
    place
        .run("cluster delete dev --yes --state-dir second")
        .await
        .exits(0)
        .says("is forgotten");
}

/// Holds up one of the writes by which a record moves.
struct Turnstile {
    /// Writes to let through first.
    left: Arc<AtomicI32>,
    held: mpsc::UnboundedReceiver<(Value, oneshot::Sender<bool>)>,
    client: Client,
}

impl Turnstile {
    async fn install(place: &Workplace) -> Self {
        let client = place.client().await;
        let left = Arc::new(AtomicI32::new(-1));
        let (sender, held) = mpsc::unbounded_channel();
        let counter = Arc::clone(&left);
        let config = admission::serve("turnstile", move |request| {
            let (verdict, wait) = oneshot::channel();
            let is_through =
                request["object"] == request["oldObject"] || counter.fetch_sub(1, SeqCst) != 0;
            request["name"] != "probe"
                && (is_through
                    || sender.send((request.clone(), verdict)).is_ok()
                        && wait.blocking_recv() == Ok(true))
        });
        let rules = json!([{ "apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": ["secrets", "clusters"] }]);
        let webhook = json!({ "name": "turnstile.careen.dev", "admissionReviewVersions": ["v1"], "sideEffects": "None", "timeoutSeconds": 30, "clientConfig": config, "rules": rules });
        let configurations = Resource::new(
            "admissionregistration.k8s.io",
            "v1",
            "validatingwebhookconfigurations",
        );
        client
            .create::<Value>(
                &configurations,
                &json!({ "metadata": { "name": "turnstile" }, "webhooks": [webhook] }),
            )
            .await
            .unwrap();
        let probe = "create secret generic probe --dry-run=server";
        eventually("it is in force", async || {
            place.try_kubectl(probe).await.stderr.contains("turnstile")
        })
        .await;
        Self { left, held, client }
    }

    /// Kills an apply just before a write, or just after it and before the reply. False if it has fewer writes.
    async fn kill_at(&mut self, place: &Workplace, write: i32, lands: bool) -> bool {
        self.left.store(write, SeqCst);
        let mut apply = place.start(APPLY);
        let mut held = None;
        eventually("it ends or is held up", async || {
            held = self.held.try_recv().ok();
            held.is_some() || apply.has_ended()
        })
        .await;
        self.left.store(-1, SeqCst);
        let Some((request, verdict)) = held else {
            apply.finish().await.exits(0);
            return false;
        };
        apply.signal(Signal::STOP);
        verdict.send(lands).unwrap();
        let [group, version, plural] = ["group", "version", "resource"]
            .map(|part| request["resource"][part].as_str().unwrap());
        let resource = Resource::new(group, version, plural).in_namespace("careen");
        let name = request["name"].as_str().unwrap();
        let version_of = |object: &Value| object["metadata"]["resourceVersion"].clone();
        let now = async || {
            version_of(
                &self
                    .client
                    .find(&resource, name)
                    .await
                    .unwrap()
                    .unwrap_or_default(),
            )
        };
        eventually("the write has landed", async || {
            !lands || now().await != version_of(&request["oldObject"])
        })
        .await;
        true
    }
}

#[tokio::test]
#[ignore = "long"]
async fn a_move_that_is_killed_at_any_write_leaves_one_owner_and_goes_on() {
    let place = Workplace::new(&["1.34"]).await;
    place.create(&spec("Distinct", 0)).await;
    let id = place.status().await["id"].take();
    let mut turnstile = Turnstile::install(&place).await;
    let mut seen = std::collections::BTreeSet::new();
    for (write, lands) in (0..).flat_map(|write| [(write, false), (write, true)]) {
        let mut kills = 0;
        for strategy in ["Pivoted", "Distinct"] {
            place.describe(&spec(strategy, 0));
            if turnstile.kill_at(&place, write, lands).await {
                kills += 1;
                let _ = fs::remove_dir_all(place.path("stranger"));
                let is_inside = place
                    .run("cluster get dev --state-dir stranger --kubeconfig kubeconfig")
                    .await
                    .status
                    == Some(0);
                assert_eq!(
                    place.status().await["pivoted"],
                    is_inside,
                    "{strategy} at write {write}, which lands: {lands}"
                );
                seen.insert((strategy, is_inside));
                place.run(APPLY).await.exits(0);
            }
            let status = place.status().await;
            let is_pivoted = strategy == "Pivoted";
            assert_eq!(
                [&status["id"], &status["state"], &status["pivoted"]],
                [&id, &json!("updated"), &json!(is_pivoted)]
            );
            let inside = place
                .kubectl("get clusters,secrets,leases -n careen -o name")
                .await
                .stdout;
            // The resource, its two Secrets, the head and the spec; or else only the handoff token.
            assert_eq!(
                (inside.lines().count(), has_password(&place, "state")),
                (if is_pivoted { 5 } else { 1 }, !is_pivoted),
                "{strategy} at {write}, {lands}: {inside}"
            );
        }
        if kills == 0 {
            break;
        }
    }
    assert_eq!(
        seen.len(),
        4,
        "each move was killed on both sides of its turning point"
    );
}
