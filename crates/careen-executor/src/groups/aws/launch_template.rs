//! Asks EC2 which version of a launch template `$Latest` or `$Default` stands for.
//!
//! The SDK for EC2 takes longer to build than all of careen, so this one request is made by hand.

use std::time::{Duration, SystemTime};

use aws_credential_types::provider::ProvideCredentials;
use aws_sigv4::{
    http_request::{SignableBody, SignableRequest, SigningSettings, sign},
    sign::v4::SigningParams,
};

use super::api::{Api, NO_CREDENTIALS};
use crate::{
    http_client::{build_client, root_cause},
    node_group::{GroupError, Result},
};

const TIME_LIMIT: Duration = Duration::from_secs(30);

impl Api {
    pub(super) async fn version_number(&self, template_id: &str, version: &str) -> Result<String> {
        if !version.starts_with('$') {
            return Ok(version.to_owned());
        }
        let query = form_urlencoded::Serializer::new(String::new())
            .append_pair("Action", "DescribeLaunchTemplateVersions")
            .append_pair("Version", "2016-11-15")
            .append_pair("LaunchTemplateId", template_id)
            .append_pair("LaunchTemplateVersion.1", version)
            .finish();
        let number = match self.ask_ec2(query).await {
            Ok(reply) => read_version_number(&reply),
            Err(why) => Err(why),
        };
        number.map_err(|why| {
            GroupError::Failed(format!(
                "cannot find {version} of launch template {template_id}: {why}"
            ))
        })
    }

    fn ec2_endpoint(&self, region: &str) -> String {
        if let Ok(url) = std::env::var("AWS_ENDPOINT_URL_EC2") {
            return url;
        }
        match self.config.endpoint_url() {
            Some(url) => url.to_owned(),
            None if region.starts_with("cn-") => format!("https://ec2.{region}.amazonaws.com.cn"),
            None => format!("https://ec2.{region}.amazonaws.com"),
        }
    }

    async fn ask_ec2(&self, query: String) -> Result<String, String> {
        let provider = self.config.credentials_provider().ok_or(NO_CREDENTIALS)?;
        let credentials = provider
            .provide_credentials()
            .await
            .map_err(|_| NO_CREDENTIALS)?;
        let identity = credentials.into();
        let region = self
            .config
            .region()
            .map(|it| it.as_ref())
            .unwrap_or_default();
        let url = self.ec2_endpoint(region);
        let uri = url.parse().map_err(|_| "the endpoint is no URL")?;

        let content_type = ("content-type", "application/x-www-form-urlencoded");
        let parameters = SigningParams::builder()
            .identity(&identity)
            .region(region)
            .name("ec2")
            .time(SystemTime::now())
            .settings(SigningSettings::default())
            .build()
            .map_err(|error| error.to_string())?;
        let body = SignableBody::Bytes(query.as_bytes());
        let signature = SignableRequest::new("POST", &url, [content_type].into_iter(), body)
            .and_then(|request| sign(request, &parameters.into()))
            .map_err(|error| error.to_string())?;

        let mut request = build_client(&uri, None)?.post(&url).timeout(TIME_LIMIT);
        for (name, value) in signature.output().headers().chain([content_type]) {
            request = request.header(name, value);
        }
        let reply = request
            .body(query.clone())
            .send()
            .await
            .map_err(root_cause)?;
        reply.text().await.map_err(root_cause)
    }
}

fn read_version_number(reply: &str) -> Result<String, String> {
    let document = roxmltree::Document::parse(reply).map_err(|_| "the reply is not XML")?;
    let text_of = |name: &str| {
        let mut elements = document.descendants();
        elements.find(|it| it.tag_name().name() == name)?.text()
    };
    match (text_of("versionNumber"), text_of("Code")) {
        (Some(number), _) => Ok(number.to_owned()),
        (None, Some(code)) => Err(format!("AWS answered {code}")),
        (None, None) => Err("it has no such version".into()),
    }
}
