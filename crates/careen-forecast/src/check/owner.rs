//! Finds out whose an app is.

use careen_model::{App, Labels, Pod};

use super::report::AppOwner;
use crate::{MetadataIndex, ObjectMetadata};

/// Each may have a prefix, as in `example.com/team`.
const USUAL_KEYS: [&str; 2] = ["team", "owner"];

/// The app's own word comes before its pods', and that before its namespace's.
pub(super) fn find(
    index: &MetadataIndex,
    app: &App,
    pod: Option<&Pod>,
    key: Option<&str>,
) -> AppOwner {
    fn maps(metadata: Option<&ObjectMetadata>) -> impl Iterator<Item = &Labels> {
        metadata
            .into_iter()
            .flat_map(|it| [&it.labels, &it.annotations])
    }
    let mut sources = maps(index.of_app(app))
        .chain(pod.map(|pod| &*pod.labels))
        .chain(maps(index.of_namespace(&app.key.namespace)));
    let found = sources.find_map(|map| match key {
        Some(key) => Some((key, map.get(key).filter(|name| !name.is_empty())?)),
        None => usual_owner(map),
    });
    let (by, name) = found.map_or(("namespace", app.key.namespace.as_str()), |(by, name)| {
        (by, name)
    });
    AppOwner {
        by: by.to_owned(),
        name: name.to_owned(),
    }
}

fn usual_owner(map: &Labels) -> Option<(&'static str, &String)> {
    USUAL_KEYS.into_iter().find_map(|usual| {
        let mut entries = map.iter().filter(|(_, name)| !name.is_empty());
        let (_, name) = entries.find(|(key, _)| key.rsplit('/').next() == Some(usual))?;
        Some((usual, name))
    })
}
