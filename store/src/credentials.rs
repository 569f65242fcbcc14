//! A cell's own certificate authority, and the identities that it vouches for.

use std::time::Duration;

use omega_cell::{Role, Timestamp};
use omega_wire::{Config, SERVER_NAME};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use serde::{Deserialize, Serialize};
use tonic::transport::{Certificate, ClientTlsConfig, Identity, ServerTlsConfig};
use x509_parser::prelude::{FromDer, X509Certificate};

/// The organizational unit of an issued certificate. Its role is in the cell, so none can pass for a member's.
const ISSUED: &str = "credential";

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

fn subject(name: &str, unit: Option<&str>) -> DistinguishedName {
    let mut subject = DistinguishedName::new();
    subject.push(DnType::CommonName, name);
    if let Some(unit) = unit {
        subject.push(DnType::OrganizationalUnitName, unit);
    }
    subject
}

fn authority_params(cell_id: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = subject(&format!("Omega cell {cell_id}"), None);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params
}

impl Credentials {
    pub fn generate(cell_id: &str) -> Result<Credentials, rcgen::Error> {
        let authority = CertifiedIssuer::self_signed(authority_params(cell_id), KeyPair::generate()?)?;

        let issue = |mut params: CertificateParams,
                     role: Role,
                     purposes: &[ExtendedKeyUsagePurpose]|
         -> Result<Pair, rcgen::Error> {
            params.distinguished_name = subject(role.as_str(), Some(role.as_str()));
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
            .timeout(Duration::from_secs(2))
            .identity(Identity::from_pem(&self.server.certificate, &self.server.key))
            .ca_certificate(Certificate::from_pem(&self.authority.certificate))
    }

    pub fn admin_config(&self, addresses: Vec<String>) -> Config {
        Config {
            addresses,
            credential: String::new(),
            authority: self.authority.certificate.clone(),
            certificate: self.admin.certificate.clone(),
            key: self.admin.key.clone(),
        }
    }

    /// A configuration with a new key for the credential `name`, and the fingerprint of its certificate.
    pub fn issue(
        &self,
        cell_id: &str,
        name: &str,
        expires: Timestamp,
        addresses: Vec<String>,
    ) -> Result<(Config, String), rcgen::Error> {
        let authority = Issuer::new(authority_params(cell_id), KeyPair::from_pem(&self.authority.key)?);
        let (mut params, key) = (CertificateParams::default(), KeyPair::generate()?);
        params.distinguished_name = subject(name, Some(ISSUED));
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        params.not_after = rcgen::date_time_ymd(1970, 1, 1) + Duration::from_millis(expires.0);
        let certificate = params.signed_by(&key, &authority)?;
        let config = Config {
            addresses,
            credential: name.into(),
            authority: self.authority.certificate.clone(),
            certificate: certificate.pem(),
            key: key.serialize_pem(),
        };
        Ok((config, fingerprint(certificate.der())))
    }
}

fn fingerprint(certificate: &[u8]) -> String {
    blake3::hash(certificate).to_string()
}

/// Whom a certificate stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Bearer {
    /// The admin that the cell was made with.
    Founder,
    Member,
    /// It holds only while the credential with this name lists it.
    Issued {
        name: String,
        fingerprint: String,
    },
}

/// TLS must have verified the certificate.
pub fn bearer_of(der: &[u8]) -> Option<Bearer> {
    let (_, certificate) = X509Certificate::from_der(der).ok()?;
    let name = certificate.subject().iter_common_name().next()?.as_str().ok()?;
    match certificate.subject().iter_organizational_unit().next()?.as_str().ok()? {
        ISSUED => Some(Bearer::Issued { name: name.into(), fingerprint: fingerprint(der) }),
        unit if unit == Role::Admin.as_str() => Some(Bearer::Founder),
        unit if unit == Role::Store.as_str() => Some(Bearer::Member),
        _ => None,
    }
}
