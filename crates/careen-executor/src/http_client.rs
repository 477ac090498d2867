//! The HTTP client for servers other than the API server.

use std::{path::Path, sync::Arc};

use http::Uri;
use reqwest::{Client, Proxy, redirect};
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use secrecy::ExposeSecret;

pub(crate) fn build_client(server: &Uri, ca: Option<&Path>) -> Result<Client, String> {
    let proxy = proxy_for(server);
    let may_use_tls = server.scheme_str() == Some("https") || proxy.is_some();
    let roots = match ca {
        Some(path) => read_ca(path)?,
        None if may_use_tls => system_roots(),
        None => RootCertStore::empty(),
    };
    let mut builder = Client::builder()
        .tls_backend_preconfigured(tls_config(roots)?)
        .user_agent(concat!("careen/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        // Calls are far apart, and a connection that has gone stale meanwhile would fail one.
        .pool_max_idle_per_host(0)
        .no_proxy();
    if let Some(proxy) = proxy {
        builder = builder.proxy(proxy);
    }
    builder.build().map_err(root_cause)
}

/// Follows the rules that hold for the API server, so that `NO_PROXY` has one meaning.
/// Those of `reqwest` know no ports or wildcards, and do not exempt loopback.
fn proxy_for(server: &Uri) -> Option<Proxy> {
    let url = careen_kube::proxy_from_environment(server)?;
    Proxy::all(url.expose_secret()).ok()
}

fn read_ca(path: &Path) -> Result<RootCertStore, String> {
    let certificates = CertificateDer::pem_file_iter(path)
        .map_err(|error| format!("`ca`: {}: {error}", path.display()))?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates.flatten());
    if roots.is_empty() {
        return Err(format!("`ca`: {} holds no certificate", path.display()));
    }
    Ok(roots)
}

fn system_roots() -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
}

/// `reqwest` would refuse to start on a system with no root certificates, even for plain HTTP.
fn tls_config(roots: RootCertStore) -> Result<ClientConfig, String> {
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but builds without CMake"
    )]
    let provider = rustls::crypto::ring::default_provider();
    let builder = ClientConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}

/// Every error of `reqwest` must go through this, because its own message has the URL.
pub(crate) fn root_cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let mut cause: &dyn std::error::Error = &error;
    while let Some(source) = cause.source() {
        cause = source;
    }
    cause.to_string()
}
