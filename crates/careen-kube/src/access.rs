//! Asks the server what it serves and what the user may do.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Client, Resource, Result, client::Request};

impl Client {
    /// The server's version, such as `v1.34.3`.
    pub async fn server_version(&self) -> Result<String> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Version {
            git_version: String,
        }
        Ok(self
            .call::<Version>(Request::get("/version"))
            .await?
            .git_version)
    }

    /// The versions in which an API group is served, the preferred one first. There are none for an unknown group.
    pub async fn group_versions(&self, group: &str) -> Result<Vec<String>> {
        let found = match self
            .call::<Value>(Request::get(format!("/apis/{group}")))
            .await
        {
            Err(error) if error.is_not_found() => return Ok(Vec::new()),
            found => found?,
        };
        let preferred = &found["preferredVersion"];
        let all = found["versions"].as_array().into_iter().flatten();
        let versions = [preferred]
            .into_iter()
            .chain(all.filter(|version| *version != preferred));
        Ok(versions
            .filter_map(|it| it["version"].as_str())
            .map(String::from)
            .collect())
    }

    /// The body of a path that is no resource, such as `/metrics`.
    pub async fn get_text(&self, path: &str) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.fetch(Request::get(path)).await?).into_owned())
    }

    /// Whether the server has finished starting and can reach its storage.
    pub async fn is_ready(&self) -> bool {
        self.fetch(Request::get("/readyz")).await.is_ok()
    }

    /// Whether this user may use `verb` on `resource`, or on the one object `name`, as
    /// `kubectl auth can-i` would tell.
    pub async fn can(&self, verb: &str, resource: &Resource, name: Option<&str>) -> Result<bool> {
        let (plural, subresource) = resource.parts();
        let review = json!({
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SelfSubjectAccessReview",
            "spec": { "resourceAttributes": {
                "verb": verb,
                "group": resource.group,
                "resource": plural,
                "subresource": subresource,
                "namespace": resource.namespace,
                "name": name,
            }},
        });
        let reviews = Resource::new("authorization.k8s.io", "v1", "selfsubjectaccessreviews");
        let answer: Value = self.create(&reviews, &review).await?;
        Ok(answer["status"]["allowed"] == true)
    }
}
