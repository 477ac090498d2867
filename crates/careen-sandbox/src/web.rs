//! HTTP downloads, with the system's certificate authorities and proxy.

use std::{
    io::{self, Read},
    sync::Arc,
    time::Duration,
};

use ureq::tls::{RootCerts, TlsConfig};

pub(crate) fn agent(time_for_each: Option<Duration>) -> ureq::Agent {
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but builds without CMake"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
    let config = ureq::Agent::config_builder()
        .tls_config(tls.unversioned_rustls_crypto_provider(provider).build())
        .timeout_global(time_for_each)
        .timeout_connect(Some(Duration::from_secs(15)))
        .timeout_per_read(Some(Duration::from_secs(60)));
    config.build().into()
}

/// A plain one, because a runtime would wait for a blocking task after Ctrl-C.
pub(crate) async fn on_a_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || drop(sender.send(work())));
    receiver.await.map_err(io::Error::other)
}

/// Up to `most` bytes of it. A refusal by the server is [`io::ErrorKind::NotFound`].
pub async fn download(url: String, most: u64, limit: Duration) -> io::Result<Vec<u8>> {
    on_a_thread(move || {
        let reply = agent(Some(limit))
            .get(&url)
            .call()
            .map_err(|error| match error {
                ureq::Error::StatusCode(code @ 400..500) => io::Error::new(
                    io::ErrorKind::NotFound,
                    format!("the server answers {code}"),
                ),
                other => io::Error::other(other),
            })?;
        let mut bytes = Vec::new();
        reply
            .into_body()
            .into_reader()
            .take(most)
            .read_to_end(&mut bytes)
            .map(|_| bytes)
    })
    .await?
}
