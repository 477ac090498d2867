//! Tells a `Cluster` that someone has deleted from one that Kubernetes deletes along with its CRD or its namespace.

use careen_kube::{Client, Resource, patiently};
use jiff::Timestamp;

use crate::{
    Error, Result,
    resources::{Kind, Object},
};

/// The CRD or the namespace that has taken the object with it, if either has.
pub(super) async fn cascaded_from(
    client: &Client,
    namespace: &str,
    deleted: Timestamp,
) -> Result<Option<String>> {
    let crd = Kind::Cluster.crd_name();
    for (resource, kind, name) in [
        (Resource::CRDS, "CRD", &*crd),
        (Resource::NAMESPACES, "namespace", namespace),
    ] {
        let found = match patiently(|| client.find::<Object>(&resource, name)).await {
            // Rights also go missing in the middle of an uninstall, which is when this matters most.
            Err(error) if error.is_forbidden() => {
                return Err(Error::Blocked(format!(
                    "the cluster is deleted only once the operator may get the {kind} {name}, to see that it is not being deleted too"
                )));
            }
            found => found?,
        };
        // An object outlives a CRD whose finalizer is removed by hand, and shows again when the CRD is installed anew.
        let has_stayed = |it: Object| {
            it.metadata.deletion_timestamp.is_none() && it.metadata.creation_timestamp <= deleted
        };
        if !found.is_some_and(has_stayed) {
            return Ok(Some(format!("the {kind} {name}")));
        }
    }
    Ok(None)
}
