//! Lists from a cluster what a snapshot has, and what a check needs besides the cluster's state.

use careen_forecast::{ListedKind, Listing, MetadataIndex, ObjectMetadata, snapshot_kinds};
use careen_kube::{Client, Selectors, patiently};
use careen_model::{IfAbsent, WatchedKind};

use crate::{
    Error, Result,
    resources::{resource_of, served_version},
};

/// `on_forbidden` is told of each kind whose labels and annotations the user may not read.
pub async fn list_metadata(client: &Client, on_forbidden: impl Fn(&str)) -> Result<MetadataIndex> {
    let all = Selectors::default();
    let mut index = MetadataIndex::default();
    for api in MetadataIndex::kinds() {
        let resource = resource_of(api);
        match patiently(|| client.list::<ObjectMetadata>(&resource, &all)).await {
            Ok(objects) => {
                for mut metadata in objects {
                    metadata.kind = api.kind.to_owned();
                    index.insert(metadata);
                }
            }
            Err(error) if error.is_forbidden() => on_forbidden(api.kind),
            Err(cause) => {
                let resource = resource.to_string();
                return Err(Error::List { resource, cause });
            }
        }
    }
    Ok(index)
}

/// `on_forbidden` is told of each kind that is left out because the user may not list it.
pub async fn list_for_snapshot(client: &Client, on_forbidden: impl Fn(&str)) -> Result<Listing> {
    let kubernetes = client.server_version().await?;
    let taken = client.now();
    let eviction = patiently(|| client.eviction_version()).await?;
    let all = Selectors::default();
    let mut kinds = Vec::new();
    for api in snapshot_kinds() {
        let api = served_version(api, eviction);
        let resource = resource_of(api);
        let is_required = WatchedKind::find(api.group, api.kind)
            .is_some_and(|kind| kind.if_absent() == IfAbsent::Refuse);
        match patiently(|| client.list(&resource, &all)).await {
            Ok(objects) => kinds.push(ListedKind { api, objects }),
            Err(error) if error.is_forbidden() && !is_required => on_forbidden(api.kind),
            Err(cause) => {
                let resource = resource.to_string();
                return Err(Error::List { resource, cause });
            }
        }
    }
    Ok(Listing {
        kubernetes,
        taken,
        kinds,
    })
}
