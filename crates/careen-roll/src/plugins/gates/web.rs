//! The HTTP client of the gates. A URL can hold a secret, so no error repeats it.

use std::{fs, path::PathBuf, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use careen_plugin::Result;
use http::{HeaderValue, Request, StatusCode, Uri, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use serde::Deserialize;

use crate::plugins::PluginSetup;

const LONGEST_REPLY: usize = 4 << 20;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Config {
    pub(super) url: String,
    pub(super) ca: Option<PathBuf>,
    pub(super) bearer_token_file: Option<PathBuf>,
}

pub(in crate::plugins) struct Endpoint {
    url: Uri,
    basic: Option<String>,
    token_file: Option<PathBuf>,
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
}

impl Endpoint {
    pub(super) fn new(config: Config, setup: &PluginSetup) -> Result<Self, String> {
        const BAD_URL: &str = "`url`: expected http:// or https://, and a host";
        let url: Uri = config.url.parse().map_err(|_| BAD_URL)?;
        let (Some("http" | "https"), Some(authority)) = (url.scheme_str(), url.authority()) else {
            return Err(BAD_URL.into());
        };
        let login = authority.as_str().rsplit_once('@').map(|(login, _)| login);
        let basic = login.map(|login| {
            BASE64_STANDARD.encode(Vec::from_iter(percent_encoding::percent_decode_str(login)))
        });
        let bare = login.map_or(config.url.clone(), |login| {
            config.url.replacen(&format!("{login}@"), "", 1)
        });

        let mut roots = RootCertStore::empty();
        if let Some(path) = config.ca.map(|path| setup.resolve(&path)) {
            let read = CertificateDer::pem_file_iter(&path)
                .map_err(|error| format!("`ca`: {}: {error}", path.display()));
            if roots.add_parsable_certificates(read?.flatten()).0 == 0 {
                return Err(format!("`ca`: {} holds no certificate", path.display()));
            }
        } else if url.scheme_str() == Some("https") {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but builds without CMake"
        )]
        let tls =
            ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let tls = tls
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?;
        let tls = tls.with_root_certificates(roots).with_no_client_auth();
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(tls)
            .https_or_http()
            .enable_http1()
            .build();
        let endpoint = Self {
            url: bare.parse().map_err(|_| BAD_URL)?,
            basic,
            token_file: config.bearer_token_file.map(|path| setup.resolve(&path)),
            // Calls are far apart, and a connection that has gone stale meanwhile would fail one.
            client: Client::builder(TokioExecutor::new())
                .pool_max_idle_per_host(0)
                .build(connector),
        };
        endpoint.authorization()?;
        Ok(endpoint)
    }

    /// The token is read for each request, because those of service accounts rotate.
    fn authorization(&self) -> Result<Option<HeaderValue>, String> {
        let value = match (&self.token_file, &self.basic) {
            (Some(path), _) => {
                let token = fs::read_to_string(path)
                    .map_err(|error| format!("cannot read {}: {error}", path.display()));
                format!("Bearer {}", token?.trim())
            }
            (None, Some(basic)) => format!("Basic {basic}"),
            (None, None) => return Ok(None),
        };
        let mut value =
            HeaderValue::try_from(value).map_err(|_| "the token is not one line of plain text")?;
        value.set_sensitive(true);
        Ok(Some(value))
    }

    pub(super) async fn post(
        &self,
        content_type: &str,
        body: String,
    ) -> Result<(StatusCode, Bytes)> {
        let mut request = Request::post(&self.url)
            .header(header::CONTENT_TYPE, content_type)
            .header(
                header::USER_AGENT,
                concat!("careen/", env!("CARGO_PKG_VERSION")),
            )
            .body(Full::from(body))?;
        request.headers_mut().extend(
            self.authorization()?
                .map(|value| (header::AUTHORIZATION, value)),
        );
        let response = self.client.request(request).await.map_err(|error| {
            let cause = std::iter::successors(Some(&error as &dyn std::error::Error), |error| {
                error.source()
            })
            .last();
            format!(
                "cannot reach {}: {}",
                self.url.host().unwrap_or_default(),
                cause.unwrap_or(&error)
            )
        })?;
        let status = response.status();
        let body = Limited::new(response.into_body(), LONGEST_REPLY)
            .collect()
            .await;
        let body = body.map_err(|error| {
            format!(
                "cannot read the reply, of at most {} MiB: {error}",
                LONGEST_REPLY >> 20
            )
        })?;
        Ok((status, body.to_bytes()))
    }
}

/// Somewhere to post JSON to.
pub struct Webhook(Endpoint);

impl Webhook {
    pub fn new(url: &str) -> Result<Self, String> {
        Endpoint::new(
            Config {
                url: url.trim().to_owned(),
                ca: None,
                bearer_token_file: None,
            },
            &PluginSetup::default(),
        )
        .map(Self)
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
