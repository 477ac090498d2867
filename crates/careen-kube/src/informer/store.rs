//! The cache, its index and its subscribers, under one lock so that they never disagree.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use tokio::sync::{mpsc, watch};

use super::{
    event::Event,
    wire::{self, Decoded, Key, Listed},
};
use crate::{Error, Result};

pub(super) struct Store<T> {
    contents: Mutex<Contents<T>>,
    /// `None` until the first list has succeeded or been refused.
    sync: watch::Sender<Option<Result<()>>>,
}

struct Contents<T> {
    entries: BTreeMap<Key, Entry<T>>,
    undecodable: BTreeMap<Key, Error>,
    by_node: HashMap<Box<str>, BTreeSet<Key>>,
    /// `None` once the informer has stopped.
    subscribers: Option<Vec<mpsc::UnboundedSender<Event<T>>>>,
}

struct Entry<T> {
    uid: Box<str>,
    version: Box<str>,
    node: Option<Box<str>>,
    object: Arc<T>,
}

impl<T> Store<T> {
    pub(super) fn new() -> Self {
        let contents = Contents {
            entries: BTreeMap::new(),
            undecodable: BTreeMap::new(),
            by_node: HashMap::new(),
            subscribers: Some(Vec::new()),
        };
        Self {
            contents: Mutex::new(contents),
            sync: watch::Sender::new(None),
        }
    }

    fn lock(&self) -> MutexGuard<'_, Contents<T>> {
        self.contents.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn is_synced(&self) -> bool {
        matches!(*self.sync.borrow(), Some(Ok(())))
    }

    pub(super) async fn synced(&self) -> Result<()> {
        let mut sync = self.sync.subscribe();
        let settled = sync
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|result| result.clone());
        settled.unwrap_or(Err(Error::Stopped))
    }

    pub(super) fn get(&self, namespace: &str, name: &str) -> Option<Arc<T>> {
        self.lock()
            .entries
            .get(&wire::key(namespace, name))
            .map(|entry| Arc::clone(&entry.object))
    }

    pub(super) fn key_at(&self, key: &Key, version: &str) -> Option<Key> {
        self.lock()
            .entries
            .get_key_value(key)
            .filter(|(_, entry)| *entry.version == *version)
            .map(|(key, _)| Arc::clone(key))
    }

    pub(super) fn list(&self) -> Vec<Arc<T>> {
        self.lock()
            .entries
            .values()
            .map(|entry| Arc::clone(&entry.object))
            .collect()
    }

    pub(super) fn on_node(&self, node: &str) -> Vec<Arc<T>> {
        let contents = self.lock();
        let keys = contents.by_node.get(node).into_iter().flatten();
        keys.filter_map(|key| contents.entries.get(key))
            .map(|entry| Arc::clone(&entry.object))
            .collect()
    }

    pub(super) fn subscribe(&self) -> mpsc::UnboundedReceiver<Event<T>> {
        let (sender, receiver) = mpsc::unbounded_channel();
        let mut contents = self.lock();
        let cached = contents
            .entries
            .values()
            .map(|entry| Event::Added(Arc::clone(&entry.object)));
        let broken = contents
            .undecodable
            .iter()
            .map(|(key, error)| undecodable(key, error));
        for event in cached
            .chain(broken)
            .chain(self.is_synced().then_some(Event::Synced))
        {
            // The receiver is still here.
            let _ = sender.send(event);
        }
        if let Some(subscribers) = &mut contents.subscribers {
            subscribers.push(sender);
        }
        receiver
    }

    pub(super) fn apply(&self, decoded: Decoded<T>) {
        self.lock().apply(decoded);
    }

    pub(super) fn remove(&self, key: &Key) {
        self.lock().remove(key);
    }

    /// Takes a full list, and tells the subscribers how it differs from the cache.
    pub(super) fn replace(&self, list: Vec<Listed<T>>) {
        let mut contents = self.lock();
        let listed = BTreeSet::from_iter(list.iter().map(|item| match item {
            Listed::Unchanged(key) => key,
            Listed::New(decoded) => &decoded.key,
        }));
        let known = contents.entries.keys().chain(contents.undecodable.keys());
        let gone: Vec<Key> = known.filter(|key| !listed.contains(key)).cloned().collect();
        gone.iter().for_each(|key| contents.remove(key));
        for item in list {
            if let Listed::New(decoded) = item {
                contents.apply(*decoded);
            }
        }
        if !self.is_synced() {
            self.sync.send_replace(Some(Ok(())));
            contents.publish(|| Event::Synced);
        }
    }

    /// Lets those who wait for the first list know that it is not coming.
    pub(super) fn refuse(&self, error: Error) {
        if !self.is_synced() {
            self.sync.send_replace(Some(Err(error)));
        }
    }

    pub(super) fn close(&self) {
        self.lock().subscribers = None;
        self.refuse(Error::Stopped);
    }
}

