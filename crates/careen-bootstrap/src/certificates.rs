//! Certificate authorities, and the certificates and kubeconfigs that they issue.

use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::error::Result;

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

    /// Issues an administrator's certificate that is also valid for a server on loopback.
    pub fn issue_for_loopback(&self, name: &str) -> Result<Identity> {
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
        let issuer_key = KeyPair::from_pem(&self.identity.key)?;
        let issuer = Issuer::new(Self::params(&self.name), issuer_key);
        let key = new_key()?;
        Ok(Identity {
            certificate: params.signed_by(&key, &issuer)?.pem(),
            key: key.serialize_pem(),
        })
    }

    /// Returns a kubeconfig for an administrator of this name. It does not expire.
    pub fn loopback_kubeconfig(&self, context: &str, user: &str, server: &str) -> Result<String> {
        Ok(self.kubeconfig_of(self.issue_for_loopback(user)?, context, user, server))
    }

    /// Returns a kubeconfig for an administrator, which expires after `life`.
    pub fn admin_kubeconfig(&self, context: &str, server: &str, life: Duration) -> Result<String> {
        let user = format!("{context}-admin");
        let mut params = client_params(life);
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
    params.not_before = (SystemTime::now() - CLOCK_SKEW).into();
    params.not_after = (SystemTime::now() + life).into();
    params
}

/// The curve is kubeadm's. A handshake with rcgen's default, P-384, takes several times as long.
fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

/// Returns a private key and its public key, in PEM, for signing service accounts' tokens.
pub fn signing_keys() -> Result<[String; 2]> {
    let key = new_key()?;
    Ok([key.serialize_pem(), key.public_key_pem()])
}
