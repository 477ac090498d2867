//! Where the API server serves a kind.

use std::{cell::RefCell, collections::BTreeMap};

use careen_kube::{Client, Error, Resource, Result};
use serde::Deserialize;

use crate::manifest::Id;

pub(super) struct Discovery<'a> {
    client: &'a Client,
    known: RefCell<BTreeMap<String, Vec<Served>>>,
}

#[derive(Deserialize)]
struct Listing {
    resources: Vec<Served>,
}

#[derive(Clone, Deserialize)]
struct Served {
    name: String,
    kind: String,
    namespaced: bool,
}

/// The collection that an object is in.
pub(super) struct Collection {
    pub(super) resource: Resource,
    pub(super) namespace: Option<String>,
}

impl<'a> Discovery<'a> {
    pub(super) fn new(client: &'a Client) -> Self {
        Self {
            client,
            known: RefCell::default(),
        }
    }

    /// Returns `None` if the object's kind is not served in its version.
    pub(super) async fn locate(&self, id: &Id) -> Result<Option<Collection>> {
        if self.cached(id).is_none() {
            let root = if id.group().is_empty() { "api" } else { "apis" };
            let path = format!("/{root}/{}", id.api_version);
            let text = match self.client.get_text(&path).await {
                Err(error) if error.is_not_found() => return Ok(None),
                text => text?,
            };
            let listing: Listing =
                serde_json::from_str(&text).map_err(|error| Error::Decode(error.to_string()))?;
            self.known
                .borrow_mut()
                .insert(id.api_version.clone(), listing.resources);
        }
        let Some(served) = self.cached(id) else {
            return Ok(None);
        };
        let (group, version) = id
            .api_version
            .split_once('/')
            .unwrap_or(("", &id.api_version));
        let resource = Resource::new(group, version, served.name);
        if !served.namespaced {
            return Ok(Some(Collection {
                resource,
                namespace: None,
            }));
        }
        let namespace = id.namespace.as_deref().unwrap_or("default");
        Ok(Some(Collection {
            resource: resource.in_namespace(namespace),
            namespace: Some(namespace.to_owned()),
        }))
    }

    fn cached(&self, id: &Id) -> Option<Served> {
        let known = self.known.borrow();
        // A subresource, such as `pods/status`, has its parent's kind.
        let is_it = |served: &&Served| served.kind == id.kind && !served.name.contains('/');
        known.get(&id.api_version)?.iter().find(is_it).cloned()
    }

    /// An upgrade may have ended the version that an object was applied in.
    pub(super) async fn locate_in_any_version(&self, id: &Id) -> Result<Option<Collection>> {
        if id.group().is_empty() {
            return self.locate(id).await;
        }
        for version in self.client.group_versions(id.group()).await? {
            let collection = self
                .locate(&Id {
                    api_version: format!("{}/{version}", id.group()),
                    ..id.clone()
                })
                .await?;
            if collection.is_some() {
                return Ok(collection);
            }
        }
        Ok(None)
    }
}
