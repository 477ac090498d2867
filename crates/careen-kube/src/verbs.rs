//! The API's verbs, for any resource and any serde type.

use http::Method;
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Client, DeleteOptions, Error, Resource, Result, Selectors, client::Request, pages::Item,
};

/// A conflict means that another writer won, so a few tries outlast any sane number of them.
const CONFLICT_TRIES: u32 = 10;

impl Client {
    pub async fn get<T: DeserializeOwned>(&self, resource: &Resource, name: &str) -> Result<T> {
        self.call(Request::get(object_path(resource, name)?)).await
    }

    /// Like [`get`](Self::get), with `None` for an object that does not exist.
    pub async fn find<T: DeserializeOwned>(
        &self,
        resource: &Resource,
        name: &str,
    ) -> Result<Option<T>> {
        match self.get(resource, name).await {
            Err(error) if error.is_not_found() => Ok(None),
            result => result.map(Some),
        }
    }

    /// Lists page by page. The result is one consistent state of the collection.
    pub async fn list<T: DeserializeOwned>(
        &self,
        resource: &Resource,
        selectors: &Selectors,
    ) -> Result<Vec<T>> {
        let decode = |item: Item| match item {
            Item::Json(json) => serde_json::from_slice(json).map_err(|error| Error::decode(&error)),
            Item::Protobuf(_) => Err(Error::Decode(
                "it is protobuf, which was not asked for".into(),
            )),
        };
        Ok(self.list_with(resource, selectors, false, decode).await?.0)
    }

    /// Whether there are more than `count` objects.
    #[doc(hidden)]
    pub async fn has_more_than(&self, resource: &Resource, count: u64) -> Result<bool> {
        let page: serde_json::Value = self
            .call(Request::get(
                Selectors::default().url(resource, &[("limit", "1")]),
            ))
            .await?;
        Ok(page["metadata"]["remainingItemCount"]
            .as_u64()
            .is_some_and(|others| others >= count))
    }

    pub async fn create<T: DeserializeOwned>(
        &self,
        resource: &Resource,
        object: &impl Serialize,
    ) -> Result<T> {
        self.call(Request::with_body(
            Method::POST,
            resource.path(None),
            object,
        )?)
        .await
    }

    /// Replaces an object. With a `resourceVersion` in it, this is a compare-and-swap.
    pub async fn replace<T: DeserializeOwned>(
        &self,
        resource: &Resource,
        name: &str,
        object: &impl Serialize,
    ) -> Result<T> {
        self.call(Request::with_body(
            Method::PUT,
            object_path(resource, name)?,
            object,
        )?)
        .await
    }

    /// Applies a JSON merge patch. With a `resourceVersion` in it, this is a compare-and-swap.
    pub async fn patch<T: DeserializeOwned>(
        &self,
        resource: &Resource,
        name: &str,
        patch: &impl Serialize,
    ) -> Result<T> {
        self.call(Request::with_body(
            Method::PATCH,
            object_path(resource, name)?,
            patch,
        )?)
        .await
    }

    /// Applies a strategic merge patch, which can change one item of a list. Custom resources take none.
    pub async fn patch_strategically(
        &self,
        resource: &Resource,
        name: &str,
        patch: &impl Serialize,
    ) -> Result<()> {
        self.fetch(
            Request::with_body(Method::PATCH, object_path(resource, name)?, patch)?.strategic(),
        )
        .await
        .map(drop)
    }

    /// Server-side apply. `manager` takes over the fields that `object` has, and gives up those that it had besides.
    pub async fn apply<T: DeserializeOwned>(
        &self,
        resource: &Resource,
        name: &str,
        object: &impl Serialize,
        manager: &str,
    ) -> Result<T> {
        let manager = String::from_iter(form_urlencoded::byte_serialize(manager.as_bytes()));
        let url = format!(
            "{}?force=true&fieldManager={manager}",
            object_path(resource, name)?
        );
        self.call(Request::with_body(Method::PATCH, url, object)?.applied())
            .await
    }

