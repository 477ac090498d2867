//! The requests to one region's Auto Scaling API.

use std::{collections::BTreeMap, error::Error, time::Duration};

use aws_config::{BehaviorVersion, Region, SdkConfig, retry::RetryConfig, timeout::TimeoutConfig};
use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_autoscaling::{
    Client,
    error::{ProvideErrorMetadata, SdkError},
    types::{RetryStrategy, ScalingActivityStatusCode},
};
use aws_smithy_http_client::{
    Connector,
    proxy::ProxyConfig,
    tls::{Provider, rustls_provider::CryptoMode},
};
use aws_smithy_runtime_api::client::http::{SharedHttpClient, SharedHttpConnector, http_client_fn};
use careen_planner::MachineReport;
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::group::{Group, REBALANCING};
use crate::node_group::{GroupError, Result};

/// With the SDK's backoff, this waits out about two minutes of throttling.
const MOST_ATTEMPTS: u32 = 12;
const LONGEST_ATTEMPT: Duration = Duration::from_secs(60);
/// A group refuses some requests while it is scaling, or busy with another request.
const BUSY: [&str; 3] = [
    "ScalingActivityInProgress",
    "ResourceContention",
    "IdempotentCallInProgress",
];
const LONGEST_BUSY: Duration = Duration::from_secs(5 * 60);
const MOST_IDS_IN_A_REQUEST: usize = 50;

pub(super) const NO_CREDENTIALS: &str =
    "no usable AWS credentials were found; careen looks where the AWS CLI does";

#[derive(Clone)]
pub(super) struct Api {
    pub(super) config: SdkConfig,
    client: Client,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Termination {
    /// The group launches another instance.
    Replace,
    Shrink,
    /// It shrinks too. A busy group is not waited for, because the instance may get pods meanwhile.
    TakeBack,
}

/// A request that AWS has refused, or that did not reach it.
pub(super) struct Refusal {
    code: Option<String>,
    message: String,
}

impl Refusal {
    pub(super) fn is_invalid(&self) -> bool {
        self.code.as_deref() == Some("ValidationError")
    }

    fn is_busy(&self) -> bool {
        let code = self.code.as_deref().unwrap_or_default();
        BUSY.iter().any(|busy| code.starts_with(busy))
    }

    fn is_for_lack_of_rights(&self) -> bool {
        self.code
            .as_deref()
            .is_some_and(|it| it.starts_with("AccessDenied"))
    }
}

impl From<Refusal> for GroupError {
    fn from(refusal: Refusal) -> Self {
        if refusal.is_busy() {
            Self::Busy
        } else {
            Self::Failed(refusal.message)
        }
    }
}

impl<E: ProvideErrorMetadata + Error + 'static> From<SdkError<E>> for Refusal {
    fn from(error: SdkError<E>) -> Self {
        let message = match error.code() {
            // The further lines of a signature's error repeat the request, with the session token.
            Some(code) => {
                let first_line = error.message().and_then(|it| it.lines().next());
                format!("AWS answered {code}: {}", first_line.unwrap_or_default())
            }
            None => describe_failure(&error),
        };
        Self {
            code: error.code().map(String::from),
            message,
        }
    }
}

