//! Beside Cluster API. The test stands in for its Machine controller.

use careen_bootstrap::Lookup;
use careen_kube::{Client, Resource};
use careen_sandbox::{App, NodeSpec};
use serde_json::{Value, json};

use crate::harness::{Pool, eventually, new_sandbox, shared_sandbox};

const SKIP_REMEDIATION: &str = "cluster.x-k8s.io/skip-remediation";

struct Controller<'a> {
    pool: &'a Pool,
    /// For the management cluster.
    client: Client,
    machines: Resource,
}

/// Defines a kind of Cluster API that takes any fields, and waits until it is served.
pub(crate) async fn define_kind(client: &Client, kind: &str) {
    let plural = format!("{}s", kind.to_lowercase());
    let name = format!("{plural}.cluster.x-k8s.io");
    let schema = json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
    let versions =
        json!([{ "name": "v1beta2", "served": true, "storage": true, "schema": schema }]);
    let spec = json!({ "group": "cluster.x-k8s.io", "scope": "Namespaced", "names": { "kind": kind, "plural": plural }, "versions": versions });
    let definition = json!({ "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": { "name": name }, "spec": spec });
    client
        .apply::<Value>(&Resource::CRDS, &name, &definition, "test")
        .await
        .unwrap();
    let resource = Resource::new("cluster.x-k8s.io", "v1beta2", plural);
    eventually("the kind is served", async || {
        let objects = client.list::<Value>(&resource, &Default::default()).await;
        objects.is_ok()
            && !client
                .group_versions("cluster.x-k8s.io")
                .await
                .unwrap()
                .is_empty()
    })
    .await;
}

/// What Cluster API puts on a Machine's Node.
pub(crate) fn annotations_for(namespace: &str, machine: &str) -> Value {
    json!({ "cluster.x-k8s.io/machine": machine, "cluster.x-k8s.io/cluster-namespace": namespace, "cluster.x-k8s.io/owner-name": "set" })
}

impl<'a> Controller<'a> {
    async fn start(pool: &'a Pool, client: &Client) -> Self {
        define_kind(client, "Machine").await;
        Self {
            pool,
            client: client.clone(),
            machines: Resource::new("cluster.x-k8s.io", "v1beta2", "machines")
                .in_namespace("default"),
        }
    }

    /// Its owner is of a version that is not served, so the garbage collector leaves it alone.
    async fn adopt(&self, index: usize) {
        let (name, owner) = (
            self.pool.node(index),
            json!({ "apiVersion": "cluster.x-k8s.io/v1beta1", "kind": "MachineSet", "name": "set", "uid": "u", "controller": true }),
        );
        let metadata = json!({ "name": name, "ownerReferences": [owner], "finalizers": ["cluster.x-k8s.io/machine"] });
        let machine = json!({ "apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Machine", "metadata": metadata, "status": { "nodeRef": { "name": name } } });
        self.client
            .create::<Value>(&self.machines, &machine)
            .await
            .unwrap();
        self.point(index, index).await;
    }

    async fn point(&self, node: usize, machine: usize) {
        let annotations = annotations_for("default", &self.pool.node(machine));
        self.pool
            .patch_node(node, json!({ "metadata": { "annotations": annotations } }))
            .await;
    }

    async fn metadata(&self, index: usize) -> Value {
        self.client
            .get::<Value>(&self.machines, &self.pool.node(index))
            .await
            .unwrap()["metadata"]
            .take()
    }

    async fn edit(&self, index: usize, metadata: Value) {
        self.client
            .patch::<Value>(
                &self.machines,
                &self.pool.node(index),
                &json!({ "metadata": metadata }),
            )
            .await
            .unwrap();
    }

    async fn is_deleted(&self, index: usize) -> bool {
        self.metadata(index).await["deletionTimestamp"].is_string()
    }

    async fn skip_remediation(&self, index: usize) -> Value {
        self.metadata(index).await["annotations"][SKIP_REMEDIATION].take()
    }
}

