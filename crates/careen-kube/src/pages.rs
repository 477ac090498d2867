//! A list, page by page, in either format.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{
    Client, Error, Resource, Result, Selectors,
    client::Request,
    protobuf::{ListItems, MAGIC},
};

/// As a multiple of the first.
const LARGEST_PAGE: u32 = 20;

#[derive(Clone, Copy)]
pub(crate) enum Item<'a> {
    Json(&'a [u8]),
    Protobuf(&'a [u8]),
}

#[derive(Deserialize)]
struct Page<'a> {
    #[serde(default)]
    metadata: PageMetadata,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PageMetadata {
    resource_version: String,
    r#continue: String,
}

impl Client {
    /// The decoded items and the version to watch from.
    pub(crate) async fn list_with<T>(
        &self,
        resource: &Resource,
        selectors: &Selectors,
        prefers_protobuf: bool,
        mut decode: impl FnMut(Item) -> Result<T>,
    ) -> Result<(Vec<T>, String)> {
        let mut items = Vec::new();
        let mut next = String::new();
        let mut limit = self.page_size();
        loop {
            // A cache answers in one piece, whatever the limit.
            let version = if selectors.from_cache && next.is_empty() {
                "0"
            } else {
                ""
            };
            let url = selectors.url(
                resource,
                &[
                    ("limit", &limit.to_string()),
                    ("continue", &next),
                    ("resourceVersion", version),
                ],
            );
            let request = Request::get(url).preferring_protobuf(prefers_protobuf);
            match self
                .read_page(request, |item| decode(item).map(|item| items.push(item)))
                .await
            {
                // The state was compacted away between two pages. One unpaged list cannot expire.
                Err(error) if error.code() == Some(410) && !next.is_empty() => {
                    (items, next, limit) = Default::default()
                }
                Err(error) => return Err(error),
                Ok(page) if page.r#continue.is_empty() => {
                    return Ok((items, page.resource_version));
                }
                Ok(page) => next = page.r#continue,
            }
            // The server's work for each page grows with the whole list, so a long one is asked for in fewer.
            if prefers_protobuf {
                limit = limit
                    .saturating_mul(2)
                    .min(self.page_size().saturating_mul(LARGEST_PAGE));
            }
        }
    }

    /// A proxy may answer in JSON, whatever was asked for.
    async fn read_page(
        &self,
        request: Request,
        mut visit: impl FnMut(Item) -> Result<()>,
    ) -> Result<PageMetadata> {
        let mut body = self.open_in_turn(request).await?;
        let mut start = Vec::new();
        while !start.starts_with(MAGIC) {
            let Some(bytes) = self.read_on(&mut body).await? else {
                let page: Page =
                    serde_json::from_slice(&start).map_err(|error| Error::decode(&error))?;
                page.items
                    .unwrap_or_default()
                    .into_iter()
                    .try_for_each(|item| visit(Item::Json(item.get().as_bytes())))?;
                return Ok(page.metadata);
            };
            start.extend_from_slice(&bytes);
        }
        let mut list = ListItems::default();
        let mut next = Some(bytes::Bytes::from(start));
        while let Some(bytes) = next {
            list.push(&bytes, |item| visit(Item::Protobuf(item)))?;
            next = self.read_on(&mut body).await?;
        }
        list.finish().map(|()| PageMetadata {
            resource_version: list.version,
            r#continue: list.next_page,
        })
    }
}
