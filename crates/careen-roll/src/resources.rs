//! Turns a row of the table of kinds into what the client asks for.

use careen_kube::{EvictionVersion, Resource};
use careen_plan::ApiResource;

pub(crate) fn resource_of(api: ApiResource) -> Resource {
    Resource::new(api.group, api.version, api.plural)
}

/// A cluster serves PodDisruptionBudgets in the same version of `policy` as evictions.
pub(crate) fn served_version(api: ApiResource, eviction: Option<EvictionVersion>) -> ApiResource {
    if api.group == "policy" && eviction == Some(EvictionVersion::V1Beta1) {
        ApiResource {
            version: "v1beta1",
            ..api
        }
    } else {
        api
    }
}
