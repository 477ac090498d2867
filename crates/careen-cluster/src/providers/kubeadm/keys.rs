//! A cluster's root keys. careen makes them, so it can add a member, or let itself in, whichever
//! hosts are left.

use std::{fs, io, path::Path, time::Duration};

use careen_bootstrap::Authority;
use serde::{Deserialize, Serialize};

use super::archive::File;
use crate::{
    error::{Doing, Result},
    providers::context::ClusterContext,
    spec::Secret,
    state_folder::{KEYS_FILE, write_privately},
};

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
    /// Reads the keys. They are made only for a cluster that has no machine yet.
    pub(super) fn of(context: &ClusterContext) -> Result<Self> {
        let path = context.folder.join(KEYS_FILE);
        if !path.exists() && context.machines().is_empty() {
            let keys = Self {
                version: FORMAT_VERSION,
                cluster: Authority::new("kubernetes")?,
                front_proxy: Authority::new("front-proxy-ca")?,
                etcd: Authority::new("etcd-ca")?,
                service_accounts: careen_bootstrap::signing_keys()?,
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

    /// Returns the keys as files, where kubeadm looks for them on a member.
    pub(super) fn files(&self) -> Vec<File> {
        const PKI: &str = "/etc/kubernetes/pki";
        let mut files = Vec::new();
        for (name, authority) in [
            ("ca", &self.cluster),
            ("front-proxy-ca", &self.front_proxy),
            ("etcd/ca", &self.etcd),
        ] {
            files.push(File::new(
                format!("{PKI}/{name}.crt"),
                authority.certificate(),
            ));
            files.push(File::secret(format!("{PKI}/{name}.key"), authority.key()));
        }
        let [private, public] = &self.service_accounts;
        files.push(File::secret(format!("{PKI}/sa.key"), private));
        files.push(File::secret(format!("{PKI}/sa.pub"), public));
        files
    }

    /// Returns the same kubeconfig for a month, and then a new one. Each is valid for a year.
    pub(super) fn kubeconfig(&self, context: &ClusterContext, server: &str) -> Result<Secret> {
        let path = context.folder.join(KUBECONFIG);
        let age = fs::metadata(&path)
            .and_then(|file| file.modified())
            .ok()
            .and_then(|time| time.elapsed().ok());
        if age.is_none_or(|age| age > KUBECONFIG_RENEWAL) {
            let kubeconfig = self.cluster.admin_kubeconfig(
                &context.cluster.key().to_string(),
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
    Keys::read(&folder.join(KEYS_FILE))?;
    Ok(())
}
