//! Reads a [`Status`] from a reply in JSON, protobuf or plain text.

use std::time::Duration;

use serde::Deserialize;

use crate::{Status, protobuf};

impl Status {
    /// Reads a reply. Priority and fairness, and proxies, answer in plain text.
    pub(crate) fn parse(code: u16, retry_after: Option<u64>, body: &[u8]) -> Self {
        let json = protobuf::status_to_json(body);
        let wire: WireStatus =
            serde_json::from_slice(json.as_deref().unwrap_or(body)).unwrap_or_default();
        let message = wire.message.unwrap_or_else(|| {
            let text: String = String::from_utf8_lossy(body)
                .trim()
                .chars()
                .take(200)
                .collect();
            format!("the server answered {code}: {text}")
        });
        Self {
            code: wire.code.filter(|code| *code >= 400).unwrap_or(code),
            reason: wire.reason,
            message,
            causes: wire
                .details
                .causes
                .into_iter()
                .map(|cause| (cause.reason, cause.message))
                .collect(),
            retry_after: retry_after
                .or(wire.details.retry_after_seconds)
                .map(Duration::from_secs),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireStatus {
    code: Option<u16>,
    reason: String,
    message: Option<String>,
    details: WireDetails,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireDetails {
    causes: Vec<WireCause>,
    retry_after_seconds: Option<u64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireCause {
    reason: String,
    message: String,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Error;

    #[test]
    fn a_plain_text_refusal_keeps_its_text_and_header() {
        let status = Status::parse(
            429,
            Some(3),
            b"Too many requests, please try again later.\n",
        );
        assert_eq!(
            status.message,
            "the server answered 429: Too many requests, please try again later."
        );
        assert_eq!(status.retry_after, Some(Duration::from_secs(3)));
        assert!(Error::from(status).is_transient());
    }
}
