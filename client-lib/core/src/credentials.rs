//! Asks the store for credentials.

use std::time::Duration;

use omega_cell::{Role, Timestamp, Uid};
use omega_wire::proto;

use crate::link::rpc;
use crate::{Client, Result};

/// What a new credential allows.
#[derive(Clone, Debug)]
pub struct Permissions {
    /// What it may read and write.
    pub role: Role,
    /// The namespaces of a user.
    pub namespaces: Vec<String>,
    /// The scheduler, the node or the controllers that it is for.
    pub acts_as: Vec<String>,
    /// Whether it may submit pods with access to the host.
    pub allow_host: bool,
    /// For a user: the PriorityClass whose value is the highest that it may ask for.
    pub max_priority: Option<String>,
}

impl Permissions {
    /// Returns permissions that consist of the role alone.
    pub fn of(role: Role) -> Permissions {
        Permissions { role, namespaces: Vec::new(), acts_as: Vec::new(), allow_host: false, max_priority: None }
    }

    fn into_request(self, name: &str) -> proto::IssueCredentialRequest {
        proto::IssueCredentialRequest {
            name: name.into(),
            role: self.role.to_string(),
            namespaces: self.namespaces,
            acts_as: self.acts_as,
            allow_host: self.allow_host,
            max_priority: self.max_priority.unwrap_or_default(),
            ..Default::default()
        }
    }
}

/// Issues a credential. Returns the text of its configuration file, and the time at which its certificate expires.
pub async fn issue(
    client: &Client,
    name: &str,
    permissions: Permissions,
    validity: Duration,
) -> Result<(String, Timestamp)> {
    let request = proto::IssueCredentialRequest { valid_seconds: validity.as_secs(), ..permissions.into_request(name) };
    let (issued, _) = client.link.call(rpc!(issue_credential, request)).await?;
    Ok((issued.config, Timestamp(issued.expires)))
}

/// Makes a credential for the pods of `account`, which is `NAMESPACE/ACCOUNT`.
pub async fn issue_to_account(client: &Client, name: &str, permissions: Permissions, account: &str) -> Result<()> {
    let request = proto::IssueCredentialRequest { service_account: account.into(), ..permissions.into_request(name) };
    client.link.call(rpc!(issue_credential, request)).await.map(drop)
}

/// Returns the text of a configuration file for one of an agent's pods, or `None` if the pod's service account has no
/// role.
pub async fn for_pod(client: &Client, pod: Uid) -> Result<Option<String>> {
    let request = proto::PodCredentialRequest { pod: pod.0 };
    Ok(client.link.call(rpc!(pod_credential, request)).await?.0.config)
}

/// Gives a credential a new key and certificate, and returns the same as [`issue`].
pub async fn renew(client: &Client, name: &str, revoke_older: bool, validity: Duration) -> Result<(String, Timestamp)> {
    let request = proto::RenewCredentialRequest { name: name.into(), revoke_older, valid_seconds: validity.as_secs() };
    let (issued, _) = client.link.call(rpc!(renew_credential, request)).await?;
    Ok((issued.config, Timestamp(issued.expires)))
}

/// Ends a credential's certificates, or with `only_older` all but the newest.
pub async fn revoke(client: &Client, name: &str, only_older: bool, force: bool) -> Result<()> {
    let request = proto::RevokeCredentialRequest { name: name.into(), only_older, force };
    client.link.call(rpc!(revoke_credential, request)).await.map(drop)
}
