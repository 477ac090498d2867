//! Lists, then watches, for ever. A watch that ends resumes; a version that has expired starts a new list.

use std::time::Duration;

use http_body_util::BodyExt;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{
    store::Store,
    wire::{self, Change, Events},
};
use crate::{Client, Error, Field, Resource, Result, Selectors, client::Request, retry::Backoff};

/// The server is asked to end each watch after this many seconds, so silence for much longer
/// means that the connection is dead.
const WATCH_SECONDS: std::ops::Range<u64> = 45..60;
const LONGEST_SILENCE: Duration = Duration::from_secs(65);

/// The pace for a user who may not watch, and the fastest that watches are opened.
const POLL: Duration = Duration::from_secs(1);
/// A server that has just started refuses everything until it has loaded its RBAC rules, so a
/// refused watch is tried again now and then.
const POLLS_BETWEEN_WATCHES: u32 = 30;

enum State {
    Listing { polls_left: u32 },
    Watching { version: String },
}

pub(super) async fn run<T: DeserializeOwned>(
    client: &Client,
    resource: &Resource,
    selectors: &Selectors,
    fields: &[Field],
    store: &Store<T>,
) {
    let mut state = State::Listing { polls_left: 0 };
    let mut backoff = Backoff::new();
    loop {
        let result = match &mut state {
            State::Listing { polls_left } => {
                match list(client, resource, selectors, fields, store).await {
                    Ok(version) => {
                        if *polls_left == 0 {
                            state = State::Watching { version };
                            continue;
                        }
                        *polls_left -= 1;
                        sleep(POLL).await;
                        Ok(())
                    }
                    Err(error) if error.is_transient() => Err(error),
                    Err(error) => {
                        store.refuse(error.clone());
                        Err(error)
                    }
                }
            }
            State::Watching { version } => {
                let opened = Instant::now();
                let result = watch(client, resource, selectors, fields, store, version).await;
                match &result {
                    Ok(()) => sleep_until(opened + POLL).await,
                    Err(error) if error.is_forbidden() => {
                        state = State::Listing {
                            polls_left: POLLS_BETWEEN_WATCHES,
                        }
                    }
                    Err(error) if can_resume_after(error) => {}
                    Err(_) => state = State::Listing { polls_left: 0 },
                }
                // A proxy may cut every connection after a few seconds, and each pause leaves the cache behind.
                let was_cut = matches!(result, Err(Error::Unreachable { .. }));
                if opened.elapsed() > if was_cut { POLL } else { LONGEST_SILENCE / 4 } {
                    backoff = Backoff::new();
                }
                result
            }
        };
        if let Err(error) = result {
            tracing::debug!(%resource, %error, "list or watch failed");
            backoff.wait(&error).await;
        }
    }
}

/// Returns the version to watch from.
async fn list<T: DeserializeOwned>(
    client: &Client,
    resource: &Resource,
    selectors: &Selectors,
    fields: &[Field],
    store: &Store<T>,
) -> Result<String> {
    let mut scratch = Vec::new();
    // A second list may reach another server, whose cache is behind what was seen already.
    let selectors = selectors
        .clone()
        .cached(selectors.from_cache && !store.is_synced());
    let listing = client.list_with(resource, &selectors, !fields.is_empty(), |item| {
        wire::listed(item, fields, &mut scratch, |key, version| {
            store.key_at(key, version)
        })
    });
    let (items, version) = listing.await?;
    store.replace(items);
    Ok(version)
}

/// Anything else, such as a 410 or the 504 of a version from the future, needs a new list.
fn can_resume_after(error: &Error) -> bool {
    matches!(error, Error::Unreachable { .. }) || matches!(error.code(), Some(429 | 502 | 503))
}

/// Follows one watch to its end, moving `version` along.
async fn watch<T: DeserializeOwned>(
    client: &Client,
    resource: &Resource,
    selectors: &Selectors,
    fields: &[Field],
    store: &Store<T>,
    version: &mut String,
) -> Result<()> {
    let seconds = fastrand::u64(WATCH_SECONDS).to_string();
    let parameters = [
        ("watch", "true"),
        ("allowWatchBookmarks", "true"),
        ("resourceVersion", version.as_str()),
        ("timeoutSeconds", &seconds),
    ];
    let request =
        Request::get(selectors.url(resource, &parameters)).preferring_protobuf(!fields.is_empty());
    let mut body = client.open(request).await?;
    let mut events = Events::default();
    loop {
        let frame = match timeout(LONGEST_SILENCE, body.frame()).await {
            Ok(Some(frame)) => {
                frame.map_err(|error| client.unreachable(crate::error::root_cause(&error)))?
            }
            Ok(None) => return Ok(()),
            Err(_) => return Err(client.unreachable("the watch fell silent".into())),
        };
        let Some(data) = frame.data_ref() else {
            continue;
        };
        events.push(data, fields, |change| {
            *version = match change {
                Change::Applied(decoded) => {
                    let version = decoded.version.to_string();
                    store.apply(decoded);
                    version
                }
                Change::Deleted { key, version } => {
                    store.remove(&key);
                    version
                }
                Change::Bookmark { version } => version,
            };
        })?;
    }
}
