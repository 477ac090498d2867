use std::{path::PathBuf, process::Command};

use careen_kube::{Client, Resource, Selectors};
use careen_sandbox::{App, NodeSpec, POOL_LABEL, REBOOT_ANNOTATION, Referee, Sandbox};
use serde_json::{Value, json};

use super::{CAREEN, Finished, Running, eventually, items, name_of, shared_sandbox};

/// One test's nodes, namespace and scratch folder.
pub(crate) struct Pool {
    pub(crate) name: String,
    pub(crate) client: Client,
    pub(crate) kubeconfig: PathBuf,
    pub(crate) kubectl: PathBuf,
    folder: tempfile::TempDir,
}

impl Pool {
    /// An action that notes its node in the file `acted`.
    pub(crate) const NOTE: &str = r#"echo "$CAREEN_NODE" >> acted"#;
    /// The same, and then it runs until the file `go` exists.
    pub(crate) const HOLD: &str =
        r#"echo "$CAREEN_NODE" >> acted; until [ -e go ]; do sleep 0.05; done"#;

    /// A node for each letter of `zones`, in that zone.
    pub(crate) async fn new(name: &str, zones: &str) -> Self {
        Self::on(shared_sandbox(), name, zones).await
    }

    pub(crate) async fn on(sandbox: &Sandbox, name: &str, zones: &str) -> Self {
        let pool = Self {
            name: name.to_owned(),
            client: sandbox.new_client().await.unwrap(),
            kubeconfig: sandbox.kubeconfig(),
            kubectl: sandbox.binaries().path("kubectl"),
            folder: tempfile::tempdir().unwrap(),
        };
        careen_sandbox::create_namespace(&pool.client, name)
            .await
            .unwrap();
        let nodes = zones
            .chars()
            .enumerate()
            .map(|(index, zone)| NodeSpec::new(name, pool.node(index), &zone.to_string()));
        // The tests play the part of the machines.
        let manifests = nodes.map(|node| {
            let mut manifest = node.manifest();
            manifest["metadata"]["annotations"][REBOOT_ANNOTATION] = "never".into();
            manifest
        });
        pool.apply(manifests).await;
        pool.settle().await;
        pool
    }

    pub(crate) fn node(&self, index: usize) -> String {
        format!("{}-n{index}", self.name)
    }

    pub(crate) fn here(&self, resource: Resource) -> Resource {
        resource.in_namespace(&self.name)
    }

    pub(crate) async fn apply(&self, objects: impl IntoIterator<Item = Value>) {
        careen_sandbox::apply(&self.client, objects).await.unwrap();
    }

    pub(crate) async fn settle(&self) {
        careen_sandbox::wait_until_ready(&self.client, &self.name)
            .await
            .unwrap();
        for version in ["v1", "v1beta1"] {
            let budgets = self.here(Resource::new("policy", version, "poddisruptionbudgets"));
            let is_full = |budget: &Value| {
                let status = &budget["status"];
                status["expectedPods"].as_u64() > Some(0)
                    && status["currentHealthy"] == status["expectedPods"]
            };
            eventually("the budgets are computed", async || {
                self.client
                    .list(&budgets, &Selectors::default())
                    .await
                    .unwrap_or_default()
                    .iter()
                    .all(is_full)
            })
            .await;
        }
    }

    pub(crate) async fn deploy(&self, apps: impl IntoIterator<Item = App>) {
        self.apply(apps.into_iter().flat_map(|app| app.manifests(&self.name)))
            .await;
        self.settle().await;
    }

    /// Deploys so that every pod starts on one node, and is free to move afterwards.
    pub(crate) async fn deploy_on(&self, index: usize, apps: impl IntoIterator<Item = App>) {
        let others: Vec<_> = self
            .nodes()
            .await
            .iter()
            .map(name_of)
            .filter(|name| *name != self.node(index))
            .collect();
        let taint = async |taints: Value| {
            for name in &others {
                self.patch(
                    Resource::NODES,
                    name,
                    json!({ "spec": { "taints": taints } }),
                )
                .await;
            }
        };
        taint(json!([{ "key": "later", "effect": "NoSchedule" }])).await;
        self.deploy(apps).await;
        taint(Value::Null).await;
    }

