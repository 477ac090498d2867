//! `prometheus`: holds while a query returns anything, or while matching alerts fire.

use std::{collections::BTreeSet, path::PathBuf};

use careen_plan::some_of;
use careen_plugin::{Answer, Plugin, Result, host::parse_config};
use serde::Deserialize;
use serde_json::Value;

use super::{
    common::yes_unless,
    web::{self, Endpoint},
};
use crate::plugins::setup::PluginSetup;

const NODE: &str = "$node";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Written {
    url: String,
    ca: Option<PathBuf>,
    bearer_token_file: Option<PathBuf>,
    #[serde(default)]
    queries: Vec<String>,
    #[serde(default)]
    alerts: Vec<String>,
}

pub(in crate::plugins) struct Config {
    endpoint: Endpoint,
    checks: Vec<Check>,
}

enum Check {
    Query(String),
    /// A selector in braces, for the `ALERTS` series. Unlike the alerts API, every store with a query API has that.
    Alerts(String),
}

impl Config {
    pub(super) fn parse(config: &Value, setup: &PluginSetup) -> Result<Self, String> {
        let Written {
            url,
            ca,
            bearer_token_file,
            queries,
            alerts,
        } = parse_config(config)?;
        if alerts
            .iter()
            .any(|selector| !(selector.trim().starts_with('{') && selector.trim().ends_with('}')))
        {
            return Err(
                r#"`alerts`: expected selectors in braces, such as '{severity="critical"}'"#.into(),
            );
        }
        let checks: Vec<_> = queries
            .into_iter()
            .map(Check::Query)
            .chain(alerts.into_iter().map(Check::Alerts))
            .collect();
        if checks.is_empty() {
            return Err("give `queries` or `alerts`".into());
        }
        let (base, parameters) = url.split_at(url.find('?').unwrap_or(url.len()));
        let url = format!("{}/api/v1/query{parameters}", base.trim_end_matches('/'));
        Ok(Self {
            endpoint: Endpoint::new(
                web::Config {
                    url,
                    ca,
                    bearer_token_file,
                },
                setup,
            )?,
            checks,
        })
    }
}

pub(in crate::plugins) struct Prometheus(Config);

impl Plugin for Prometheus {
    const ID: &str = "prometheus";
    type Config = Config;

    async fn init(config: Config) -> Result<Self> {
        Ok(Self(config))
    }

    async fn is_healthy(&self) -> Result<Answer> {
        self.run_checks(None).await
    }

    async fn is_drain_ok(&self, node: &str) -> Result<Answer> {
        // Kubernetes allows no other names, and these need no quoting in a PromQL string.
        if !node
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '.'))
        {
            return Err("that is not a node's name".into());
        }
        self.run_checks(Some(node)).await
    }
}

impl Prometheus {
    /// With a node, this runs the checks that mention `$node`. Without one, it runs the others.
    async fn run_checks(&self, node: Option<&str>) -> Result<Answer> {
        let mut reasons = Vec::new();
        for check @ (Check::Query(text) | Check::Alerts(text)) in &self.0.checks {
            if text.contains(NODE) != node.is_some() {
                continue;
            }
            let text = text.trim().replace(NODE, node.unwrap_or_default());
            let reason = match check {
                Check::Query(_) => self.check_query(&text).await?,
                Check::Alerts(_) => self.check_alerts(&text).await?,
            };
            reasons.extend(reason);
        }
        Ok(yes_unless(reasons))
    }

    async fn check_query(&self, query: &str) -> Result<Option<String>> {
        let series = self.query(query).await?;
        if series.is_empty() {
            return Ok(None);
        }
        let found = some_of(series.iter().map(describe));
        Ok(Some(format!("`{query}` returns {found}")))
    }

    async fn check_alerts(&self, selector: &str) -> Result<Option<String>> {
        let query = format!(r#"ALERTS{selector} and ALERTS{{alertstate="firing"}}"#);
        let series = self.query(&query).await?;
        if series.is_empty() {
            return Ok(None);
        }
        let names: BTreeSet<_> = series
            .iter()
            .filter_map(|it| it["metric"]["alertname"].as_str())
            .collect();
        Ok(Some(format!("firing: {}", some_of(names))))
    }

    async fn query(&self, query: &str) -> Result<Vec<Value>> {
        let form = form_urlencoded::Serializer::new(String::new())
            .append_pair("query", query)
            .finish();
        let (status, reply) = self
            .0
            .endpoint
            .post("application/x-www-form-urlencoded", form)
            .await?;
        let mut reply: Value = serde_json::from_slice(&reply).unwrap_or_default();
        let result = reply.pointer_mut("/data/result").map(Value::take);
        let error = reply["error"].as_str();
        let warning = reply["warnings"][0].as_str();
        match (result, error, warning) {
            (_, Some(error), _) => Err(format!("`{query}`: {error}").into()),
            // A store that could read only part of its data says so in a warning.
            (Some(Value::Array(series)), _, Some(warning)) if series.is_empty() => {
                Err(warning.into())
            }
            (Some(Value::Array(series)), ..) if status.is_success() => Ok(series),
            _ => Err(format!("it answered {status}, and not as Prometheus does").into()),
        }
    }
}

/// A series by its labels. A scalar has none.
fn describe(series: &Value) -> String {
    let labels = series["metric"]
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(name, _)| *name != "__name__");
    let labels: Vec<_> = labels
        .map(|(name, value)| format!("{name}={value}"))
        .collect();
    if series.is_object() {
        format!("{{{}}}", labels.join(","))
    } else {
        series.to_string()
    }
}
