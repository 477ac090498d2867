//! Gives objects the labels by which clusterctl knows them, and makes its inventory.

use serde_json::{Value, json};

use super::release::Release;
use crate::manifest::{self, CRD, Object};

const GROUP: &str = "clusterctl.cluster.x-k8s.io";
const VERSION: &str = "v1alpha3";
const CORE_LABEL: &str = "clusterctl.cluster.x-k8s.io/core";
const PROVIDER_LABEL: &str = "cluster.x-k8s.io/provider";

fn labelled(mut objects: Vec<Object>, key: &str, value: &str) -> Vec<Object> {
    for labels in objects
        .iter_mut()
        .map(|object| &mut object.body["metadata"]["labels"])
    {
        labels[GROUP] = "".into();
        labels[key] = value.into();
    }
    objects
}

fn object(body: Value) -> Result<Object, String> {
    Object::new(body).map_err(|error| error.to_string())
}

pub(super) fn of_provider(release: &Release, text: &str) -> Result<Bundle, String> {
    let mut objects = manifest::parse(text)?;
    let label = release.label();
    let namespaces = Vec::from_iter(
        objects
            .iter()
            .filter(|it| it.id.kind == "Namespace")
            .map(|it| it.id.name.clone()),
    );
    let [namespace] = &namespaces[..] else {
        return Err(format!(
            "expected one Namespace, and it has {}",
            namespaces.len()
        ));
    };
    // The installer removes the namespace again from cluster-scoped objects.
    for object in objects
        .iter_mut()
        .filter(|it| !matches!(&*it.id.kind, "Namespace" | CRD))
    {
        object.id.namespace = Some(namespace.clone());
    }
    objects.push(object(json!({
        "apiVersion": format!("{GROUP}/{VERSION}"),
        "kind": "Provider",
        "metadata": {
            "name": label,
            "namespace": namespace,
            "labels": { CORE_LABEL: "inventory" },
        },
        "providerName": release.name,
        "type": release.role.provider_type(),
        "version": release.version,
    }))?);
    Ok(Bundle {
        objects: labelled(objects, PROVIDER_LABEL, &label),
        label,
        version: release.version.clone(),
    })
}

pub(super) fn of_cert_manager(version: String, text: &str) -> Result<Bundle, String> {
    let mut objects = labelled(manifest::parse(text)?, CORE_LABEL, CERT_MANAGER);
    for object in &mut objects {
        object.body["metadata"]["annotations"][format!("{CERT_MANAGER}.{GROUP}/version")] =
            json!(version);
    }
    Ok(Bundle {
        label: CERT_MANAGER.into(),
        version,
        objects,
    })
}

pub(super) fn inventory_definition() -> Result<Bundle, String> {
    let text = json!({ "type": "string" });
    let fields =
        json!({ "providerName": text, "type": text, "version": text, "watchedNamespace": text });
    let columns = [
        ("Type", ".type"),
        ("Provider", ".providerName"),
        ("Version", ".version"),
    ];
    let definition = object(json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": CRD,
        "metadata": { "name": format!("providers.{GROUP}") },
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {
                "kind": "Provider",
                "plural": "providers",
                "singular": "provider",
                "categories": ["cluster-api"],
            },
            "versions": [{
                "name": VERSION, "served": true, "storage": true,
                "additionalPrinterColumns": columns.map(|(name, path)| json!({
                    "name": name,
                    "type": "string",
                    "jsonPath": path,
                })),
                "schema": { "openAPIV3Schema": { "type": "object", "properties": fields } },
            }],
        },
    }))?;
    Ok(Bundle {
        label: "clusterctl-inventory".into(),
        version: VERSION.into(),
        objects: labelled(vec![definition], CORE_LABEL, "inventory"),
    })
}

pub(crate) const CERT_MANAGER: &str = "cert-manager";

/// One provider's objects, or those of what the providers need.
#[derive(Debug)]
pub(crate) struct Bundle {
    /// The label that clusterctl gives it, such as `bootstrap-kubeadm`.
    pub(crate) label: String,
    pub(crate) version: String,
    pub(crate) objects: Vec<Object>,
}
