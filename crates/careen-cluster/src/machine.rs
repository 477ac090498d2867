//! What is stored of one machine.

use std::net::Ipv4Addr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    error::{Doing, Result},
    node_settings::{CONTROL_PLANE, NodeSettings, OS_LABEL, POOL_LABEL, Taint},
    spec::{NodePool, Role, Size, Version},
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Machine {
    /// This is also the name of its Node.
    pub(crate) name: String,
    pub(crate) pool: String,
    pub(crate) role: Role,
    /// This always has a patch number.
    pub(crate) version: Version,
    pub(crate) image: String,
    pub(crate) size: Size,
    pub(crate) phase: Phase,
    /// The URL of its own API server, if it is a member of the control plane.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) api: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) replaces: Option<String>,
    /// What it takes over from the node that it replaces. This is kept until its own Node has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) inheritance: Option<NodeSettings>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) place: Option<Placement>,
    /// Its host is gone for good, so it is neither drained nor reset.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_lost: bool,
    /// The PersistentVolumeClaims whose data is on it. They are looked up for each decision, and
    /// never stored.
    #[serde(skip)]
    pub(crate) local_claims: Vec<careen_model::Key>,
    /// Its certificates are still to be renewed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) renews_certificates: bool,
    /// When the first of its certificates expires.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) certificates_expire: Option<Timestamp>,
}

/// Where a real machine is.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Placement {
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

impl Machine {
    pub(crate) fn new(pool: &NodePool, version: Version, others: &[Self]) -> Self {
        let name = loop {
            let name = format!("{}-{}", pool.name, random_suffix());
            if others.iter().all(|other| other.name != name) {
                break name;
            }
        };
        Self {
            name,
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

    /// Whether it has joined, is not leaving, and still has its host.
    pub(crate) fn is_serving(&self) -> bool {
        self.phase == Phase::Running && !self.is_lost
    }

    pub(crate) fn placement(&self) -> Result<&Placement> {
        self.place
            .as_ref()
            .ok_or("it has none yet")
            .doing(format_args!("find the host of {}", self.name))
    }

    pub(crate) fn host(&self) -> Option<&String> {
        self.place.as_ref()?.host.as_ref()
    }
}

impl Machine {
    /// Returns the labels and taints that follow from the machine's pool.
    pub(crate) fn base_node_settings(&self) -> NodeSettings {
        let os = if self.role == Role::WindowsWorker {
            "windows"
        } else {
            "linux"
        };
        let mut settings = NodeSettings::default();
        settings.labels.extend([
            (POOL_LABEL.into(), self.pool.clone()),
            (OS_LABEL.into(), os.into()),
            (
                "node.kubernetes.io/instance-type".into(),
                self.size.to_string(),
            ),
        ]);
        match self.role {
            Role::ControlPlane => {
                settings.labels.insert(CONTROL_PLANE.into(), String::new());
                settings.taints.push(Taint::no_schedule(CONTROL_PLANE, ""));
            }
            Role::WindowsWorker => settings.taints.push(Taint::no_schedule("os", "windows")),
            Role::LinuxWorker | Role::LoadBalancer => {}
        }
        settings
    }

    /// Returns what its Node must have from the start, before any pod can land on it.
    pub(crate) fn node_settings(&self) -> NodeSettings {
        let base = self.base_node_settings();
        let mut settings = self.inheritance.clone().unwrap_or_default();
        settings.labels.extend(base.labels);
        settings.taints.retain(|taint| {
            !base
                .taints
                .iter()
                .any(|ours| ours.key == taint.key && ours.effect == taint.effect)
        });
        settings.taints.extend(base.taints);
        settings
    }
}

fn random_suffix() -> String {
    // This is Kubernetes' own alphabet for suffixes, which spells no words.
    const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
    let letter = |_| char::from(ALPHABET[fastrand::usize(..ALPHABET.len())]);
    (0..5).map(letter).collect()
}
