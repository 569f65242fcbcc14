//! Finds out who calls, and ends its streams when its certificate is revoked or expires.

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

/// The clock may be set while a stream waits for its certificate to expire.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);
/// How soon a pod's open streams learn that it has ended. Asking costs less than having every commit tell them.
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

/// A client that has seen a restored cell must not be shown the old history, nor write to it.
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

/// One that has proved who it is.
#[derive(Clone)]
pub struct Caller {
    pub grant: Arc<Grant>,
    bearer: Bearer,
    expires: Timestamp,
    proved: Instant,
    replica: Arc<Replica>,
    credentials_changed: watch::Receiver<()>,
}

fn prove(replica: &Replica, bearer: &Bearer) -> Result<(Grant, Timestamp), Status> {
    let (name, fingerprint) = match bearer {
        Bearer::Founder => (FOUNDER, FOUNDING),
        Bearer::Issued { name, fingerprint } => (name.as_str(), fingerprint.as_str()),
        Bearer::Recovery { member_identity, expires } => return prove_recovery(replica, *member_identity, *expires),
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

fn prove_recovery(
    replica: &Replica,
    member_identity: MemberIdentity,
    expires: Timestamp,
) -> Result<(Grant, Timestamp), Status> {
    let is_listed = replica.applied().membership.membership().get_node(&member_identity.member).is_some();
    let problem = match () {
        () if member_identity.epoch != replica.epoch => "is from a folder on the other side of a restore".into(),
        () if !is_listed => format!("is from the folder of member {}, which has been removed", member_identity.member),
        () if expires <= replica.clock.time_for_expiry() => "has expired".into(),
        () => return Ok((Grant::of_admin(RECOVERY), expires)),
    };
    let remedy = "run `omega credential recover` on the folder of a present member";
    Err(Status::unauthenticated(format!("this certificate {problem}; {remedy}")))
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
        Ok(Caller { grant: Arc::new(grant), bearer, expires, proved: Instant::now(), replica, credentials_changed })
    }

    /// For the calls that help with a cell that has no leader. A member that is cut off cannot know what has been
    /// revoked since, so it trusts only the credential `admin`, and those who have a member's folder.
    pub(super) async fn admit_rescuer(&self, bearer: Bearer, call: Call<'_>) -> Result<Caller, Status> {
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

/// `None` if the object is gone. A uid that this member has yet to see is waited for.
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

    /// How long its last proof lasts, unless some credential changes.
    fn time_left(&self) -> Duration {
        match self.bearer {
            Bearer::Pod(_) => POD_CHECK_INTERVAL.saturating_sub(self.proved.elapsed()),
            _ => self.expires.since(self.replica.clock.time_for_expiry()),
        }
    }

    /// Whether its certificate still holds. It takes no lock while its last proof lasts.
    pub fn check(&mut self) -> Result<(), Status> {
        if self.credentials_changed.has_changed().unwrap_or(true) || self.time_left().is_zero() {
            self.credentials_changed.mark_unchanged();
            prove(&self.replica, &self.bearer).inspect_err(|_| self.credentials_changed.mark_changed())?;
            self.proved = Instant::now();
        }
        Ok(())
    }

    /// Completes when its certificate no longer holds.
    pub async fn dismissed(&mut self) -> Status {
        loop {
            if let Err(status) = self.check() {
                return status;
            }
            let patience = self.time_left().min(LONGEST_SLEEP);
            if tokio::time::timeout(patience, self.credentials_changed.changed()).await.is_ok() {
                self.credentials_changed.mark_changed();
            }
        }
    }

    /// Passes `answers` on for as long as its certificate holds.
    pub fn until_revoked<T: Send + 'static>(self, answers: Answers<T>) -> Answers<T> {
        let next = async |(mut caller, mut answers): (Caller, Answers<T>)| {
            let answer = tokio::select! {
                biased;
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
