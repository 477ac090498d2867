//! Chooses a provider's version, and checks that it fits the core provider.

use serde::Deserialize;

use super::{
    naming::{CORE, Role, parse_version},
    repository::Repository,
};

pub(super) struct Release {
    pub(super) role: Role,
    pub(super) name: String,
    pub(super) version: String,
    contract: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    release_series: Vec<Series>,
}

#[derive(Deserialize)]
struct Series {
    major: u64,
    minor: u64,
    contract: String,
}

/// Splits `VERSION`, `NAME:VERSION` or `NAME` into the name and the version.
fn split(choice: Option<&str>) -> (Option<&str>, Option<&str>) {
    let Some(choice) = choice.map(str::trim) else {
        return (None, None);
    };
    match choice.split_once(':') {
        Some((name, version)) => (Some(name), Some(version)),
        None if choice.contains('.') => (None, Some(choice)),
        None => (Some(choice), None),
    }
}

impl Release {
    pub(super) async fn core(
        repository: &Repository,
        choice: Option<&str>,
    ) -> Result<Self, String> {
        let (name, version) = split(choice);
        Self::read(repository, Role::Core, name.unwrap_or(CORE), version).await
    }

    /// Chooses the provider for one role beside the core. Returns `None` if none is wanted.
    pub(super) async fn beside(
        core: &Self,
        repository: &Repository,
        role: Role,
        choice: Option<&str>,
    ) -> Result<Option<Self>, String> {
        let labels = repository.labels();
        let offered = Vec::from_iter(labels.iter().filter_map(|label| role.name_in(label)));
        let (name, version) = match (role, split(choice), &offered[..]) {
            (_, (Some("-"), None), _) | (Role::Infrastructure, (None, None), _) => return Ok(None),
            (_, (Some(name), version), _) | (Role::Infrastructure, (None, version), &[name]) => {
                (name, version)
            }
            (Role::Infrastructure, ..) => {
                return Err("say which infrastructure provider is meant, as NAME:VERSION".into());
            }
            // kubeadm's providers are released with the core.
            (_, (None, version), _) => ("kubeadm", version.or(Some(&core.version))),
        };
        let release = Self::read(repository, role, name, version).await?;
        // The contract v1beta2 admits providers of the one before it.
        if release.contract != core.contract
            && (&*core.contract, &*release.contract) != ("v1beta2", "v1beta1")
        {
            return Err(format!(
                "{} {} keeps to the contract {}, and {} {} to {}",
                release.label(),
                release.version,
                release.contract,
                core.label(),
                core.version,
                core.contract
            ));
        }
        Ok(Some(release))
    }

    async fn read(
        repository: &Repository,
        role: Role,
        name: &str,
        version: Option<&str>,
    ) -> Result<Self, String> {
        if name.is_empty()
            || !name
                .chars()
                .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
        {
            return Err(format!("{name:?} is not the name of a provider"));
        }
        let label = role.label(name);
        let version = version
            .map(String::from)
            .or_else(|| repository.newest(&label));
        let version = version.ok_or(format!("the repository lists no version of {label}"))?;
        let number = parse_version(&version)?;
        let path = format!("{label}/{version}/metadata.yaml");
        let metadata: Metadata = serde_saphyr::from_str(&repository.read(&path).await?)
            .map_err(|_| format!("{path} is not clusterctl's metadata, with its releaseSeries"))?;
        let series = metadata
            .release_series
            .into_iter()
            .find(|it| (it.major, it.minor) == (number.major, number.minor));
        let series = series.ok_or(format!(
            "{path} has no release series {}.{}",
            number.major, number.minor
        ))?;
        Ok(Self {
            role,
            name: name.into(),
            version,
            contract: series.contract,
        })
    }

    pub(super) fn label(&self) -> String {
        self.role.label(&self.name)
    }

    pub(super) fn components(&self) -> String {
        format!(
            "{}/{}/{}-components.yaml",
            self.label(),
            self.version,
            self.role.word()
        )
    }
}
