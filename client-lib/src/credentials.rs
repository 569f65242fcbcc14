//! Asks the store for credentials.

use std::time::Duration;

use omega_cell::{Role, Timestamp, Uid};
use omega_wire::proto;

use crate::link::rpc;
use crate::{Client, Result};

/// Issuing and renewing return the text of a configuration file, and when its certificate expires.
#[doc(hidden)]
impl Client {
    pub async fn issue_credential(
        &self,
        name: &str,
        role: Role,
        namespaces: &[String],
        acts_as: &[String],
        allow_host: bool,
        validity: Duration,
    ) -> Result<(String, Timestamp)> {
        let request = proto::IssueCredentialRequest {
            name: name.into(),
            role: role.to_string(),
            namespaces: namespaces.into(),
            acts_as: acts_as.into(),
            allow_host,
            valid_seconds: validity.as_secs(),
            ..Default::default()
        };
        let (issued, _) = self.link.call(rpc!(issue_credential, request)).await?;
        Ok((issued.config, Timestamp(issued.expires)))
    }

    /// Makes a credential for the pods of `account`, which is `NAMESPACE/ACCOUNT`.
    pub async fn issue_to_account(
        &self,
        name: &str,
        role: Role,
        namespaces: &[String],
        acts_as: &[String],
        allow_host: bool,
        account: &str,
    ) -> Result<()> {
        let request = proto::IssueCredentialRequest {
            name: name.into(),
            role: role.to_string(),
            namespaces: namespaces.into(),
            acts_as: acts_as.into(),
            allow_host,
            service_account: account.into(),
            ..Default::default()
        };
        self.link.call(rpc!(issue_credential, request)).await.map(drop)
    }

    /// For an agent: the text of a configuration file for one of its pods, or `None` if its account has no role.
    pub async fn pod_credential(&self, pod: Uid) -> Result<Option<String>> {
        let request = proto::PodCredentialRequest { pod: pod.0 };
        Ok(self.link.call(rpc!(pod_credential, request)).await?.0.config)
    }

    pub async fn renew_credential(
        &self,
        name: &str,
        revoke_older: bool,
        validity: Duration,
    ) -> Result<(String, Timestamp)> {
        let request =
            proto::RenewCredentialRequest { name: name.into(), revoke_older, valid_seconds: validity.as_secs() };
        let (issued, _) = self.link.call(rpc!(renew_credential, request)).await?;
        Ok((issued.config, Timestamp(issued.expires)))
    }

    pub async fn revoke_credential(&self, name: &str, only_older: bool, force: bool) -> Result<()> {
        let request = proto::RevokeCredentialRequest { name: name.into(), only_older, force };
        self.link.call(rpc!(revoke_credential, request)).await.map(drop)
    }
}
