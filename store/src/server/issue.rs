//! Issues, renews and revokes credentials.

use std::time::Duration;

use omega_cell::{Author, Group, Name, Object, Role, Rule, kind};
use omega_wire::{FOUNDER, proto};
use prost::Message;
use tonic::Status;

use super::Service;
use crate::access::{Certificate, Credential, Grant, credential_key, has_admin_besides};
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
        let (mut credential, object) = self.credential(name)?;
        if request.revoke_older {
            credential.certificates.clear();
        }
        self.certify(admin, name, credential, object, request.valid_seconds).await
    }

    pub(super) async fn revoke(&self, admin: Author, request: proto::RevokeCredentialRequest) -> Result<(), Status> {
        let (_one_at_a_time, name) = (self.revoking.lock().await, &request.name);
        let (mut credential, object) = self.credential(name)?;
        let was_admin = credential.admits_an_admin(now());
        let newest = credential.certificates.pop().filter(|_| request.only_older);
        credential.certificates = newest.into_iter().collect();
        let has_other = has_admin_besides(name, &self.replica.machine.read().cell.list(kind::CREDENTIAL), now());
        if was_admin && !(credential.admits_an_admin(now()) || has_other || request.force) {
            return Err(Status::failed_precondition(format!(
                "{name} is the last admin with a valid certificate; issue another first, or add --force, after which \
                 only `omega credential recover` on a member's folder lets an admin in"
            )));
        }
        let group = match object {
            // Without its object, the founder's first certificate would hold again.
            Some(object) if !request.only_older && name != FOUNDER => Group::new().delete(object.uid()),
            before => saving(name, &credential, before),
        };
        self.commit_credential(admin, name, group).await
    }

    fn credential(&self, name: &str) -> Result<(Credential, Option<Object>), Status> {
        let object = self.replica.machine.read().cell.get(&credential_key(name)).cloned();
        let missing = || Status::not_found(format!("there is no credential {name:?}; see `omega credential list`"));
        Ok((Credential::named(name, object.as_ref()).ok_or_else(missing)?, object))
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
        self.commit_credential(author, name, saving(name, &credential, before)).await?;
        let config = serde_json::to_string_pretty(&config).expect("a configuration is plain JSON") + "\n";
        Ok(proto::IssuedCredential { config, expires: expires.0 })
    }

    async fn commit_credential(&self, author: Author, name: &str, group: Group) -> Result<(), Status> {
        let command = Command { id: None, author, transaction: group.into() };
        let bytes = omega_wire::encode_transaction(&command.transaction).encoded_len();
        let reply = self.proposer.propose(command, bytes).await.await;
        let Ok(Reply::Judged(_, verdicts)) = reply else {
            return Err(Status::unavailable("its leadership was interrupted"));
        };
        match verdicts.into_iter().find_map(Result::err) {
            Some(refusal) if refusal.rule() == Rule::Exists => Err(Status::failed_precondition(format!(
                "the credential {name} exists; get a new file for it with `omega credential renew`, or revoke it first"
            ))),
            Some(refusal) => Err(Status::failed_precondition(format!("refused by rule {refusal}"))),
            None => Ok(()),
        }
    }
}

fn saving(name: &str, credential: &Credential, before: Option<Object>) -> Group {
    match before {
        Some(before) => Group::new().if_spec_unchanged(&before).update(before.uid(), credential.draft(name)),
        None => Group::new().create(credential.draft(name)),
    }
}
