//! Posts to a webhook, in order and in the background. One that is down holds up no node.

use std::time::Duration;

use careen_roll::Webhook;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;

const QUEUE: usize = 100;
const TRIES: u32 = 3;
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Event {
    Start,
    Block,
    Halt,
    Finish,
}

pub(crate) struct Notifier {
    cluster: String,
    queue: Option<mpsc::Sender<Value>>,
}

impl Notifier {
    pub(crate) fn new(webhook: Option<Webhook>, cluster: String) -> Self {
        let queue = webhook.map(|webhook| {
            let (queue, mut messages) = mpsc::channel(QUEUE);
            tokio::spawn(async move {
                while let Some(message) = messages.recv().await {
                    deliver(&webhook, &message).await;
                }
            });
            queue
        });
        Self { cluster, queue }
    }

    pub(crate) fn notify(&self, event: Event, object: &str, what: &str) {
        tracing::info!(object, occasion = ?event, "{what}");
        // Slack reads these three as markup, which could call a whole channel.
        let text = format!("[{}] {object}: {what}", self.cluster)
            .replace('&', "&amp;")
            .replace('<', "&lt;")
            .replace('>', "&gt;");
        let message =
            json!({ "text": text, "event": event, "object": object, "cluster": self.cluster });
        if let Some(queue) = &self.queue
            && queue.try_send(message).is_err()
        {
            tracing::warn!("a notification is dropped, because the webhook does not keep up");
        }
    }
}

async fn deliver(webhook: &Webhook, message: &Value) {
    for attempt in 1..=TRIES {
        let posted = tokio::time::timeout(TIMEOUT, webhook.post(message)).await;
        match posted.unwrap_or(Err("it does not answer".into())) {
            Ok(()) => return,
            Err(why) => tracing::warn!(attempt, "cannot notify the webhook: {why}"),
        }
        tokio::time::sleep(Duration::from_secs(attempt.into())).await;
    }
}
