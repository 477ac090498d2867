//! What is stored of a cluster.

use std::{
    fmt,
    net::Ipv4Addr,
    path::{Path, PathBuf},
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    Cluster, NodePool, Result, Role, Secret,
    error::Doing,
    nodes::Inheritance,
    reconciler::Installed,
    spec::{Size, Version},
};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub group: String,
    pub name: String,
}

impl Key {
    pub const DEFAULT_GROUP: &str = "default";

    /// For the names of files and objects: a key may come from a request that nothing has checked.
    pub(crate) fn digest(&self) -> String {
        crate::digest(format!("{}\0{}", self.group, self.name))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.group == Self::DEFAULT_GROUP {
            f.write_str(&self.name)
        } else {
            write!(f, "{}/{}", self.group, self.name)
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Record {
    pub(crate) id: String,
    /// Changes with each request that is accepted. It is a time in nanoseconds, as MOC's versions are.
    pub(crate) revision: u64,
    /// What was asked for last, whether or not it has been reached.
    pub(crate) cluster: Cluster,
    pub(crate) state: Provisioning,
    pub(crate) previous_state: Option<Provisioning>,
    pub(crate) last_error: Option<String>,
    pub(crate) kubeconfig: Option<Secret>,
    /// Each is listed before it is made, and until it is gone.
    pub(crate) machines: Vec<Machine>,
    /// The etcd snapshot from before the replacements that are under way.
    pub(crate) snapshot: Option<String>,
    #[serde(default, skip_serializing_if = "Installed::is_empty")]
    pub(crate) installed: Installed,
    #[serde(default, skip_serializing_if = "Home::is_here")]
    pub(crate) home: Home,
    /// For a record that has left the state folder in which its machines run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) folder: Option<PathBuf>,
}

/// Where the record is that counts.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Home {
    /// With the cluster's manager.
    #[default]
    Here,
    /// The same, by a restore. The cluster may hold an earlier copy, which is voided once it answers.
    Reclaimed,
    /// This copy counts if, and only if, the cluster holds this deed in place of a record.
    Moving { deed: String },
    /// In the cluster. A manager has only a [pointer](Record::pointer).
    Inside,
}

impl Home {
    fn is_here(&self) -> bool {
        *self == Self::Here
    }

    /// Without a word from the cluster.
    pub(crate) fn is_managers(&self) -> bool {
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

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Machine {
    /// Its Node's name too.
    pub(crate) name: String,
    pub(crate) pool: String,
    pub(crate) role: Role,
    /// With its patch number.
    pub(crate) version: Version,
    pub(crate) image: String,
    pub(crate) size: Size,
    pub(crate) phase: Phase,
    /// For a member of the control plane: its own API server's URL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) api: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) replaces: Option<String>,
    /// Kept until its Node has them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) inheritance: Option<Inheritance>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) place: Option<Place>,
    /// Its host is gone for good, so it is neither drained nor reset.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_lost: bool,
    /// The claims whose data is on it. They are looked up for each decision, and never stored.
    #[serde(skip)]
    pub(crate) local_claims: Vec<careen_model::Key>,
    /// Its certificates are still to be renewed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) renews_certificates: bool,
    /// When the first of them does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) certificates_expire: Option<Timestamp>,
}

/// Where a real machine is.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Place {
    /// No other machine has it. It decides the range of the node's pods.
    pub(crate) slot: u32,
    pub(crate) address: Ipv4Addr,
    /// One of its pool's `hosts`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) host: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Phase {
    Creating,
    Running,
    /// Its node has drained.
    Removing,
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
            home: Home::Here,
            folder: None,
        };
        record.revise();
        record
    }

    /// Enough to find the cluster, to wake it and to end it, without the spec's secrets.
    pub(crate) fn pointer(&self) -> Self {
        Self {
            cluster: self.cluster.redacted(),
            installed: Installed::default(),
            home: Home::Inside,
            ..self.clone()
        }
    }

    /// Where its provider keeps its files.
    pub(crate) fn folder_in(&self, state_folder: &Path) -> PathBuf {
        self.folder
            .clone()
            .unwrap_or_else(|| state_folder.join(format!("cluster-{}", self.id)))
    }

    /// For one that comes from elsewhere: that folder is written to, and removed with the cluster.
    pub(crate) fn names_its_own_folder(&self) -> bool {
        let is_own = |folder: &PathBuf| {
            folder.is_absolute() && folder.ends_with(format!("cluster-{}", self.id))
        };
        self.id.chars().all(|c| c.is_ascii_hexdigit() || c == '-')
            && self.folder.as_ref().is_none_or(is_own)
    }

    pub(crate) fn revise(&mut self) {
        self.revision = u64::try_from(Timestamp::now().as_nanosecond())
            .unwrap_or(0)
            .max(self.revision + 1);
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

    /// The API is behind load balancers, and none of them is left.
    pub(crate) fn is_cut_off(&self) -> bool {
        let (spec, serves) = (&self.cluster.spec, |it: &Machine| {
            it.role == Role::LoadBalancer && it.phase == Phase::Running && !it.is_lost
        });
        spec.provider.is_real() && spec.has_load_balancer() && !self.machines.iter().any(serves)
    }

    /// Whether an API server has ever answered.
    pub(crate) fn has_booted(&self) -> bool {
        self.control_plane()
            .any(|machine| machine.phase != Phase::Creating)
    }
}

impl Machine {
    pub(crate) fn new(pool: &NodePool, version: Version, others: &[Self]) -> Self {
        // Kubernetes' own alphabet for suffixes, which spells no words.
        let letter = || {
            fastrand::choice("bcdfghjklmnpqrstvwxz2456789".chars().collect::<Vec<_>>())
                .unwrap_or('x')
        };
        let names = std::iter::repeat_with(|| {
            format!(
                "{}-{}",
                pool.name,
                String::from_iter([(); 5].map(|()| letter()))
            )
        });
        Self {
            name: names
                .into_iter()
                .find(|name| others.iter().all(|other| other.name != *name))
                .unwrap_or_default(),
            pool: pool.name.clone(),
            role: pool.role,
            version,
            image: pool.image.clone(),
            size: pool.size.clone(),
            phase: Phase::Creating,
            api: None,
            replaces: None,
            inheritance: None,
            place: None,
            is_lost: false,
            local_claims: Vec::new(),
            renews_certificates: false,
            certificates_expire: None,
        }
    }

    pub(crate) fn place(&self) -> Result<&Place> {
        self.place
            .as_ref()
            .ok_or("it has none yet")
            .doing(format_args!("find the host of {}", self.name))
    }

    pub(crate) fn host(&self) -> Option<&String> {
        self.place.as_ref()?.host.as_ref()
    }
}
