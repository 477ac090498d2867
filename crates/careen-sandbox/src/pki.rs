//! Keys and certificates that live as long as one sandbox.

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use serde_json::json;

use crate::{Result, enclosure::Enclosure};

pub(crate) struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    /// Writes `ca.crt`, the loopback certificate that the servers share, and the service account keys.
    pub(crate) fn create(folder: &Enclosure) -> Result<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "careen sandbox");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let authority = Self(CertifiedIssuer::self_signed(params, KeyPair::generate()?)?);
        folder.write("ca.crt", authority.0.pem())?;

        let (certificate, key) = authority.issue("localhost")?;
        folder.write("server.crt", certificate)?;
        folder.write("server.key", key)?;

        let signer = KeyPair::generate()?;
        folder.write("accounts.key", signer.serialize_pem())?;
        folder.write("accounts.pub", signer.public_key_pem())?;
        Ok(authority)
    }

    /// A kubeconfig for an administrator of this name.
    pub(crate) fn kubeconfig(&self, user: &str, port: u16) -> Result<String> {
        let (certificate, key) = self.issue(user)?;
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "sandbox",
            "contexts": [{ "name": "sandbox", "context": { "cluster": "sandbox", "user": user } }],
            "clusters": [{ "name": "sandbox", "cluster": {
                "server": format!("https://127.0.0.1:{port}"),
                "certificate-authority-data": BASE64_STANDARD.encode(self.0.pem()),
            }}],
            "users": [{ "name": user, "user": {
                "client-certificate-data": BASE64_STANDARD.encode(certificate),
                "client-key-data": BASE64_STANDARD.encode(key),
            }}],
        });
        Ok(format!("{config:#}"))
    }

    fn issue(&self, name: &str) -> Result<(String, String)> {
        let mut params = CertificateParams::new(["localhost".to_owned(), "127.0.0.1".to_owned()])?;
        params.distinguished_name.push(DnType::CommonName, name);
        params.distinguished_name.push(DnType::OrganizationName, "system:masters");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        let key = KeyPair::generate()?;
        Ok((params.signed_by(&key, &self.0)?.pem(), key.serialize_pem()))
    }
}
