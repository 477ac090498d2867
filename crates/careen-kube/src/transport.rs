//! Puts the HTTP stack together. `kube`'s own has no way in for our TLS settings, nor for a SOCKS5 login.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderValue, Uri};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_timeout::TimeoutConnector;
use hyper_util::{
    client::legacy::{
        self,
        connect::{
            Connection, HttpConnector,
            proxy::{SocksV5, Tunnel},
        },
    },
    rt::{TokioExecutor, TokioTimer},
};
use kube::client::{Body, ConfigExt};
use rustls::pki_types::ServerName;
use secrecy::ExposeSecret;
use tower::{BoxError, Service, ServiceBuilder};
use tower_http::decompression::DecompressionLayer;

use crate::{
    Error, Result,
    proxy::{Login, Protocol, Proxy},
    tls,
};

/// It includes the proxy's part and the TLS handshake.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) fn open(config: &kube::Config, proxy: Option<&Proxy>) -> Result<kube::Client> {
    let stack = Stack {
        config,
        tls: tls::client_config(config)?,
    };
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    let Some(Proxy {
        protocol,
        url,
        login,
    }) = proxy
    else {
        return stack.build(tcp);
    };
    match protocol {
        Protocol::Http => {
            // As in kubectl, an https proxy is verified with the cluster's settings.
            let mut tunnel = Tunnel::new(url.clone(), stack.with_tls(tcp)?);
            if let Some(login) = login {
                tunnel = tunnel.with_auth(basic_authorization(login)?);
            }
            stack.build(tunnel)
        }
        Protocol::Socks5 => {
            let mut socks = SocksV5::new(url.clone(), tcp);
            if let Some(Login { user, password }) = login {
                socks = socks.with_auth(user.clone(), password.expose_secret().to_owned());
            }
            stack.build(socks)
        }
    }
}

fn basic_authorization(Login { user, password }: &Login) -> Result<HeaderValue> {
    let encoded = BASE64_STANDARD.encode(format!("{user}:{}", password.expose_secret()));
    HeaderValue::try_from(format!("Basic {encoded}")).map_err(Error::config)
}

struct Stack<'a> {
    config: &'a kube::Config,
    tls: rustls::ClientConfig,
}

impl Stack<'_> {
    /// It leaves connections to `http://` URLs as they are.
    fn with_tls<C>(&self, connector: C) -> Result<HttpsConnector<C>> {
        let mut builder = HttpsConnectorBuilder::new()
            .with_tls_config(self.tls.clone())
            .https_or_http();
        if let Some(name) = &self.config.tls_server_name {
            let name = ServerName::try_from(name.clone())
                .map_err(|_| Error::Config(format!("{name:?} is not a valid TLS server name")))?;
            builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name));
        }
        Ok(builder.enable_http1().wrap_connector(connector))
    }

    fn build<C>(&self, connector: C) -> Result<kube::Client>
    where
        C: Service<Uri> + Clone + Send + Sync + 'static,
        C::Response: Connection + hyper::rt::Read + hyper::rt::Write + Send + Unpin + 'static,
        C::Future: Send + 'static,
        C::Error: Into<BoxError>,
    {
        let mut connector = TimeoutConnector::new(self.with_tls(connector)?);
        connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let http = legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .build::<_, Body>(connector);
        let gzip = DecompressionLayer::new()
            .no_br()
            .no_deflate()
            .no_zstd()
            .gzip(!self.config.disable_compression);
        let service = ServiceBuilder::new()
            .layer(self.config.base_uri_layer())
            .layer(gzip)
            .option_layer(self.config.auth_layer().map_err(Error::config)?)
            .layer(self.config.extra_headers_layer().map_err(Error::config)?)
            .map_err(BoxError::from)
            .service(http);
        Ok(kube::Client::new(service, &self.config.default_namespace))
    }
}
