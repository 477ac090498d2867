//! A cluster's root keys. careen makes them, so it can add a member, or let itself in, whichever hosts are left.

use std::{
    fs,
    io::{self, Write},
    path::Path,
    time::Duration,
};

use careen_sandbox::Authority;
use serde::{Deserialize, Serialize};

use super::files::File;
use crate::{Result, Secret, error::Doing, providers::Site};

const FILE: &str = "keys.json";
/// Of the API, for a cluster whose spec does not say.
pub(in crate::providers) const ADDRESS: &str = "address";
/// What a site's folder has that cannot be made again.
pub(crate) const KEPT_FILES: [&str; 2] = [FILE, ADDRESS];
const FORMAT_VERSION: u64 = 1;
const KUBECONFIG: &str = "admin.kubeconfig";
const KUBECONFIG_LIFE: Duration = Duration::from_hours(365 * 24);
const KUBECONFIG_RENEWAL: Duration = Duration::from_hours(30 * 24);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Keys {
    version: u64,
    pub(super) cluster: Authority,
    front_proxy: Authority,
    etcd: Authority,
    service_accounts: [String; 2],
}

impl Keys {
    /// They are made only for a cluster that has no machine yet.
    pub(super) fn of(site: &Site) -> Result<Self> {
        let path = site.folder.join(FILE);
        if !path.exists() && site.machines().is_empty() {
            let [cluster, front_proxy, etcd] =
                ["kubernetes", "front-proxy-ca", "etcd-ca"].map(Authority::new);
            let (cluster, front_proxy, etcd) = (cluster?, front_proxy?, etcd?);
            let keys = Self {
                version: FORMAT_VERSION,
                cluster,
                front_proxy,
                etcd,
                service_accounts: careen_sandbox::signing_keys()?,
            };
            write_privately(&path, serde_json::json!(keys).to_string().as_bytes())?;
        }
        Self::read(&path).doing(format_args!("read {}", path.display()))
    }

    fn read(path: &Path) -> io::Result<Self> {
        let keys = serde_json::from_slice::<Self>(&fs::read(path)?)
            .ok()
            .filter(|keys| keys.version == FORMAT_VERSION);
        keys.ok_or(io::Error::other("it is damaged, or from a newer careen"))
    }

    /// As kubeadm looks for them on a member.
    pub(super) fn files(&self) -> Vec<File> {
        let secret =
            |name: &str, text: &str| File::secret(format!("/etc/kubernetes/pki/{name}"), text);
        let authorities = [
            ("ca", &self.cluster),
            ("front-proxy-ca", &self.front_proxy),
            ("etcd/ca", &self.etcd),
        ];
        let authorities = authorities.into_iter().flat_map(|(name, authority)| {
            [
                File::new(
                    format!("/etc/kubernetes/pki/{name}.crt"),
                    authority.certificate(),
                ),
                secret(&format!("{name}.key"), authority.key()),
            ]
        });
        authorities
            .chain([
                secret("sa.key", &self.service_accounts[0]),
                secret("sa.pub", &self.service_accounts[1]),
            ])
            .collect()
    }

    /// The same one for a month, and then a new one. Each is valid for a year.
    pub(super) fn kubeconfig(&self, site: &Site, server: &str) -> Result<Secret> {
        let path = site.folder.join(KUBECONFIG);
        let age = fs::metadata(&path)
            .and_then(|file| file.modified())
            .ok()
            .and_then(|time| time.elapsed().ok());
        if age.is_none_or(|age| age > KUBECONFIG_RENEWAL) {
            let kubeconfig = self.cluster.admin_kubeconfig(
                &site.cluster.key().to_string(),
                server,
                KUBECONFIG_LIFE,
            )?;
            write_privately(&path, kubeconfig.as_bytes())?;
        }
        Ok(fs::read_to_string(&path)
            .doing("read the kubeconfig")?
            .as_str()
            .into())
    }
}

pub(crate) fn check(folder: &Path) -> io::Result<()> {
    Keys::read(&folder.join(FILE)).map(drop)
}

pub(crate) fn write_privately(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        file.write_all(bytes)
            .and_then(|()| file.as_file().sync_all())?;
        file.persist(path).map(drop).map_err(|error| error.error)
    };
    write().doing(format_args!("write {}", path.display()))
}
