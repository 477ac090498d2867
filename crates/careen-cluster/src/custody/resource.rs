//! A pivoted cluster's own `Cluster` resource, by which an operator in it changes it.

use std::{collections::BTreeMap, time::Duration};

use base64::prelude::{BASE64_STANDARD, Engine};
use careen_kube::{Client, Resource, Selectors, patiently};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::NAMESPACE;
use crate::{
    Cluster, Error, Key, Result,
    error::Doing,
    manifest::{Installer, Object},
    nodes,
    store::LARGEST_SECRET,
};

/// Marks the resource of the cluster that it is in. Its value is `GROUP/NAME`.
pub const OWN_RECORD: &str = "careen.dev/own-record";
const SECRET_OF: &str = "careen.dev/secret-of";

/// The data of each Secret, by its name.
type Secrets = BTreeMap<String, BTreeMap<String, String>>;

fn resources() -> Resource {
    Resource::new("careen.dev", "v1alpha1", "clusters").in_namespace(NAMESPACE)
}

/// A cluster's name allows more than an object's.
fn name_of(key: &Key) -> String {
    key.name
        .to_lowercase()
        .replace(['.', '_'], "-")
        .trim_end_matches('-')
        .to_owned()
}

fn mark_of(key: &Key) -> String {
    format!("{}/{}", key.group, key.name)
}

/// The resource's spec, and the Secrets that it refers to: one for each of its fields that has any.
fn project(cluster: &Cluster) -> (Value, Secrets) {
    let (mut whole, mut secrets) = (cluster.clone(), Secrets::new());
    // A resource with no manifest leaves the stored one alone.
    whole
        .spec
        .deployment_manifest
        .take_if(|manifest| manifest.expose().len() > LARGEST_SECRET);
    let (mut spec, redacted) = (json!(whole.spec), json!(whole.redacted().spec));
    for (field, value) in spec.as_object_mut().into_iter().flatten() {
        let name = format!("{}-own-{}", name_of(&cluster.key()), field.to_lowercase());
        refer(value, &redacted[field], field, &mut |key, text| {
            secrets
                .entry(name.clone())
                .or_default()
                .insert(key.into(), BASE64_STANDARD.encode(text));
            json!({ "secretKeyRef": { "name": name, "key": key } })
        });
    }
    spec.as_object_mut()
        .into_iter()
        .for_each(|fields| fields.retain(|field, value| field != "group" && !value.is_null()));
    (spec, secrets)
}

fn refer(
    value: &mut Value,
    redacted: &Value,
    key: &str,
    keep: &mut dyn FnMut(&str, &str) -> Value,
) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            fields
                .iter_mut()
                .for_each(|(key, value)| refer(value, &redacted[key], key, keep));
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
    let (key, resources, in_namespace) = (
        cluster.key(),
        resources(),
        Resource::SECRETS.in_namespace(NAMESPACE),
    );
    let (name, (spec, secrets)) = (name_of(&key), project(cluster));
    let found = patiently(|| client.find::<Value>(&resources, &name)).await?;
    match &found {
        Some(found) if found["metadata"]["annotations"][OWN_RECORD] != mark_of(&key) => {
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
    let metadata = json!({ "name": name, "annotations": { OWN_RECORD: mark_of(&key) } });
    let object = json!({ "apiVersion": "careen.dev/v1alpha1", "kind": "Cluster", "metadata": metadata, "spec": spec });
    // An apply would leave the fields that people have added with kubectl, and the operator would act on them.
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

/// One that is there may be the chart's, and newer.
async fn define(client: &Client, definition: &Value) -> Result<()> {
    let (object, definitions) = (
        Object::new(definition.clone()).doing("read the CRD")?,
        Resource::CRDS,
    );
    let installer = Installer::new(client, "pivot", Some(Duration::from_secs(120)));
    match patiently(|| client.find::<IgnoredAny>(&definitions, &object.id.name)).await? {
        Some(_) => installer.wait_for([&object]).await,
        None => installer.apply(&[object]).await.map(drop),
    }
}

pub(super) async fn withdraw(client: &Client, key: &Key) -> Result<()> {
    let (resources, name) = (resources(), name_of(key));
    let found = patiently(|| client.find::<Value>(&resources, &name)).await?;
    if found.is_some_and(|found| found["metadata"]["annotations"][OWN_RECORD] == mark_of(key)) {
        nodes::delete(client, &resources, &name).await?;
    }
    remove_secrets(client, key, &Secrets::new()).await
}

async fn remove_secrets(client: &Client, key: &Key, kept: &Secrets) -> Result<()> {
    let (secrets, ours) = (
        Resource::SECRETS.in_namespace(NAMESPACE),
        Selectors::default().labels(format!("{SECRET_OF}={}", key.digest())),
    );
    for secret in patiently(|| client.list::<Value>(&secrets, &ours)).await? {
        if let Some(name) = secret["metadata"]["name"]
            .as_str()
            .filter(|name| !kept.contains_key(*name))
        {
            nodes::delete(client, &secrets, name).await?;
        }
    }
    Ok(())
}
