//! The requests of the gates and of notifications. A URL can hold a secret, so no error repeats it.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::http_client::{build_client, root_cause};
use careen_plugin::Result;
use http::Uri;
use reqwest::{
    Client, Response, StatusCode, Url,
    header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue},
};
use serde::Deserialize;

use crate::plugins::setup::PluginSetup;

const MAX_REPLY_MIB: usize = 4;
const BAD_URL: &str = "`url`: expected http:// or https://, and a host";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Config {
    pub(super) url: String,
    pub(super) ca: Option<PathBuf>,
    pub(super) bearer_token_file: Option<PathBuf>,
}

pub(in crate::plugins) struct Endpoint {
    /// `reqwest` sends a user and a password in it as basic authentication.
    url: Url,
    token_file: Option<PathBuf>,
    client: Client,
}

impl Endpoint {
    pub(super) fn new(config: Config, setup: &PluginSetup) -> Result<Self, String> {
        // `Url` alone would accept too much: it takes the path of `http:/path` for a host.
        let uri: Uri = config.url.parse().map_err(|_| BAD_URL)?;
        if !matches!(uri.scheme_str(), Some("http" | "https")) {
            return Err(BAD_URL.into());
        }
        let url = Url::parse(&config.url).map_err(|_| BAD_URL)?;

        let ca = config.ca.map(|path| setup.resolve(&path));
        let token_file = config.bearer_token_file.map(|path| setup.resolve(&path));
        let client = build_client(&uri, ca.as_deref())?;
        // A token that cannot be read is reported now, before any node is cordoned.
        if let Some(path) = &token_file {
            read_bearer_token(path)?;
        }
        Ok(Self {
            url,
            token_file,
            client,
        })
    }

    pub(super) async fn post(
        &self,
        content_type: &str,
        body: String,
    ) -> Result<(StatusCode, Vec<u8>)> {
        let mut request = self
            .client
            .post(self.url.clone())
            .header(CONTENT_TYPE, content_type)
            .body(body)
            .build()
            .map_err(root_cause)?;
        // The token is read for each request, because those of service accounts rotate.
        if let Some(path) = &self.token_file {
            let token = read_bearer_token(path)?;
            request.headers_mut().insert(AUTHORIZATION, token);
        }
        let response = self.client.execute(request).await.map_err(|error| {
            let host = self.url.host_str().unwrap_or_default();
            format!("cannot reach {host}: {}", root_cause(error))
        })?;
        let status = response.status();
        let reply = read_body(response).await.map_err(|cause| {
            format!("cannot read the reply, of at most {MAX_REPLY_MIB} MiB: {cause}")
        })?;
        Ok((status, reply))
    }
}

fn read_bearer_token(path: &Path) -> Result<HeaderValue, String> {
    let token = fs::read_to_string(path)
        .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    let mut value = HeaderValue::try_from(format!("Bearer {}", token.trim()))
        .map_err(|_| "the token is not one line of plain text")?;
    value.set_sensitive(true);
    Ok(value)
}

async fn read_body(mut response: Response) -> Result<Vec<u8>, String> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(root_cause)? {
        if body.len() + chunk.len() > MAX_REPLY_MIB * 1024 * 1024 {
            return Err("length limit exceeded".into());
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

/// Somewhere to post JSON to.
pub struct Webhook(Endpoint);

impl Webhook {
    pub fn new(url: &str) -> Result<Self, String> {
        let config = Config {
            url: url.trim().to_owned(),
            ca: None,
            bearer_token_file: None,
        };
        Endpoint::new(config, &PluginSetup::default()).map(Self)
    }

    pub async fn post(&self, body: &serde_json::Value) -> Result<(), String> {
        let (status, _) = self
            .0
            .post("application/json", body.to_string())
            .await
            .map_err(|error| error.to_string())?;
        if status.is_success() {
            Ok(())
        } else {
            Err(format!("it answers {status}"))
        }
    }
}
