//! The agent's certificate authority, and what it issues to clients.

use std::{fs, io, path::Path, time::Duration};

use base64::prelude::{BASE64_STANDARD, Engine};
use careen_bootstrap::{Authority, Identity};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Error, cannot};

const FILE: &str = "agent-authority.json";
const FORMAT_VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u64,
    #[serde(flatten)]
    authority: Authority,
}

/// Made on first use. Of two processes that do so at once, both end up with the same one.
pub(crate) fn authority(state_folder: &Path) -> Result<Authority, Error> {
    let path = state_folder.join(FILE);
    let load = || -> Result<Authority, Box<dyn std::error::Error>> {
        if !path.exists() {
            let file = tempfile::NamedTempFile::new_in(state_folder)?;
            serde_json::to_writer(
                &file,
                &Stored {
                    version: FORMAT_VERSION,
                    authority: Authority::new("careen agent")?,
                },
            )?;
            file.as_file().sync_all()?;
            match file.persist_noclobber(&path) {
                Err(error) if error.error.kind() != io::ErrorKind::AlreadyExists => {
                    return Err(error.into());
                }
                _ => {}
            }
        }
        match serde_json::from_slice(&fs::read(&path)?) {
            Ok(Stored {
                version: FORMAT_VERSION,
                authority,
            }) => Ok(authority),
            _ => Err("it is damaged, or from a newer careen".into()),
        }
    };
    load().map_err(cannot(format!("use {}", path.display())))
}

/// What a client needs, in PEM.
pub struct Credentials {
    pub name: String,
    pub authority: String,
    pub identity: Identity,
}

impl Credentials {
    pub fn issue(state_folder: &Path, name: &str, life: Duration) -> Result<Self, Error> {
        let authority = authority(state_folder)?;
        let identity = authority
            .issue_to_client(name, life)
            .map_err(cannot("issue a certificate"))?;
        Ok(Self {
            name: name.to_owned(),
            authority: authority.certificate().to_owned(),
            identity,
        })
    }

    /// The `cloudconfig` file that MOC's Go client reads.
    pub fn cloud_config(&self) -> Value {
        json!({
            "CloudCertificate": BASE64_STANDARD.encode(&self.authority),
            "ClientCertificate": BASE64_STANDARD.encode(&self.identity.certificate),
            "ClientKey": BASE64_STANDARD.encode(&self.identity.key),
            "IdentityName": self.name,
        })
    }
}
