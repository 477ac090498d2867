//! A provider repository: `LABEL/VERSION/FILE` under a folder or a URL.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
    time::Duration,
};

use serde_json::Value;

use super::naming::{Role, parse_version};

/// The largest providers' components have a few MiB.
const LARGEST_FILE: u64 = 16 << 20;
const TIME_FOR_A_FILE: Duration = Duration::from_secs(60);
const SETTINGS: &str = "clusterctl.yaml";

pub(super) struct Repository {
    root: Root,
    pub(super) settings: Settings,
}

enum Root {
    Folder(PathBuf),
    Url(String),
}

/// clusterctl's config file, if there is one at the root. It says what a URL cannot be listed for.
#[derive(Default)]
pub(super) struct Settings(Value);

impl Repository {
    pub(super) async fn open(endpoint: Option<&str>) -> Result<Self, String> {
        let endpoint = endpoint
            .ok_or("capiConfig has no configurationEndpoint")?
            .trim();
        let folder = Path::new(endpoint.strip_prefix("file://").unwrap_or(endpoint));
        let root = match endpoint.split_once("://") {
            Some(("http" | "https", _)) => Root::Url(endpoint.trim_end_matches('/').into()),
            _ if folder.is_absolute() && folder.is_dir() => Root::Folder(folder.into()),
            _ => return Err(format!("{endpoint} is neither a URL nor a folder")),
        };
        let mut this = Self {
            root,
            settings: Settings::default(),
        };
        // Some servers answer 403 for a file that they lack, and others a page of their own.
        match this.fetch(SETTINGS).await {
            Ok(text) => this.settings = Settings(serde_saphyr::from_str(&text).unwrap_or_default()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(this.failure(SETTINGS, &error)),
        }
        Ok(this)
    }

    pub(super) async fn read(&self, path: &str) -> Result<String, String> {
        self.fetch(path)
            .await
            .map_err(|error| self.failure(path, &error))
    }

    fn failure(&self, path: &str, error: &io::Error) -> String {
        match &self.root {
            Root::Folder(folder) => format!("cannot read {}: {error}", folder.join(path).display()),
            Root::Url(url) => format!("cannot get {url}/{path}: {error}"),
        }
    }

    async fn fetch(&self, path: &str) -> io::Result<String> {
        let bytes = match &self.root {
            Root::Url(url) => {
                careen_bootstrap::download(
                    &format!("{url}/{path}"),
                    LARGEST_FILE + 1,
                    TIME_FOR_A_FILE,
                )
                .await?
            }
            // A pipe would never end.
            Root::Folder(folder) if !fs::metadata(folder.join(path))?.is_file() => {
                return Err(io::Error::other("it is no file"));
            }
            Root::Folder(folder) => {
                let mut bytes = Vec::new();
                File::open(folder.join(path))?
                    .take(LARGEST_FILE + 1)
                    .read_to_end(&mut bytes)
                    .map(|_| bytes)?
            }
        };
        if bytes.len() as u64 > LARGEST_FILE {
            return Err(io::Error::other(format!(
                "it is larger than the limit of {} MiB",
                LARGEST_FILE >> 20
            )));
        }
        let text = String::from_utf8(bytes).map_err(|_| io::Error::other("it is not UTF-8"))?;
        Ok(text.trim_start_matches('\u{feff}').to_owned())
    }

    fn list(&self, path: &str) -> Vec<String> {
        let Root::Folder(folder) = &self.root else {
            return Vec::new();
        };
        let entries = fs::read_dir(folder.join(path))
            .into_iter()
            .flatten()
            .flatten();
        entries
            .filter_map(|entry| entry.file_name().into_string().ok())
            .collect()
    }

    /// The providers that it is known to have.
    pub(super) fn labels(&self) -> Vec<String> {
        let named = self.settings.0["providers"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|provider| {
                let role = Role::ALL
                    .into_iter()
                    .find(|role| provider["type"] == role.provider_type())?;
                Some(role.label(provider["name"].as_str()?))
            });
        let is_label = |name: &String| {
            Role::ALL
                .into_iter()
                .any(|role| role.name_in(name).is_some())
        };
        let mut labels = Vec::from_iter(self.list("").into_iter().filter(is_label).chain(named));
        labels.sort();
        labels.dedup();
        labels
    }

    /// A release goes before any pre-release, as in clusterctl.
    pub(super) fn newest(&self, label: &str) -> Option<String> {
        let versions = self
            .list(label)
            .into_iter()
            .filter_map(|name| Some((parse_version(&name).ok()?, name)));
        versions
            .max_by_key(|(version, _)| (version.pre.is_empty(), version.clone()))
            .map(|(_, name)| name)
    }
}

impl Settings {
    pub(super) fn variable(&self, name: &str) -> Option<String> {
        match self.0.get(name)? {
            Value::String(text) => Some(text.clone()),
            scalar @ (Value::Bool(_) | Value::Number(_)) => Some(scalar.to_string()),
            _ => None,
        }
    }

    pub(super) fn cert_manager_version(&self) -> Option<String> {
        self.0["cert-manager"]["version"].as_str().map(String::from)
    }
}
