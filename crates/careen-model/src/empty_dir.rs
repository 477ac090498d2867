//! The user's consent to lose the data in some `emptyDir` volumes.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::Key;

/// It is written `VOLUME`, `NAMESPACE/APP` or `NAMESPACE/APP/VOLUME`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct EmptyDirConsent {
    /// `None` is every app.
    app: Option<Key>,
    /// `None` is every volume.
    volume: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("expected VOLUME, NAMESPACE/APP or NAMESPACE/APP/VOLUME")]
pub struct BadConsent;

impl EmptyDirConsent {
    pub fn for_app(app: Key) -> Self {
        Self {
            app: Some(app),
            volume: None,
        }
    }

    pub fn covers(&self, app: &Key, volume: &str) -> bool {
        self.app.as_ref().is_none_or(|own| own == app)
            && self.volume.as_ref().is_none_or(|own| own == volume)
    }
}

impl FromStr for EmptyDirConsent {
    type Err = BadConsent;

    fn from_str(text: &str) -> Result<Self, BadConsent> {
        let parts: Vec<&str> = text.split('/').map(str::trim).collect();
        let (app, volume) = match parts[..] {
            // An empty value, as from an unset variable, is the name of no volume.
            [volume] => (None, Some(volume)),
            _ if parts.contains(&"") => return Err(BadConsent),
            [namespace, app] => (Some(Key::new(namespace, app)), None),
            [namespace, app, volume] => (Some(Key::new(namespace, app)), Some(volume)),
            _ => return Err(BadConsent),
        };
        Ok(Self {
            app,
            volume: volume.map(String::from),
        })
    }
}

impl fmt::Display for EmptyDirConsent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let app = self.app.as_ref().map(Key::to_string);
        f.write_str(&Vec::from_iter(app.into_iter().chain(self.volume.clone())).join("/"))
    }
}
