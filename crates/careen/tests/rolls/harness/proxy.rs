//! A relay in front of the real API server that can count, hold and fail requests, lose replies, and stall or cut watches.
//! `kubectl proxy` sits between the two and takes care of TLS.

use std::{
    collections::BTreeSet,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use futures::future::OptionFuture;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{Pool, Running};

#[derive(Default)]
pub(crate) struct State {
    /// The first line of each request.
    pub(crate) requests: Vec<String>,
    /// After this many more writes, the reply to the last one is held, and so is all else.
    pub(crate) freeze_after_writes: Option<usize>,
    /// The server has made that last write.
    pub(crate) frozen: bool,
    /// This many more requests get the 429 of priority and fairness.
    pub(crate) throttle: usize,
    pub(crate) refuse_connections: bool,
    pub(crate) writes: usize,
    /// With this, each kind of fault comes at the first chance, and then one request in three meets one.
    pub(crate) dice: Option<fastrand::Rng>,
    pub(crate) faults: BTreeSet<Fault>,
    /// Each of these befalls the next request whose first line has its text.
    pub(crate) script: Vec<(&'static str, Fault)>,
    /// Watches with this text get no events.
    pub(crate) stall_watches: Option<&'static str>,
    /// Requests with this text wait until it is taken away.
    pub(crate) delay: Option<&'static str>,
    connections: CancellationToken,
    watches: CancellationToken,
}

pub(crate) struct Proxy {
    pub(crate) kubeconfig: PathBuf,
    state: Arc<Mutex<State>>,
    _parts: (Running, AbortOnDropHandle<()>),
}

impl Proxy {
    pub(crate) async fn start(pool: &Pool) -> Self {
        let mut kubectl = Running::start(pool.command(&pool.kubectl).args([
            "proxy",
            "--port=0",
            "--address=127.0.0.1",
        ]));
        kubectl.says("\n").await;
        let upstream = kubectl
            .output()
            .split_whitespace()
            .last()
            .unwrap()
            .to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let config = json!({
            "current-context": "relay",
            "contexts": [{ "name": "relay", "context": { "cluster": "relay" } }],
            "clusters": [{ "name": "relay", "cluster": { "server": format!("http://{}", listener.local_addr().unwrap()) } }],
        });
        std::fs::write(pool.path("relay.kubeconfig"), config.to_string()).unwrap();

        let state = Arc::new(Mutex::new(State::default()));
        let shared = Arc::clone(&state);
        let accept = tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let state = shared.lock().unwrap();
                if !state.refuse_connections {
                    let relay = relay(client, upstream.clone(), Arc::clone(&shared));
                    tokio::spawn(state.connections.clone().run_until_cancelled_owned(relay));
                }
            }
        });
        Self {
            kubeconfig: pool.path("relay.kubeconfig"),
            state,
            _parts: (kubectl, AbortOnDropHandle::new(accept)),
        }
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub(crate) fn count(&self, text: &str) -> usize {
        self.state()
            .requests
            .iter()
            .filter(|line| line.contains(text))
            .count()
    }

    /// Drops every connection, and forgets all settings and requests.
    pub(crate) fn reset(&self) {
        std::mem::take(&mut *self.state()).connections.cancel();
    }

    pub(crate) fn cut_watches(&self) {
        std::mem::take(&mut self.state().watches).cancel();
    }

    pub(crate) fn flag(&self) -> String {
        format!("--kubeconfig={}", self.kubeconfig.display())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fault {
    /// The server never sees the request.
    Refusal(u16),
    /// The server makes the write.
    LostReply,
    StalledWatch,
    CutWatch,
}

enum Treatment {
    Pass,
    PassAndFreeze,
    Hold,
    Suffer(Fault),
}

impl State {
    /// HTTP/1.1 clients wait for each reply, so a request always starts a fresh read.
    fn treat(&mut self, bytes: &[u8]) -> Treatment {
        let line = String::from_utf8_lossy(bytes)
            .lines()
            .next()
            .unwrap_or_default()
            .to_owned();
        if !line.ends_with(" HTTP/1.1") {
            return Treatment::Pass;
        }
        let is_write = !line.starts_with("GET")
            && !line.contains("selfsubjectaccessreviews")
            && !line.contains("/events");
        let choices = match line.contains("watch=true") {
            true => &[Fault::StalledWatch, Fault::CutWatch, Fault::Refusal(410)][..],
            false if is_write => &[
                Fault::LostReply,
                Fault::LostReply,
                Fault::Refusal(401),
                Fault::Refusal(429),
                Fault::Refusal(500),
                Fault::Refusal(503),
            ],
            false => &[Fault::Refusal(503)],
        };
        let fresh = choices.iter().find(|fault| !self.faults.contains(fault));
        let roll_dice =
            |dice: &mut fastrand::Rng| dice.choice(choices).filter(|_| dice.u8(..3) == 0);
        let fault = self
            .dice
            .as_mut()
            .and_then(|dice| fresh.or_else(|| roll_dice(dice)))
            .copied();
        let scripted = self.script.iter().position(|(text, _)| line.contains(text));
        let fault = scripted.map(|index| self.script.remove(index).1).or(fault);
        self.faults.extend(fault);
        self.writes += usize::from(is_write);
        self.requests.push(line);
        match &mut self.freeze_after_writes {
            _ if self.throttle > 0 => {
                self.throttle -= 1;
                Treatment::Suffer(Fault::Refusal(429))
            }
            _ if let Some(fault) = fault => Treatment::Suffer(fault),
            Some(0) => Treatment::Hold,
            Some(left) if is_write => {
                *left -= 1;
                if *left == 0 {
                    Treatment::PassAndFreeze
                } else {
                    Treatment::Pass
                }
            }
            _ => Treatment::Pass,
        }
    }
}

async fn relay(
    mut client: TcpStream,
    upstream: String,
    state: Arc<Mutex<State>>,
) -> std::io::Result<()> {
    let mut server = TcpStream::connect(upstream).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let mut up = vec![0; 1 << 16];
    let mut down = vec![0; 1 << 16];
    let mut is_last_write = false;
    let mut request = String::new();
    let mut suffered = None;
    let mut watch = None::<CancellationToken>;
    loop {
        tokio::select! {
            Some(()) = OptionFuture::from(watch.clone().map(CancellationToken::cancelled_owned)) => return Ok(()),
            length = client.read(&mut up) => {
                let bytes @ [_, ..] = &up[..length?] else { return Ok(()) };
                let treatment = state.lock().unwrap().treat(bytes);
                request = String::from_utf8_lossy(bytes).into_owned();
                if request.contains("watch=true") {
                    watch = Some(state.lock().unwrap().watches.clone());
                }
                while state.lock().unwrap().delay.is_some_and(|text| request.contains(text)) {
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
                match treatment {
                    Treatment::Pass => {}
                    Treatment::PassAndFreeze => is_last_write = true,
                    Treatment::Hold => return std::future::pending().await,
                    Treatment::Suffer(Fault::Refusal(code)) => {
                        let head = "Retry-After: 1\r\nConnection: close\r\nContent-Length: 7";
                        return client.write_all(format!("HTTP/1.1 {code} No\r\n{head}\r\n\r\nrefused").as_bytes()).await;
                    }
                    Treatment::Suffer(fault) => suffered = Some((fault, 0)),
                }
                server.write_all(bytes).await?;
            }
            length = server.read(&mut down) => {
                let bytes @ [_, ..] = &down[..length?] else { return Ok(()) };
                let is_freezing = state.lock().unwrap().freeze_after_writes == Some(0);
                if is_freezing {
                    state.lock().unwrap().frozen |= is_last_write;
                    return std::future::pending().await;
                }
                while watch.is_some() && state.lock().unwrap().stall_watches.is_some_and(|text| request.contains(text)) {
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
                // A watch gets its headers first, and fails in the middle of an event.
                suffered = match suffered {
                    Some((Fault::LostReply, _)) => return Ok(()),
                    Some((Fault::CutWatch, 1)) => return client.write_all(&bytes[..bytes.len() / 2]).await,
                    Some((Fault::StalledWatch, 1)) => {
                        tokio::time::sleep(Duration::from_secs(3)).await;
                        None
                    }
                    other => other.map(|(fault, reads)| (fault, reads + 1)),
                };
                client.write_all(bytes).await?;
            }
        }
    }
}
