//! Connects to a control plane on loopback.

use std::path::Path;

use careen_kube::{Client, ConnectOptions, RateLimit};

use crate::error::Result;

pub(crate) async fn connect(kubeconfig: &Path, server: Option<String>) -> Result<Client> {
    let mut options = ConnectOptions::default();
    options.kubeconfig = Some(kubeconfig.to_owned());
    options.rate_limit = Some(RateLimit::parse(Some("1000"), Some("1000")));
    options.server = server;
    options.disable_compression = true;
    Ok(Client::connect(&options).await?)
}
