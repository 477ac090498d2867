//! Each process has an authority of its own, whose key never leaves its memory. The webhook's CA
//! bundle has the certificates of them all.

use std::sync::Arc;

use careen_bootstrap::Authority;
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio_rustls::TlsAcceptor;

use crate::error::{Error, Result};

/// A process that is killed leaves its authority in the bundle, until later ones push it out.
const MOST_AUTHORITIES: usize = 16;
const END_OF_CERTIFICATE: &str = "-----END CERTIFICATE-----\n";

pub(crate) struct Certificate {
    /// In PEM.
    pub(crate) authority: String,
    pub(crate) acceptor: TlsAcceptor,
}

impl Certificate {
    pub(crate) fn new(host: &str) -> Result<Self> {
        let authority = Authority::new("careen-guard").map_err(Error::cryptography)?;
        let identity = authority
            .issue_to_server(vec![host.to_owned()])
            .map_err(Error::cryptography)?;
        let chain = CertificateDer::from_pem_slice(identity.certificate.as_bytes())
            .map_err(Error::cryptography)?;
        let key =
            PrivateKeyDer::from_pem_slice(identity.key.as_bytes()).map_err(Error::cryptography)?;
        #[allow(deprecated, reason = "the API client has installed the provider")]
        let config = ServerConfig::builder()
            .with_no_client_auth()
            .with_single_cert(vec![chain], key)
            .map_err(Error::cryptography)?;
        Ok(Self {
            authority: authority.certificate().to_owned(),
            acceptor: TlsAcceptor::from(Arc::new(config)),
        })
    }
}

/// The bundle with these authorities, and without those that are `retired`.
pub(crate) fn updated_bundle(bundle: &str, own: &[&str], retired: Option<&str>) -> String {
    let mut all: Vec<&str> = bundle.split_inclusive(END_OF_CERTIFICATE).collect();
    all.retain(|it| it.ends_with(END_OF_CERTIFICATE) && Some(*it) != retired);
    for authority in own {
        if !all.contains(authority) {
            all.push(authority);
        }
    }
    all[all.len().saturating_sub(MOST_AUTHORITIES)..].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bundle_keeps_the_other_replicas_authorities_up_to_a_limit() {
        let [first, second, third] =
            [(); 3].map(|()| Certificate::new("example").unwrap().authority);
        let both = updated_bundle(&first, &[&second], None);
        assert_eq!(both, format!("{first}{second}"));
        assert_eq!(updated_bundle(&both, &[&first], None), both);
        assert_eq!(
            updated_bundle(&both, &[&third], Some(&first)),
            format!("{second}{third}")
        );
        assert_eq!(updated_bundle("no certificate", &[&first], None), first);

        let full = first.repeat(MOST_AUTHORITIES);
        assert_eq!(
            updated_bundle(&full, &[&second], None),
            first.repeat(MOST_AUTHORITIES - 1) + &second
        );
    }
}