    /// A pod with no controller on node 0, edited by a merge of `extra` into its metadata and spec.
    pub(crate) async fn add_pod(&self, name: &str, extra: Value) {
        let mut pod = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": { "namespace": self.name, "name": name },
            "spec": { "nodeName": self.node(0), "containers": [{ "name": "app", "image": "app" }] },
        });
        for (part, fields) in extra.as_object().into_iter().flatten() {
            fields
                .as_object()
                .into_iter()
                .flatten()
                .for_each(|(field, value)| pod[part][field] = value.clone());
        }
        self.apply([pod]).await;
        let pods = self.here(Resource::PODS);
        eventually("the pod runs", async || {
            self.client.get::<Value>(&pods, name).await.unwrap()["status"]["phase"] == "Running"
        })
        .await;
    }

    pub(crate) async fn patch(&self, resource: Resource, name: &str, patch: Value) {
        self.client
            .patch::<Value>(&resource, name, &patch)
            .await
            .unwrap();
    }

    pub(crate) async fn patch_node(&self, index: usize, patch: Value) {
        self.patch(Resource::NODES, &self.node(index), patch).await;
    }

    pub(crate) async fn set_ready(&self, index: usize, ready: bool) {
        careen_sandbox::set_node_ready(&self.client, &self.node(index), ready)
            .await
            .unwrap();
    }

    pub(crate) async fn delete(&self, resource: Resource, name: &str) {
        self.client
            .delete(&resource, name, &Default::default())
            .await
            .unwrap();
    }

    pub(crate) async fn nodes(&self) -> Vec<Value> {
        self.client
            .list(
                &Resource::NODES,
                &Selectors::default().labels(self.selector()),
            )
            .await
            .unwrap()
    }

    pub(crate) async fn cordons(&self) -> Vec<bool> {
        self.nodes()
            .await
            .iter()
            .map(|node| node["spec"]["unschedulable"] == true)
            .collect()
    }

    pub(crate) async fn pods(&self) -> Vec<Value> {
        self.client
            .list(&self.here(Resource::PODS), &Selectors::default())
            .await
            .unwrap()
    }

    /// The names of the pods on a node.
    pub(crate) async fn pods_on(&self, index: usize) -> Vec<String> {
        self.pods()
            .await
            .iter()
            .filter(|pod| pod["spec"]["nodeName"] == self.node(index))
            .map(name_of)
            .collect()
    }

    pub(crate) async fn referee(&self) -> Referee {
        Referee::start(&self.client, &self.name).await.unwrap()
    }

    /// Nothing of careen's is on any node, live pod or Lease.
    pub(crate) async fn assert_no_trace(&self) {
        let leases = self
            .client
            .list::<Value>(&self.here(Resource::LEASES), &Selectors::default())
            .await
            .unwrap();
        let pods = self
            .pods()
            .await
            .into_iter()
            .filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        for object in self.nodes().await.into_iter().chain(pods).chain(leases) {
            let keys = |field: &str| {
                object["metadata"][field]
                    .as_object()
                    .into_iter()
                    .flatten()
                    .map(|(key, _)| key.as_str())
            };
            let taints = items(&object["spec"]["taints"])
                .into_iter()
                .filter_map(|taint| taint["key"].as_str());
            let ours = [
                "careen.dev/",
                "karpenter.sh/",
                "cluster-autoscaler.",
                "node.kubernetes.io/exclude",
            ];
            let is_ours = |key: &&str| {
                ours.iter().any(|prefix| key.starts_with(prefix)) // A drain's note for `careen status` outlasts it, and `kubectl uncordon` too.
                    && !["careen.dev/surge", "careen.dev/drain"].contains(key)
            };
            let left: Vec<_> = keys("labels")
                .chain(keys("annotations"))
                .chain(taints)
                .filter(is_ours)
                .collect();
            assert!(left.is_empty(), "{} still has {left:?}", name_of(&object));
        }
    }

    pub(crate) async fn assert_as_new(&self) {
        self.assert_no_trace().await;
        assert!(
            !self.cordons().await.contains(&true),
            "a node is still cordoned"
        );
    }

    pub(crate) fn selector(&self) -> String {
        format!("{POOL_LABEL}={}", self.name)
    }

    pub(crate) fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    pub(crate) fn touch(&self, file: &str) {
        std::fs::write(self.path(file), "").unwrap();
    }

    pub(crate) fn lines(&self, file: &str) -> Vec<String> {
        std::fs::read_to_string(self.path(file))
            .unwrap_or_default()
            .lines()
            .map(String::from)
            .collect()
    }

    /// The indexes of the nodes whose action has begun, in order.
    pub(crate) fn acted(&self) -> Vec<usize> {
        self.lines("acted")
            .iter()
            .map(|name| name.rsplit_once("-n").unwrap().1.parse().unwrap())
            .collect()
    }

    pub(crate) async fn until_acted(&self, count: usize) {
        eventually("enough actions have begun", async || {
            self.acted().len() >= count
        })
        .await;
    }

    /// `program` in the pool's folder, with the sandbox's kubectl first on its PATH.
    pub(crate) fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        let folders =
            [self.folder.path(), self.kubectl.parent().unwrap()].map(|path| path.display());
        command
            .current_dir(&self.folder)
            .env_clear()
            .env("HOME", self.folder.path());
        command.env(
            "PATH",
            format!(
                "{}:{}:{}",
                folders[0],
                folders[1],
                std::env::var("PATH").unwrap()
            ),
        );
        command
            .env("KUBECONFIG", &self.kubeconfig)
            .env("CAREEN_STATE_NAMESPACE", &self.name);
        command
    }

    /// Words are split at spaces. `N0` to `N9` stand for the nodes, and `POOL` for the flag that selects them all.
    pub(crate) fn words(&self, line: &str) -> Vec<String> {
        let expand = |word: &str| match word.strip_prefix('N').and_then(|index| index.parse().ok())
        {
            Some(index) => self.node(index),
            None if word == "POOL" => format!("--selector={}", self.selector()),
            None => word.to_owned(),
        };
        line.split_whitespace().map(expand).collect()
    }

    pub(crate) fn start(&self, line: &str) -> Running {
        Running::start(self.command(CAREEN).args(self.words(line)))
    }

    pub(crate) async fn run(&self, line: &str) -> Finished {
        self.start(line).finish().await
    }

    pub(crate) fn start_roll(&self, flags: &str, action: &str) -> Running {
        Running::start(
            self.command(CAREEN)
                .args(["roll", "--yes", "-o", "json", "--exec", action])
                .args(self.words(flags)),
        )
    }

    pub(crate) async fn roll(&self, flags: &str, action: &str) -> Finished {
        self.start_roll(flags, action).finish().await
    }

    pub(crate) async fn run_kubectl(&self, line: &str) -> Finished {
        Running::start(self.command(&self.kubectl).args(self.words(line)))
            .finish()
            .await
    }

    /// Gives a user of the pool's name these verbs on these resources, all over the cluster.
    pub(crate) async fn grant(&self, rules: &[(&str, &str, &[&str])]) {
        let rules: Vec<_> = rules
            .iter()
            .map(|(group, kind, verbs)| json!({ "apiGroups": [group], "resources": [kind], "verbs": verbs }))
            .collect();
        let api = "rbac.authorization.k8s.io/v1";
        let metadata = json!({ "name": self.name });
        self.apply([
            json!({ "apiVersion": api, "kind": "ClusterRole", "metadata": metadata, "rules": rules }),
            json!({
                "apiVersion": api, "kind": "ClusterRoleBinding", "metadata": metadata,
                "roleRef": { "apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": self.name },
                "subjects": [{ "kind": "User", "name": self.name }],
            }),
        ])
        .await;
        let ask = format!("auth can-i list nodes --as {}", self.name);
        eventually("the role is in force", async || {
            self.run_kubectl(&ask).await.status == Some(0)
        })
        .await;
    }
}
