mod admission;
pub(crate) mod examples;
mod peers;
mod pool;
mod process;
mod programs;
mod proxy;
pub(crate) mod sweep;
mod tunnel;
mod webhook;

use std::{
    sync::OnceLock,
    time::{Duration, Instant},
};

use careen_bootstrap::{Binaries, Lookup};
use careen_sandbox::{Delays, Sandbox};
pub(crate) use peers::{example_plugin, go_program};
pub(crate) use pool::Pool;
pub(crate) use process::{CAREEN, Finished, Running, is_alive, is_stopped};
#[cfg(feature = "aws")]
pub(crate) use programs::python_with_moto;
pub(crate) use programs::{find_or_fetch, helm, libfaketime, on_path, or_skip};
pub(crate) use proxy::{Fault, Proxy};
use serde_json::{Value, json};
pub(crate) use tunnel::Tunnel;
pub(crate) use webhook::Webhook;

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(120);

const DELAYS: Delays = Delays {
    pod_start: Duration::from_millis(300),
    pod_stop: Duration::from_millis(100),
    attach: Duration::from_millis(100),
    detach: Duration::from_millis(500),
};

/// A control plane that starts takes both cores, and several at once would starve the other tests.
pub(crate) static STARTING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

pub(crate) async fn new_sandbox(version: &str) -> Sandbox {
    let _alone = STARTING.lock().await;
    let binaries = Binaries::find(&Lookup::new(version), |_| {}).await.unwrap();
    Sandbox::start(binaries, DELAYS).await.unwrap()
}

/// Its simulator has a runtime of its own, because each test's ends with the test.
pub(crate) fn shared_sandbox() -> &'static Sandbox {
    static SHARED: OnceLock<(tokio::runtime::Runtime, Sandbox)> = OnceLock::new();
    let start = || {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let sandbox = runtime.block_on(new_sandbox(Lookup::DEFAULT_VERSION));
        (runtime, sandbox)
    };
    &SHARED
        .get_or_init(|| std::thread::spawn(start).join().unwrap())
        .1
}

pub(crate) async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !condition().await {
        assert!(start.elapsed() < PATIENCE, "timed out waiting until {what}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

pub(crate) fn items(list: &Value) -> Vec<&Value> {
    list.as_array().into_iter().flatten().collect()
}

pub(crate) fn name_of(object: &Value) -> String {
    object["metadata"]["name"].as_str().unwrap().to_owned()
}

pub(crate) fn one_at_a_time() -> Value {
    json!({ "maxUnavailable": 1 })
}

pub(crate) fn never() -> Value {
    json!({ "maxUnavailable": 0 })
}
