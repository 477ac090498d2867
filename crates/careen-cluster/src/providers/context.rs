//! One cluster, as a provider sees it.

use std::{cell::RefCell, fs, path::PathBuf};

use crate::{
    machine::Machine,
    record::Record,
    spec::{Cluster, Spec},
};

pub(crate) struct ClusterContext {
    pub(crate) id: String,
    pub(crate) cluster: Cluster,
    /// The provider keeps its files here, on this computer. It is deleted with the cluster.
    pub(crate) folder: PathBuf,
    machines: RefCell<Vec<Machine>>,
}

impl ClusterContext {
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

    /// Returns the machines as they are on record now.
    pub(crate) fn machines(&self) -> Vec<Machine> {
        self.machines.borrow().clone()
    }

    /// Returns the mark by which a host knows which cluster and machine it belongs to.
    pub(crate) fn owner_of(&self, machine: &Machine) -> String {
        format!("{} {}", self.id, machine.name)
    }

    pub(crate) fn follow(&self, record: &Record) {
        self.machines.borrow_mut().clone_from(&record.machines);
    }

    /// Returns the folder in which loaded archives are kept for the nodes that come later.
    pub(crate) fn images_folder(&self) -> PathBuf {
        self.folder.join("images")
    }

    /// Lists them with the oldest first, so that the newest decides what a tag means.
    pub(crate) fn image_archives(&self) -> Vec<PathBuf> {
        let mut archives = careen_bootstrap::files::entries_of(&self.images_folder());
        archives.retain(|path| path.extension().is_some_and(|it| it == "tar"));
        archives.sort_by_key(|path| fs::symlink_metadata(path).and_then(|it| it.modified()).ok());
        archives
    }
}
