//! Chooses the proxy for an API server by kubectl's rules, which are those of
//! <https://pkg.go.dev/golang.org/x/net/http/httpproxy>.

use std::net::IpAddr;

use http::{Uri, uri::Authority};
use ipnet::IpNet;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use secrecy::{ExposeSecret, SecretString};

use crate::{Error, Result};

/// The URL of the proxy for any server, with its login. It is for careen's other HTTP clients.
pub fn proxy_from_environment(server: &Uri) -> Option<SecretString> {
    let proxy = Proxy::from_environment(server, |name| std::env::var(name).ok())?;
    Some(proxy.url_with_login())
}

pub(crate) struct Proxy {
    pub(crate) protocol: Protocol,
    /// With a port, and without the login.
    pub(crate) url: Uri,
    pub(crate) login: Option<Login>,
}

#[derive(Clone, Copy)]
pub(crate) enum Protocol {
    /// `CONNECT`, with or without TLS to the proxy itself.
    Http,
    /// The proxy resolves the server's name.
    Socks5,
}

pub(crate) struct Login {
    pub(crate) user: String,
    pub(crate) password: SecretString,
}

impl Proxy {
    /// A kubeconfig's `proxy-url` holds for any server, whatever the environment says.
    pub(crate) fn choose(
        server: &Uri,
        proxy_url: Option<&str>,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Self>> {
        if let Some(url) = proxy_url {
            return Self::parse(url, "the kubeconfig's proxy-url").map(Some);
        }
        Ok(Self::from_environment(server, variable))
    }

    fn from_environment(server: &Uri, variable: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let in_either_case = |name: &str| {
            [name, &name.to_lowercase()]
                .into_iter()
                .filter_map(&variable)
                .find(|value| !value.is_empty())
        };
        let (name, default_port) = if server.scheme_str() == Some("http") {
            ("HTTP_PROXY", 80)
        } else {
            ("HTTPS_PROXY", 443)
        };
        let url = in_either_case(name)?;

        let destination = Destination::new(server, default_port);
        let no_proxy = in_either_case("NO_PROXY")
            .unwrap_or_default()
            .to_lowercase();
        if destination.is_loopback()
            || no_proxy
                .split(',')
                .any(|entry| destination.matches(entry.trim()))
        {
            return None;
        }
        // kubectl, too, goes on without a proxy whose URL it cannot read.
        Self::parse(&url, name)
            .inspect_err(|error| tracing::warn!("{error}, so no proxy is used"))
            .ok()
    }

    /// As curl and `reqwest` read it: with `socks5h`, the proxy resolves the server's name.
    fn url_with_login(&self) -> SecretString {
        let scheme = match self.protocol {
            Protocol::Http => self.url.scheme_str().unwrap_or("http"),
            Protocol::Socks5 => "socks5h",
        };
        let login = match &self.login {
            Some(Login { user, password }) => format!(
                "{}:{}@",
                utf8_percent_encode(user, NON_ALPHANUMERIC),
                utf8_percent_encode(password.expose_secret(), NON_ALPHANUMERIC)
            ),
            None => String::new(),
        };
        let address = self.url.authority().map_or("", Authority::as_str);
        format!("{scheme}://{login}{address}").into()
    }

    /// An error names only the `source`, because the URL may hold a password.
    fn parse(url: &str, source: &str) -> Result<Self> {
        let invalid =
            || Error::Config(format!("{source} is not a valid http, https or socks5 URL"));
        let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
        let (protocol, default_port) = match scheme.to_lowercase().as_str() {
            "http" => (Protocol::Http, 80),
            "https" => (Protocol::Http, 443),
            "socks5" | "socks5h" => (Protocol::Socks5, 1080),
            _ => return Err(invalid()),
        };
        let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
        let (login, address) = match authority.rsplit_once('@') {
            Some((login, address)) => (Some(Login::parse(login)), address),
            None => (None, authority),
        };
        let (host, port) = split_port(address);
        let port = port
            .map_or(Ok(default_port), str::parse::<u16>)
            .map_err(|_| invalid())?;
        if host.is_empty() {
            return Err(invalid());
        }
        let url = format!("{scheme}://{host}:{port}")
            .parse()
            .map_err(|_| invalid())?;
        Ok(Self {
            protocol,
            url,
            login,
        })
    }
}

impl Login {
    fn parse(text: &str) -> Self {
        let decode = |part| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let (user, password) = text.split_once(':').unwrap_or((text, ""));
        Self {
            user: decode(user),
            password: decode(password).into(),
        }
    }
}

/// The API server, as `NO_PROXY` is matched against it.
struct Destination<'a> {
    host: &'a str,
    address: Option<IpAddr>,
    port: u16,
}

impl<'a> Destination<'a> {
    fn new(server: &'a Uri, default_port: u16) -> Self {
        let host = server.host().unwrap_or_default();
        Self {
            host,
            address: parse_address(host),
            port: server.port_u16().unwrap_or(default_port),
        }
    }

    fn is_loopback(&self) -> bool {
        self.host == "localhost" || self.address.is_some_and(|address| address.is_loopback())
    }

    /// `entry` is in lower case. One that is empty or malformed matches nothing.
    fn matches(&self, entry: &str) -> bool {
        if entry == "*" {
            return true;
        }
        if let Ok(network) = entry.parse::<IpNet>() {
            return self
                .address
                .is_some_and(|address| network.contains(&address));
        }
        let (host, port) = split_port(entry);
        if host.is_empty() || port.is_some_and(|port| port.parse() != Ok(self.port)) {
            return false;
        }
        match self.address {
            Some(address) => parse_address(host) == Some(address),
            None => self.is_in_domain(host),
        }
    }

