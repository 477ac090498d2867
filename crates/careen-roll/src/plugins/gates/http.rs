//! `http`: posts each call as JSON.

use careen_plugin::{Answer, Plugin, Result, host::Call};
use http::StatusCode;
use serde_json::{Value, json};

use super::web::Endpoint;

pub(in crate::plugins) struct Http {
    endpoint: Endpoint,
    context: String,
}

impl Plugin for Http {
    const ID: &str = "http";
    type Config = (Endpoint, String);

    async fn init((endpoint, context): Self::Config) -> Result<Self> {
        Ok(Self { endpoint, context })
    }

    super::common::calls_go_to!(post);
}

impl Http {
    async fn post(&self, call: Call<'_>) -> Result<Answer> {
        let body =
            json!({ "call": call.to_string(), "node": call.node(), "context": self.context });
        let (status, reply) = self
            .endpoint
            .post("application/json", body.to_string())
            .await?;
        read(
            call,
            status,
            &serde_json::from_slice(&reply).unwrap_or_default(),
        )
    }
}

fn read(call: Call, status: StatusCode, reply: &Value) -> Result<Answer> {
    let message = reply["message"].as_str().unwrap_or_default();
    let failure = |what: String| {
        if message.is_empty() {
            Err(what.into())
        } else {
            Err(format!("{what}: {message}").into())
        }
    };
    match (call, reply["ok"].as_bool()) {
        _ if !status.is_success() => failure(format!("it answered {status}")),
        // It has a field of its own, so that a server which says "not ok" to everything is not passed over.
        (Call::IsSupported, _) => Ok(Answer::from(reply["supported"] != false)),
        (_, Some(true)) => Ok(Answer::Yes),
        (_, Some(false)) if call.is_hook() => failure("it answered not ok".into()),
        (_, Some(false)) => Ok(Answer::no(message)),
        (_, None) if call.is_hook() => Ok(Answer::Yes),
        (_, None) => failure("its reply is not JSON with `ok` as true or false".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_yes_lets_a_node_go() {
        let no = json!({ "ok": false, "message": "later" });
        for (call, status, reply, expected) in [
            (Call::IsSupported, 200, no.clone(), "Ok(Yes)"),
            (
                Call::IsSupported,
                200,
                json!({ "supported": false }),
                r#"Ok(No(""))"#,
            ),
            (Call::IsHealthy, 200, no.clone(), r#"Ok(No("later"))"#),
            (
                Call::IsHealthy,
                200,
                json!({ "ok": "true" }),
                r#"Err("its reply is not JSON with `ok` as true or false")"#,
            ),
            (
                Call::IsDrainOk("n"),
                302,
                json!({ "ok": true }),
                r#"Err("it answered 302 Found")"#,
            ),
            (Call::PreDrain("n"), 204, Value::Null, "Ok(Yes)"),
            (
                Call::PreDrain("n"),
                200,
                no,
                r#"Err("it answered not ok: later")"#,
            ),
        ] {
            assert_eq!(
                format!(
                    "{:?}",
                    read(call, StatusCode::from_u16(status).unwrap(), &reply)
                ),
                expected
            );
        }
    }
}
