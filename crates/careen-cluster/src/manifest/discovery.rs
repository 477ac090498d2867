//! Where the API server serves a kind.

use std::{cell::RefCell, collections::BTreeMap};

use careen_kube::{Client, Error, Resource, Result};
use serde::Deserialize;

use super::Id;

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
pub(super) struct Home {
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

    /// `None` if its kind is not served in its version.
    pub(super) async fn home_of(&self, id: &Id) -> Result<Option<Home>> {
        let (group, version) = id
            .api_version
            .split_once('/')
            .unwrap_or(("", &id.api_version));
        let known = || {
            let known = self.known.borrow();
            known
                .get(&id.api_version)?
                .iter()
                .find(|it| it.kind == id.kind && !it.name.contains('/'))
                .cloned()
        };
        if known().is_none() {
            let root = if group.is_empty() { "api" } else { "apis" };
            let text = match self
                .client
                .get_text(&format!("/{root}/{}", id.api_version))
                .await
            {
                Err(error) if error.is_not_found() => return Ok(None),
                text => text?,
            };
            let listing: Listing =
                serde_json::from_str(&text).map_err(|error| Error::Decode(error.to_string()))?;
            self.known
                .borrow_mut()
                .insert(id.api_version.clone(), listing.resources);
        }
        Ok(known().map(|served| {
            let resource = Resource::new(group, version, served.name);
            let namespace = served
                .namespaced
                .then(|| id.namespace.clone().unwrap_or("default".into()));
            Home {
                resource: namespace
                    .as_ref()
                    .map_or(resource.clone(), |it| resource.in_namespace(it)),
                namespace,
            }
        }))
    }

    /// An upgrade may have ended the version that an object was applied in.
    pub(super) async fn home_in_any_version(&self, id: &Id) -> Result<Option<Home>> {
        if id.group().is_empty() {
            return self.home_of(id).await;
        }
        for version in self.client.group_versions(id.group()).await? {
            let home = self
                .home_of(&Id {
                    api_version: format!("{}/{version}", id.group()),
                    ..id.clone()
                })
                .await?;
            if home.is_some() {
                return Ok(home);
            }
        }
        Ok(None)
    }
}
