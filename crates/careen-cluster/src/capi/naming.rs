//! How clusterctl names providers and their versions.

pub(super) const CORE: &str = "cluster-api";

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

    pub(super) fn word(self) -> &'static str {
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

/// A version that parses is also safe as a part of a path.
pub(super) fn parse_version(text: &str) -> Result<semver::Version, String> {
    text.strip_prefix('v')
        .unwrap_or(text)
        .parse()
        .map_err(|_| format!("{text:?} is not a version such as v1.9.3"))
}