/// An error about credentials may quote what a credential process has printed.
fn describe_failure(error: &(dyn Error + 'static)) -> String {
    let causes = || std::iter::successors(Some(error), |it| (*it).source());
    if causes().any(|it| it.is::<CredentialsError>()) {
        return NO_CREDENTIALS.into();
    }
    format!("cannot reach AWS: {}", causes().last().unwrap_or(error))
}

/// The SDK's own client is built on aws-lc.
fn http_client() -> SharedHttpClient {
    http_client_fn(|settings, components| {
        let mut builder = Connector::builder()
            .connector_settings(settings.clone())
            .proxy_config(ProxyConfig::from_env());
        builder.set_sleep_impl(components.sleep_impl());
        SharedHttpConnector::new(
            builder
                .tls_provider(Provider::Rustls(CryptoMode::Ring))
                .build(),
        )
    })
}

async fn once_idle<T, E, F>(request: impl Fn() -> F) -> Result<T, Refusal>
where
    F: Future<Output = Result<T, E>>,
    Refusal: From<E>,
{
    let start = Instant::now();
    loop {
        let refusal = match request().await {
            Ok(output) => return Ok(output),
            Err(error) => Refusal::from(error),
        };
        if !refusal.is_busy() || start.elapsed() > LONGEST_BUSY {
            return Err(refusal);
        }
        sleep(Duration::from_secs(2)).await;
    }
}

impl Api {
    pub(super) async fn connect(region: &str) -> Self {
        let timeouts = TimeoutConfig::builder().operation_attempt_timeout(LONGEST_ATTEMPT);
        let config = aws_config::defaults(BehaviorVersion::latest())
            .http_client(http_client())
            .region(Region::new(region.to_owned()))
            .retry_config(RetryConfig::standard().with_max_attempts(MOST_ATTEMPTS))
            .timeout_config(timeouts.build())
            .load()
            .await;
        Self {
            client: Client::new(&config),
            config,
        }
    }

    /// The name of each instance's group, by the instance's ID. One that is in none is left out.
    pub(super) async fn groups_of(
        &self,
        ids: &[&str],
    ) -> Result<BTreeMap<String, String>, Refusal> {
        let mut groups = BTreeMap::new();
        for ids in ids.chunks(MOST_IDS_IN_A_REQUEST) {
            let ids = ids.iter().map(|id| (*id).to_owned()).collect();
            let request = self
                .client
                .describe_auto_scaling_instances()
                .set_instance_ids(Some(ids));
            for instance in request
                .into_paginator()
                .items()
                .send()
                .try_collect()
                .await?
            {
                groups.extend(instance.instance_id.zip(instance.auto_scaling_group_name));
            }
        }
        Ok(groups)
    }

    pub(super) async fn group(&self, name: &str) -> Result<Group> {
        let request = self
            .client
            .describe_auto_scaling_groups()
            .auto_scaling_group_names(name);
        let groups = request.into_paginator().items().send().try_collect().await;
        let found = groups.map_err(Refusal::from)?.pop().map(Group);
        found.ok_or_else(|| GroupError::Failed(format!("there is no Auto Scaling group {name}")))
    }

    /// Why the group's latest activity has failed, if it began after `since` and has.
    pub(super) async fn last_failure(
        &self,
        group: &str,
        since: Timestamp,
    ) -> Result<Option<String>, Refusal> {
        let request = self
            .client
            .describe_scaling_activities()
            .auto_scaling_group_name(group);
        let newest_first = request.max_records(5).send().await?;
        let mut launches = newest_first.activities().iter().filter(|it| {
            it.description()
                .is_some_and(|text| text.starts_with("Launching"))
                && it
                    .start_time()
                    .is_some_and(|time| time.secs() >= since.as_second())
        });
        let failed = launches.next().filter(|it| {
            use ScalingActivityStatusCode::{Cancelled, Failed};
            matches!(it.status_code(), Some(Failed | Cancelled))
        });
        Ok(failed.map(|it| {
            it.status_message()
                .unwrap_or("a launch has failed")
                .to_owned()
        }))
    }

    pub(super) async fn set_max_size(&self, group: &str, size: i32) -> Result<(), Refusal> {
        let request = self
            .client
            .update_auto_scaling_group()
            .auto_scaling_group_name(group);
        once_idle(|| request.clone().max_size(size).send())
            .await
            .map(drop)
    }

    pub(super) async fn set_desired_capacity(
        &self,
        group: &str,
        capacity: i32,
    ) -> Result<(), Refusal> {
        let request = self
            .client
            .set_desired_capacity()
            .auto_scaling_group_name(group);
        // A later try would go by a capacity that may have changed, so a busy group is not waited for.
        request
            .desired_capacity(capacity)
            .honor_cooldown(false)
            .send()
            .await?;
        Ok(())
    }

    pub(super) async fn suspend_rebalancing(&self, group: &str) -> Result<(), Refusal> {
        let request = self
            .client
            .suspend_processes()
            .auto_scaling_group_name(group);
        once_idle(|| request.clone().scaling_processes(REBALANCING).send())
            .await
            .map(drop)
    }

    pub(super) async fn resume_rebalancing(&self, group: &str) -> Result<(), Refusal> {
        let request = self
            .client
            .resume_processes()
            .auto_scaling_group_name(group);
        once_idle(|| request.clone().scaling_processes(REBALANCING).send())
            .await
            .map(drop)
    }

    /// The group raises its desired capacity only if the launch succeeds.
    pub(super) async fn launch(
        &self,
        group: &str,
        zone: &str,
        token: &str,
    ) -> Result<MachineReport, Refusal> {
        let request = self
            .client
            .launch_instances()
            .auto_scaling_group_name(group)
            .requested_capacity(1)
            .availability_zones(zone)
            .client_token(token)
            .retry_strategy(RetryStrategy::None);
        let output = once_idle(|| request.clone().send()).await?;
        let mut ids = output.instances().iter().flat_map(|it| it.instance_ids());
        let machine = ids.next().cloned();
        let error = output.errors().first().map(|error| {
            let code = error.error_code().unwrap_or_default();
            format!("{code}: {}", error.error_message().unwrap_or_default())
        });
        Ok(MachineReport {
            failure: machine
                .is_none()
                .then(|| error.unwrap_or("AWS has launched nothing".into())),
            machine,
            status: None,
        })
    }

    pub(super) async fn terminate(&self, instance: &str, how: Termination) -> Result<(), Refusal> {
        let request = self
            .client
            .terminate_instance_in_auto_scaling_group()
            .instance_id(instance)
            .should_decrement_desired_capacity(how != Termination::Replace);
        if how == Termination::TakeBack {
            request.send().await?;
            return Ok(());
        }
        once_idle(|| request.clone().send()).await.map(drop)
    }

    /// Auto Scaling has no dry run, so this asks for the end of an instance that cannot exist.
    pub(super) async fn try_right_to_terminate(&self, group: &str) -> Result<(), Refusal> {
        let request = self
            .client
            .terminate_instance_in_auto_scaling_group()
            .auto_scaling_group_name(group)
            .instance_ids("i-00000000000000000")
            .should_decrement_desired_capacity(false);
        unless_denied(request.send().await)
    }

    /// Each of these requests is invalid, or asks for what is so already.
    pub(super) async fn try_rights_to_surge(&self, group: &Group) -> Result<(), Refusal> {
        let name = group.name();
        self.last_failure(name, Timestamp::MAX).await?;
        let update = self.client.update_auto_scaling_group();
        unless_denied(update.auto_scaling_group_name(name).send().await)?;
        let resize = self
            .client
            .set_desired_capacity()
            .desired_capacity(i32::MAX);
        unless_denied(resize.auto_scaling_group_name(name).send().await)?;
        if group.has_several_zones() {
            let launch = self
                .client
                .launch_instances()
                .requested_capacity(1)
                .availability_zones("none");
            unless_denied(launch.auto_scaling_group_name(name).send().await)?;
        }
        if group.rebalances() {
            let suspend = self.client.suspend_processes().scaling_processes("none");
            unless_denied(suspend.auto_scaling_group_name(name).send().await)?;
            self.resume_rebalancing(name).await?;
        }
        Ok(())
    }
}

fn unless_denied<T>(result: Result<T, impl Into<Refusal>>) -> Result<(), Refusal> {
    match result.map_err(Into::into) {
        Err(refusal) if refusal.is_for_lack_of_rights() => Err(refusal),
        _ => Ok(()),
    }
}
