//! One parsed document. Only one of its objects at a time is ever in memory as a [`Value`].

use std::{fmt, marker::PhantomData};

use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::error::{ContentError, Fault, MAX_DEPTH};

/// This is how both parsers word the end of their own limit on depth.
pub(super) const TOO_DEEP: &str = "recursion limit";

/// A document, or an item of a List.
pub(super) enum Document<T> {
    Null,
    Object(T),
    /// An item with no `kind`, in a List whose own `kind` may still follow. It waits as JSON text.
    Untyped(Box<str>),
    List(Box<List<T>>),
}

pub(super) struct List<T> {
    items: Vec<Document<T>>,
    item_type: Option<ItemType>,
    /// kubectl prints a List's kind after its items, so a cut between two lines of YAML loses it.
    is_cut_off: bool,
    has_more_pages: bool,
}

/// In a list straight from the API, such as a `PodList`, only the list says what its items are.
struct ItemType {
    api_version: Value,
    kind: String,
}

impl ItemType {
    fn of(list: &Map<String, Value>) -> Option<Self> {
        let kind = item_kind(list).filter(|kind| !kind.is_empty())?;
        Some(Self {
            api_version: list.get("apiVersion")?.clone(),
            kind: kind.into(),
        })
    }

    fn add_to(&self, item: &mut Map<String, Value>) {
        item.insert("apiVersion".into(), self.api_version.clone());
        item.insert("kind".into(), self.kind.as_str().into());
    }
}

/// `Pod` for a `PodList`, and the empty string for a `List`.
fn item_kind(list: &Map<String, Value>) -> Option<&str> {
    list.get("kind")?.as_str()?.strip_suffix("List")
}

fn has_more_pages(metadata: &Value) -> bool {
    let token = metadata["continue"].as_str().unwrap_or_default();
    let remaining = metadata["remainingItemCount"].as_u64().unwrap_or(0);
    !token.is_empty() || remaining > 0
}

impl<T: From<Value>> Document<T> {
    /// Visits its objects in their order.
    pub(super) fn unpack<E>(
        self,
        visit: &mut impl FnMut(T) -> Result<(), E>,
    ) -> Result<(), ContentError<E>> {
        self.unpack_as(None, visit)
    }

    fn unpack_as<E>(
        self,
        item_type: Option<&ItemType>,
        visit: &mut impl FnMut(T) -> Result<(), E>,
    ) -> Result<(), ContentError<E>> {
        let object = match self {
            Self::List(list) => return list.unpack(visit),
            Self::Null => T::from(Value::Null),
            Self::Object(object) => object,
            Self::Untyped(json) => {
                let mut fields = serde_json::from_str(&json).unwrap_or_default();
                if let Some(item_type) = item_type {
                    item_type.add_to(&mut fields);
                }
                T::from(Value::Object(fields))
            }
        };
        visit(object).map_err(|error| Fault::Object(error).into())
    }
}

impl<T: From<Value>> List<T> {
    fn unpack<E>(self, visit: &mut impl FnMut(T) -> Result<(), E>) -> Result<(), ContentError<E>> {
        if self.is_cut_off {
            return Err(Fault::CutOff {
                item: self.items.len(),
            }
            .into());
        }
        if self.has_more_pages {
            return Err(Fault::OnePage.into());
        }
        for (number, item) in (1..).zip(self.items) {
            if let Err(mut error) = item.unpack_as(self.item_type.as_ref(), visit) {
                error.items.push(number);
                return Err(error);
            }
        }
        Ok(())
    }
}

impl<'de, T: From<Value>> Deserialize<'de> for Document<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let root = Seed {
            depth: 0,
            item_type: None,
            object: PhantomData,
        };
        root.deserialize(deserializer)
    }
}

/// Parses one [`Document`], and knows what surrounds it.
struct Seed<'a, T> {
    /// How many maps and sequences it is inside.
    depth: usize,
    item_type: Option<&'a ItemType>,
    object: PhantomData<T>,
}

