//! `--replace --max-surge` for a MachineDeployment. The test stands in for Cluster API's controllers.

use std::time::Duration;

use careen_kube::{Client, Resource, Selectors};
use careen_sandbox::NodeSpec;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::apps_that_fill;
use crate::{
    harness::{Pool, eventually, name_of},
    machines::{self, define_kind},
};

const API: &str = "cluster.x-k8s.io/v1beta2";

fn resource(plural: &str, namespace: &str) -> Resource {
    Resource::new("cluster.x-k8s.io", "v1beta2", plural).in_namespace(namespace)
}

fn owned_by(owner: &Value) -> Value {
    let uid = &owner["metadata"]["uid"];
    json!([{ "apiVersion": API, "kind": owner["kind"], "name": "workers", "uid": uid, "controller": true }])
}

/// Keeps as many Machines as the MachineDeployment has replicas, and a Node for each.
async fn run_controllers(client: Client, pool: String, set: Value) {
    let machines = resource("machines", &pool);
    let mut joined = Vec::new();
    for serial in 0.. {
        // In this order, a Machine that careen has deleted is never seen beside the earlier replicas.
        let mut all: Vec<Value> = client.list(&machines, &Selectors::default()).await.unwrap();
        let deployment: Value = client
            .get(&resource("machinedeployments", &pool), "workers")
            .await
            .unwrap();
        let replicas = deployment["spec"]["replicas"].as_u64().unwrap() as usize;
        for name in joined
            .extract_if(.., |name| all.iter().all(|it| name_of(it) != *name))
            .collect::<Vec<String>>()
        {
            client
                .delete(&Resource::NODES, &name, &Default::default())
                .await
                .unwrap();
        }
        if all.len() < replicas {
            let name = format!("{pool}-m{serial}");
            let metadata = json!({ "name": name, "labels": { "set": "workers" }, "ownerReferences": owned_by(&set) });
            let machine = json!({ "apiVersion": API, "kind": "Machine", "metadata": metadata, "status": { "nodeRef": { "name": name } } });
            client.create::<Value>(&machines, &machine).await.unwrap();
            let mut node = NodeSpec::new(&pool, &name, "a").manifest();
            node["metadata"]["annotations"] = machines::annotations_for(&pool, &name);
            careen_sandbox::apply(&client, [node]).await.unwrap();
            joined.push(name);
        } else if all.len() > replicas {
            // With no mark it takes the youngest, which is the worst choice.
            all = client.list(&machines, &Selectors::default()).await.unwrap();
            all.sort_by_key(|it| {
                it["metadata"]["annotations"]["cluster.x-k8s.io/delete-machine"].is_string()
            });
            if all.len() > replicas {
                let _ = client
                    .delete(
                        &machines,
                        &name_of(all.last().unwrap()),
                        &Default::default(),
                    )
                    .await;
            }
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

#[tokio::test]
async fn a_machine_deployment_grows_by_one_for_each_node_and_ends_at_its_old_size() {
    let pool = Pool::new("capi-surge", "").await;
    let client = &pool.client;
    for kind in ["Machine", "MachineSet", "MachineDeployment"] {
        define_kind(client, kind).await;
    }
    let deployments = resource("machinedeployments", &pool.name);
    let spec = json!({ "replicas": 2, "selector": { "matchLabels": { "set": "workers" } } });
    let deployment = json!({ "apiVersion": API, "kind": "MachineDeployment", "metadata": { "name": "workers" }, "spec": spec });
    let deployment: Value = client.create(&deployments, &deployment).await.unwrap();
    let metadata = json!({ "name": "workers", "ownerReferences": owned_by(&deployment) });
    let set = json!({ "apiVersion": API, "kind": "MachineSet", "metadata": metadata });
    let set = client
        .create(&resource("machinesets", &pool.name), &set)
        .await
        .unwrap();
    let _controllers = AbortOnDropHandle::new(tokio::spawn(run_controllers(
        client.clone(),
        pool.name.clone(),
        set,
    )));
    eventually("the nodes have joined", async || {
        pool.nodes().await.len() == 2
    })
    .await;
    pool.deploy(apps_that_fill(2)).await;
    let old: Vec<_> = pool.nodes().await.iter().map(name_of).collect();
    let referee = pool.referee().await;

    let topology = |value: Value| json!({ "metadata": { "labels": { "topology.cluster.x-k8s.io/owned": value } } });
    let roll = "roll POOL --replace --max-surge 1 --yes -o json";
    pool.patch(deployments.clone(), "workers", topology(json!("")))
        .await;
    pool.run(roll)
        .await
        .exits(1)
        .says("topology would undo a change");
    pool.patch(deployments.clone(), "workers", topology(Value::Null))
        .await;

    let strategy = |kind: &str| json!({ "spec": { "rollout": { "strategy": { "type": kind } } } });
    pool.patch(deployments.clone(), "workers", strategy("OnDelete"))
        .await;
    pool.run(roll)
        .await
        .exits(1)
        .says("could shrink by another Machine");
    pool.patch(deployments.clone(), "workers", strategy("RollingUpdate"))
        .await;

    assert_eq!(pool.run(roll).await.exits(0).results(), ["done"; 2]);
    let nodes = pool.nodes().await;
    assert!(nodes.len() == 2 && nodes.iter().all(|node| !old.contains(&name_of(node))));
    let deployment: Value = client.get(&deployments, "workers").await.unwrap();
    assert_eq!(deployment["spec"]["replicas"], 2);
    assert!(
        !deployment["metadata"]["annotations"]
            .to_string()
            .contains("careen")
    );
    assert_eq!(referee.finish().await.unwrap().outage(), Duration::ZERO);
    pool.assert_as_new().await;
}