    /// Has the server check a new object, admission included, and store nothing.
    pub async fn create_dry_run(&self, resource: &Resource, object: &impl Serialize) -> Result<()> {
        self.fetch(Request::with_body(
            Method::POST,
            format!("{}?dryRun=All", resource.path(None)),
            object,
        )?)
        .await
        .map(drop)
    }

    /// Has the server check a merge patch, admission included, and store nothing.
    pub async fn patch_dry_run(
        &self,
        resource: &Resource,
        name: &str,
        patch: &impl Serialize,
    ) -> Result<()> {
        let url = format!("{}?dryRun=All", object_path(resource, name)?);
        self.fetch(Request::with_body(Method::PATCH, url, patch)?)
            .await
            .map(drop)
    }

    pub async fn delete(
        &self,
        resource: &Resource,
        name: &str,
        options: &DeleteOptions,
    ) -> Result<()> {
        let request = Request::with_body(
            Method::DELETE,
            object_path(resource, name)?,
            &options.to_json(),
        )?;
        self.fetch(request).await.map(drop)
    }

    /// Reads an object, lets `change` edit it and writes it back, starting over on a conflict.
    /// Fields that `T` does not know, such as those of a newer Kubernetes, are kept.
    pub async fn update<T: DeserializeOwned + Serialize>(
        &self,
        resource: &Resource,
        name: &str,
        mut change: impl FnMut(&mut T),
    ) -> Result<T> {
        let to_json = |object: &T| {
            serde_json::to_value(object).map_err(|error| Error::Request(error.to_string()))
        };
        let mut tries = 0;
        loop {
            let mut object: T = self.get(resource, name).await?;
            let before = to_json(&object)?;
            change(&mut object);
            let mut patch = merge_patch(&before, to_json(&object)?);
            patch["metadata"]["resourceVersion"] = before["metadata"]["resourceVersion"].clone();
            tries += 1;
            match self.patch(resource, name, &patch).await {
                Err(error) if error.is_conflict() && tries < CONFLICT_TRIES => {
                    tokio::time::sleep(std::time::Duration::from_millis(fastrand::u64(
                        ..10 << tries.min(6),
                    )))
                    .await;
                }
                result => return result,
            }
        }
    }
}

/// Without this check an empty name would address the whole collection, and delete it.
pub(crate) fn object_path(resource: &Resource, name: &str) -> Result<String> {
    if matches!(name, "" | "." | "..") {
        return Err(Error::Request(format!(
            "{name:?} is not a name for one of {resource}"
        )));
    }
    Ok(resource.path(Some(name)))
}

/// The RFC 7386 patch that turns `before` into `after`.
fn merge_patch(before: &serde_json::Value, after: serde_json::Value) -> serde_json::Value {
    use serde_json::Value::{Null, Object};
    match (before, after) {
        (Object(before), Object(after)) => {
            let removed: Vec<_> = before
                .keys()
                .filter(|key| !after.contains_key(*key))
                .cloned()
                .collect();
            let changed = after
                .into_iter()
                .filter_map(|(key, new)| match before.get(&key) {
                    Some(old) if *old == new => None,
                    old => Some((key, merge_patch(old.unwrap_or(&Null), new))),
                });
            Object(
                changed
                    .chain(removed.into_iter().map(|key| (key, Null)))
                    .collect(),
            )
        }
        (_, after) => after,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_merge_patch_names_only_what_changed() {
        let before = json!({"keep": 1, "drop": 2, "deep": {"keep": 1, "edit": [1]}});
        let after = json!({"keep": 1, "add": {"a": 1}, "deep": {"keep": 1, "edit": [2]}});
        assert_eq!(
            merge_patch(&before, after),
            json!({"drop": null, "add": {"a": 1}, "deep": {"edit": [2]}})
        );
    }

    #[test]
    fn an_empty_name_is_refused() {
        assert!(object_path(&Resource::NODES, "").is_err());
    }
}
