//! Authenticates callers, and ends a caller's streams when its certificate is revoked or expires.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use omega_cell::{Key, Object, Timestamp, Uid};
use omega_wire::FOUNDER;
use tokio::sync::watch;
use tonic::{Request, Status};

use super::{Answers, Service};
use crate::access::{Call, Credential, Denied, FOUNDING, Grant, credential_key};
use crate::consensus::Consensus;
use crate::credentials::{Bearer, MemberIdentity, RECOVERY, bearer_of};
use crate::replica::Replica;

/// A stream checks its certificate's expiry at least this often, because the clock may be set meanwhile.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);
/// How soon a pod's open streams learn that the pod has ended. Polling costs less than having every commit notify them.
const POD_CHECK_INTERVAL: Duration = Duration::from_secs(1);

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

/// Refuses a client that has seen a later epoch. After a restore, it must neither see the old history nor write to it.
pub fn check_epoch(request: Request<()>, own: u64) -> Result<Request<()>, Status> {
    if omega_wire::epoch_in(request.metadata()) > own { Err(omega_wire::superseded()) } else { Ok(request) }
}

pub fn admit_members(mut request: Request<()>) -> Result<Request<()>, Status> {
    match bearer(&request)? {
        Bearer::Member(member_identity) => {
            request.extensions_mut().insert(member_identity);
            Ok(request)
        }
        _ => Err(Status::permission_denied("this call is for members")),
    }
}

/// An authenticated caller.
#[derive(Clone)]
pub struct Caller {
    pub grant: Arc<Grant>,
    bearer: Bearer,
    expires: Timestamp,
    checked_at: Instant,
    replica: Arc<Replica>,
    credentials_changed: watch::Receiver<()>,
}

fn authenticate_bearer(replica: &Replica, bearer: &Bearer) -> Result<(Grant, Timestamp), Status> {
    let (name, fingerprint) = match bearer {
        Bearer::Founder => (FOUNDER, FOUNDING),
        Bearer::Issued { name, fingerprint } => (name.as_str(), fingerprint.as_str()),
        Bearer::Recovery { member_identity, expires } => {
            return authenticate_recovery(replica, *member_identity, *expires);
        }
        Bearer::Pod(pass) => {
            let grant = pass.prove(&replica.machine.read().cell, replica.epoch).map_err(Status::unauthenticated)?;
            return Ok((grant, Timestamp(u64::MAX)));
        }
        Bearer::Member(_) => {
            return Err(Status::permission_denied("a member's certificate is only for calling other members"));
        }
    };
    let object = replica.machine.read().cell.get(&credential_key(name)).cloned();
    Credential::prove(object.as_ref(), name, fingerprint, replica.clock.time_for_expiry())
        .map_err(Status::unauthenticated)
}

fn authenticate_recovery(
    replica: &Replica,
    member_identity: MemberIdentity,
    expires: Timestamp,
) -> Result<(Grant, Timestamp), Status> {
    let is_listed = replica.applied().membership.membership().get_node(&member_identity.member).is_some();
    let problem = if member_identity.epoch != replica.epoch {
        "is from a folder on the other side of a restore".into()
    } else if !is_listed {
        format!("is from the folder of member {}, which has been removed", member_identity.member)
    } else if expires <= replica.clock.time_for_expiry() {
        "has expired".into()
    } else {
        return Ok((Grant::of_admin(RECOVERY), expires));
    };
    let remedy = "run `omega credential recover` on the folder of a present member";
    Err(Status::unauthenticated(format!("this certificate {problem}; {remedy}")))
}

impl Service {
    /// Authenticates a caller and authorises its call, by the state that this member has applied. Confirm the
    /// leadership or catch up first, so that no revocation is missed.
    pub(super) async fn admit(&self, bearer: Bearer, call: Call<'_>) -> Result<Caller, Status> {
        let (replica, credentials_changed) = (self.replica.clone(), self.replica.hub.watch_credentials());
        let (grant, expires) = match authenticate_bearer(&replica, &bearer) {
            Ok(proof) => proof,
            // The certificate may have been issued a moment ago.
            Err(_) => self.consensus.catch_up().await.and_then(|()| authenticate_bearer(&replica, &bearer))?,
        };
        grant.check_call(call)?;
        Ok(Caller { grant: Arc::new(grant), bearer, expires, checked_at: Instant::now(), replica, credentials_changed })
    }

