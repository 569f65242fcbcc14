//! The key and certificate with which a member serves, and calls the others.
//!
//! Invariant: the key and certificate exist only in memory, and are replaced long before they expire. Open connections
//! outlive them.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use omega_cell::Timestamp;
use omega_wire::SERVER_NAME;
use parking_lot::Mutex;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig, crypto};
use tonic::transport::{Certificate, ClientTlsConfig};

use crate::StoreError;
use crate::clock::wall_time;
use crate::credentials::{Credentials, MemberIdentity, Pair};
use crate::folder::{CREDENTIALS_FILE, Identity};

const CALLING_HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(2);

/// One certificate, ready for both ends of a connection.
pub struct Tls {
    pub expires: Timestamp,
    /// Admits only callers with a certificate from this cell's authority.
    pub serving: TlsAcceptor,
    pub calling: ClientTlsConfig,
}

pub struct MemberCertificate {
    credentials: Credentials,
    cell_id: String,
    member_identity: MemberIdentity,
    validity: Duration,
    current: Mutex<Arc<Tls>>,
}

impl MemberCertificate {
    pub fn new(credentials: &Credentials, identity: &Identity, validity: Duration) -> Result<Self, StoreError> {
        let (cell_id, member_identity) = (identity.id.clone(), MemberIdentity::of(identity));
        let first = certify(credentials, &cell_id, member_identity, validity)
            .map_err(|_| StoreError::failed(format!("the certificates in {CREDENTIALS_FILE} are damaged")))?;
        Ok(MemberCertificate {
            credentials: credentials.clone(),
            cell_id,
            member_identity,
            validity,
            current: first.into(),
        })
    }

    /// Returns the current certificate. It is renewed after a third of its validity, so other members' clocks may be
    /// ahead by the remaining two thirds.
    pub fn current(&self) -> Arc<Tls> {
        let mut current = self.current.lock();
        if current.expires.since(wall_time()) < self.validity / 3 * 2 {
            match certify(&self.credentials, &self.cell_id, self.member_identity, self.validity) {
                Ok(renewed) => {
                    tracing::info!("member {} has renewed its certificate", self.member_identity.member);
                    *current = renewed;
                }
                Err(error) => {
                    tracing::warn!("member {} cannot renew its certificate: {error}", self.member_identity.member)
                }
            }
        }
        current.clone()
    }
}

fn certify(
    credentials: &Credentials,
    cell_id: &str,
    member_identity: MemberIdentity,
    validity: Duration,
) -> Result<Arc<Tls>, Box<dyn Error>> {
    let expires = crate::access::Certificate::expiry(wall_time(), validity)?;
    let Pair { certificate, key } = credentials.certify_member(cell_id, member_identity, expires)?;

    let (provider, mut roots) = (Arc::new(crypto::aws_lc_rs::default_provider()), RootCertStore::empty());
    roots.add(CertificateDer::from_pem_slice(credentials.authority().as_bytes())?)?;
    let chain = vec![CertificateDer::from_pem_slice(certificate.as_bytes())?];
    let mut serving = ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build()?)
        .with_single_cert(chain, PrivateKeyDer::from_pem_slice(key.as_bytes())?)?;
    serving.alpn_protocols = vec![b"h2".into()];

    let calling = ClientTlsConfig::new()
        .domain_name(SERVER_NAME)
        .timeout(CALLING_HANDSHAKE_TIMEOUT)
        .identity(tonic::transport::Identity::from_pem(certificate, key))
        .ca_certificate(Certificate::from_pem(credentials.authority()));
    Ok(Arc::new(Tls { expires, serving: Arc::new(serving).into(), calling }))
}