impl<T> Contents<T> {
    fn apply(
        &mut self,
        Decoded {
            key,
            uid,
            version,
            node,
            object,
        }: Decoded<T>,
    ) {
        match self.entries.get(&key) {
            Some(cached) if cached.uid != uid => self.remove(&key),
            Some(cached) if cached.version == version => return,
            _ => {}
        }
        let new = match object {
            Ok(object) => object,
            Err(error) => {
                self.publish(|| undecodable(&key, &error));
                self.undecodable.insert(key, error);
                return;
            }
        };
        let old = self.take(&key);
        if let Some(node) = &node {
            self.by_node
                .entry(node.clone())
                .or_default()
                .insert(key.clone());
        }
        self.entries.insert(
            key,
            Entry {
                uid,
                version,
                node,
                object: Arc::clone(&new),
            },
        );
        self.publish(|| match &old {
            Some(old) => Event::Updated {
                old: Arc::clone(old),
                new: Arc::clone(&new),
            },
            None => Event::Added(Arc::clone(&new)),
        });
    }

    fn remove(&mut self, key: &Key) {
        if let Some(old) = self.take(key) {
            self.publish(|| Event::Deleted(Arc::clone(&old)));
        }
    }

    fn take(&mut self, key: &Key) -> Option<Arc<T>> {
        self.undecodable.remove(key);
        let entry = self.entries.remove(key)?;
        if let Some(node) = &entry.node
            && let Some(keys) = self.by_node.get_mut(node)
            && keys.remove(key)
            && keys.is_empty()
        {
            self.by_node.remove(node);
        }
        Some(entry.object)
    }

    fn publish(&mut self, event: impl Fn() -> Event<T>) {
        if let Some(subscribers) = &mut self.subscribers {
            subscribers.retain(|subscriber| subscriber.send(event()).is_ok());
        }
    }
}

fn undecodable<T>(key: &Key, error: &Error) -> Event<T> {
    Event::Undecodable {
        name: key.trim_start_matches('\0').replace('\0', "/"),
        error: error.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(name: &str, uid: &str, version: &str) -> Listed<String> {
        Listed::New(Box::new(Decoded {
            key: wire::key("", name),
            uid: uid.into(),
            version: version.into(),
            node: Some(format!("node-{version}").into()),
            object: Ok(format!("{name}{version}").into()),
        }))
    }

    #[test]
    fn a_relist_announces_exactly_what_was_missed() {
        let store = Store::new();
        store.replace(
            ["gone", "edited", "reborn", "same"]
                .map(|name| object(name, "a", "1"))
                .into(),
        );
        let mut events = store.subscribe();
        while !matches!(events.try_recv(), Ok(Event::Synced)) {}

        store.replace(vec![
            object("edited", "a", "2"),
            object("reborn", "b", "2"),
            Listed::Unchanged(wire::key("", "same")),
        ]);

        let seen: Vec<_> = std::iter::from_fn(|| events.try_recv().ok())
            .map(|event| format!("{event:?}"))
            .collect();
        let expected = [
            r#"Deleted("gone1")"#,
            r#"Updated { old: "edited1", new: "edited2" }"#,
            r#"Deleted("reborn1")"#,
            r#"Added("reborn2")"#,
        ];
        assert_eq!(seen, expected);
        assert_eq!(store.on_node("node-1"), [Arc::new("same1".to_owned())]);
    }
}