impl<T: From<Value>> Seed<'_, T> {
    fn child<'b>(&self, item_type: Option<&'b ItemType>) -> Seed<'b, T> {
        Seed {
            depth: self.depth + 1,
            item_type,
            object: PhantomData,
        }
    }

    fn object(&self, mut fields: Map<String, Value>) -> Document<T> {
        let is_item = self.depth > 0;
        if is_item && !fields.contains_key("kind") {
            match self.item_type {
                Some(item_type) => item_type.add_to(&mut fields),
                None => return Document::Untyped(Value::Object(fields).to_string().into()),
            }
        }
        Document::Object(T::from(Value::Object(fields)))
    }

    /// It is for the caller to say that this is no Kubernetes object.
    fn scalar<E>(value: impl Into<Value>) -> Result<Document<T>, E> {
        Ok(Document::Object(T::from(value.into())))
    }
}

impl<'de, T: From<Value>> DeserializeSeed<'de> for Seed<'_, T> {
    type Value = Document<T>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Document<T>, D::Error> {
        if self.depth > MAX_DEPTH {
            return Err(de::Error::custom(TOO_DEEP));
        }
        deserializer.deserialize_any(self)
    }
}

impl<'de, T: From<Value>> Visitor<'de> for Seed<'_, T> {
    type Value = Document<T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a Kubernetes object or a List")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Document<T>, A::Error> {
        let mut fields = Map::new();
        let mut items = None;
        while let Some(key) = map.next_key::<String>()? {
            if key == "items" {
                let item_type = ItemType::of(&fields);
                items = match map.next_value_seed(self.child(item_type.as_ref()))? {
                    Document::List(list) => Some(list.items),
                    _ => Some(Vec::new()),
                };
            } else {
                let value: Value = map.next_value()?;
                if self.depth + 1 + depth_of(&value) > MAX_DEPTH {
                    return Err(de::Error::custom(TOO_DEEP));
                }
                fields.insert(key, value);
            }
        }
        let Some(items) = items else {
            return Ok(self.object(fields));
        };
        // kubectl prints `metadata` after `kind`. Support bundles have whole lists with no type.
        let is_whole = fields.contains_key("metadata") && !fields.contains_key("apiVersion");
        Ok(Document::List(Box::new(List {
            items,
            item_type: ItemType::of(&fields),
            is_cut_off: item_kind(&fields).is_none() && !is_whole,
            has_more_pages: fields.get("metadata").is_some_and(has_more_pages),
        })))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut sequence: A) -> Result<Document<T>, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = sequence.next_element_seed(self.child(self.item_type))? {
            items.push(item);
        }
        Ok(Document::List(Box::new(List {
            items,
            item_type: None,
            is_cut_off: false,
            has_more_pages: false,
        })))
    }

    fn visit_unit<E>(self) -> Result<Document<T>, E> {
        Ok(Document::Null)
    }

    fn visit_none<E>(self) -> Result<Document<T>, E> {
        Ok(Document::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Document<T>, E> {
        Self::scalar(value)
    }

    fn visit_i64<E>(self, value: i64) -> Result<Document<T>, E> {
        Self::scalar(value)
    }

    fn visit_u64<E>(self, value: u64) -> Result<Document<T>, E> {
        Self::scalar(value)
    }

    fn visit_f64<E>(self, value: f64) -> Result<Document<T>, E> {
        Self::scalar(value)
    }

    fn visit_str<E>(self, value: &str) -> Result<Document<T>, E> {
        Self::scalar(value)
    }
}

fn depth_of(value: &Value) -> usize {
    let deepest_child = match value {
        Value::Array(elements) => elements.iter().map(depth_of).max(),
        Value::Object(fields) => fields.values().map(depth_of).max(),
        _ => None,
    };
    deepest_child.map_or(0, |depth| depth + 1)
}
