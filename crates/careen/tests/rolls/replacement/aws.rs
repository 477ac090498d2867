//! An Auto Scaling group in moto, whose instances join a pool as its nodes.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    process::Command,
    sync::{Arc, Mutex},
    time::Duration,
};

use careen_kube::{Client, Resource};
use careen_sandbox::{NodeSpec, Referee};
use serde::Deserialize;
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

use crate::harness::{CAREEN, Finished, Pool, Running, eventually, name_of, python_with_moto};

pub(crate) const SECRET: &str = "a-secret-that-no-log-may-hold";

/// As `tests/aws/server.py` writes it.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Group {
    pub(crate) desired: usize,
    pub(crate) max_size: usize,
    pub(crate) suspended: Vec<String>,
    /// How many instances it has ever had.
    pub(crate) launched: usize,
    pub(crate) actions: Vec<String>,
    pub(crate) instances: Vec<Instance>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Instance {
    id: String,
    zone: String,
    version: u32,
}

impl Group {
    fn read(folder: &Path) -> Self {
        serde_json::from_slice(&std::fs::read(folder.join("group.json")).unwrap()).unwrap()
    }

    /// Each instance's zone and template version, such as `a1 a2 b2`.
    pub(crate) fn summary(&self) -> String {
        let describe =
            |it: &Instance| format!("{}{}", it.zone.trim_start_matches("us-east-1"), it.version);
        let mut all: Vec<_> = self.instances.iter().map(describe).collect();
        all.sort();
        all.join(" ")
    }
}

pub(crate) struct Aws<'p> {
    pool: &'p Pool,
    size: usize,
    /// The pods that were on an instance when it ended.
    hit: Arc<Mutex<Vec<String>>>,
    _parts: (Running, AbortOnDropHandle<()>),
}

impl<'p> Aws<'p> {
    /// An instance for each letter of `zones`, in that zone.
    pub(crate) async fn start(pool: &'p Pool, zones: &str) -> Option<Self> {
        let python = tokio::task::spawn_blocking(python_with_moto)
            .await
            .unwrap()?;
        let mut command = pool.command(python);
        command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/aws/server.py"));
        command.args(zones.chars().map(|zone| format!("us-east-1{zone}")));
        let mut server = Running::start(command.env("AWS_EC2_METADATA_DISABLED", "true"));
        server.says("listening").await;

        let hit = Arc::default();
        let nodes = join_instances(
            pool.client.clone(),
            pool.name.clone(),
            pool.path(""),
            Arc::clone(&hit),
        );
        let this = Self {
            pool,
            size: zones.len(),
            hit,
            _parts: (server, AbortOnDropHandle::new(tokio::spawn(nodes))),
        };
        this.until_nodes_match().await;
        pool.settle().await;
        Some(this)
    }

    pub(crate) fn group(&self) -> Group {
        Group::read(&self.pool.path(""))
    }

    pub(crate) fn point_here<'c>(&self, command: &'c mut Command) -> &'c mut Command {
        let port = self.pool.lines("port").remove(0);
        command
            .env("AWS_ENDPOINT_URL", format!("http://127.0.0.1:{port}"))
            .env("AWS_EC2_METADATA_DISABLED", "true")
            .env("AWS_ACCESS_KEY_ID", "test")
            .env("AWS_SECRET_ACCESS_KEY", SECRET)
            .env("AWS_SESSION_TOKEN", SECRET)
    }

    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = self.pool.command(CAREEN);
        self.point_here(&mut command).args(self.pool.words(line));
        command
    }

    pub(crate) fn spawn(&self, line: &str) -> Running {
        Running::start(&mut self.command(line))
    }

    pub(crate) async fn run(&self, line: &str) -> Finished {
        let finished = self.spawn(line).finish().await;
        assert!(!format!("{finished:?}").contains(SECRET));
        finished
    }

    async fn until_nodes_match(&self) {
        eventually("the nodes are the group's instances", async || {
            let nodes = self.pool.nodes().await;
            let nodes: BTreeSet<_> = nodes.iter().map(name_of).collect();
            nodes == self.group().instances.into_iter().map(|it| it.id).collect()
        })
        .await;
    }

    /// The group has its old size and settings, no pod has gone down with an instance, and nothing
    /// of careen's is left in the cluster.
    pub(crate) async fn assert_restored(&self) {
        self.until_nodes_match().await;
        let group = self.group();
        let sizes = [group.instances.len(), group.desired, group.max_size];
        assert!(
            sizes == [self.size; 3] && group.suspended.is_empty(),
            "{group:?}"
        );
        assert_eq!(*self.hit.lock().unwrap(), [""; 0]);
        self.pool.assert_as_new().await;
    }
}

/// Stands in for the kubelets and the cloud controller manager. While the file `bad-image` exists,
/// no instance joins.
async fn join_instances(
    client: Client,
    pool: String,
    folder: PathBuf,
    hit: Arc<Mutex<Vec<String>>>,
) {
    let mut joined = BTreeSet::new();
    loop {
        let instances = Group::read(&folder).instances;
        for Instance { id, zone, .. } in &instances {
            if !folder.join("bad-image").exists() && joined.insert(id.clone()) {
                let mut node = NodeSpec::new(&pool, id, zone).manifest();
                node["spec"] = json!({ "providerID": format!("aws:///{zone}/{id}") });
                careen_sandbox::apply(&client, [node]).await.unwrap();
            }
        }
        let is_ended = |id: &String| instances.iter().all(|it| it.id != *id);
        for id in Vec::from_iter(joined.extract_if(.., is_ended)) {
            let pods = Referee::still_on(&client, &id).await.unwrap();
            hit.lock().unwrap().extend(pods);
            client
                .delete(&Resource::NODES, &id, &Default::default())
                .await
                .unwrap();
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}
