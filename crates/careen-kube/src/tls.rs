//! TLS settings that take the certificates and keys that kubectl takes, where rustls by itself is stricter.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use kube::{
    client::ConfigExt,
    config::{AuthInfo, Cluster},
};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    crypto::{CryptoProvider, KeyProvider},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
    sign::{CertifiedKey, SingleCertAndKey},
};
use secrecy::ExposeSecret;

use crate::{Error, Result};

pub(crate) fn install_provider() {
    // An error only says that the program has chosen its provider already.
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but builds without CMake"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

pub(crate) fn client_config(config: &kube::Config) -> Result<ClientConfig> {
    let mut anonymous = config.clone();
    anonymous.auth_info = AuthInfo::default();
    let mut tls = anonymous.rustls_client_config().map_err(Error::config)?;
    if let Some(identity) = identity(&config.auth_info, tls.crypto_provider().key_provider)? {
        tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(identity));
    }
    // In a pod, `kube`'s verifier stays, because it follows the CA file as that is rotated.
    if let Some(roots) = &config.root_cert
        && !config.accept_invalid_certs
        && config.root_cert_file.is_none()
    {
        let verifier = Verifier::new(roots, Arc::clone(tls.crypto_provider()))?;
        tls.dangerous().set_certificate_verifier(Arc::new(verifier));
    }
    Ok(tls)
}

/// In DER. `None` leaves it to the system's.
pub(crate) fn certificate_authorities(cluster: &Cluster) -> Result<Option<Vec<Vec<u8>>>> {
    let field = "certificate-authority";
    let data = cluster.certificate_authority_data.as_deref();
    let Some(pem) = load(field, data, cluster.certificate_authority.as_deref())? else {
        return Ok(None);
    };
    Ok(Some(
        certificates(field, &pem)?
            .iter()
            .map(|certificate| certificate.to_vec())
            .collect(),
    ))
}

fn identity(user: &AuthInfo, keys: &dyn KeyProvider) -> Result<Option<CertifiedKey>> {
    let field = "client-certificate";
    let data = user.client_certificate_data.as_deref();
    let Some(pem) = load(field, data, user.client_certificate.as_deref())? else {
        return Ok(None);
    };
    let chain = certificates(field, &pem)?;

    let data = user
        .client_key_data
        .as_ref()
        .map(ExposeSecret::expose_secret);
    let pem = load("client-key", data, user.client_key.as_deref())?;
    let pem = pem.ok_or_else(|| Error::config("the client-certificate has no client-key"))?;
    let key = PrivateKeyDer::from_pem_slice(&pem)
        .map_err(|_| Error::config("the client-key is not an unencrypted private key in PEM"))?;
    // Go tells the format by the contents, so a PEM label that names another one does no harm there.
    let key = PrivateKeyDer::try_from(key.secret_der().to_vec()).unwrap_or(key);
    let key = keys.load_private_key(key).map_err(|_| {
        Error::config(
            "the client-key must be RSA of 2048 to 4096 bits, ECDSA on P-256 or P-384, or Ed25519",
        )
    })?;

    let identity = CertifiedKey::new(chain, key);
    match identity.keys_match() {
        Err(rustls::Error::InconsistentKeys(rustls::InconsistentKeys::KeyMismatch)) => Err(
            Error::config("the client-key does not belong to the client-certificate"),
        ),
        // rustls cannot read an X.509 v1 certificate, such as MicroK8s issues. Only the server has to.
        _ => Ok(Some(identity)),
    }
}

/// A kubeconfig's `<field>-data`, or else the file that `<field>` names.
fn load(field: &str, data: Option<&str>, file: Option<&str>) -> Result<Option<Vec<u8>>> {
    let loaded = match (data, file) {
        (Some(data), _) => BASE64_STANDARD
            .decode(data)
            .map_err(|_| format!("{field}-data is not valid base64")),
        (None, Some(file)) => {
            std::fs::read(file).map_err(|error| format!("cannot read the {field} {file}: {error}"))
        }
        (None, None) => return Ok(None),
    };
    loaded.map(Some).map_err(Error::Config)
}

fn certificates(field: &str, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(pem)
        .map_while(Result::ok)
        .collect();
    if found.is_empty() {
        return Err(Error::Config(format!(
            "the {field} holds no certificate in PEM"
        )));
    }
    Ok(found)
}

/// Like Go, it also trusts a server whose own certificate is among the roots, such as one from `openssl req -x509`.
#[derive(Debug)]
struct Verifier {
    roots: Vec<CertificateDer<'static>>,
    standard: Arc<WebPkiServerVerifier>,
}

impl Verifier {
    fn new(roots: &[Vec<u8>], provider: Arc<CryptoProvider>) -> Result<Self> {
        let roots: Vec<_> = roots.iter().cloned().map(CertificateDer::from).collect();
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots.iter().cloned());
        let standard = WebPkiServerVerifier::builder_with_provider(Arc::new(store), provider)
            .build()
            .map_err(Error::config)?;
        Ok(Self { roots, standard })
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match self
            .standard
            .verify_server_cert(certificate, intermediates, name, ocsp_response, now)
        {
            // `Other` is for a certificate that is marked as a CA's. Its dates are checked before either, its name after.
            Err(rustls::Error::InvalidCertificate(
                CertificateError::UnknownIssuer | CertificateError::Other(_),
            )) if self
                .roots
                .iter()
                .any(|root| root.as_ref() == certificate.as_ref()) =>
            {
                verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.standard
            .verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.standard
            .verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.standard.supported_verify_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};

    use super::*;

    fn self_signed(expiry_year: i32) -> CertificateDer<'static> {
        let mut params = CertificateParams::new(["api.test".to_owned()]).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.not_after = date_time_ymd(expiry_year, 1, 1);
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        params.self_signed(&key).unwrap().der().clone()
    }

    #[test]
    fn a_server_may_show_a_root_itself_if_that_has_its_name_and_has_not_expired() {
        let valid = self_signed(3000);
        let expired = self_signed(2000);
        let unlisted = self_signed(3000);
        install_provider();
        let provider = Arc::clone(CryptoProvider::get_default().unwrap());
        let verifier = Verifier::new(&[valid.to_vec(), expired.to_vec()], provider).unwrap();
        let trusts = |certificate: &CertificateDer, name: &str| {
            verifier
                .verify_server_cert(
                    certificate,
                    &[],
                    &name.try_into().unwrap(),
                    &[],
                    UnixTime::now(),
                )
                .is_ok()
        };
        assert!(trusts(&valid, "api.test"));
        assert!(!trusts(&valid, "other.test"));
        assert!(!trusts(&expired, "api.test"));
        assert!(!trusts(&unlisted, "api.test"));
    }
}
