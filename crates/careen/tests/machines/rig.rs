use std::{
    fs,
    ops::{Deref, DerefMut},
    path::{Path, PathBuf},
    process::Command,
};

use careen_bootstrap::{Binaries, Lookup, NamespaceHosts};
use serde_json::{Value, json};
use tokio::sync::{Mutex, Semaphore, SemaphorePermit};
use xtask::traffic::{self, Traffic};

use crate::{
    items,
    process::{CAREEN, Finished, Running},
    programs::or_skip,
    workplace::{Workplace, name_of},
};

/// Real nodes mostly wait, so two cores serve two tests.
const TESTS_AT_ONCE: u32 = 2;
static PERMITS: Semaphore = Semaphore::const_new(TESTS_AT_ONCE as usize);
/// On a new machine, the first test fills the cache.
static FETCHING: Mutex<()> = Mutex::const_new(());

/// The right to run real nodes, and their base tree.
pub(crate) struct Bay {
    pub(crate) tree: PathBuf,
    _permit: SemaphorePermit<'static>,
}

impl Bay {
    /// `None` skips the test.
    pub(crate) async fn take() -> Option<Self> {
        Self::with_permits(1).await
    }

    /// For a test that counts lost requests, or that needs both cores.
    pub(crate) async fn take_alone() -> Option<Self> {
        Self::with_permits(TESTS_AT_ONCE).await
    }

    async fn with_permits(count: u32) -> Option<Self> {
        or_skip("root", rustix::process::geteuid().is_root().then_some(()))?;
        or_skip(
            "debootstrap",
            Path::new("/usr/sbin/debootstrap").exists().then_some(()),
        )?;
        let _permit = PERMITS.acquire_many(count).await.unwrap();
        let _fetching = FETCHING.lock().await;
        let tree =
            careen_bootstrap::base_tree(&Lookup::new("").cache.with_file_name("local"), |_| {})
                .await
                .unwrap();
        Some(Self { tree, _permit })
    }

    /// With these versions' binaries in the cache.
    pub(crate) async fn rig(&self, versions: &[&str]) -> Rig {
        let _fetching = FETCHING.lock().await;
        let mut kubectl = PathBuf::new();
        for version in versions {
            kubectl = Binaries::find(&Lookup::for_test_nodes(version), |_| {})
                .await
                .unwrap()
                .path("kubectl");
        }
        let mut workplace = Workplace::with_kubectl(kubectl);
        workplace.programs = Some(Lookup::for_test_nodes("").cache);
        Rig(workplace)
    }
}

/// A workplace whose cluster is deleted even if its test fails.
pub(crate) struct Rig(Workplace);

impl Deref for Rig {
    type Target = Workplace;

    fn deref(&self) -> &Workplace {
        &self.0
    }
}

impl DerefMut for Rig {
    fn deref_mut(&mut self) -> &mut Workplace {
        &mut self.0
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        let _ = self
            .command(CAREEN)
            .args(["cluster", "delete", "dev", "--yes", "--skip-unreachable"])
            .output();
    }
}

impl Rig {
    pub(crate) async fn namespaces(&self) -> NamespaceHosts {
        let mut folders = fs::read_dir(self.path("state"))
            .unwrap()
            .map(|entry| entry.unwrap().path().join("local"));
        NamespaceHosts::at(folders.find(|folder| folder.exists()).unwrap())
    }

    /// Runs a script on a machine of `local`.
    pub(crate) async fn on(&self, machine: &str, script: &str) -> Finished {
        on(&self.namespaces().await, machine, script).await
    }

    pub(crate) async fn machines(&self, pool: &str) -> Vec<Value> {
        items(&self.status().await["nodes"])
            .into_iter()
            .filter(|it| it["pool"] == pool)
            .cloned()
            .collect()
    }

    pub(crate) async fn names(&self, pool: &str) -> Vec<String> {
        self.machines(pool)
            .await
            .iter()
            .map(|machine| text(&machine["name"]))
            .collect()
    }

    /// The cluster's own view of each node of a pool.
    pub(crate) async fn node_info(&self, pool: &str, field: &str) -> Vec<String> {
        self.nodes(pool)
            .await
            .iter()
            .map(|node| text(&node["status"]["nodeInfo"][field]))
            .collect()
    }

    pub(crate) async fn put(&self, objects: &Value) {
        self.write("objects.json", objects.to_string());
        self.kubectl("apply -f objects.json").await;
    }

    /// Runs a script in a pod, and returns what it printed. `extra` has more fields for the pod's spec.
    pub(crate) async fn in_pod(&self, image: &str, script: &str, mut extra: Value) -> String {
        let policy = if image.starts_with("localhost/") {
            "Never"
        } else {
            "Always"
        };
        extra["containers"] = json!([{ "name": "it", "image": image, "imagePullPolicy": policy, "command": ["sh", "-c", script] }]);
        extra["restartPolicy"] = "OnFailure".into();
        self.put(&json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "probe" }, "spec": extra })).await;
        self.kubectl("wait pod/probe --for=jsonpath={.status.phase}=Succeeded --timeout=3m")
            .await;
        let printed = self.kubectl("logs probe").await.stdout;
        self.kubectl("delete pod probe").await;
        printed
    }

    pub(crate) async fn deploy_apps(&self) {
        self.put(&traffic::manifests()).await;
        self.kubectl("rollout status deployment --timeout=3m").await;
    }

    /// From the first member of the control plane.
    pub(crate) async fn start_traffic(&self) -> Traffic {
        self.deploy_apps().await;
        let status = self.status().await;
        Traffic::start(
            &xtask::real::namespace_of(&status, &self.names("control-plane").await[0]).unwrap(),
        )
        .await
        .unwrap()
    }

    pub(crate) async fn assert_no_trace_of_a_roll(&self) {
        assert_eq!(
            self.kubectl("get pods -A -l careen.dev/reboot -o name")
                .await
                .stdout,
            ""
        );
        for node in items(&self.kubectl("get nodes -o json").await.json()["items"]) {
            let marks = format!(
                "{} {}",
                node["metadata"]["annotations"], node["metadata"]["labels"]["careen.dev/apply"]
            );
            assert!(
                node["spec"]["unschedulable"].is_null()
                    && !marks.contains("careen")
                    && !marks.contains("apply-"),
                "{}: {marks}",
                name_of(node)
            );
        }
    }
}

pub(crate) async fn on(namespaces: &NamespaceHosts, machine: &str, script: &str) -> Finished {
    Running::start(namespaces.shell(machine).unwrap().arg(script).as_std_mut())
        .finish()
        .await
}

/// As a user would, and with no orderly shutdown.
pub(crate) async fn power_off(namespaces: &NamespaceHosts, machine: &str) {
    on(namespaces, machine, "systemctl poweroff --force --force").await;
    crate::eventually("it is off", async || namespaces.is_powered_off(machine)).await;
}

#[track_caller]
pub(crate) fn assert_nothing_lost(traffic: Traffic) {
    let tally = traffic.finish().unwrap();
    assert!(
        tally.sent > 100 && tally.failed.iter().all(Vec::is_empty),
        "{tally:#?}"
    );
}

pub(crate) fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

/// Makes the key pair `name` and `name.pub`, and returns the public key.
pub(crate) fn make_key(rig: &Rig, name: &str) -> String {
    let status = Command::new("ssh-keygen")
        .args(["-q", "-t", "ed25519", "-N", "", "-C", name, "-f"])
        .arg(rig.path(name))
        .status();
    assert!(status.unwrap().success());
    fs::read_to_string(rig.path(&format!("{name}.pub"))).unwrap()
}
