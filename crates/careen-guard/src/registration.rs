//! Keeps this process's authority, and a secret that all replicas share, in the webhook's configuration.

use std::{sync::Arc, time::Duration};

use careen_kube::{Client, Informer, Informers, Selectors, patiently};
use serde::de::IgnoredAny;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use crate::{
    certificate::{Certificate, updated_bundle},
    configuration::{
        self, CONFIGURATION_NAME, Configuration, WebhookUrl, configurations, new_secret,
    },
    error::{Error, Result},
    server::Credentials,
};

/// It looks at its cache, which sends no request.
const POLL_PERIOD: Duration = Duration::from_millis(200);
/// Helm creates the configuration after the Deployment.
const LONGEST_WAIT_FOR_CHART: Duration = Duration::from_secs(30);
/// Each API server sees a new bundle well within this.
const PROPAGATION: Duration = Duration::from_secs(2);

pub(crate) struct Registration {
    client: Client,
    _informers: Informers,
    informer: Informer<Configuration>,
    host: String,
    certificate: Certificate,
    credentials: watch::Sender<Option<Credentials>>,
}

/// An earlier guard that was killed may have left one.
pub(crate) async fn create_for_url(client: &Client, url: &WebhookUrl) -> Result<()> {
    let resource = configurations();
    let found = patiently(|| client.find::<Configuration>(&resource, CONFIGURATION_NAME)).await?;
    if found.is_some_and(|it| it.client_config().is_ok_and(|it| it.is_for_a_service())) {
        return Err(Error::InstalledByChart);
    }
    let wanted = configuration::for_url(url);
    patiently(|| client.apply::<IgnoredAny>(&resource, CONFIGURATION_NAME, &wanted, "careen"))
        .await?;
    Ok(())
}

pub(crate) async fn delete(client: &Client) -> Result<()> {
    let resource = configurations();
    let options = Default::default();
    match patiently(|| client.delete(&resource, CONFIGURATION_NAME, &options)).await {
        Err(error) if error.is_not_found() => Ok(()),
        result => Ok(result?),
    }
}

impl Registration {
    /// Returns once the API server can reach this process.
    pub(crate) async fn start(
        client: &Client,
        credentials: watch::Sender<Option<Credentials>>,
    ) -> Result<Self> {
        let informers = Informers::new(client.clone());
        let informer = informers
            .informer::<Configuration>(configurations(), Selectors::named(CONFIGURATION_NAME));
        informer.synced().await?;
        let start = Instant::now();
        while current(&informer).is_err() && start.elapsed() < LONGEST_WAIT_FOR_CHART {
            sleep(POLL_PERIOD).await;
        }
        let host = current(&informer)?.client_config()?.host()?;
        let this = Self {
            client: client.clone(),
            _informers: informers,
            informer,
            certificate: Certificate::new(&host)?,
            host,
            credentials,
        };
        this.publish(&[&this.certificate.authority], None).await?;
        sleep(PROPAGATION).await;
        Ok(this)
    }

    /// Returns only once the configuration is gone, or cannot be written.
    pub(crate) async fn keep(
        mut self,
        renewal_period: Duration,
    ) -> Result<std::convert::Infallible> {
        loop {
            let since = Instant::now();
            while since.elapsed() < renewal_period {
                self.publish(&[&self.certificate.authority], None).await?;
                sleep(POLL_PERIOD).await;
            }
            let next = Certificate::new(&self.host)?;
            self.publish(&[&self.certificate.authority, &next.authority], None)
                .await?;
            sleep(PROPAGATION).await;
            let old = std::mem::replace(&mut self.certificate, next);
            self.publish(&[&self.certificate.authority], Some(&old.authority))
                .await?;
            tracing::info!("the certificate is renewed");
        }
    }

    /// Returns once the cache shows a configuration with these authorities and a secret. It mends one
    /// that a deployment tool has overwritten, too.
    async fn publish(&self, authorities: &[&str], retired: Option<&str>) -> Result<()> {
        loop {
            let configuration = current(&self.informer)?;
            let found = configuration.client_config()?;
            if let Some(secret) = found.secret() {
                self.credentials.send_replace(Some(Credentials {
                    acceptor: self.certificate.acceptor.clone(),
                    secret: secret.into(),
                }));
            }
            let mut wanted = found.clone();
            wanted.set_bundle(&updated_bundle(&found.bundle(), authorities, retired));
            if found.secret().is_none() {
                wanted.set_secret(&new_secret()?);
            }
            if wanted == *found {
                return Ok(());
            }
            let patch = configuration.patch_to(&wanted);
            match self
                .client
                .patch_strategically(&configurations(), CONFIGURATION_NAME, &patch)
                .await
            {
                Err(error) if error.is_forbidden() => return Err(error.into()),
                // The server's message may quote the address, which has the secret.
                Err(error) if !error.is_conflict() => {
                    tracing::warn!(
                        code = error.code(),
                        "cannot update the webhook's configuration"
                    );
                    sleep(PROPAGATION).await;
                }
                _ => sleep(POLL_PERIOD).await,
            }
        }
    }
}

fn current(informer: &Informer<Configuration>) -> Result<Arc<Configuration>> {
    informer
        .get(None, CONFIGURATION_NAME)
        .ok_or(Error::NoConfiguration)
}
