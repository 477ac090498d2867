use std::{ffi::OsString, path::PathBuf, time::Duration};

use careen_kube::{ConnectOptions, RateLimit};
use careen_model::parse_duration;
use clap::Args;

#[derive(Args)]
#[command(next_help_heading = Connection::HEADING, next_display_order = 200)]
pub(crate) struct Connection {
    /// The kubeconfig to use, instead of KUBECONFIG or ~/.kube/config
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<OsString>,
    /// The kubeconfig context to use
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// A user or service account to impersonate
    #[arg(long = "as", global = true, value_name = "USER")]
    impersonate: Option<String>,
    /// The namespace of the Leases that record rolls
    #[arg(
        long,
        global = true,
        value_name = "NAME",
        default_value = "kube-system",
        env = "CAREEN_STATE_NAMESPACE"
    )]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub(crate) state_namespace: String,
    /// Requests a second, from 5 to 1000 [default: 100]
    #[arg(long, global = true, value_name = "N", env = RateLimit::QPS_VARIABLE, allow_hyphen_values = true)]
    kube_api_qps: Option<String>,
    /// Requests at once after a pause, from 5 to 1000 [default: 100]
    #[arg(long, global = true, value_name = "N", env = RateLimit::BURST_VARIABLE, allow_hyphen_values = true)]
    kube_api_burst: Option<String>,
    /// The kubeconfig of the cluster that has the nodes' Cluster API Machines, if that is another
    #[arg(
        long,
        global = true,
        value_name = "FILE",
        env = "CAREEN_MANAGEMENT_KUBECONFIG"
    )]
    management_kubeconfig: Option<PathBuf>,
    /// The context of that cluster
    #[arg(
        long,
        global = true,
        value_name = "NAME",
        env = "CAREEN_MANAGEMENT_CONTEXT"
    )]
    management_context: Option<String>,
    /// A group to impersonate; may be repeated
    #[arg(long, global = true, value_name = "GROUP")]
    as_group: Vec<String>,
    /// A UID to impersonate
    #[arg(long, global = true, value_name = "UID")]
    as_uid: Option<String>,
    /// The kubeconfig cluster to use
    #[arg(long, global = true, value_name = "NAME")]
    cluster: Option<String>,
    /// The kubeconfig user to use
    #[arg(long, global = true, value_name = "NAME")]
    user: Option<String>,
    /// The API server's address
    #[arg(short, long, global = true, value_name = "URL")]
    server: Option<String>,
    /// A bearer token
    #[arg(long, global = true, hide_short_help = true)]
    token: Option<String>,
    /// The certificate authority to trust
    #[arg(long, global = true, value_name = "FILE")]
    certificate_authority: Option<String>,
    /// A client certificate
    #[arg(long, global = true, value_name = "FILE")]
    client_certificate: Option<String>,
    /// Its key
    #[arg(long, global = true, value_name = "FILE")]
    client_key: Option<String>,
    /// The name to expect in the server's certificate
    #[arg(long, global = true, value_name = "NAME")]
    tls_server_name: Option<String>,
    /// Do not check the server's certificate
    #[arg(long, global = true, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    insecure_skip_tls_verify: Option<bool>,
    /// Do not ask for compressed replies
    #[arg(long, global = true, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    disable_compression: Option<bool>,
    /// Give up on a request that is silent for this long; 0 keeps the default of 65s
    #[arg(long, global = true, value_name = "DURATION", value_parser = request_timeout)]
    request_timeout: Option<Duration>,
    /// Objects in the first page of a list; 0 asks for all at once
    #[arg(long, global = true, value_name = "N", default_value_t = 500)]
    chunk_size: u32,
    // Neither changes what kubectl drain does, but scripts pass them.
    #[arg(short, long, global = true, hide = true)]
    namespace: Option<String>,
    #[arg(long, global = true, hide = true)]
    cache_dir: Option<PathBuf>,
}

