use std::{
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use careen_bootstrap::{Binaries, Lookup};
use careen_kube::{Client, ConnectOptions};
use careen_sandbox::{App, Referee};
use serde_json::{Value, json};

use crate::{
    items,
    process::{CAREEN, Finished, Running},
};

/// A user's folder, with a state folder in it. When it goes, so do the processes of its clusters.
pub(crate) struct Workplace {
    folder: tempfile::TempDir,
    kubectl: PathBuf,
    /// A network namespace for all its commands to run in.
    pub(crate) network: Option<PathBuf>,
    /// The user's own folder of binaries.
    pub(crate) programs: Option<PathBuf>,
}

impl Workplace {
    /// With these versions' binaries in the cache.
    pub(crate) async fn new(versions: &[&str]) -> Self {
        static FETCHING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
        let _alone = FETCHING.lock().await;
        let mut kubectl = PathBuf::new();
        for version in versions {
            kubectl = Binaries::find(&Lookup::new(version), |_| {})
                .await
                .unwrap()
                .path("kubectl");
        }
        Self::with_kubectl(kubectl)
    }

    pub(crate) fn with_kubectl(kubectl: PathBuf) -> Self {
        Self {
            folder: tempfile::tempdir().unwrap(),
            kubectl,
            network: None,
            programs: None,
        }
    }

    pub(crate) fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    pub(crate) fn write(&self, file: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(file), contents).unwrap();
    }

    /// It finds no micromamba, and its releases are on a closed port, so it can fetch nothing.
    pub(crate) fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(if self.network.is_some() {
            "nsenter".as_ref()
        } else {
            program.as_ref()
        });
        if let Some(network) = &self.network {
            command
                .arg(format!("--net={}", network.display()))
                .arg(program);
        }
        command
            .current_dir(&self.folder)
            .env_clear()
            .env("HOME", self.folder.path())
            .env("PATH", "/usr/bin:/bin");
        command.env(
            "XDG_CACHE_HOME",
            Lookup::new("").cache.ancestors().nth(2).unwrap(),
        );
        command
            .env("CAREEN_KUBERNETES_RELEASES", "http://127.0.0.1:1")
            .env("CAREEN_STATE_DIR", "state");
        command.env("CAREEN_ETCD_RELEASES", "http://127.0.0.1:1");
        command.envs(
            self.programs
                .iter()
                .map(|folder| (Lookup::FOLDER_VARIABLE, folder)),
        );
        command
            .env("KUBECONFIG", "kubeconfig")
            .env("CAREEN_SSH_CONFIG", "ssh_config");
        command
    }

    pub(crate) fn start(&self, line: &str) -> Running {
        Running::start(self.command(CAREEN).args(line.split_whitespace()))
    }

    pub(crate) async fn run(&self, line: &str) -> Finished {
        self.start(line).finish().await
    }

    /// Writes `dev.yaml`.
    pub(crate) fn describe(&self, spec: &Value) {
        let cluster = json!({ "apiVersion": "careen.dev/v1alpha1", "kind": "Cluster", "metadata": { "name": "dev" }, "spec": spec });
        self.write("dev.yaml", serde_saphyr::to_string(&cluster).unwrap());
    }

    pub(crate) async fn apply(&self, spec: &Value) -> Finished {
        self.describe(spec);
        self.run("cluster apply -f dev.yaml --yes").await
    }

    pub(crate) async fn create(&self, spec: &Value) {
        self.apply(spec).await.exits(0);
        self.write(
            "kubeconfig",
            self.run("cluster kubeconfig dev").await.exits(0).stdout,
        );
    }

    pub(crate) async fn status(&self) -> Value {
        self.run("cluster get dev -o json").await.exits(0).json()
    }

    pub(crate) async fn kubectl(&self, line: &str) -> Finished {
        self.try_kubectl(line).await.exits(0)
    }

    pub(crate) async fn try_kubectl(&self, line: &str) -> Finished {
        Running::start(self.command(&self.kubectl).args(line.split_whitespace()))
            .finish()
            .await
    }

    /// Those of one pool, by name.
    pub(crate) async fn nodes(&self, pool: &str) -> Vec<Value> {
        let list = self
            .kubectl(&format!("get nodes -o json -l careen.dev/pool={pool}"))
            .await
            .json();
        items(&list["items"]).into_iter().cloned().collect()
    }

    pub(crate) async fn client(&self) -> Client {
        let mut options = ConnectOptions::default();
        options.kubeconfig = Some(self.path("kubeconfig"));
        Client::connect(&options).await.unwrap()
    }

    /// With kubectl, into the namespace `default`. Returns a referee for them.
    pub(crate) async fn deploy(&self, apps: impl IntoIterator<Item = App>) -> Referee {
        let mut objects: Vec<_> = apps
            .into_iter()
            .flat_map(|app| app.manifests("default"))
            .collect();
        for spec in objects
            .iter_mut()
            .filter_map(|object| object.pointer_mut("/spec/template/spec"))
        {
            spec["nodeSelector"] = Value::Null;
        }
        self.write(
            "apps.json",
            json!({ "apiVersion": "v1", "kind": "List", "items": objects }).to_string(),
        );
        self.kubectl("create -f apps.json").await;
        let client = self.client().await;
        careen_sandbox::wait_until_ready(&client, "default")
            .await
            .unwrap();
        Referee::start(&client, "default").await.unwrap()
    }

    /// Those that run in the state folder, or name it. One that has ended has neither.
    pub(crate) fn processes(&self) -> Vec<(rustix::process::Pid, String)> {
        let state = self.folder.path().canonicalize().unwrap().join("state");
        let describe = |folder: &Path| {
            let line =
                String::from_utf8_lossy(&fs::read(folder.join("cmdline")).ok()?).replace('\0', " ");
            let is_ours = line.contains(state.to_str()?)
                || fs::read_link(folder.join("cwd")).ok()?.starts_with(&state);
            Some((
                rustix::process::Pid::from_raw(folder.file_name()?.to_str()?.parse().ok()?)?,
                line,
            ))
            .filter(|_| is_ours)
        };
        fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .filter_map(|entry| describe(&entry.path()))
            .collect()
    }

    pub(crate) fn assert_nothing_left_but(&self, files: &[&str]) {
        let mut left: Vec<_> = fs::read_dir(self.path("state"))
            .unwrap()
            .map(|entry| entry.unwrap().file_name())
            .collect();
        left.sort();
        assert_eq!(left, files);
        assert_eq!(self.processes(), []);
    }
}

pub(crate) fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}