#[tokio::test]
async fn a_node_is_drained_and_its_machine_deleted_and_the_next_waits_for_its_successor() {
    // Any new node could pass for a successor, so the nodes have a control plane of their own.
    let sandbox = new_sandbox(Lookup::DEFAULT_VERSION).await;
    let pool = Pool::on(&sandbox, "capi", "aa").await;
    let controller = Controller::start(&pool, shared_sandbox().client()).await;
    pool.deploy_on(0, [App::deployment("single", 1)]).await;
    let referee = pool.referee().await;
    let roll = format!(
        "roll POOL --replace --yes --management-kubeconfig {}",
        shared_sandbox().kubeconfig().display()
    );

    controller.adopt(0).await;
    pool.run(&roll)
        .await
        .exits(1)
        .says("cannot replace node capi-n1: no Machine owns it");
    controller.point(1, 0).await;
    pool.run(&roll)
        .await
        .exits(1)
        .says("cannot replace node capi-n1: there is no Machine default/capi-n0 that has it");
    controller.adopt(1).await;
    pool.run("roll POOL --replace --yes")
        .await
        .exits(1)
        .says("give --management-kubeconfig");
    let owners = controller.metadata(1).await["ownerReferences"].take();
    controller.edit(1, json!({ "ownerReferences": null })).await;
    pool.run(&roll)
        .await
        .exits(1)
        .says("so none would follow it");
    controller
        .edit(1, json!({ "ownerReferences": owners }))
        .await;
    assert!(!controller.is_deleted(0).await);
    pool.assert_as_new().await;

    for turn in 0..2 {
        let killed = pool.start(&roll);
        let mut going = None;
        eventually("a Machine is deleted", async || {
            for index in [0, 1] {
                let found = controller
                    .client
                    .find::<Value>(&controller.machines, &pool.node(index))
                    .await
                    .unwrap();
                going = going.or(found
                    .filter(|it| it["metadata"]["deletionTimestamp"].is_string())
                    .and(Some(index)));
            }
            going.is_some()
        })
        .await;
        drop(killed);
        let index = going.unwrap();
        assert_eq!(
            (
                pool.pods_on(index).await,
                controller.skip_remediation(index).await
            ),
            (vec![], json!("careen"))
        );
        let mut again = pool.start(&roll);
        again
            .says(&format!("capi-n{index} has not given way"))
            .await;
        pool.delete(Resource::NODES, &pool.node(index)).await;
        controller.edit(index, json!({ "finalizers": null })).await;
        assert!(
            turn == 1
                || (!controller.is_deleted(1 - index).await && pool.cordons().await == [false])
        );
        pool.apply([NodeSpec::new("capi", pool.node(turn + 2), "a").manifest()])
            .await;
        controller.adopt(turn + 2).await;
        if turn == 1 {
            again.finish().await.exits(0);
        }
    }
    assert_eq!(
        referee.finish().await.unwrap().apps["single"].fewest_ready,
        1
    );
    assert!(!controller.is_deleted(2).await && !controller.is_deleted(3).await);
    pool.assert_as_new().await;
}

#[tokio::test]
async fn health_checks_are_held_off_for_as_long_as_a_node_is_out() {
    let pool = Pool::new("shield", "aa").await;
    let controller = Controller::start(&pool, &pool.client).await;
    controller.adopt(0).await;
    controller.adopt(1).await;
    controller
        .edit(1, json!({ "annotations": { SKIP_REMEDIATION: "" } }))
        .await;
    let annotations = async || {
        [
            controller.skip_remediation(0).await,
            controller.skip_remediation(1).await,
        ]
    };

    let killed = pool.start_roll("POOL --max-unavailable 2", Pool::HOLD);
    pool.until_acted(2).await;
    drop(killed);
    assert_eq!(annotations().await, ["careen", ""]);
    pool.touch("go");
    pool.roll("POOL --max-unavailable 2", Pool::HOLD)
        .await
        .exits(0);
    assert_eq!(annotations().await, [Value::Null, json!("")]);

    for way_back in ["uncordon N0", "abort"] {
        pool.roll("N0", "false").await.exits(1);
        assert_eq!(controller.skip_remediation(0).await, "careen");
        pool.run(way_back).await.exits(0);
        assert_eq!(controller.skip_remediation(0).await, Value::Null);
    }

    // A Machine that has lost its Node is for the health check to replace.
    pool.roll("N0", r#"kubectl delete node "$CAREEN_NODE""#)
        .await
        .exits(0);
    assert_eq!(controller.skip_remediation(0).await, Value::Null);
}