    /// Admits a caller to the calls that must work in a cell without a leader. A member that is cut off cannot know
    /// what has been revoked since, so it trusts only the credential `admin` and recovery certificates.
    pub(super) async fn admit_without_leader(&self, bearer: Bearer, call: Call<'_>) -> Result<Caller, Status> {
        if matches!(&bearer, Bearer::Issued { name, .. } if name != FOUNDER) || matches!(bearer, Bearer::Pod(_)) {
            self.consensus.catch_up().await?;
        }
        self.admit(bearer, call).await
    }

    pub(super) async fn admit_to_leader(&self, bearer: Bearer, call: Call<'_>) -> Result<Caller, Status> {
        self.consensus.lead().await?;
        self.admit(bearer, call).await
    }

    pub(super) async fn admit_reader(&self, bearer: Bearer, call: Call<'_>) -> Result<Caller, Status> {
        self.consensus.catch_up().await?;
        self.admit(bearer, call).await
    }
}

/// Returns the object, or `None` if it is gone. If the uid is newer than this member's state, it catches up first.
pub async fn object_of(replica: &Replica, consensus: &Consensus, uid: Uid) -> Result<Option<Object>, Status> {
    if uid > replica.machine.read().cell.counters().last_uid {
        consensus.catch_up().await?;
    }
    Ok(replica.machine.read().cell.object(uid).cloned())
}

pub async fn key_of(replica: &Replica, consensus: &Consensus, uid: Uid) -> Result<Option<Key>, Status> {
    Ok(object_of(replica, consensus, uid).await?.map(|object| object.key().clone()))
}

impl Caller {
    pub fn name(&self) -> String {
        match &self.bearer {
            Bearer::Issued { name, .. } => name.clone(),
            Bearer::Pod(pass) => pass.credential_name().into(),
            _ => self.grant.author().to_string(),
        }
    }

    /// Returns how long the last check of the certificate stays valid, unless some credential changes.
    fn time_left(&self) -> Duration {
        match self.bearer {
            Bearer::Pod(_) => POD_CHECK_INTERVAL.saturating_sub(self.checked_at.elapsed()),
            _ => self.expires.since(self.replica.clock.time_for_expiry()),
        }
    }

    /// Checks that the caller's certificate is still valid. It takes no lock while the last check is still valid.
    pub fn check(&mut self) -> Result<(), Status> {
        if self.credentials_changed.has_changed().unwrap_or(true) || self.time_left().is_zero() {
            self.credentials_changed.mark_unchanged();
            authenticate_bearer(&self.replica, &self.bearer)
                .inspect_err(|_| self.credentials_changed.mark_changed())?;
            self.checked_at = Instant::now();
        }
        Ok(())
    }

    /// Completes when the caller's certificate is no longer valid.
    pub async fn revoked(&mut self) -> Status {
        loop {
            if let Err(status) = self.check() {
                return status;
            }
            let wait = self.time_left().min(LONGEST_SLEEP);
            if tokio::time::timeout(wait, self.credentials_changed.changed()).await.is_ok() {
                self.credentials_changed.mark_changed();
            }
        }
    }

    /// Passes `answers` on for as long as the caller's certificate is valid.
    pub fn until_revoked<T: Send + 'static>(self, answers: Answers<T>) -> Answers<T> {
        let next = async |(mut caller, mut answers): (Caller, Answers<T>)| {
            let answer = tokio::select! {
                biased;
                answer = answers.next() => answer,
                status = caller.revoked() => return Err(status),
            };
            // The answer may be from after a revocation that the other branch has not been woken for.
            caller.check()?;
            Ok(answer.transpose()?.map(|answer| (answer, (caller, answers))))
        };
        stream::try_unfold((self, answers), next).boxed()
    }
}
