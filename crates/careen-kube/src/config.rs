//! Finds the cluster and the user as kubectl does, and never ends up on another one.

use std::{path::PathBuf, time::Duration};

use kube::config::{AuthInfo, Cluster, Context, Kubeconfig};
use secrecy::{ExposeSecret, SecretString};

use crate::{
    Error, RateLimit, Result,
    kubeconfig::{merge, read, self_contained},
    proxy::Proxy,
    tls,
};

/// Where to connect, as whom, and how fast. The fields mean what kubectl's flags of the same
/// names do; the default reads `KUBECONFIG` or `~/.kube/config`.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ConnectOptions {
    pub kubeconfig: Option<PathBuf>,
    /// A kubeconfig itself, in place of any file. It may come from a stranger, so one that names a
    /// file, a program or a proxy is refused.
    pub kubeconfig_text: Option<SecretString>,
    pub context: Option<String>,
    pub cluster: Option<String>,
    pub user: Option<String>,
    pub server: Option<String>,
    pub token: Option<SecretString>,
    pub certificate_authority: Option<String>,
    pub client_certificate: Option<String>,
    pub client_key: Option<String>,
    pub tls_server_name: Option<String>,
    pub insecure_skip_tls_verify: bool,
    pub disable_compression: bool,
    pub impersonate: Option<String>,
    pub impersonate_groups: Vec<String>,
    pub impersonate_uid: Option<String>,
    /// `None` is [`RateLimit::from_env`].
    pub rate_limit: Option<RateLimit>,
    /// Watches are exempt.
    pub request_timeout: Duration,
    /// Objects in one page of a list; 0 asks for all at once.
    pub page_size: u32,
}

impl Default for ConnectOptions {
    fn default() -> Self {
        Self {
            kubeconfig: None,
            kubeconfig_text: None,
            context: None,
            cluster: None,
            user: None,
            server: None,
            token: None,
            certificate_authority: None,
            client_certificate: None,
            client_key: None,
            tls_server_name: None,
            insecure_skip_tls_verify: false,
            disable_compression: false,
            impersonate: None,
            impersonate_groups: Vec::new(),
            impersonate_uid: None,
            rate_limit: None,
            // Just past the API server's own limit, so that its answer comes first.
            request_timeout: Duration::from_secs(65),
            page_size: 500,
        }
    }
}

/// What the kubeconfig, the flags and the environment come to.
pub(crate) struct Settings {
    pub(crate) config: kube::Config,
    pub(crate) proxy: Option<Proxy>,
    /// The name of the context that they came from.
    pub(crate) context: Option<String>,
}

