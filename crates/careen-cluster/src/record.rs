//! What is stored of a cluster.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    installed::Installed,
    machine::{Machine, Phase},
    spec::{Cluster, Role, Secret},
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Record {
    pub(crate) id: String,
    /// Changes with each request that is accepted. It is a time in nanoseconds, as MOC's versions
    /// are.
    pub(crate) revision: u64,
    /// What was asked for last, whether or not it has been reached.
    pub(crate) cluster: Cluster,
    pub(crate) state: Provisioning,
    pub(crate) previous_state: Option<Provisioning>,
    pub(crate) last_error: Option<String>,
    pub(crate) kubeconfig: Option<Secret>,
    /// A machine is listed from before it is made until after it is gone.
    pub(crate) machines: Vec<Machine>,
    /// The etcd snapshot from before the replacements that are under way.
    pub(crate) snapshot: Option<String>,
    #[serde(default, skip_serializing_if = "Installed::is_empty")]
    pub(crate) installed: Installed,
    #[serde(default, skip_serializing_if = "RecordLocation::is_here")]
    pub(crate) home: RecordLocation,
    /// The folder in which the machines run. It is set once the record has left that state folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) folder: Option<PathBuf>,
}

/// Where the authoritative copy of a record is.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum RecordLocation {
    /// It is in the store of the cluster's manager.
    #[default]
    Here,
    /// A restore has brought it back to the manager. The cluster may still hold an earlier copy,
    /// which is invalidated once the cluster answers.
    Reclaimed,
    /// This copy is authoritative if, and only if, the cluster holds this handoff token in place of
    /// a record.
    Moving {
        #[serde(rename = "deed")]
        token: String,
    },
    /// It is in the cluster. A manager has only a [pointer](Record::pointer).
    Inside,
}

impl RecordLocation {
    fn is_here(&self) -> bool {
        *self == Self::Here
    }

    /// Whether the manager's copy is authoritative, without a question to the cluster.
    pub(crate) fn is_with_manager(&self) -> bool {
        matches!(self, Self::Here | Self::Reclaimed)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Provisioning {
    Creating,
    Created,
    CreateFailed,
    Updating,
    Updated,
    UpdateFailed,
    Deleting,
    DeleteFailed,
    Imported,
}

impl Provisioning {
    pub fn is_under_way(self) -> bool {
        matches!(self, Self::Creating | Self::Updating | Self::Deleting)
    }

    pub(crate) fn is_settled(self) -> bool {
        matches!(self, Self::Created | Self::Updated | Self::Imported)
    }

    pub(crate) fn is_deletion(self) -> bool {
        matches!(self, Self::Deleting | Self::DeleteFailed)
    }

    pub(crate) fn failed(self) -> Self {
        match self {
            Self::Creating => Self::CreateFailed,
            Self::Updating => Self::UpdateFailed,
            Self::Deleting => Self::DeleteFailed,
            other => other,
        }
    }
}

impl Record {
    pub(crate) fn new(cluster: Cluster, state: Provisioning) -> Self {
        let id = format!("{:032x}", fastrand::u128(..));
        let mut record = Self {
            id: [&id[..8], &id[8..12], &id[12..16], &id[16..20], &id[20..]].join("-"),
            revision: 0,
            cluster,
            state,
            previous_state: None,
            last_error: None,
            kubeconfig: None,
            machines: Vec::new(),
            snapshot: None,
            installed: Installed::default(),
            home: RecordLocation::Here,
            folder: None,
        };
        record.revise();
        record
    }

    /// Returns what a manager keeps of a pivoted cluster: enough to find, start and delete it,
    /// without the spec's secrets.
    pub(crate) fn pointer(&self) -> Self {
        Self {
            cluster: self.cluster.redacted(),
            installed: Installed::default(),
            home: RecordLocation::Inside,
            ..self.clone()
        }
    }

    /// Returns the folder in which the cluster's provider keeps its files.
    pub(crate) fn folder_in(&self, state_folder: &Path) -> PathBuf {
        self.folder
            .clone()
            .unwrap_or_else(|| state_folder.join(format!("cluster-{}", self.id)))
    }

    /// Checks a record that comes from elsewhere, such as a backup. Its folder is written to, and
    /// is removed with the cluster, so it must not name any other.
    pub(crate) fn names_its_own_folder(&self) -> bool {
        let is_own = |folder: &PathBuf| {
            folder.is_absolute() && folder.ends_with(format!("cluster-{}", self.id))
        };
        self.id.chars().all(|c| c.is_ascii_hexdigit() || c == '-')
            && self.folder.as_ref().is_none_or(is_own)
    }

    pub(crate) fn revise(&mut self) {
        let now = u64::try_from(Timestamp::now().as_nanosecond()).unwrap_or(0);
        self.revision = now.max(self.revision + 1);
    }

    pub(crate) fn enter(&mut self, state: Provisioning) {
        if state != self.state {
            self.previous_state = Some(std::mem::replace(&mut self.state, state));
        }
    }

    pub(crate) fn control_plane(&self) -> impl Iterator<Item = &Machine> {
        self.machines
            .iter()
            .filter(|machine| machine.role == Role::ControlPlane)
    }

    pub(crate) fn machine_mut(&mut self, name: &str) -> Option<&mut Machine> {
        self.machines
            .iter_mut()
            .find(|machine| machine.name == name)
    }

    /// Whether the API is behind load balancers, of which none is left.
    pub(crate) fn is_cut_off(&self) -> bool {
        let spec = &self.cluster.spec;
        let has_balancer = self
            .machines
            .iter()
            .any(|it| it.role == Role::LoadBalancer && it.is_serving());
        spec.provider.is_real() && spec.has_load_balancer() && !has_balancer
    }

    /// Whether an API server has ever answered.
    pub(crate) fn has_booted(&self) -> bool {
        self.control_plane()
            .any(|machine| machine.phase != Phase::Creating)
    }
}
