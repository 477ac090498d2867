use std::time::{Duration, Instant};

use serde_json::Value;

use crate::PATIENCE;

pub(crate) fn items(list: &Value) -> Vec<&Value> {
    list.as_array().into_iter().flatten().collect()
}

pub(crate) async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !condition().await {
        assert!(start.elapsed() < PATIENCE, "timed out waiting until {what}");
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}
