//! The operator, as a process under the chart's own service account. It sees every node, so each test has a
//! control plane of its own, and they take turns.

mod admission;
mod agent_sockets;
mod chart;
mod cluster_deletion;
mod clusters;
mod documented;
mod maintenance;
mod policies;
#[cfg(feature = "aws")]
mod replacement;
mod rolls;

use std::{ops::Deref, path::PathBuf, process::Command};

use careen_bootstrap::Lookup;
use careen_kube::{Resource, Selectors};
use careen_sandbox::Sandbox;
use serde_json::{Value, json};
use tokio::sync::{Mutex, MutexGuard};

use crate::harness::{
    CAREEN, Finished, Pool, Running, eventually, helm, items, name_of, new_sandbox,
};

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy");
const ACCOUNT: &str = "system:serviceaccount:careen:careen";

/// A pool with the chart installed. The chart's own pods are simulated, and kept off the pool's nodes.
struct Installation {
    pool: Pool,
    sandbox: Sandbox,
    helm: PathBuf,
    _turn: MutexGuard<'static, ()>,
}

impl Deref for Installation {
    type Target = Pool;

    fn deref(&self) -> &Pool {
        &self.pool
    }
}

impl Installation {
    async fn new(zones: &str, values: &str) -> Option<Self> {
        static TURN: Mutex<()> = Mutex::const_new(());
        let helm = helm()?;
        let _turn = TURN.lock().await;
        let sandbox = new_sandbox(Lookup::DEFAULT_VERSION).await;
        let this = Self {
            pool: Pool::on(&sandbox, "op", zones).await,
            sandbox,
            helm,
            _turn,
        };
        this.install(values).await;
        // So that each test shows that the policies let the operator do its work.
        let is_refused = async || {
            this.try_as_operator("run other -n op --image other")
                .await
                .stderr
                .contains("only reboot pods")
        };
        eventually("its policies are in force", is_refused).await;
        Some(this)
    }

    async fn install(&self, values: &str) {
        self.install_with(values, &[]).await;
    }

    async fn install_with(&self, values: &str, flags: &[&str]) {
        let mut command = self.command(&self.helm);
        command.args([
            "upgrade",
            "--install",
            "careen",
            &format!("{DEPLOY}/chart"),
            "-n",
            "careen",
            "--create-namespace",
        ]);
        Running::start(
            command
                .args(["--set", &format!("stateNamespace=op,replicas=0{values}")])
                .args(flags),
        )
        .finish()
        .await
        .exits(0);
        let ask = format!("auth can-i create leases -n op --as {ACCOUNT}");
        eventually("its rights are in force", async || {
            self.run_kubectl(&ask).await.status == Some(0)
        })
        .await;
    }

    async fn try_as_operator(&self, line: &str) -> Finished {
        self.run_kubectl(&format!("{line} --as {ACCOUNT} --dry-run=server"))
            .await
    }

    fn operator_command(&self, flags: &str) -> Command {
        let mut command = self.command(CAREEN);
        command
            .args(["operator", "--as", ACCOUNT, "--listen=127.0.0.1:0"])
            .args(flags.split_whitespace());
        command
    }

    async fn start_operator(&self, flags: &str) -> Running {
        let mut operator = Running::start(&mut self.operator_command(flags));
        operator.says("on standby").await;
        operator
    }

    async fn try_put(&self, kind: &str, name: &str, spec: Value) -> Finished {
        let object = json!({ "apiVersion": "careen.dev/v1alpha1", "kind": kind, "metadata": { "name": name }, "spec": spec });
        self.write("object.json", &object.to_string());
        self.run_kubectl("apply -n careen -f object.json").await
    }

    async fn put(&self, kind: &str, name: &str, spec: Value) {
        self.try_put(kind, name, spec).await.exits(0);
    }

    /// `object` is `PLURAL/NAME`.
    async fn get(&self, object: &str) -> Value {
        let (plural, name) = object.split_once('/').unwrap();
        let resource = Resource::new("careen.dev", "v1alpha1", plural);
        self.client
            .get(
                &if plural == "clusters" {
                    resource.in_namespace("careen")
                } else {
                    resource
                },
                name,
            )
            .await
            .unwrap()
    }

