//! One cluster, as a provider sees it.

use std::{cell::RefCell, fs, path::PathBuf};

use crate::{
    Cluster, Spec,
    record::{Machine, Record},
};

pub(crate) struct Site {
    pub(crate) id: String,
    pub(crate) cluster: Cluster,
    /// For whatever the provider keeps on this machine. It is deleted with the cluster.
    pub(crate) folder: PathBuf,
    machines: RefCell<Vec<Machine>>,
}

impl Site {
    pub(crate) fn new(record: &Record, folder: PathBuf) -> Self {
        Self {
            id: record.id.clone(),
            cluster: record.cluster.clone(),
            folder,
            machines: record.machines.clone().into(),
        }
    }

    pub(crate) fn spec(&self) -> &Spec {
        &self.cluster.spec
    }

    /// As they are on record now.
    pub(crate) fn machines(&self) -> Vec<Machine> {
        self.machines.borrow().clone()
    }

    pub(crate) fn owner_of(&self, machine: &Machine) -> String {
        format!("{} {}", self.id, machine.name)
    }

    pub(crate) fn follow(&self, record: &Record) {
        self.machines.borrow_mut().clone_from(&record.machines);
    }

    /// Has the archives that were loaded, for the nodes that come later.
    pub(crate) fn images_folder(&self) -> PathBuf {
        self.folder.join("images")
    }

    /// The oldest first, so that the newest has the last word on a tag.
    pub(crate) fn image_archives(&self) -> Vec<PathBuf> {
        let mut entries: Vec<_> = fs::read_dir(self.images_folder())
            .into_iter()
            .flatten()
            .flatten()
            .collect();
        entries.sort_by_key(|entry| entry.metadata().and_then(|file| file.modified()).ok());
        entries
            .iter()
            .map(fs::DirEntry::path)
            .filter(|path| path.extension().is_some_and(|it| it == "tar"))
            .collect()
    }
}
