//! Small helpers for requests to a cluster's API server.

use std::time::Duration;

use careen_kube::{Client, ConnectOptions, DeleteOptions, Resource, patiently};

use crate::{error::Result, spec::Secret};

pub(crate) async fn connect(
    kubeconfig: &Secret,
    server: Option<&str>,
    timeout: Option<Duration>,
) -> Result<Client> {
    let mut options = ConnectOptions::default();
    options.kubeconfig_text = Some(kubeconfig.expose().into());
    options.server = server.map(String::from);
    options.request_timeout = timeout.unwrap_or(options.request_timeout);
    Ok(Client::connect(&options).await?)
}

/// Deletes an object, unless it is gone already.
pub(crate) async fn delete(client: &Client, resource: &Resource, name: &str) -> Result<()> {
    let options = DeleteOptions::default();
    match patiently(|| client.delete(resource, name, &options)).await {
        Err(error) if !error.is_not_found() => Err(error.into()),
        _ => Ok(()),
    }
}
