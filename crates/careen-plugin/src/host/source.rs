//! Where a plugin is, and how to run it.

use std::{
    ffi::OsString,
    fmt, fs,
    net::IpAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use http::Uri;
use serde::Deserialize;
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use crate::call::Call;

#[derive(Debug, Clone)]
pub struct Launch {
    pub source: Source,
    pub deadlines: Deadlines,
    /// For a program, on top of the host's own.
    pub environment: Vec<(String, OsString)>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Deadlines {
    pub question: Duration,
    pub hook: Duration,
}

impl Default for Deadlines {
    fn default() -> Self {
        Self {
            question: Duration::from_secs(30),
            hook: Duration::from_secs(5 * 60),
        }
    }
}

impl Deadlines {
    pub fn of(self, call: Call) -> Duration {
        if call.is_hook() {
            self.hook
        } else {
            self.question
        }
    }

    /// By default, the minute that go-plugin gives.
    pub(super) fn start(self) -> Duration {
        self.question.saturating_mul(2)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Source {
    Program(PathBuf),
    /// One that runs already, as a sidecar or a service.
    Service(Address, Option<Tls>),
}

#[derive(Debug, Clone, PartialEq)]
pub enum Address {
    Unix(PathBuf),
    Tcp { host: String, port: u16 },
}

/// With no `ca`, the system's authorities are trusted.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tls {
    pub ca: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub server_name: Option<String>,
}

impl Source {
    pub fn is_address(text: &str) -> bool {
        text.starts_with("unix:") || text.contains("://")
    }

    /// `https://HOST:PORT` or just `HOST:PORT`; in cleartext, `unix:PATH`, or `http://` on loopback.
    pub fn service(text: &str, tls: Option<Tls>) -> Result<Self, &'static str> {
        let (address, is_secure) = match text.strip_prefix("unix://").or(text.strip_prefix("unix:"))
        {
            Some(path) => (Address::Unix(path.into()), false),
            None => match text.split_once("://").unwrap_or(("https", text)) {
                ("https", rest) => (Address::tcp(rest)?, true),
                ("http", rest) => (Address::tcp(rest)?, false),
                _ => return Err("an address begins with https://, http:// or unix:"),
            },
        };
        match tls {
            tls if is_secure => Ok(Self::Service(address, Some(tls.unwrap_or_default()))),
            Some(_) => Err("`tls` needs an https:// address"),
            None if address.is_local() => Ok(Self::Service(address, None)),
            None => Err("http:// is for loopback only; use https://"),
        }
    }

    /// Marks its lines in the log.
    pub(super) fn label(&self) -> String {
        match self {
            Self::Program(path) => path.file_name().unwrap_or_default().display().to_string(),
            service => service.to_string(),
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Program(path) => path.display().fmt(f),
            Self::Service(Address::Unix(path), _) => write!(f, "unix:{}", path.display()),
            Self::Service(Address::Tcp { host, port }, tls) => {
                write!(
                    f,
                    "http{}://{host}:{port}",
                    if tls.is_some() { "s" } else { "" }
                )
            }
        }
    }
}

impl Address {
    pub(super) fn tcp(text: &str) -> Result<Self, &'static str> {
        const EXPECTED: &str = "an address has a host and a port, and nothing else";
        let uri: Uri = text.trim_end_matches('/').parse().map_err(|_| EXPECTED)?;
        let has_user = text.contains('@');
        match (uri.host(), uri.port_u16()) {
            (Some(host), Some(port)) if !has_user => Ok(Self::Tcp {
                host: host.to_owned(),
                port,
            }),
            _ => Err(EXPECTED),
        }
    }

    pub(super) fn is_local(&self) -> bool {
        match self {
            Self::Unix(_) => true,
            Self::Tcp { host, .. } => {
                host == "localhost" || bare(host).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
            }
        }
    }
}

/// Without the brackets of an IPv6 address.
pub(super) fn bare(host: &str) -> &str {
    host.trim_matches(['[', ']'])
}

impl Tls {
    /// The files are read for each connection, so renewed certificates are picked up.
    pub(super) fn load(&self, host: &str) -> Result<ClientTlsConfig, String> {
        let read = |path: &Path| {
            fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))
        };
        let config =
            ClientTlsConfig::new().domain_name(self.server_name.as_deref().unwrap_or(bare(host)));
        let config = match &self.ca {
            Some(ca) => config.ca_certificate(Certificate::from_pem(read(ca)?)),
            None => config.with_native_roots(),
        };
        match (&self.cert, &self.key) {
            (Some(cert), Some(key)) => {
                Ok(config.identity(Identity::from_pem(read(cert)?, read(key)?)))
            }
            (None, None) => Ok(config),
            _ => Err("`cert` and `key` go together".into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_local_address_may_be_in_cleartext() {
        for (text, expected) in [
            ("gate.example:8443", Ok("https://gate.example:8443")),
            ("http://[::1]:80/", Ok("http://[::1]:80")),
            ("unix:///run/gate", Ok("unix:/run/gate")),
            (
                "http://gate.example:80",
                Err("http:// is for loopback only; use https://"),
            ),
            (
                "https://me:secret@gate.example:1",
                Err("an address has a host and a port, and nothing else"),
            ),
            (
                "https://gate.example",
                Err("an address has a host and a port, and nothing else"),
            ),
        ] {
            assert_eq!(
                Source::service(text, None).map(|source| source.to_string()),
                expected.map(String::from)
            );
        }
    }
}