pub(crate) fn load(options: &ConnectOptions) -> Result<Settings> {
    let listed: Vec<_> = std::env::split_paths(&std::env::var_os("KUBECONFIG").unwrap_or_default())
        .filter(|path| !path.as_os_str().is_empty())
        .collect();
    let names_a_cluster = !listed.is_empty()
        || options.kubeconfig.is_some()
        || options.kubeconfig_text.is_some()
        || [&options.context, &options.cluster, &options.server]
            .iter()
            .any(|flag| flag.is_some());
    let files = match &options.kubeconfig {
        _ if let Some(text) = &options.kubeconfig_text => self_contained(text.expose_secret())?,
        Some(path) => read(path)?,
        None if listed.is_empty() => {
            merge(std::env::home_dir().map(|home| home.join(".kube/config")))?
        }
        None => merge(listed)?,
    };

    let mut settings = if !names_a_cluster && files.clusters.is_empty() {
        let mut config = kube::Config::incluster().map_err(|_| no_cluster())?;
        override_user(&mut config.auth_info, options);
        let proxy = Proxy::choose(&config.cluster_url, None, variable)?;
        Settings {
            config,
            proxy,
            context: Some("in-cluster".to_owned()),
        }
    } else {
        select(&files, options)?
    };
    settings.config.disable_compression |= options.disable_compression;
    Ok(settings)
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

fn no_cluster() -> Error {
    Error::Config(
        "no cluster is configured: set KUBECONFIG, or give --kubeconfig or --context".into(),
    )
}

/// Boils the files and the flags down to one cluster and one user.
fn select(files: &Kubeconfig, options: &ConnectOptions) -> Result<Settings> {
    let missing = |what: &str, name: &str| {
        Error::Config(format!("the kubeconfig has no {what} named {name:?}"))
    };
    let name = options
        .context
        .as_ref()
        .or(files.current_context.as_ref())
        .filter(|name| !name.is_empty());
    let context = match name {
        Some(name) => {
            let found = files.contexts.iter().find(|context| &context.name == name);
            found
                .ok_or_else(|| missing("context", name))?
                .context
                .clone()
                .unwrap_or_default()
        }
        None => Context::default(),
    };

    let cluster_name = options.cluster.as_ref().unwrap_or(&context.cluster);
    let mut cluster = match files
        .clusters
        .iter()
        .find(|cluster| &cluster.name == cluster_name)
    {
        Some(found) => found.cluster.clone().unwrap_or_default(),
        None if cluster_name.is_empty() => Cluster::default(),
        None => return Err(missing("cluster", cluster_name)),
    };
    override_cluster(&mut cluster, options);
    let server = parse_server(cluster.server.as_deref().ok_or_else(no_cluster)?)?;

    let user_name = options.user.as_ref().or(context.user.as_ref());
    let mut user = match (
        files
            .auth_infos
            .iter()
            .find(|user| Some(&user.name) == user_name),
        &options.user,
    ) {
        (Some(found), _) => found.auth_info.clone().unwrap_or_default(),
        (None, Some(name)) => return Err(missing("user", name)),
        (None, None) => AuthInfo::default(),
    };
    override_user(&mut user, options);
    if server.scheme_str() != Some("https") {
        // As in kubectl, no credential goes out unencrypted.
        let AuthInfo {
            impersonate,
            impersonate_groups,
            impersonate_uid,
            ..
        } = user;
        user = AuthInfo {
            impersonate,
            impersonate_groups,
            impersonate_uid,
            ..AuthInfo::default()
        };
    }

    if let Some(plugin) = user
        .exec
        .as_mut()
        .filter(|plugin| plugin.provide_cluster_info)
    {
        plugin.cluster = Some((&cluster).try_into().map_err(Error::config)?);
    }

    // `kube`'s own conversion would read the proxy variables by other rules, and fail on some.
    let proxy = Proxy::choose(&server, cluster.proxy_url.as_deref(), variable)?;
    let mut config = kube::Config::new(server);
    config.root_cert = tls::certificate_authorities(&cluster)?;
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or(false);
    config.disable_compression = cluster.disable_compression.unwrap_or(false);
    config.tls_server_name = cluster.tls_server_name;
    config.auth_info = user;
    // With another cluster in its place, the context's name would point at the wrong one.
    let is_overridden = options.cluster.is_some() || options.server.is_some();
    let context = if is_overridden { None } else { name.cloned() };
    Ok(Settings {
        config,
        proxy,
        context,
    })
}

/// As in kubectl, a bare `host:port` means plain HTTP.
fn parse_server(server: &str) -> Result<http::Uri> {
    let url = if server.contains("://") {
        server.parse()
    } else {
        format!("http://{server}").parse()
    };
    url.map_err(|error| Error::Config(format!("the server's URL is not valid: {error}")))
}

fn override_cluster(cluster: &mut Cluster, options: &ConnectOptions) {
    cluster.server = options.server.clone().or(cluster.server.take());
    cluster.tls_server_name = options
        .tls_server_name
        .clone()
        .or(cluster.tls_server_name.take());
    if options.certificate_authority.is_some() || options.insecure_skip_tls_verify {
        cluster
            .certificate_authority
            .clone_from(&options.certificate_authority);
        cluster.certificate_authority_data = None;
        cluster.insecure_skip_tls_verify = Some(options.insecure_skip_tls_verify);
    }
}

fn override_user(user: &mut AuthInfo, options: &ConnectOptions) {
    if options.token.is_some() {
        user.token.clone_from(&options.token);
        (user.auth_provider, user.username) = (None, None);
    }
    if options.client_certificate.is_some() {
        (user.client_certificate, user.client_certificate_data) =
            (options.client_certificate.clone(), None);
    }
    if options.client_key.is_some() {
        (user.client_key, user.client_key_data) = (options.client_key.clone(), None);
    }
    user.impersonate = options.impersonate.clone().or(user.impersonate.take());
    user.impersonate_uid = options
        .impersonate_uid
        .clone()
        .or(user.impersonate_uid.take());
    if !options.impersonate_groups.is_empty() {
        user.impersonate_groups = Some(options.impersonate_groups.clone());
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    fn file(folder: &Path, name: &str, current: &str) -> PathBuf {
        let text = format!(
            "current-context: '{current}'\n\
             contexts: [{{name: {name}, context: {{cluster: {name}}}}}]\n\
             clusters: [{{name: {name}, cluster: {{server: 'https://{name}.test'}}}}]\n"
        );
        let path = folder.join(name);
        std::fs::write(&path, text).unwrap();
        path
    }

    #[test]
    fn missing_files_are_skipped_and_the_first_current_context_wins() {
        let folder = tempfile::tempdir().unwrap();
        let at = folder.path();
        let files = merge([
            at.join("absent"),
            file(at, "a", ""),
            file(at, "b", "b"),
            file(at, "c", "c"),
        ])
        .unwrap();
        let server = |context: Option<&str>| {
            let options = ConnectOptions {
                context: context.map(String::from),
                ..Default::default()
            };
            let selected = select(&files, &options).map_err(|error| error.to_string())?;
            Ok(selected.config.cluster_url.to_string())
        };
        assert_eq!(server(None), Ok("https://b.test/".to_owned()));
        assert_eq!(server(Some("a")), Ok("https://a.test/".to_owned()));
        assert_eq!(
            server(Some("typo")),
            Err("the kubeconfig has no context named \"typo\"".to_owned())
        );
    }

    #[test]
    fn another_server_gets_neither_the_contexts_name_nor_a_token_in_clear() {
        let folder = tempfile::tempdir().unwrap();
        let files = merge([file(folder.path(), "prod", "prod")]).unwrap();
        for (server, has_token) in [
            ("https://other.test", true),
            ("http://other.test", false),
            ("HTTP://other.test", false),
            ("other.test:80", false),
        ] {
            let options = ConnectOptions {
                server: Some(server.into()),
                token: Some("t".into()),
                ..Default::default()
            };
            let Settings {
                config, context, ..
            } = select(&files, &options).unwrap();
            assert_eq!(
                (context, config.auth_info.token.is_some()),
                (None, has_token)
            );
        }
    }
}
