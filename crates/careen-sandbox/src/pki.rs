//! Certificate authorities, and the keys of a control plane on loopback.

use std::{
    fs,
    path::Path,
    time::{Duration, SystemTime},
};

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{Result, error::Doing};

/// A certificate and its key, in PEM.
#[derive(Clone, Serialize, Deserialize)]
pub struct Identity {
    pub certificate: String,
    pub key: String,
}

#[derive(Serialize, Deserialize)]
pub struct Authority {
    name: String,
    #[serde(flatten)]
    identity: Identity,
}

impl Authority {
    pub fn new(name: &str) -> Result<Self> {
        let key = new_key()?;
        let certificate = Self::params(name).self_signed(&key)?.pem();
        Ok(Self {
            name: name.to_owned(),
            identity: Identity {
                certificate,
                key: key.serialize_pem(),
            },
        })
    }

    fn params(name: &str) -> CertificateParams {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        params
    }

    pub fn certificate(&self) -> &str {
        &self.identity.certificate
    }

    pub fn key(&self) -> &str {
        &self.identity.key
    }

    pub fn issue_to_server(&self, names: Vec<String>) -> Result<Identity> {
        let mut params = CertificateParams::new(names)?;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        self.sign(params, "server")
    }

    pub fn issue_to_client(&self, name: &str, life: Duration) -> Result<Identity> {
        self.sign(client_params(life), name)
    }

    /// An administrator, who may also serve on loopback.
    fn issue_to_insider(&self, name: &str) -> Result<Identity> {
        let mut params = CertificateParams::new(["localhost".to_owned(), "127.0.0.1".to_owned()])?;
        params
            .distinguished_name
            .push(DnType::OrganizationName, "system:masters");
        params.extended_key_usages = vec![
            ExtendedKeyUsagePurpose::ServerAuth,
            ExtendedKeyUsagePurpose::ClientAuth,
        ];
        self.sign(params, name)
    }

    fn sign(&self, mut params: CertificateParams, name: &str) -> Result<Identity> {
        params.distinguished_name.push(DnType::CommonName, name);
        let (issuer, key) = (
            Issuer::new(
                Self::params(&self.name),
                KeyPair::from_pem(&self.identity.key)?,
            ),
            new_key()?,
        );
        Ok(Identity {
            certificate: params.signed_by(&key, &issuer)?.pem(),
            key: key.serialize_pem(),
        })
    }

    /// Writes `ca.crt`, the certificate that a control plane's servers share, and the service account keys.
    pub(crate) fn equip(&self, folder: &Path) -> Result<()> {
        let (server, [private, public]) = (self.issue_to_insider("localhost")?, signing_keys()?);
        let files = [
            ("ca.crt", self.certificate().to_owned()),
            ("server.crt", server.certificate),
            ("server.key", server.key),
            ("accounts.key", private),
            ("accounts.pub", public),
        ];
        files.iter().try_for_each(|(name, text)| {
            fs::write(folder.join(name), text).doing(format_args!("write {name}"))
        })
    }

    /// A kubeconfig for an administrator of this name.
    pub(crate) fn kubeconfig(&self, context: &str, user: &str, server: &str) -> Result<String> {
        Ok(self.kubeconfig_of(self.issue_to_insider(user)?, context, user, server))
    }

    /// A kubeconfig for an administrator, which expires.
    pub fn admin_kubeconfig(&self, context: &str, server: &str, life: Duration) -> Result<String> {
        let (mut params, user) = (client_params(life), format!("{context}-admin"));
        params
            .distinguished_name
            .push(DnType::OrganizationName, "system:masters");
        Ok(self.kubeconfig_of(self.sign(params, &user)?, context, &user, server))
    }

    fn kubeconfig_of(
        &self,
        Identity { certificate, key }: Identity,
        context: &str,
        user: &str,
        server: &str,
    ) -> String {
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": context,
            "contexts": [{ "name": context, "context": { "cluster": context, "user": user } }],
            "clusters": [{ "name": context, "cluster": {
                "server": server,
                "certificate-authority-data": BASE64_STANDARD.encode(self.certificate()),
            }}],
            "users": [{ "name": user, "user": {
                "client-certificate-data": BASE64_STANDARD.encode(certificate),
                "client-key-data": BASE64_STANDARD.encode(key),
            }}],
        });
        format!("{config:#}")
    }
}

fn client_params(life: Duration) -> CertificateParams {
    const CLOCK_SKEW: Duration = Duration::from_secs(60 * 60);
    let mut params = CertificateParams::default();
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    (params.not_before, params.not_after) = (
        (SystemTime::now() - CLOCK_SKEW).into(),
        (SystemTime::now() + life).into(),
    );
    params
}

/// As kubeadm's own elliptic keys. A handshake with the library's default, P-384, takes several times as long.
fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

/// For service accounts' tokens: the private key and the public one, in PEM.
pub fn signing_keys() -> Result<[String; 2]> {
    let key = new_key()?;
    Ok([key.serialize_pem(), key.public_key_pem()])
}
