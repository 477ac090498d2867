//! HTTP downloads, with the system's certificate authorities and proxy.

use std::{error::Error as _, io, time::Duration};

use reqwest::{Client, ClientBuilder, NoProxy, Proxy, Response};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const READ_TIMEOUT: Duration = Duration::from_secs(60);
/// The first of these that names a proxy serves every URL, whatever its scheme.
const PROXY_VARIABLES: [&str; 6] = [
    "ALL_PROXY",
    "all_proxy",
    "HTTPS_PROXY",
    "https_proxy",
    "HTTP_PROXY",
    "http_proxy",
];

/// How far a download has come, in bytes. `total` is `None` if the size is not known.
#[derive(Debug, Clone, Copy)]
pub struct Progress<'a> {
    pub what: &'a str,
    pub done: u64,
    pub total: Option<u64>,
}

pub(crate) type Report<'a> = &'a (dyn Fn(Progress) + Sync);

/// Returns up to `max_bytes` of the body. A 4xx status is [`io::ErrorKind::NotFound`].
pub async fn download(url: &str, max_bytes: u64, timeout: Duration) -> io::Result<Vec<u8>> {
    let work = async { Http::new()?.get(url).await?.read_up_to(max_bytes).await };
    match tokio::time::timeout(timeout, work).await {
        Ok(result) => result,
        Err(_) => Err(timed_out()),
    }
}

pub(crate) struct Http(Client);

impl Http {
    pub(crate) fn new() -> io::Result<Self> {
        // This fails only if a provider is installed already.
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but builds without CMake"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let client = client_builder()
            .build()
            // A system with no certificate authorities can still use a mirror over plain HTTP.
            .or_else(|_| client_builder().tls_certs_only([]).build())
            .map_err(describe)?;
        Ok(Self(client))
    }

    /// A 4xx status is [`io::ErrorKind::NotFound`].
    pub(crate) async fn get(&self, url: &str) -> io::Result<Body> {
        let response = self.0.get(url).send().await.map_err(describe)?;
        let status = response.status();
        let message = format!("the server answers {}", status.as_u16());
        if status.is_client_error() {
            return Err(io::Error::new(io::ErrorKind::NotFound, message));
        }
        if status.is_server_error() {
            return Err(io::Error::other(message));
        }
        Ok(Body(response))
    }
}

pub(crate) struct Body(Response);

impl Body {
    pub(crate) fn length(&self) -> Option<u64> {
        self.0.content_length()
    }

    pub(crate) async fn next_chunk(&mut self) -> io::Result<Option<impl AsRef<[u8]> + use<>>> {
        self.0.chunk().await.map_err(describe)
    }

    pub(crate) async fn read_up_to(mut self, max_bytes: u64) -> io::Result<Vec<u8>> {
        let max_bytes = usize::try_from(max_bytes).unwrap_or(usize::MAX);
        let mut bytes = Vec::new();
        while bytes.len() < max_bytes
            && let Some(chunk) = self.next_chunk().await?
        {
            bytes.extend_from_slice(chunk.as_ref());
        }
        bytes.truncate(max_bytes);
        Ok(bytes)
    }
}

fn client_builder() -> ClientBuilder {
    let builder = Client::builder()
        .user_agent(concat!("careen/", env!("CARGO_PKG_VERSION")))
        .referer(false)
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(READ_TIMEOUT);
    match proxy_from_environment() {
        Some(proxy) => builder.proxy(proxy),
        None => builder.no_proxy(),
    }
}

fn proxy_from_environment() -> Option<Proxy> {
    for variable in PROXY_VARIABLES {
        let Ok(url) = std::env::var(variable) else {
            continue;
        };
        // Downloads do not speak SOCKS, so they connect directly.
        if url.to_lowercase().starts_with("socks") && url.contains("://") {
            return None;
        }
        if let Ok(proxy) = Proxy::all(url) {
            let exempt = std::env::var("NO_PROXY").or_else(|_| std::env::var("no_proxy"));
            let exempt = without_wildcards(&exempt.unwrap_or_default());
            return Some(proxy.no_proxy(NoProxy::from_string(&exempt)));
        }
    }
    None
}

/// reqwest does not know `*.example.com`, and does not apply `*` to addresses.
fn without_wildcards(no_proxy: &str) -> String {
    let entries = no_proxy.split(',').map(|entry| match entry.trim() {
        "*" => "*,0.0.0.0/0,::/0",
        other => other.trim_start_matches('*'),
    });
    entries.collect::<Vec<_>>().join(",")
}

/// reqwest's own message only says that the request failed, so this reports the root cause.
fn describe(error: reqwest::Error) -> io::Error {
    if error.is_timeout() {
        return timed_out();
    }
    let error = error.without_url();
    match std::iter::successors(error.source(), |&cause| cause.source()).last() {
        Some(cause) => io::Error::other(cause.to_string()),
        None => io::Error::other(error),
    }
}

fn timed_out() -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, "it ran into a timeout")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_in_no_proxy_are_spelled_as_reqwest_reads_them() {
        assert_eq!(
            without_wildcards("*.corp.example, 10.0.0.0/8"),
            ".corp.example,10.0.0.0/8"
        );
        assert_eq!(without_wildcards("*"), "*,0.0.0.0/0,::/0");
    }
}