    /// `example.com` takes in itself and its subdomains. `.example.com` and `*.example.com` take in only those.
    fn is_in_domain(&self, domain: &str) -> bool {
        let name = self.host.to_lowercase();
        match domain.strip_prefix("*.").or(domain.strip_prefix('.')) {
            Some(parent) => name.ends_with(&format!(".{parent}")),
            None => name == domain || name.ends_with(&format!(".{domain}")),
        }
    }
}

/// The colons of an IPv6 address with no brackets set off no port.
fn split_port(text: &str) -> (&str, Option<&str>) {
    match text.rsplit_once(':') {
        Some((host, port)) if host.ends_with(']') || !host.contains(':') => {
            (host, Some(port).filter(|port| !port.is_empty()))
        }
        _ => (text, None),
    }
}

fn parse_address(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']'])
        .parse()
        .ok()
        .map(|address: IpAddr| address.to_canonical())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(server: &str, proxy_url: Option<&str>, variables: &[(&str, &str)]) -> Option<String> {
        let variable = |name: &str| {
            variables
                .iter()
                .find(|it| it.0 == name)
                .map(|it| it.1.to_owned())
        };
        Proxy::choose(&server.parse().unwrap(), proxy_url, variable)
            .unwrap()
            .map(|proxy| proxy.url.to_string())
    }

    #[test]
    fn loopback_and_what_no_proxy_lists_are_reached_directly() {
        for (server, no_proxy, is_direct) in [
            ("localhost:6443", "", true),
            ("127.0.0.2:6443", "", true),
            ("[::1]:6443", "", true),
            ("api.corp.test", "", false),
            ("api.corp.test", "other.test,", false),
            ("api.corp.test", "other.test, ,corp.test,", true),
            ("API.corp.test", " Corp.Test ", true),
            ("api.corp.test", "api.corp.test", true),
            ("api.corp.test", "orp.test", false),
            ("api.corp.test", ".corp.test", true),
            ("api.corp.test", "*.corp.test", true),
            ("corp.test", ".corp.test,*.corp.test", false),
            ("api.corp.test", "other.test,*", true),
            ("api.corp.test", "corp.test:443", true),
            ("api.corp.test:6443", "corp.test:443", false),
            (
                "api.corp.test",
                ":443,<local>,10.*,192.0.2.0/99,http://corp.test",
                false,
            ),
            ("192.0.2.7:6443", "192.0.2.7", true),
            ("192.0.2.7:6443", "192.0.2.7:6443", true),
            ("192.0.2.7:6443", "192.0.2.7:443,2.7,.7", false),
            ("192.0.2.7:6443", "192.0.2.1/24", true),
            ("192.0.2.7:6443", "192.0.2.128/25", false),
            ("[2001:db8::7]:6443", "2001:db8:0::7", true),
            ("[2001:db8::7]:6443", "[2001:db8::7]:6443", true),
            ("[2001:db8::7]:6443", "2001:db8::/32", true),
        ] {
            let proxy = chosen(
                &format!("https://{server}"),
                None,
                &[("HTTPS_PROXY", "p"), ("NO_PROXY", no_proxy)],
            );
            assert_eq!(
                proxy.is_none(),
                is_direct,
                "{server} with NO_PROXY={no_proxy}"
            );
        }
    }

    #[test]
    fn the_kubeconfig_comes_first_and_then_the_variable_for_the_servers_scheme() {
        let all = [
            ("HTTPS_PROXY", "upper:1"),
            ("https_proxy", "lower:1"),
            ("http_proxy", "plain:1"),
        ];
        for (server, proxy_url, variables, expected) in [
            ("https://api.test", None, &all[..], Some("http://upper:1/")),
            ("http://api.test", None, &all, Some("http://plain:1/")),
            ("http://api.test", None, &all[..2], None),
            (
                "https://api.test",
                None,
                &[("HTTPS_PROXY", ""), ("https_proxy", "https://p/")],
                Some("https://p:443/"),
            ),
            (
                "https://api.test",
                None,
                &[("HTTPS_PROXY", "p"), ("no_proxy", "test")],
                None,
            ),
            (
                "https://api.test",
                None,
                &[("HTTPS_PROXY", "not a URL")],
                None,
            ),
            (
                "https://localhost",
                Some("socks5://p"),
                &[("NO_PROXY", "*")],
                Some("socks5://p:1080/"),
            ),
        ] {
            assert_eq!(
                chosen(server, proxy_url, variables).as_deref(),
                expected,
                "{server} with {variables:?}"
            );
        }
    }

    #[test]
    fn a_password_is_decoded_and_stays_out_of_the_url_and_of_errors() {
        let Proxy { url, login, .. } =
            Proxy::parse("me%40corp:a@b%2Fc:d@[::1]:3128", "it").unwrap();
        let Login { user, password } = login.unwrap();
        assert_eq!(
            (&*url.to_string(), &*user, password.expose_secret()),
            ("http://[::1]:3128/", "me@corp", "a@b/c:d")
        );
        let error = Proxy::parse("ftp://me:hunter2@p", "it").err().unwrap();
        assert_eq!(
            error.to_string(),
            "it is not a valid http, https or socks5 URL"
        );
    }
}