/// kubectl takes a bare number here as seconds.
fn request_timeout(text: &str) -> Result<Duration, careen_model::ParseError> {
    text.parse::<u32>()
        .map(|seconds| Duration::from_secs(seconds.into()))
        .or_else(|_| parse_duration(text))
}

impl Connection {
    pub(crate) const HEADING: &str = "Cluster";
    pub(crate) fn kubeconfig(&self) -> Option<PathBuf> {
        self.kubeconfig
            .as_ref()
            .filter(|path| !path.is_empty())
            .map(PathBuf::from)
    }

    /// The files that kubectl would read.
    pub(crate) fn kubeconfigs(&self) -> Vec<PathBuf> {
        let listed = std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
        let files = match (self.kubeconfig(), listed) {
            (Some(file), _) => vec![file],
            (None, Some(list)) => std::env::split_paths(&list).collect(),
            (None, None) => {
                Vec::from_iter(std::env::home_dir().map(|home| home.join(".kube/config")))
            }
        };
        files
            .into_iter()
            .filter_map(|file| std::path::absolute(file).ok())
            .collect()
    }

    pub(crate) fn context(&self) -> Option<&str> {
        self.context.as_deref().filter(|name| !name.is_empty())
    }

    /// Whether a flag, and not just the default kubeconfig, says which cluster is meant.
    pub(crate) fn names_a_cluster(&self) -> bool {
        self.kubeconfig().is_some()
            || self.context().is_some()
            || self.server.is_some()
            || self.cluster.is_some()
    }

    pub(crate) fn has_namespace(&self) -> bool {
        self.namespace.as_ref().is_some_and(|name| !name.is_empty())
    }

    /// `None` if the Machines are in the nodes' own cluster.
    pub(crate) fn management(&self) -> Option<ConnectOptions> {
        let mut options = ConnectOptions::default();
        options.context = self
            .management_context
            .clone()
            .filter(|name| !name.is_empty());
        options.kubeconfig = self.management_kubeconfig.clone().or(self.kubeconfig());
        (self.management_kubeconfig.is_some() || options.context.is_some()).then_some(options)
    }

    /// So that a kubectl in a command finds the context that CAREEN_CONTEXT names.
    pub(crate) fn environment_for_commands(&self) -> Vec<(String, std::ffi::OsString)> {
        let paths = self.kubeconfig().into_iter();
        let absolute = paths.filter_map(|path| std::path::absolute(path).ok());
        absolute
            .map(|path| ("KUBECONFIG".to_owned(), path.into()))
            .collect()
    }

    pub(crate) fn options(&self) -> ConnectOptions {
        let mut options = ConnectOptions::default();
        options.kubeconfig = self.kubeconfig();
        // As in kubectl, an empty value is no value.
        let given = |flag: &Option<String>| flag.clone().filter(|value| !value.is_empty());
        options.context = given(&self.context);
        options.cluster = given(&self.cluster);
        options.user = given(&self.user);
        options.server = given(&self.server);
        options.token = given(&self.token).map(Into::into);
        options.certificate_authority = given(&self.certificate_authority);
        options.client_certificate = given(&self.client_certificate);
        options.client_key = given(&self.client_key);
        options.tls_server_name = given(&self.tls_server_name);
        options.insecure_skip_tls_verify = self.insecure_skip_tls_verify == Some(true);
        options.disable_compression = self.disable_compression == Some(true);
        options.impersonate = given(&self.impersonate);
        options.impersonate_groups.clone_from(&self.as_group);
        options.impersonate_uid = given(&self.as_uid);
        options.rate_limit = Some(RateLimit::parse(
            self.kube_api_qps.as_deref(),
            self.kube_api_burst.as_deref(),
        ));
        options.request_timeout = self
            .request_timeout
            .and_then(careen_model::none_if_zero)
            .unwrap_or(options.request_timeout);
        options.page_size = self.chunk_size;
        options
    }
}
