//! Reads a cluster from `careen snapshot`, or from the output of `kubectl get -o json` or `-o yaml`.

mod entry;
mod essentials;
mod format;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use careen_input::{TextReader, for_each_object};
use careen_model::{ClusterState, IfAbsent, WatchedKind};
use serde::Serialize;
use serde_json::Value;

use self::entry::{Entry, EntryWithEssentials};
pub use self::format::{Essentials, ListedKind, Listing, snapshot_kinds};
use crate::{
    MetadataIndex,
    files::{FileError, InputError, ObjectError, read_files},
};

/// About what kubectl prints for the largest cluster that Kubernetes supports.
const MAX_FILE_BYTES: u64 = 2 << 30;

#[derive(Debug, thiserror::Error)]
pub enum SnapshotError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error("the input has no {0}s; a plan needs at least `kubectl get nodes,pods -A`")]
    MissingKind(&'static str),
}

#[derive(Default)]
pub struct Snapshot {
    pub cluster: ClusterState,
    pub metadata: MetadataIndex,
    /// How many files in folders had no Kubernetes objects.
    pub passed_over: usize,
    /// The kinds of which the input has an object, or says that it has them all.
    kinds: BTreeSet<String>,
    /// The cluster's version, if the file says.
    pub kubernetes: Option<String>,
    pub taken: Option<jiff::Timestamp>,
    /// The essentials of each object, by its UID. Only [`Self::keeping_objects`] keeps them.
    pub objects: Option<BTreeMap<String, Value>>,
}

/// A gap in a plan, for lack of a kind.
#[derive(Serialize)]
pub struct Unchecked {
    pub kinds: String,
    pub consequence: &'static str,
}

impl Snapshot {
    /// For a rehearsal.
    pub fn keeping_objects() -> Self {
        Self {
            objects: Some(BTreeMap::new()),
            ..Self::default()
        }
    }

    /// A path may be a folder, or `-` for standard input. Of the Leases, only those in `state_namespace` are careen's.
    pub fn with_files(
        mut self,
        paths: &[PathBuf],
        state_namespace: &str,
    ) -> Result<Self, SnapshotError> {
        self.passed_over = read_files(paths, MAX_FILE_BYTES, |_, text| {
            self.add_text(text, state_namespace)
        })?;
        for kind in WatchedKind::ALL {
            if kind.if_absent() == IfAbsent::Refuse && !self.has(*kind) {
                return Err(SnapshotError::MissingKind(kind.api().kind));
            }
        }
        Ok(self)
    }

    pub fn add_text(&mut self, text: TextReader, state_namespace: &str) -> Result<(), InputError> {
        let documents = if self.objects.is_some() {
            for_each_object(text, |kept: EntryWithEssentials| {
                self.objects.get_or_insert_default().extend(kept.essentials);
                self.add(kept.entry, state_namespace)
            })?
        } else {
            for_each_object(text, |entry| self.add(entry, state_namespace))?
        };
        if documents == 0 {
            return Err(InputError::Empty);
        }
        Ok(())
    }

    fn add(&mut self, entry: Entry, state_namespace: &str) -> Result<(), Box<ObjectError>> {
        match entry {
            Entry::Header(header) => {
                self.kinds.extend(header.kinds);
                self.kubernetes = header.kubernetes;
                self.taken = header.taken;
            }
            Entry::Metadata(metadata) => self.metadata.insert(*metadata),
            Entry::Watched(kind, object, metadata) => {
                if let Some(metadata) = metadata {
                    self.metadata.insert(*metadata);
                }
                self.kinds.insert(kind.api().kind.into());
                object.insert_into(&mut self.cluster);
            }
            Entry::Lease(lease) if lease.namespace.as_deref() == Some(state_namespace) => {
                lease.decoded?.insert_into(&mut self.cluster);
            }
            Entry::Lease(_) | Entry::Other => {}
            Entry::Invalid(error) => return Err(error),
        }
        Ok(())
    }

    pub fn has(&self, kind: WatchedKind) -> bool {
        self.kinds.contains(kind.api().kind)
    }

    /// In kubectl's output, a kind with no objects cannot be told from one that was not asked for.
    pub fn unchecked(&self) -> Vec<Unchecked> {
        let mut unchecked = Vec::new();
        for alternatives in WatchedKind::ALL.chunk_by(|a, b| a.if_absent() == b.if_absent()) {
            let IfAbsent::Warn(consequence) = alternatives[0].if_absent() else {
                continue;
            };
            if !alternatives.iter().any(|kind| self.has(*kind)) {
                let names: Vec<_> = alternatives.iter().map(|kind| kind.api().kind).collect();
                unchecked.push(Unchecked {
                    kinds: names.join(" or "),
                    consequence,
                });
            }
        }
        unchecked
    }
}
