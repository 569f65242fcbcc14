//! A cell's own certificate authority, and the identities that it vouches for.

use omega_cell::{Author, Role};
use omega_wire::{Config, SERVER_NAME};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use serde::{Deserialize, Serialize};
use tonic::transport::{Certificate, ClientTlsConfig, Identity, ServerTlsConfig};
use x509_parser::prelude::{FromDer, X509Certificate};

/// A certificate and its key, as PEM.
#[derive(Serialize, Deserialize)]
struct Pair {
    certificate: String,
    key: String,
}

/// Stored as JSON in the data folder.
#[derive(Serialize, Deserialize)]
pub struct Credentials {
    authority: Pair,
    server: Pair,
    admin: Pair,
}

fn subject(name: &str, role: Option<Role>) -> DistinguishedName {
    let mut subject = DistinguishedName::new();
    subject.push(DnType::CommonName, name);
    if let Some(role) = role {
        subject.push(DnType::OrganizationalUnitName, role.as_str());
    }
    subject
}

impl Credentials {
    pub fn generate(cell_id: &str) -> Result<Credentials, rcgen::Error> {
        let mut params = CertificateParams::default();
        params.distinguished_name = subject(&format!("Omega cell {cell_id}"), None);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let authority = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;

        let issue = |mut params: CertificateParams,
                     role: Role,
                     purposes: &[ExtendedKeyUsagePurpose]|
         -> Result<Pair, rcgen::Error> {
            params.distinguished_name = subject(role.as_str(), Some(role));
            params.extended_key_usages = purposes.to_vec();
            let key = KeyPair::generate()?;
            Ok(Pair { certificate: params.signed_by(&key, &authority)?.pem(), key: key.serialize_pem() })
        };
        Ok(Credentials {
            server: issue(
                CertificateParams::new([SERVER_NAME.into()])?,
                Role::Store,
                &[ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth],
            )?,
            admin: issue(CertificateParams::default(), Role::Admin, &[ExtendedKeyUsagePurpose::ClientAuth])?,
            authority: Pair { certificate: authority.pem(), key: authority.key().serialize_pem() },
        })
    }

    /// Admits only clients with a certificate from this cell's authority.
    pub fn server_tls(&self) -> ServerTlsConfig {
        ServerTlsConfig::new()
            .identity(Identity::from_pem(&self.server.certificate, &self.server.key))
            .client_ca_root(Certificate::from_pem(&self.authority.certificate))
    }

    /// How one member calls another.
    pub fn peer_tls(&self) -> ClientTlsConfig {
        ClientTlsConfig::new()
            .domain_name(SERVER_NAME)
            .timeout(std::time::Duration::from_secs(2))
            .identity(Identity::from_pem(&self.server.certificate, &self.server.key))
            .ca_certificate(Certificate::from_pem(&self.authority.certificate))
    }

    pub fn admin_config(&self, addresses: Vec<String>) -> Config {
        Config {
            addresses,
            authority: self.authority.certificate.clone(),
            certificate: self.admin.certificate.clone(),
            key: self.admin.key.clone(),
        }
    }
}

/// Who a certificate that TLS has verified stands for: its common name, in the role of its organizational unit.
pub fn identity_in(certificate: &[u8]) -> Option<Author> {
    let (_, certificate) = X509Certificate::from_der(certificate).ok()?;
    let name = certificate.subject().iter_common_name().next()?.as_str().ok()?;
    let role = certificate.subject().iter_organizational_unit().next()?.as_str().ok()?;
    Some(Author::new(Role::named(role), name))
}
