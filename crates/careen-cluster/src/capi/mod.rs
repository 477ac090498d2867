//! Reads what `clusterctl init` would install from a provider repository.

mod components;
mod naming;
mod release;
mod repository;
#[cfg(test)]
mod tests;
mod variables;

use std::collections::{BTreeMap, BTreeSet};

pub(crate) use self::components::CERT_MANAGER;
use self::{
    components::Bundle,
    naming::{Role, parse_version},
    release::Release,
    repository::Repository,
};
use crate::spec::{CapiConfig, Secret};

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum CapiError {
    /// MOC's clients must name an endpoint even if they want no Cluster API, so this fails nothing.
    #[error("{0}")]
    NoRepository(String),
    #[error("{0}")]
    Fault(String),
}

/// Returns the bundles in the order in which they are installed. All are read and checked before
/// the first is installed.
pub(crate) async fn bundles(
    config: &CapiConfig,
    environment: &BTreeMap<String, Secret>,
    wants_cert_manager: bool,
) -> Result<Vec<Bundle>, CapiError> {
    let repository = Repository::open(config.configuration_endpoint.as_deref())
        .await
        .map_err(CapiError::NoRepository)?;
    let core = Release::core(&repository, config.core_provider_version.as_deref()).await;
    let core = core.map_err(if repository.labels().is_empty() {
        CapiError::NoRepository
    } else {
        CapiError::Fault
    })?;
    assemble(&repository, config, environment, core, wants_cert_manager)
        .await
        .map_err(CapiError::Fault)
}

async fn assemble(
    repository: &Repository,
    config: &CapiConfig,
    environment: &BTreeMap<String, Secret>,
    core: Release,
    wants_cert_manager: bool,
) -> Result<Vec<Bundle>, String> {
    let mut releases = Vec::new();
    for (role, choice) in [
        (Role::Bootstrap, &config.bootstrap_provider_version),
        (Role::ControlPlane, &config.control_plane_provider_version),
        (
            Role::Infrastructure,
            &config.infrastructure_provider_version,
        ),
    ] {
        releases.extend(Release::beside(&core, repository, role, choice.as_deref()).await?);
    }
    releases.insert(0, core);

    let value_of = |name: &str| {
        if let Some(value) = config.variables.get(name) {
            return Some(value.expose().to_owned());
        }
        // careen's own variables may hold its secrets, so no provider gets them.
        if !name.starts_with("CAREEN_")
            && let Some(value) = environment.get(name)
        {
            return Some(value.expose().to_owned());
        }
        repository.settings.variable(name)
    };
    let mut texts = Vec::new();
    let mut missing = BTreeSet::new();
    for release in &releases {
        let path = release.components();
        let text = variables::substitute(&repository.read(&path).await?, &value_of, &mut missing);
        texts.push(text.map_err(|why| format!("{path}: {why}"))?);
    }
    if !missing.is_empty() {
        return Err(format!(
            "these variables have no value: {}; give them in capiConfig.variables",
            Vec::from_iter(missing).join(", ")
        ));
    }
    let mut bundles = vec![components::inventory_definition()?];
    for (release, text) in releases.iter().zip(texts) {
        bundles.push(
            components::of_provider(release, &text)
                .map_err(|why| format!("{}: {why}", release.components()))?,
        );
    }
    if wants_cert_manager {
        let is_needed = bundles
            .iter()
            .flat_map(|it| &it.objects)
            .any(|object| object.id.group() == "cert-manager.io");
        bundles.splice(0..0, cert_manager(repository, is_needed).await?);
    }
    Ok(bundles)
}

async fn cert_manager(repository: &Repository, is_needed: bool) -> Result<Option<Bundle>, String> {
    let Some(version) = repository
        .settings
        .cert_manager_version()
        .or_else(|| repository.newest(CERT_MANAGER))
    else {
        let remedy = "add cert-manager/VERSION/cert-manager.yaml, and for a URL name that version in clusterctl.yaml";
        return if is_needed {
            Err(format!(
                "the providers need cert-manager, which the repository lacks; {remedy}"
            ))
        } else {
            Ok(None)
        };
    };
    parse_version(&version)?;
    let path = format!("{CERT_MANAGER}/{version}/cert-manager.yaml");
    components::of_cert_manager(version, &repository.read(&path).await?)
        .map(Some)
        .map_err(|why| format!("{path}: {why}"))
}