    /// Waits until the condition Ready has this reason for the current spec, and a message with this text.
    async fn until(&self, object: &str, reason: &str, text: &str) -> Value {
        let start = std::time::Instant::now();
        loop {
            let found = self.get(object).await;
            let ready = &found["status"]["conditions"][0];
            let is_current =
                found["status"]["observedGeneration"] == found["metadata"]["generation"];
            if is_current
                && ready["reason"] == reason
                && ready["message"].as_str().unwrap().contains(text)
            {
                return found["status"].clone();
            }
            assert!(
                start.elapsed().as_secs() < 120,
                "{object} is not {reason} with {text:?}: {:#}",
                found["status"]
            );
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
    }

    async fn until_conditions(&self, index: usize, expected: &[&str]) {
        eventually(&format!("node {index} is {expected:?}"), async || {
            let node = self.nodes().await.remove(index);
            let held = items(&node["status"]["conditions"])
                .into_iter()
                .filter(|it| it["status"] == "True" && it["type"] != "Ready");
            let mut kinds: Vec<_> = held.map(|it| it["type"].as_str().unwrap()).collect();
            kinds.sort();
            kinds == expected
        })
        .await;
    }

    /// In the agent's place.
    async fn report(&self, index: usize, required: bool) {
        let boot = &self.nodes().await[index]["status"]["nodeInfo"]["bootID"];
        let report = json!({ "version": 1, "bootId": boot, "required": required }).to_string();
        self.patch_node(
            index,
            json!({ "metadata": { "annotations": { "careen.dev/reboot-required": report } } }),
        )
        .await;
    }

    async fn pods_with(&self, label: &str) -> Vec<Value> {
        let pods: Vec<Value> = self
            .client
            .list(&Resource::PODS, &Selectors::default().labels(label))
            .await
            .unwrap();
        pods.into_iter()
            .filter(|pod| {
                pod["status"]["phase"] == "Running"
                    && pod["metadata"]["deletionTimestamp"].is_null()
            })
            .collect()
    }

    /// Waits for the one running pod with this label, which must be on that node.
    async fn pod_on(&self, index: usize, label: &str) -> Value {
        let is_there = async || matches!(&self.pods_with(label).await[..], [pod] if pod["spec"]["nodeName"] == self.node(index));
        eventually(
            &format!("node {index} alone has a pod with {label}"),
            is_there,
        )
        .await;
        self.pods_with(label).await.remove(0)
    }

    /// In the machine's place.
    async fn reboot(&self, index: usize) {
        self.pod_on(index, "careen.dev/reboot").await;
        self.set_ready(index, true).await;
    }

    async fn end_job(&self, index: usize, phase: &str) {
        let name = name_of(&self.pod_on(index, "careen.dev/job-of").await);
        let statuses = Resource::PODS.subresource("status").in_namespace("careen");
        self.client
            .patch::<Value>(&statuses, &name, &json!({ "status": { "phase": phase } }))
            .await
            .unwrap();
    }

    async fn until_nothing_is_out(&self) {
        eventually("all is put back", async || {
            self.run("status -o json").await.json()["rolls"] == json!([])
                && !self.cordons().await.contains(&true)
        })
        .await;
    }
}

/// The operator's log, which must be JSON throughout.
fn log_of(operator: &Running) -> Vec<Value> {
    let output = operator.output();
    let whole = output
        .split_inclusive('\n')
        .filter(|line| line.ends_with('\n'));
    whole
        .map(|line| {
            line.parse()
                .unwrap_or_else(|_| panic!("{line:?} is not JSON"))
        })
        .collect()
}

fn http_get(operator: &Running, path: &str) -> String {
    use std::io::{Read, Write};
    let address = log_of(operator)
        .iter()
        .find_map(|line| line["address"].as_str().map(String::from))
        .unwrap();
    let mut stream = std::net::TcpStream::connect(address).unwrap();
    let mut reply = String::new();
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n")
        .and_then(|()| stream.read_to_string(&mut reply))
        .unwrap();
    assert!(reply.starts_with("HTTP/1.0 200"), "{reply}");
    reply
}
