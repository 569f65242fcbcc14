//! A cell's own certificate authority, and the identities that it vouches for.

use std::time::Duration;

use omega_cell::{Role, Timestamp};
use omega_wire::{Config, FOUNDER, SERVER_NAME};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use serde::{Deserialize, Serialize};
use x509_parser::prelude::{FromDer, X509Certificate};

use crate::access::PodPass;
use crate::folder::Identity;

/// The organizational unit of an issued certificate. The holder's role is stored in the cell and not in the
/// certificate, so no issued certificate can pass for a member's.
const ISSUED: &str = "credential";
/// The organizational unit of a pod's certificate.
const POD: &str = "pod";
/// The organizational unit, and the name, of a recovery certificate, which is made from a member's data folder.
pub const RECOVERY: &str = "recovery";

/// A certificate and its key, as PEM.
#[derive(Clone, Serialize, Deserialize)]
pub struct Pair {
    pub certificate: String,
    pub key: String,
}

/// The certificate authority and the first admin certificate, which are stored as JSON in the data folder.
#[derive(Clone, Serialize, Deserialize)]
pub struct Credentials {
    authority: Pair,
    admin: Pair,
}

/// The member that a certificate belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemberIdentity {
    pub member: u64,
    pub epoch: u64,
    /// The index of the log entry that added the member. If a later membership lacks it, it has been removed.
    pub joined: u64,
}

impl MemberIdentity {
    pub fn of(identity: &Identity) -> MemberIdentity {
        MemberIdentity { member: identity.member, epoch: identity.epoch, joined: identity.joined }
    }

    fn name(self) -> String {
        format!("{}/{}/{}", self.member, self.epoch, self.joined)
    }

    fn named(name: &str) -> Option<MemberIdentity> {
        let mut numbers = name.split('/').map(|number| number.parse().ok());
        Some(MemberIdentity { member: numbers.next()??, epoch: numbers.next()??, joined: numbers.next()?? })
    }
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

/// Generates a key and signs its certificate. Returns both, with the certificate's fingerprint.
fn sign(
    authority: &Pair,
    cell_id: &str,
    name: &str,
    unit: &str,
    expires: Option<Timestamp>,
) -> Result<(Pair, String), rcgen::Error> {
    let authority = Issuer::new(authority_params(cell_id), KeyPair::from_pem(&authority.key)?);
    let serves = unit == Role::Store.as_str();
    let mut params = CertificateParams::new(Vec::from_iter(serves.then(|| SERVER_NAME.into())))?;
    params.distinguished_name = subject(name, Some(unit));
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    params.extended_key_usages.extend(serves.then_some(ExtendedKeyUsagePurpose::ServerAuth));
    if let Some(expires) = expires {
        params.not_after = rcgen::date_time_ymd(1970, 1, 1) + Duration::from_millis(expires.0);
    }
    let key = KeyPair::generate()?;
    let certificate = params.signed_by(&key, &authority)?;
    Ok((Pair { certificate: certificate.pem(), key: key.serialize_pem() }, fingerprint(certificate.der())))
}

impl Credentials {
    pub fn generate(cell_id: &str) -> Result<Credentials, rcgen::Error> {
        let key = KeyPair::generate()?;
        let certificate = authority_params(cell_id).self_signed(&key)?.pem();
        let authority = Pair { certificate, key: key.serialize_pem() };
        let (admin, _) = sign(&authority, cell_id, FOUNDER, Role::Admin.as_str(), None)?;
        Ok(Credentials { authority, admin })
    }

    /// Returns the authority's certificate, as PEM.
    pub fn authority(&self) -> &str {
        &self.authority.certificate
    }

    fn config(&self, name: &str, Pair { certificate, key }: Pair, addresses: Vec<String>) -> Config {
        Config { addresses, credential: name.into(), authority: self.authority().into(), certificate, key }
    }

    /// Returns a configuration with the admin certificate that the cell was created with.
    pub fn admin_config(&self, addresses: Vec<String>) -> Config {
        self.config(FOUNDER, self.admin.clone(), addresses)
    }

    /// Returns a configuration with a new key for the credential `name`, and the fingerprint of its certificate.
    pub fn issue(
        &self,
        cell_id: &str,
        name: &str,
        expires: Timestamp,
        addresses: Vec<String>,
    ) -> Result<(Config, String), rcgen::Error> {
        let (pair, fingerprint) = sign(&self.authority, cell_id, name, ISSUED, Some(expires))?;
        Ok((self.config(name, pair, addresses), fingerprint))
    }

    /// Returns a configuration with a new key for a pod. The certificate has no expiry date, since the [`PodPass`] in
    /// it ends with the pod.
    pub fn pod_config(&self, cell_id: &str, pass: &PodPass, addresses: Vec<String>) -> Result<Config, rcgen::Error> {
        let (pair, _) = sign(&self.authority, cell_id, &pass.to_string(), POD, None)?;
        Ok(self.config(pass.credential_name(), pair, addresses))
    }

    pub fn certify_member(
        &self,
        cell_id: &str,
        member_identity: MemberIdentity,
        expires: Timestamp,
    ) -> Result<Pair, rcgen::Error> {
        Ok(sign(&self.authority, cell_id, &member_identity.name(), Role::Store.as_str(), Some(expires))?.0)
    }

    /// Returns a recovery configuration for whoever has the data folder with this `identity`.
    pub fn recovery_config(
        &self,
        identity: &Identity,
        expires: Timestamp,
        addresses: Vec<String>,
    ) -> Result<Config, rcgen::Error> {
        let (pair, _) =
            sign(&self.authority, &identity.id, &MemberIdentity::of(identity).name(), RECOVERY, Some(expires))?;
        Ok(self.config(RECOVERY, pair, addresses))
    }
}

fn fingerprint(certificate: &[u8]) -> String {
    blake3::hash(certificate).to_string()
}

/// The identity that a caller's certificate proves.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Bearer {
    /// The caller has the admin certificate that the cell was created with.
    Founder,
    Member(MemberIdentity),
    /// The caller has that member's data folder, and is an admin until `expires`, unless the member is removed.
    Recovery {
        member_identity: MemberIdentity,
        expires: Timestamp,
    },
    /// The certificate is valid only while the credential with this name lists its fingerprint.
    Issued {
        name: String,
        fingerprint: String,
    },
    Pod(PodPass),
}

/// Reads the identity from a certificate, which TLS must have verified.
pub fn bearer_of(der: &[u8]) -> Option<Bearer> {
    let (_, certificate) = X509Certificate::from_der(der).ok()?;
    let name = certificate.subject().iter_common_name().next()?.as_str().ok()?;
    match certificate.subject().iter_organizational_unit().next()?.as_str().ok()? {
        ISSUED => Some(Bearer::Issued { name: name.into(), fingerprint: fingerprint(der) }),
        POD => PodPass::read(name).map(Bearer::Pod),
        RECOVERY => {
            let seconds = certificate.validity().not_after.timestamp().try_into().ok()?;
            Some(Bearer::Recovery {
                member_identity: MemberIdentity::named(name)?,
                expires: Timestamp(0) + Duration::from_secs(seconds),
            })
        }
        unit if unit == Role::Admin.as_str() => Some(Bearer::Founder),
        unit if unit == Role::Store.as_str() => MemberIdentity::named(name).map(Bearer::Member),
        _ => None,
    }
}
