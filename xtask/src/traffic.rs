//! Two real apps behind Services, and a client that counts the requests that they lose.

use std::{fs::File, io, net::SocketAddr, path::Path, thread::JoinHandle, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    sync::oneshot,
    task::JoinSet,
};

/// Their names, replicas, and Services' addresses.
pub const APPS: [(&str, u32, &str); 2] =
    [("single", 1, "10.96.0.101"), ("triple", 3, "10.96.0.103")];
/// For each app.
const INTERVAL: Duration = Duration::from_millis(20);
const DEADLINE: Duration = Duration::from_secs(3);
/// On SIGTERM it stops listening at once, finishes the requests that it has, and ends.
const SERVER: &str = "echo hello >/tmp/index.html; httpd -f -p 8080 -h /tmp & trap 'kill $!; sleep 0.5; exit' TERM; wait";

pub fn manifests() -> Value {
    let objects = APPS.into_iter().flat_map(|(name, replicas, address)| {
let metadata = json!({ "name": name });
let labels = json!({ "app": name });
  let container = json!({
   "name": "web", "image": "localhost/careen/busybox", "imagePullPolicy": "Never", "command": ["sh", "-c", SERVER],
   "readinessProbe": { "httpGet": { "port": 8080 }, "periodSeconds": 1, "timeoutSeconds": 3 },
  });
  let template = json!({ "metadata": { "labels": labels }, "spec": { "containers": [container] } });
  let selector = json!({ "matchLabels": labels });
  [
   ("apps/v1", "Deployment", json!({ "replicas": replicas, "selector": selector, "template": template })),
   ("v1", "Service", json!({ "clusterIP": address, "selector": labels, "ports": [{ "port": 8080 }] })),
   ("policy/v1", "PodDisruptionBudget", json!({ "maxUnavailable": 1, "selector": selector })),
  ]
  .map(|(version, kind, spec)| json!({ "apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec }))
 });
    json!({ "apiVersion": "v1", "kind": "List", "items": Vec::from_iter(objects) })
}

#[derive(Debug, Default)]
pub struct Tally {
    pub sent: usize,
    /// For each of [`APPS`]: when a request was sent, and how it failed.
    pub failed: [Vec<String>; 2],
}

/// Fifty requests a second to each app, each on a new connection and with no retry.
pub struct Traffic {
    stop: oneshot::Sender<()>,
    thread: JoinHandle<Result<Tally>>,
}

impl Traffic {
    /// From a node's network namespace. It returns once both apps answer steadily.
    pub async fn start(namespace: &Path) -> Result<Self> {
        let namespace = File::open(namespace)?;
        let (stop, stopped) = oneshot::channel();
        let (start, started) = oneshot::channel();
        let thread = std::thread::spawn(move || {
            enter(&namespace)?;
            tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()?
                .block_on(async {
                    until_steady().await?;
                    let _ = start.send(());
                    send_until(stopped).await
                })
        });
        let this = Self { stop, thread };
        if started.await.is_ok() {
            Ok(this)
        } else {
            Err(this.finish().err().unwrap_or(anyhow!("it did not start")))
        }
    }

    pub fn finish(self) -> Result<Tally> {
        drop(self.stop);
        self.thread.join().ok().context("the client has crashed")?
    }
}

#[cfg(target_os = "linux")]
fn enter(namespace: &File) -> io::Result<()> {
    use rustix::{fd::AsFd, thread};
    Ok(thread::move_into_link_name_space(
        namespace.as_fd(),
        Some(thread::LinkNameSpaceType::Network),
    )?)
}

#[cfg(not(target_os = "linux"))]
fn enter(_: &File) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

async fn request(app: usize) -> Result<()> {
    let exchange = async {
        let mut stream = TcpStream::connect(SocketAddr::new(APPS[app].2.parse()?, 8080)).await?;
        let mut reply = String::new();
        stream.write_all(b"GET / HTTP/1.0\r\n\r\n").await?;
        stream.read_to_string(&mut reply).await?;
        ensure!(reply.ends_with("hello\n"), "the reply is {reply:?}");
        Ok(())
    };
    tokio::time::timeout(DEADLINE, exchange).await?
}

async fn until_steady() -> Result<()> {
    let start = std::time::Instant::now();
    let mut in_a_row = 0;
    while in_a_row < 50 {
        match request(in_a_row % APPS.len()).await {
            Ok(()) => in_a_row += 1,
            Err(error) if start.elapsed().as_secs() > 120 => {
                return Err(error.context("the apps do not answer"));
            }
            Err(_) => in_a_row = 0,
        }
        tokio::time::sleep(INTERVAL).await;
    }
    Ok(())
}

async fn send_until(mut stopped: oneshot::Receiver<()>) -> Result<Tally> {
    let mut tally = Tally::default();
    let mut requests = JoinSet::new();
    let mut ticks = tokio::time::interval(INTERVAL);
    let start = ticks.tick().await;
    // A burst after a stall of this client's own would overrun the servers' short queues.
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
    loop {
        tokio::select! {
         _ = &mut stopped => break,
         now = ticks.tick() => (0..APPS.len()).for_each(|app| drop(requests.spawn(async move { (app, now - start, request(app).await) }))),
        }
    }
    for (app, time, result) in requests.join_all().await {
        tally.sent += 1;
        tally.failed[app].extend(result.err().map(|error| format!("at {time:.1?}: {error}")));
    }
    Ok(tally)
}
