//! The agent's certificate authority, and what it issues to clients.

use std::{fs, io, path::Path, time::Duration};

use base64::prelude::{BASE64_STANDARD, Engine};
use careen_bootstrap::{Authority, Identity};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::error::{Error, cannot};

const FILE: &str = "agent-authority.json";
const FORMAT_VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u64,
    #[serde(flatten)]
    authority: Authority,
}

/// The authority is created on first use.
pub(crate) fn authority(state_folder: &Path) -> Result<Authority, Error> {
    let path = state_folder.join(FILE);
    let doing = format!("use {}", path.display());
    if !path.exists() {
        create_authority(state_folder, &path).map_err(cannot(&doing))?;
    }
    read_authority(&path).map_err(cannot(&doing))
}

/// If two processes do this at once, the first one's file stays, and both go on to read it.
fn create_authority(state_folder: &Path, path: &Path) -> Result<(), Box<dyn std::error::Error>> {
    let stored = Stored {
        version: FORMAT_VERSION,
        authority: Authority::new("careen agent")?,
    };
    let file = tempfile::NamedTempFile::new_in(state_folder)?;
    serde_json::to_writer(&file, &stored)?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(path) {
        Err(error) if error.error.kind() != io::ErrorKind::AlreadyExists => Err(error.into()),
        _ => Ok(()),
    }
}

fn read_authority(path: &Path) -> Result<Authority, Box<dyn std::error::Error>> {
    match serde_json::from_slice::<Stored>(&fs::read(path)?) {
        Ok(stored) if stored.version == FORMAT_VERSION => Ok(stored.authority),
        _ => Err("it is damaged, or from a newer careen".into()),
    }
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
