//! On `local`: the time to a Ready cluster, and the requests that a reboot of every worker loses.

use std::{
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use careen_bootstrap::{Binaries, Lookup};
use serde_json::{Value, json};

use crate::traffic::{self, Tally, Traffic};

const TARGET: Duration = Duration::from_secs(60);
/// `$0` is the folder of the machines.
const KUBECTL_LOOP: &str = r#"set -e
for node in $(kubectl get nodes -l careen.dev/pool=linux -o name); do
    boot=$(kubectl get "$node" -o jsonpath={.status.nodeInfo.bootID})
    kubectl drain "$node" --ignore-daemonsets --delete-emptydir-data
    nsenter --target "$(cat "$0/${node#node/}/pid")" --mount --pid systemctl reboot || true
    while [ "$(kubectl get "$node" -o jsonpath={.status.nodeInfo.bootID})" = "$boot" ]; do sleep 0.5; done
    kubectl wait --for=condition=Ready "$node" --timeout=5m
    kubectl uncordon "$node"
done"#;

struct Bench {
    folder: tempfile::TempDir,
    careen: PathBuf,
    kubectl: PathBuf,
}

/// Prints the figures, and returns the targets that were missed.
pub async fn measure(careen: &Path, runs: u8) -> Result<Vec<String>> {
    let kubectl = Binaries::find(&Lookup::for_test_nodes(Lookup::DEFAULT_VERSION), |_| {})
        .await?
        .path("kubectl");
    let bench = Bench {
        folder: tempfile::tempdir()?,
        careen: careen.to_owned(),
        kubectl,
    };
    let spec = json!({ "version": Lookup::DEFAULT_VERSION, "provider": "local" });
    let cluster = json!({ "apiVersion": "careen.dev/v1alpha1", "kind": "Cluster", "metadata": { "name": "bench" }, "spec": spec });
    fs::write(bench.folder.path().join("spec.json"), cluster.to_string())?;
    fs::write(
        bench.folder.path().join("apps.json"),
        traffic::manifests().to_string(),
    )?;

    let tools = [
        ("the kubectl loop", None),
        ("careen `--endpoint-wait 0`", Some(" --endpoint-wait 0")),
        ("careen", Some("")),
    ];
    let mut creations = Vec::new();
    let mut results = tools.map(|_| Vec::new());
    for run in 0..usize::from(runs) * tools.len() {
        let measured = bench.once(tools[run % tools.len()].1).await;
        bench.careen("cluster delete bench --yes").await?;
        let (creation, result) = measured?;
        // The first fills the caches.
        creations.extend((run > 0).then_some(creation));
        results[run % tools.len()].push(result);
    }
    let creation = median(creations);
    println!("1 + 2 nodes are Ready after {creation:.1?}; the target is {TARGET:?}.\n");
    println!("| | time | requests | lost by one replica | lost by three |\n|---|---|---|---|---|");
    let mut misses =
        Vec::from_iter((creation > TARGET).then(|| format!("1 + 2 real nodes within {TARGET:?}")));
    for ((name, flags), results) in tools.into_iter().zip(results) {
        let time = median(results.iter().map(|it| it.0).collect());
        let sent = results.iter().map(|it| it.1.sent).sum::<usize>();
        let [single, triple] = [0, 1].map(|app| {
            results
                .iter()
                .map(|it| it.1.failed[app].len())
                .sum::<usize>()
        });
        println!("| {name} | {time:.1?} | {sent} | {single} | {triple} |");
        misses.extend(
            (flags == Some("") && single + triple > 0).then(|| "no request lost".to_owned()),
        );
    }
    Ok(misses)
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

/// The network namespace of a node of `local`, given the cluster's status.
pub fn namespace_of(status: &Value, node: &str) -> Result<PathBuf> {
    let pid = fs::read_to_string(machines_of(status)?.join(node).join("pid"))?;
    Ok(format!("/proc/{}/ns/net", pid.trim()).into())
}

pub fn machines_of(status: &Value) -> Result<PathBuf> {
    Ok(Path::new(
        status["folder"]
            .as_str()
            .context("the status has no folder")?,
    )
    .join("local/machines"))
}

impl Bench {
    /// On a new cluster. Without `flags` for careen, it is the loop that reboots.
    async fn once(&self, flags: Option<&str>) -> Result<(Duration, (Duration, Tally))> {
        let start = Instant::now();
        self.careen("cluster apply -f spec.json --no-plugins")
            .await?;
        let creation = start.elapsed();
        fs::write(
            self.folder.path().join("kubeconfig"),
            self.careen("cluster kubeconfig bench").await?,
        )?;
        self.run(&self.kubectl, "create -f apps.json".split(' '))
            .await?;
        self.run(&self.kubectl, "rollout status deployment".split(' '))
            .await?;
        let status: Value = self.careen("cluster get bench -o json").await?.parse()?;
        let traffic = Traffic::start(&namespace_of(
            &status,
            status["nodes"][0]["name"].as_str().unwrap_or_default(),
        )?)
        .await?;

        let start = Instant::now();
        match flags {
            Some(flags) => {
                self.careen(&format!("roll --all --reboot --yes --no-plugins{flags}"))
                    .await?
            }
            None => {
                self.run(
                    Path::new("sh"),
                    [
                        OsStr::new("-c"),
                        KUBECTL_LOOP.as_ref(),
                        machines_of(&status)?.as_ref(),
                    ],
                )
                .await?
            }
        };
        let time = start.elapsed();
        self.run(&self.kubectl, "rollout status deployment".split(' '))
            .await?;
        Ok((creation, (time, traffic.finish()?)))
    }

    async fn careen(&self, line: &str) -> Result<String> {
        self.run(&self.careen, line.split(' ')).await
    }

    async fn run(
        &self,
        program: &Path,
        words: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Result<String> {
        let usual = std::env::var_os("PATH").unwrap_or_default();
        let path = std::env::join_paths(
            [self.kubectl.with_file_name("")]
                .into_iter()
                .chain(std::env::split_paths(&usual)),
        )?;
        let mut command = tokio::process::Command::new(program);
        command
            .args(words)
            .current_dir(&self.folder)
            .env("PATH", path)
            .env("CAREEN_STATE_DIR", "state")
            .env(Lookup::FOLDER_VARIABLE, Lookup::for_test_nodes("").cache)
            .env("KUBECONFIG", "kubeconfig");
        let output = command.kill_on_drop(true).output().await?;
        ensure!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(String::from_utf8(output.stdout)?)
    }
}
