//! A pivoted cluster's own `Cluster` resource, by which an operator in it changes it.

use std::{collections::BTreeMap, time::Duration};

use base64::prelude::{BASE64_STANDARD, Engine};
use careen_kube::{Client, Resource, Selectors, patiently};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::{
    api,
    constants::{LARGEST_SECRET, NAMESPACE},
    error::{Doing, Error, Result},
    installer::Installer,
    key::Key,
    manifest::Object,
    spec::Cluster,
};

/// Marks the resource of the cluster that it is in. Its value is `GROUP/NAME`.
pub const OWN_RECORD: &str = "careen.dev/own-record";
const SECRET_OF: &str = "careen.dev/secret-of";

/// The data of each Secret, by its name.
type Secrets = BTreeMap<String, BTreeMap<String, String>>;

fn resources() -> Resource {
    Resource::new("careen.dev", "v1alpha1", "clusters").in_namespace(NAMESPACE)
}

/// Makes a valid object name of a cluster's name, which allows more characters.
fn name_of(key: &Key) -> String {
    key.name
        .to_lowercase()
        .replace(['.', '_'], "-")
        .trim_end_matches('-')
        .to_owned()
}

fn annotation_of(key: &Key) -> String {
    format!("{}/{}", key.group, key.name)
}

/// Returns the resource's spec, and the Secrets that it refers to: one for each field that has
/// secrets.
fn to_resource(cluster: &Cluster) -> (Value, Secrets) {
    let mut whole = cluster.clone();
    let mut secrets = Secrets::new();
    // A resource with no manifest leaves the stored one alone.
    whole
        .spec
        .deployment_manifest
        .take_if(|manifest| manifest.expose().len() > LARGEST_SECRET);
    let mut spec = json!(whole.spec);
    let redacted = json!(whole.redacted().spec);
    for (field, value) in spec.as_object_mut().into_iter().flatten() {
        let name = format!("{}-own-{}", name_of(&cluster.key()), field.to_lowercase());
        replace_secrets(value, &redacted[field], field, &mut |key, text| {
            secrets
                .entry(name.clone())
                .or_default()
                .insert(key.into(), BASE64_STANDARD.encode(text));
            json!({ "secretKeyRef": { "name": name, "key": key } })
        });
    }
    if let Some(fields) = spec.as_object_mut() {
        fields.retain(|field, value| field != "group" && !value.is_null());
    }
    (spec, secrets)
}

/// Drops nulls, and replaces each text that differs in `redacted` by what `keep` returns for it.
fn replace_secrets(
    value: &mut Value,
    redacted: &Value,
    key: &str,
    keep: &mut dyn FnMut(&str, &str) -> Value,
) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            for (key, value) in fields {
                replace_secrets(value, &redacted[key], key, keep);
            }
        }
        Value::String(text) if redacted != text => *value = keep(key, text),
        _ => {}
    }
}

pub(super) async fn publish(
    client: &Client,
    definition: &Value,
    cluster: &Cluster,
    overwrites: bool,
) -> Result<()> {
    define(client, definition).await?;
    let key = cluster.key();
    let resources = resources();
    let in_namespace = Resource::SECRETS.in_namespace(NAMESPACE);
    let name = name_of(&key);
    let (spec, secrets) = to_resource(cluster);
    let found = patiently(|| client.find::<Value>(&resources, &name)).await?;
    match &found {
        Some(found) if found["metadata"]["annotations"][OWN_RECORD] != annotation_of(&key) => {
            return Err(Error::Unsupported(format!(
                "{NAMESPACE}/{name} is that of another cluster"
            )));
        }
        Some(_) if !overwrites => return Ok(()),
        _ => {}
    }
    for (secret, data) in &secrets {
        let metadata = json!({ "name": secret, "labels": { SECRET_OF: key.digest() } });
        let object =
            json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data });
        patiently(|| client.apply::<IgnoredAny>(&in_namespace, secret, &object, "careen")).await?;
    }
    let metadata = json!({ "name": name, "annotations": { OWN_RECORD: annotation_of(&key) } });
    let object = json!({
        "apiVersion": "careen.dev/v1alpha1",
        "kind": "Cluster",
        "metadata": metadata,
        "spec": spec,
    });
    // An apply would leave the fields that people have added with kubectl, and the operator would
    // act on them.
    let _: Value = match found {
        Some(_) => {
            patiently(|| {
                client.update(&resources, &name, |it: &mut Value| {
                    it["spec"] = spec.clone()
                })
            })
            .await?
        }
        None => patiently(|| client.apply(&resources, &name, &object, "careen")).await?,
    };
    remove_secrets(client, &key, &secrets).await
}

/// Installs the CRD unless it exists. An existing one may be the chart's, and newer.
async fn define(client: &Client, definition: &Value) -> Result<()> {
    let object = Object::new(definition.clone()).doing("read the CRD")?;
    let definitions = Resource::CRDS;
    let installer = Installer::new(client, "pivot", Some(Duration::from_secs(120)));
    match patiently(|| client.find::<IgnoredAny>(&definitions, &object.id.name)).await? {
        Some(_) => installer.wait_for([&object]).await,
        None => {
            installer.apply(&[object]).await?;
            Ok(())
        }
    }
}

pub(super) async fn withdraw(client: &Client, key: &Key) -> Result<()> {
    let resources = resources();
    let name = name_of(key);
    let found = patiently(|| client.find::<Value>(&resources, &name)).await?;
    if found.is_some_and(|found| found["metadata"]["annotations"][OWN_RECORD] == annotation_of(key))
    {
        api::delete(client, &resources, &name).await?;
    }
    remove_secrets(client, key, &Secrets::new()).await
}

async fn remove_secrets(client: &Client, key: &Key, kept: &Secrets) -> Result<()> {
    let secrets = Resource::SECRETS.in_namespace(NAMESPACE);
    let ours = Selectors::default().labels(format!("{SECRET_OF}={}", key.digest()));
    for secret in patiently(|| client.list::<Value>(&secrets, &ours)).await? {
        if let Some(name) = secret["metadata"]["name"]
            .as_str()
            .filter(|name| !kept.contains_key(*name))
        {
            api::delete(client, &secrets, name).await?;
        }
    }
    Ok(())
}
