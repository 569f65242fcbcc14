//! Finds out who calls, and ends its streams when its certificate is revoked or expires.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use omega_cell::{Key, Timestamp, Uid};
use tokio::sync::watch;
use tonic::{Request, Status};

use super::{Answers, Service};
use crate::access::{Call, Credential, Denied, Grant, credential_key};
use crate::credentials::{Bearer, bearer_of};
use crate::proposer::now;
use crate::replica::Replica;

/// The clock may be set while a stream waits for its certificate to expire.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

impl From<Denied> for Status {
    fn from(denied: Denied) -> Status {
        Status::permission_denied(denied.to_string())
    }
}

pub fn bearer<T>(request: &Request<T>) -> Result<Bearer, Status> {
    // The simulation has no TLS.
    #[cfg(test)]
    if let Some(bearer) = request.extensions().get::<Bearer>() {
        return Ok(bearer.clone());
    }
    let bearer = request.peer_certs().and_then(|chain| bearer_of(chain.first()?));
    bearer.ok_or_else(|| Status::unauthenticated("the certificate names no identity"))
}

pub fn admit_members(request: Request<()>) -> Result<Request<()>, Status> {
    match bearer(&request)? {
        Bearer::Member => Ok(request),
        _ => Err(Status::permission_denied("this call is for members")),
    }
}

/// One that has proved who it is.
pub struct Caller {
    pub grant: Arc<Grant>,
    bearer: Bearer,
    expires: Timestamp,
    replica: Arc<Replica>,
    credentials_changed: watch::Receiver<()>,
}

fn prove(replica: &Replica, bearer: &Bearer) -> Result<(Grant, Timestamp), Status> {
    match bearer {
        Bearer::Founder => Ok((Grant::of_founder(), Timestamp(u64::MAX))),
        Bearer::Member => Err(Status::permission_denied("a member's certificate is only for calling other members")),
        Bearer::Issued { name, fingerprint } => {
            let object = replica.machine.read().cell.get(&credential_key(name)).cloned();
            Credential::prove(object.as_ref(), name, fingerprint, now()).map_err(Status::unauthenticated)
        }
    }
}

impl Service {
    /// Goes by what this member has applied. So that no revocation is missed, lead or catch up first.
    pub(super) async fn admit(&self, bearer: Bearer, call: Call<'_>) -> Result<Caller, Status> {
        let (replica, credentials_changed) = (self.replica.clone(), self.replica.hub.watch_credentials());
        let (grant, expires) = match prove(&replica, &bearer) {
            Ok(proof) => proof,
            // It may have been issued a moment ago.
            Err(_) => self.consensus.catch_up().await.and_then(|()| prove(&replica, &bearer))?,
        };
        grant.check_call(call)?;
        Ok(Caller { grant: Arc::new(grant), bearer, expires, replica, credentials_changed })
    }

    /// For the calls that help with a cell that has no leader. Only `admin.conf` does without one, since a member that
    /// is cut off cannot know what has been revoked.
    pub(super) async fn admit_rescuer(&self, bearer: Bearer) -> Result<Caller, Status> {
        if bearer != Bearer::Founder {
            self.consensus.catch_up().await?;
        }
        self.admit(bearer, Call::Operate).await
    }

    pub(super) async fn admit_to_leader(&self, bearer: Bearer, call: Call<'_>) -> Result<Caller, Status> {
        self.consensus.lead().await?;
        self.admit(bearer, call).await
    }

    pub(super) async fn admit_reader(&self, bearer: Bearer, call: Call<'_>) -> Result<Caller, Status> {
        self.consensus.catch_up().await?;
        self.admit(bearer, call).await
    }

    /// `None` if the object is gone. A uid that this member has yet to see is waited for.
    pub(super) async fn key_of(&self, uid: Uid) -> Result<Option<Key>, Status> {
        if uid > self.replica.machine.read().cell.counters().last_uid {
            self.consensus.catch_up().await?;
        }
        Ok(self.replica.machine.read().cell.object(uid).map(|object| object.key().clone()))
    }
}

impl Caller {
    pub fn name(&self) -> String {
        match &self.bearer {
            Bearer::Issued { name, .. } => name.clone(),
            _ => self.grant.author().to_string(),
        }
    }

    /// Whether its certificate still holds. It takes no lock unless some credential has changed.
    pub fn check(&mut self) -> Result<(), Status> {
        if self.credentials_changed.has_changed().unwrap_or(true) || self.expires <= now() {
            self.credentials_changed.mark_unchanged();
            prove(&self.replica, &self.bearer).inspect_err(|_| self.credentials_changed.mark_changed())?;
        }
        Ok(())
    }

    /// Completes when its certificate no longer holds.
    pub async fn dismissed(&mut self) -> Status {
        loop {
            if let Err(status) = self.check() {
                return status;
            }
            let patience = self.expires.since(now()).min(LONGEST_SLEEP);
            if tokio::time::timeout(patience, self.credentials_changed.changed()).await.is_ok() {
                self.credentials_changed.mark_changed();
            }
        }
    }

    /// Passes `answers` on for as long as its certificate holds.
    pub fn escort<T: Send + 'static>(self, answers: Answers<T>) -> Answers<T> {
        if self.bearer == Bearer::Founder {
            return answers;
        }
        let next = async |(mut caller, mut answers): (Caller, Answers<T>)| {
            let answer = tokio::select! {
                answer = answers.next() => answer,
                status = caller.dismissed() => return Err(status),
            };
            // The answer may be from after a revocation that the other branch has not been woken for.
            caller.check()?;
            Ok(answer.transpose()?.map(|answer| (answer, (caller, answers))))
        };
        stream::try_unfold((self, answers), next).boxed()
    }
}
