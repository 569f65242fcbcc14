//! Issues and renews credentials. Revoking one is deleting its object.

use std::time::Duration;

use omega_cell::{Author, Group, Name, Object, Role, Rule};
use omega_wire::proto;
use tonic::Status;

use super::Service;
use crate::access::{Certificate, Credential, Grant, credential_key};
use crate::command::{Command, Reply};
use crate::proposer::now;

impl Service {
    pub(super) async fn issue(
        &self,
        admin: Author,
        request: proto::IssueCredentialRequest,
    ) -> Result<proto::IssuedCredential, Status> {
        let names = |names: Vec<String>| names.into_iter().map(Name::from).collect();
        let grant = Grant {
            role: Role::named(&request.role),
            namespaces: names(request.namespaces),
            acts_as: names(request.acts_as),
            allow_host: request.allow_host,
        };
        let credential = Credential::new(&request.name, grant).map_err(Status::invalid_argument)?;
        self.certify(admin, &request.name, credential, None, request.valid_seconds).await
    }

    pub(super) async fn renew(
        &self,
        admin: Author,
        request: proto::RenewCredentialRequest,
    ) -> Result<proto::IssuedCredential, Status> {
        let name = &request.name;
        let object = self.replica.machine.read().cell.get(&credential_key(name)).cloned();
        let missing = || Status::not_found(format!("there is no credential {name:?}; see `omega credential list`"));
        let mut credential = object.as_ref().and_then(Credential::read).ok_or_else(missing)?;
        if request.revoke_older {
            credential.certificates.clear();
        }
        self.certify(admin, name, credential, object, request.valid_seconds).await
    }

    /// The certificate is worth nothing until its fingerprint is committed, and its key is kept nowhere.
    async fn certify(
        &self,
        author: Author,
        name: &str,
        mut credential: Credential,
        before: Option<Object>,
        valid_seconds: u64,
    ) -> Result<proto::IssuedCredential, Status> {
        let expires =
            Certificate::expiry(now(), Duration::from_secs(valid_seconds)).map_err(Status::invalid_argument)?;
        let unsigned = |error| Status::data_loss(format!("the cell's authority cannot sign: {error}"));
        let (config, fingerprint) =
            self.credentials.issue(&self.cell_id, name, expires, self.client_addresses()).map_err(unsigned)?;
        credential.add(Certificate { fingerprint, expires }, now()).map_err(Status::failed_precondition)?;
        let draft = credential.draft(name);
        let bytes = draft.body.json().len();
        let group = match before {
            Some(before) => Group::new().if_spec_unchanged(&before).update(before.uid(), draft),
            None => Group::new().create(draft),
        };
        let reply = self.proposer.propose(Command { id: None, author, transaction: group.into() }, bytes).await.await;
        let Ok(Reply::Judged(_, verdicts)) = reply else {
            return Err(Status::unavailable("its leadership was interrupted"));
        };
        match verdicts.into_iter().find_map(Result::err) {
            Some(refusal) if refusal.rule() == Rule::Exists => Err(Status::failed_precondition(format!(
                "the credential {name} exists; get a new file for it with `omega credential renew`, or revoke it first"
            ))),
            Some(refusal) => Err(Status::failed_precondition(format!("refused by rule {refusal}"))),
            None => {
                let config = serde_json::to_string_pretty(&config).expect("a configuration is plain JSON") + "\n";
                Ok(proto::IssuedCredential { config, expires: expires.0 })
            }
        }
    }
}
