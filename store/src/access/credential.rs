//! The objects of the kind `Credential`: a grant, and the certificates that prove it.

use std::time::Duration;

use omega_cell::{Author, Draft, Key, Object, Role, Timestamp, kind};
use omega_wire::FOUNDER;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Grant;

/// Stands for the fingerprint of the certificate that the cell was made with.
pub const FOUNDING: &str = "founding";
/// The most namespaces, and the most names to act as, that a credential may list.
const MAX_NAMES: usize = 256;
const MAX_VALID_CERTIFICATES: usize = 16;
const MAX_VALIDITY: Duration = Duration::from_secs(100 * 366 * 24 * 3600);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Certificate {
    pub fingerprint: String,
    pub expires: Timestamp,
}

impl Certificate {
    /// Returns when a certificate that is issued now expires. That is rounded up, since a certificate's dates are in
    /// whole seconds.
    pub fn expiry(now: Timestamp, validity: Duration) -> Result<Timestamp, String> {
        if validity.is_zero() || validity > MAX_VALIDITY {
            return Err("a certificate is valid for between a second and 100 years".into());
        }
        Ok(Timestamp((now + validity).0.next_multiple_of(1000)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credential {
    #[serde(flatten)]
    pub grant: Grant,
    pub certificates: Vec<Certificate>,
    /// `NAMESPACE/ACCOUNT`, if the credential is for that service account's pods. It then lists no certificate, and so
    /// is never the last admin.
    #[serde(default, rename = "serviceAccount", skip_serializing_if = "Option::is_none")]
    pub service_account: Option<String>,
}

pub fn credential_key(name: &str) -> Key {
    Key::new(kind::CREDENTIAL, "", name)
}

pub(super) fn check_key(key: Key) -> Result<(), String> {
    let draft = Draft::new(key, json!({"spec": {"containers": [{}]}}));
    draft.check().map_err(|invalid| invalid.to_string().replace("metadata.", ""))
}

impl Credential {
    /// Checks what an admin has asked for, and fills in what its role implies.
    pub fn new(name: &str, mut grant: Grant) -> Result<Credential, String> {
        use Role::{Admin, Agent, Controller, Scheduler, User, Viewer};
        let Grant { role, namespaces, acts_as, allow_host, max_priority } = &grant;
        let problem = match role {
            _ if name == FOUNDER => Some("the name admin is that of admin.conf; renew that, or choose another"),
            Admin | Viewer | User if !acts_as.is_empty() => {
                Some("only a scheduler, a controller or an agent takes --as")
            }
            Scheduler | Agent if acts_as.len() > 1 => Some("a scheduler or an agent has one name; give --as one"),
            User if namespaces.is_empty() => Some("a user needs namespaces; give them with --namespace"),
            Admin | Viewer | Scheduler | Controller | Agent if !namespaces.is_empty() => {
                Some("only a user is confined to namespaces; leave --namespace out")
            }
            Viewer | Scheduler | Agent if *allow_host => Some("this role submits no pods; leave --allow-host out"),
            Admin | Viewer | Scheduler | Controller | Agent if max_priority.is_some() => {
                Some("only a user has a limit on priority; leave --max-priority out")
            }
            _ if namespaces.len().max(acts_as.len()) > MAX_NAMES => Some("a credential lists at most 256 names"),
            Admin | Viewer | User | Scheduler | Controller | Agent => None,
            _ => Some("the role must be admin, viewer, user, scheduler, controller or agent"),
        };
        if let Some(problem) = problem {
            return Err(problem.into());
        }
        let keys = namespaces.iter().map(|namespace| Key::pod(namespace, "a"));
        keys.chain([credential_key(name)]).try_for_each(check_key)?;
        acts_as.iter().try_for_each(|name| Author::new(*role, name).check()).map_err(|invalid| invalid.to_string())?;
        grant.allow_host |= grant.role == Admin;
        if grant.acts_as.is_empty() {
            grant.acts_as.push(name.into());
        }
        Ok(Credential { grant, certificates: Vec::new(), service_account: None })
    }

    /// Returns the credential `name`, given its object. The founder (the admin that the cell was made with) has no
    /// object until it is first renewed or revoked, and from then on always has one.
    pub fn named(name: &str, object: Option<&Object>) -> Option<Credential> {
        if object.is_none() && name == FOUNDER {
            let founding = Certificate { fingerprint: FOUNDING.into(), expires: Timestamp(u64::MAX) };
            let grant = Grant::of_admin(FOUNDER);
            return Some(Credential { grant, certificates: vec![founding], service_account: None });
        }
        object.and_then(Credential::read)
    }

    pub fn admits_an_admin(&self, now: Timestamp) -> bool {
        self.grant.role == Role::Admin && self.certificates.iter().any(|certificate| certificate.expires > now)
    }

    pub fn read(object: &Object) -> Option<Credential> {
        #[derive(Deserialize)]
        struct Fields {
            spec: Credential,
        }
        object.body().parse::<Fields>().ok().map(|fields| fields.spec)
    }

    pub fn draft(&self, name: &str) -> Draft {
        Draft::new(credential_key(name), json!({"apiVersion": "omega/v1", "spec": self}))
    }

    /// Adds a certificate. The others stay valid until they expire, so that their holders can change over at leisure.
    pub fn add(&mut self, certificate: Certificate, now: Timestamp) -> Result<(), String> {
        self.certificates.retain(|older| older.expires > now);
        if self.certificates.len() >= MAX_VALID_CERTIFICATES {
            return Err(format!("it has {MAX_VALID_CERTIFICATES} valid certificates; renew it with --revoke-older"));
        }
        self.certificates.push(certificate);
        Ok(())
    }

    /// Returns what the bearer of a certificate may do, and until when. `object` is the credential that the certificate
    /// names.
    pub fn prove(
        object: Option<&Object>,
        name: &str,
        fingerprint: &str,
        now: Timestamp,
    ) -> Result<(Grant, Timestamp), String> {
        let otherwise = if name == FOUNDER { ", or see `omega credential recover --help`" } else { "" };
        let revoked =
            || format!("this certificate of the credential {name} is revoked; ask an admin for another{otherwise}");
        let Credential { grant, certificates, .. } = Credential::named(name, object).ok_or_else(revoked)?;
        let own = certificates.iter().find(|it| it.fingerprint == fingerprint).ok_or_else(revoked)?;
        if own.expires <= now {
            return Err(format!(
                "this certificate has expired; ask an admin to run `omega credential renew {name}`{otherwise}"
            ));
        }
        Ok((grant, own.expires))
    }
}

/// Whether an admin other than `name` could get in. `objects` are all the credentials of the cell.
pub fn has_admin_besides(name: &str, objects: &[&Object], now: Timestamp) -> bool {
    let founder = Credential::named(FOUNDER, objects.iter().copied().find(|object| object.name() == FOUNDER));
    let issued = objects.iter().filter(|object| object.name() != name).filter_map(|object| Credential::read(object));
    issued.chain(founder.filter(|_| name != FOUNDER)).any(|credential| credential.admits_an_admin(now))
}
