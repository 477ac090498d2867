//! Which provider, in which version, and whether it fits the others.

use serde::Deserialize;

use super::repository::Repository;

const CORE: &str = "cluster-api";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Core,
    Bootstrap,
    ControlPlane,
    Infrastructure,
}

impl Role {
    pub(super) const ALL: [Self; 4] = [
        Self::Core,
        Self::Bootstrap,
        Self::ControlPlane,
        Self::Infrastructure,
    ];

    fn word(self) -> &'static str {
        match self {
            Self::Core => "core",
            Self::Bootstrap => "bootstrap",
            Self::ControlPlane => "control-plane",
            Self::Infrastructure => "infrastructure",
        }
    }

    pub(super) fn provider_type(self) -> &'static str {
        match self {
            Self::Core => "CoreProvider",
            Self::Bootstrap => "BootstrapProvider",
            Self::ControlPlane => "ControlPlaneProvider",
            Self::Infrastructure => "InfrastructureProvider",
        }
    }

    pub(super) fn label(self, name: &str) -> String {
        if self == Self::Core {
            name.into()
        } else {
            format!("{}-{name}", self.word())
        }
    }

    pub(super) fn name_in(self, label: &str) -> Option<&str> {
        match self {
            Self::Core => Some(label).filter(|label| *label == CORE),
            _ => label.strip_prefix(self.word())?.strip_prefix('-'),
        }
    }
}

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

/// What passes is also fit to be part of a path.
pub(super) fn parse_version(text: &str) -> Result<semver::Version, String> {
    text.strip_prefix('v')
        .unwrap_or(text)
        .parse()
        .map_err(|_| format!("{text:?} is not a version such as v1.9.3"))
}

/// `VERSION`, `NAME:VERSION` or `NAME`.
fn split(choice: Option<&str>) -> (Option<&str>, Option<&str>) {
    match choice
        .map(str::trim)
        .map(|choice| (choice, choice.split_once(':')))
    {
        None => (None, None),
        Some((_, Some((name, version)))) => (Some(name), Some(version)),
        Some((version, None)) if version.contains('.') => (None, Some(version)),
        Some((name, None)) => (Some(name), None),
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

    /// `None` if none is wanted.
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
