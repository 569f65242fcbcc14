//! Issues, renews and revokes credentials, and certifies the pods of service accounts.

use std::time::Duration;

use omega_cell::{Author, Group, Name, Object, Role, Rule, Uid, kind};
use omega_wire::{Config, FOUNDER, proto};
use prost::Message;
use tonic::Status;

use super::Service;
use crate::access::{
    Call, Certificate, Credential, Grant, PodPass, check_account, credential_key, credential_of_account,
    has_admin_besides,
};
use crate::command::{Command, Reply};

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
            max_priority: Some(request.max_priority).filter(|class| !class.is_empty()).map(Name::from),
        };
        let credential = Credential::new(&request.name, grant).map_err(Status::invalid_argument)?;
        credential.grant.check_max_priority(&self.replica.machine.read().cell).map_err(Status::invalid_argument)?;
        if request.service_account.is_empty() {
            // With no earlier object (`None`) this creates one, so the store refuses a name that is taken.
            return self.certify(admin, &request.name, credential, None, request.valid_seconds).await;
        }
        // Zero means that the request gave no validity.
        if request.valid_seconds != 0 {
            return Err(Status::invalid_argument("a service account's credential does not expire; give no validity"));
        }
        self.give_to_account(admin, &request.name, credential, request.service_account).await?;
        Ok(proto::IssuedCredential::default())
    }

    async fn give_to_account(
        &self,
        admin: Author,
        name: &str,
        mut credential: Credential,
        account: String,
    ) -> Result<(), Status> {
        check_account(&account).map_err(Status::invalid_argument)?;
        let _one_at_a_time = self.changing_credentials.lock().await;
        let other = credential_of_account(&self.replica.machine.read().cell, &account).map(|it| it.name().clone());
        if let Some(other) = other {
            return Err(Status::failed_precondition(format!(
                "the service account {account} already has the credential {other}; revoke that first"
            )));
        }
        credential.service_account = Some(account);
        self.commit_credential(admin, name, saving(name, &credential, None)).await
    }

    /// Returns the text of a configuration for the pod, or `None` if the pod gets no credential.
    pub(super) fn certify_pod(&self, agent: &Grant, pod: Uid) -> Result<Option<String>, Status> {
        let pass = {
            let cell = &self.replica.machine.read().cell;
            let pod = cell.object(pod).ok_or_else(|| Status::not_found("the pod no longer exists"))?;
            agent.check_call(Call::PodCredential(Some(pod)))?;
            if !pod.may_be_running() {
                return Err(Status::failed_precondition(format!("{} does not run on any node", pod.key())));
            }
            PodPass::of(pod, cell, self.replica.epoch)
        };
        let config = pass.map(|pass| self.credentials.pod_config(&self.cell_id, &pass, self.client_addresses()));
        Ok(config.transpose().map_err(unsigned)?.as_ref().map(text_of))
    }

    pub(super) async fn renew(
        &self,
        admin: Author,
        request: proto::RenewCredentialRequest,
    ) -> Result<proto::IssuedCredential, Status> {
        let name = &request.name;
        let (mut credential, object) = self.credential(name)?;
        check_lists_certificates(name, &credential)?;
        if request.revoke_older {
            credential.certificates.clear();
        }
        self.certify(admin, name, credential, object, request.valid_seconds).await
    }

    pub(super) async fn revoke(&self, admin: Author, request: proto::RevokeCredentialRequest) -> Result<(), Status> {
        let (_one_at_a_time, name) = (self.changing_credentials.lock().await, &request.name);
        let (mut credential, object) = self.credential(name)?;
        if request.only_older {
            check_lists_certificates(name, &credential)?;
        }
        let now = self.replica.clock.time_for_expiry();
        let was_admin = credential.admits_an_admin(now);
        let newest = credential.certificates.pop().filter(|_| request.only_older);
        credential.certificates = newest.into_iter().collect();
        let has_other = has_admin_besides(name, &self.replica.machine.read().cell.list(kind::CREDENTIAL), now);
        if was_admin && !(credential.admits_an_admin(now) || has_other || request.force) {
            return Err(Status::failed_precondition(format!(
                "{name} is the last admin with a valid certificate; issue another first, or add --force, after which \
                 only `omega credential recover` on a member's folder lets an admin in"
            )));
        }
        let group = match object {
            // The founder's object is never deleted, because its first certificate would then be valid again.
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

    /// Issues a certificate for a credential. The certificate is not valid until its fingerprint is committed, and the
    /// store keeps no copy of its key.
    async fn certify(
        &self,
        author: Author,
        name: &str,
        mut credential: Credential,
        before: Option<Object>,
        valid_seconds: u64,
    ) -> Result<proto::IssuedCredential, Status> {
        let now = self.replica.clock.time_for_expiry();
        let expires = Certificate::expiry(now, Duration::from_secs(valid_seconds)).map_err(Status::invalid_argument)?;
        let (config, fingerprint) =
            self.credentials.issue(&self.cell_id, name, expires, self.client_addresses()).map_err(unsigned)?;
        credential.add(Certificate { fingerprint, expires }, now).map_err(Status::failed_precondition)?;
        self.commit_credential(author, name, saving(name, &credential, before)).await?;
        Ok(proto::IssuedCredential { config: text_of(&config), expires: expires.0 })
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

fn unsigned(error: rcgen::Error) -> Status {
    Status::data_loss(format!("the cell's authority cannot sign: {error}"))
}

fn text_of(config: &Config) -> String {
    serde_json::to_string_pretty(config).expect("a configuration is plain JSON") + "\n"
}

/// Refuses the credential of a service account, which has no list of certificates to renew or trim.
fn check_lists_certificates(name: &str, credential: &Credential) -> Result<(), Status> {
    let Some(account) = &credential.service_account else { return Ok(()) };
    Err(Status::failed_precondition(format!(
        "{name} is for the service account {account}, whose certificates begin and end with its pods; replace a pod \
         to replace its certificate, or revoke {name} to end them all"
    )))
}

/// Returns the group that creates the credential, or updates it if it is still as `before`.
fn saving(name: &str, credential: &Credential, before: Option<Object>) -> Group {
    match before {
        Some(before) => Group::new().if_spec_unchanged(&before).update(before.uid(), credential.draft(name)),
        None => Group::new().create(credential.draft(name)),
    }
}
