//! Chooses the provider for a spec.

use std::path::Path;

use careen_bootstrap::{NamespaceHosts, Supervisor};

use super::{
    kubeadm::Kubeadm,
    local::Local,
    provider::Provider,
    sim::{self, Sim},
    ssh::Ssh,
};
use crate::{
    error::Result,
    spec::{ProviderName, Spec, reading::Draft},
};

/// Runs what the folder of a `local` or `sim` cluster describes, until that cluster is deleted.
///
/// Call it as the whole work of a process, because all that it starts ends with that process.
pub async fn supervise(folder: &Path) -> Result<()> {
    let _lock = careen_bootstrap::supervisor::take_charge(folder).await?;
    if NamespaceHosts::at(folder.to_owned()).exists() {
        Ok(careen_bootstrap::supervise_hosts(folder).await?)
    } else {
        sim::supervise(folder).await
    }
}

pub struct Providers {
    sim: Sim,
    local: Kubeadm<Local>,
    ssh: Kubeadm<Ssh>,
}

impl Providers {
    pub fn new(supervisor: Supervisor) -> Self {
        Self {
            sim: Sim {
                supervisor: supervisor.clone(),
            },
            local: Kubeadm(Local { supervisor }),
            ssh: Kubeadm(Ssh),
        }
    }

    /// Returns `None` for a cluster whose machines are not careen's.
    pub(crate) fn of(&self, spec: &Spec) -> Option<&dyn Provider> {
        match spec.provider {
            ProviderName::Sim => Some(&self.sim),
            ProviderName::Local => Some(&self.local),
            ProviderName::Ssh => Some(&self.ssh),
            ProviderName::Imported => None,
        }
    }

    /// Returns the fields below `spec` that are set, but have no effect with its provider.
    pub(crate) fn recorded_only(&self, spec: &Spec) -> Vec<String> {
        if let Some(provider) = self.of(spec) {
            return provider.only_records(spec);
        }
        let mut fields = spec.differences(&Spec::default());
        fields
            .retain(|field| !matches!(field.as_str(), "provider" | "group" | "tags" | "location"));
        fields
    }

    /// Adds the problems that the spec's provider finds in it.
    pub async fn review(&self, draft: &mut Draft) {
        let spec = &draft.cluster.spec;
        if !draft.is_sound("spec.provider") || spec.version.is_missing() {
            return;
        }
        if let Some(provider) = self.of(spec) {
            let problems = provider.review(spec).await;
            draft.add(problems);
        }
    }
}
