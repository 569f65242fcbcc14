//! Who the other members are, and how to call them.
//!
//! Invariant: a member that has lost its data never takes part again under its old id, since it would forget its votes
//! and what it has acknowledged. Each member draws a random number, its incarnation, at its first start, and every call
//! carries all the incarnations that its sender knows.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use omega_cell::Timestamp;
use omega_wire::Failure;
use omega_wire::peer::peer_client::PeerClient;
use omega_wire::peer::{Envelope, Introduction};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tonic::Status;
#[cfg(not(test))]
pub use tonic::transport::Channel;
use tonic::transport::Endpoint;

use crate::folder::Folder;
use crate::format;
use crate::format::peer::{Answer, Question};
use crate::member_certificate::{MemberCertificate, Tls};
#[cfg(test)]
pub use crate::simulation::Channel;

/// This is enough for one log entry of the largest size, together with the entries before it in the same message.
pub const MAX_MESSAGE_BYTES: usize = 128 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// A connection that a partition has cut is closed after this interval plus `PING_TIMEOUT`, and then opened again.
const PING_INTERVAL: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Peers {
    pub own_id: u64,
    cell: String,
    epoch: u64,
    pub certificate: MemberCertificate,
    folder: Arc<Folder>,
    incarnations: Mutex<BTreeMap<u64, u64>>,
    /// The connections that [`Peers::ask`] uses, by address. Replication has connections of its own.
    connections: Mutex<BTreeMap<String, Arc<Connection>>>,
    /// The expiry of each member's certificate, as that member last reported it.
    expiries: Mutex<BTreeMap<u64, Timestamp>>,
    /// Why each member's last call failed, so that it is logged once.
    errors: Mutex<BTreeMap<u64, PeerError>>,
    /// The reason why this member must stop, once another member has revealed one.
    pub stop_reason: watch::Sender<Option<String>>,
}

/// Why calls to a member fail.
#[derive(Clone, PartialEq, Eq)]
pub struct PeerError {
    pub description: String,
    /// Whether the problem lasts until an operator replaces that member.
    pub is_permanent: bool,
}

impl PeerError {
    fn of(status: &Status) -> PeerError {
        let is_permanent =
            status.code() == tonic::Code::FailedPrecondition || Failure::of(status) == Failure::ForeignCertificate;
        PeerError { description: describe(status), is_permanent }
    }
}

/// A connection to one address.
pub struct Connection {
    address: String,
    /// The channel, with the expiry of the certificate that it presents.
    channel: Mutex<(Timestamp, Result<Channel, Status>)>,
}

fn lost_its_data(member: u64) -> String {
    format!("member {member} has lost the data that it ran with; `omega member remove {member}`, and add a new member")
}

impl Peers {
    pub fn new(
        own_id: u64,
        cell: String,
        epoch: u64,
        certificate: MemberCertificate,
        folder: Arc<Folder>,
        known: BTreeMap<u64, u64>,
    ) -> Peers {
        Peers {
            own_id,
            cell,
            epoch,
            certificate,
            folder,
            incarnations: Mutex::new(known),
            connections: Mutex::default(),
            expiries: Mutex::default(),
            errors: Mutex::default(),
            stop_reason: watch::Sender::default(),
        }
    }

    /// Returns the highest member id that has ever run, as far as this member knows.
    pub fn highest_id(&self) -> u64 {
        self.incarnations.lock().keys().copied().max().unwrap_or(0)
    }

    /// Keeps the id of a member that never ran from being given out again, which would make its old folder valid again.
    pub fn retire(&self, member: u64) -> Result<(), Status> {
        self.learn_of(&mut self.incarnations.lock(), BTreeMap::from([(member, 0)]))
    }

    fn learn_of(&self, known: &mut BTreeMap<u64, u64>, mut heard: BTreeMap<u64, u64>) -> Result<(), Status> {
        if heard.keys().any(|member| !known.contains_key(member)) {
            heard.extend(&*known);
            self.folder.save_incarnations(&heard).map_err(|error| Status::unavailable(error.to_string()))?;
            *known = heard;
        }
        Ok(())
    }

    pub fn certificate_expiry(&self, member: u64) -> Option<Timestamp> {
        match member == self.own_id {
            true => Some(self.certificate.current().expires),
            false => self.expiries.lock().get(&member).copied(),
        }
    }

    /// Returns the header by which this member identifies itself to the member `to`.
    pub fn introduction(&self, to: u64) -> Introduction {
        let incarnations = self.incarnations.lock().clone().into_iter().collect();
        let (cell, certificate_expires) = (self.cell.clone(), self.certificate.current().expires.0);
        Introduction { cell, epoch: self.epoch, from: self.own_id, to, incarnations, certificate_expires }
    }

    /// Checks the sender's identity, records the incarnations that it knows, and returns its id.
    pub fn recognise(&self, introduction: Option<&Introduction>) -> Result<u64, Status> {
        let refuse = |problem: String| Err(Status::failed_precondition(problem));
        let Some(Introduction { cell, epoch, from, to, incarnations, certificate_expires }) = introduction else {
            return refuse("the member does not say who it is".into());
        };
        if *cell != self.cell {
            return refuse(format!(
                "member {from} is of the cell {cell}, and member {} of the cell {}",
                self.own_id, self.cell
            ));
        } else if *epoch != self.epoch {
            let older = if *epoch < self.epoch { *from } else { self.own_id };
            return refuse(format!("member {older} is from before a restore; stop it, and add a new member"));
        } else if *to != self.own_id {
            return refuse(format!("member {} listens where member {to} is expected", self.own_id));
        }
        let mut known = self.incarnations.lock();
        let differs =
            |member: &u64| known.get(member).zip(incarnations.get(member)).is_some_and(|(ours, theirs)| ours != theirs);
        if differs(&self.own_id) {
            self.stop_reason.send_replace(Some(lost_its_data(self.own_id)));
        }
        if let Some(member) = [self.own_id, *from].into_iter().find(differs) {
            return refuse(lost_its_data(member));
        }
        self.learn_of(&mut known, incarnations.iter().map(|(member, number)| (*member, *number)).collect())?;
        self.expiries.lock().insert(*from, Timestamp(*certificate_expires));
        Ok(*from)
    }

    pub fn connect(&self, address: &str) -> Connection {
        let tls = self.certificate.current();
        Connection { address: address.into(), channel: Mutex::new((tls.expires, self.dial(address, &tls))) }
    }

    /// Returns the connection's channel. It connects on first use, and again whenever it has been cut, with this
    /// member's newest certificate.
    pub fn channel(&self, connection: &Connection) -> Result<Channel, Status> {
        let (tls, mut channel) = (self.certificate.current(), connection.channel.lock());
        if channel.0 != tls.expires {
            *channel = (tls.expires, self.dial(&connection.address, &tls));
        }
        channel.1.clone()
    }

    fn dial(&self, address: &str, tls: &Tls) -> Result<Channel, Status> {
        let endpoint =
            Endpoint::from_shared(format!("https://{address}")).and_then(|it| it.tls_config(tls.calling.clone()));
        let endpoint =
            endpoint.map_err(|_| Status::invalid_argument(format!("{address:?} is not of the form host:port")))?;
        let channel = endpoint
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .connect_lazy();
        #[cfg(test)]
        let channel = Channel::in_place_of(channel, self.folder.path(), address);
        Ok(channel)
    }

    pub async fn ask(
        &self,
        member: u64,
        address: &str,
        question: &Question,
        timeout: Duration,
    ) -> Result<Answer, Status> {
        let connect = || Arc::new(self.connect(address));
        let connection = self.connections.lock().entry(address.into()).or_insert_with(connect).clone();
        let channel = self.channel(&connection)?;
        let ask = || {
            let (mut rpc, envelope) = (rpc(channel.clone()), seal(Some(self.introduction(member)), question));
            async move { rpc.ask(envelope).await }
        };
        let ask_on_a_live_connection = async {
            match ask().await {
                // The connection may be to a process that has since been restarted. Every question is safe to repeat.
                Err(status) if Failure::of(&status) == Failure::Closed => ask().await,
                answer => answer,
            }
        };
        let answer = tokio::time::timeout(timeout, ask_on_a_live_connection).await;
        let answer = answer.map_err(|_| Status::deadline_exceeded("it does not answer"))??.into_inner();
        self.recognise(answer.introduction.as_ref()).and_then(|_| open(&answer))
    }

    /// Logs that calls to a member have begun to fail, or work again.
    pub fn note(&self, member: u64, address: &str, failure: Option<&Status>) {
        let mut errors = self.errors.lock();
        match failure.map(PeerError::of) {
            None if errors.remove(&member).is_some() => tracing::info!("member {member} at {address} is back"),
            Some(error)
                if errors
                    .insert(member, error.clone())
                    .is_none_or(|earlier| error.is_permanent && earlier != error) =>
            {
                tracing::warn!("member {member} at {address}: {}", error.description);
            }
            _ => {}
        }
    }

    /// Returns why Raft's last call to a member failed, unless a call has succeeded since.
    pub fn last_error(&self, member: u64) -> Option<PeerError> {
        self.errors.lock().get(&member).cloned()
    }
}

/// Describes why a call failed, for an operator.
pub fn describe(status: &Status) -> String {
    const CHECK_CLOCKS: &str = "members renew their own certificates, so check the clocks of both machines";
    match Failure::of(status) {
        Failure::ForeignCertificate => {
            "it is a store of another cell, as a wiped folder becomes; remove this member".into()
        }
        Failure::ExpiredCertificate => format!("its certificate has expired; {CHECK_CLOCKS}"),
        // The peer's certificate was accepted first, so it has this cell's authority, and only the dates can be at
        // fault.
        Failure::OwnCertificateExpired | Failure::OwnCertificateRefused => {
            format!("it takes the calling member's certificate for expired; {CHECK_CLOCKS}")
        }
        _ => omega_wire::plain_cause(status),
    }
}

pub fn rpc(channel: Channel) -> PeerClient<Channel> {
    PeerClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES)
}

pub fn seal(introduction: Option<Introduction>, content: &impl Serialize) -> Envelope {
    Envelope { introduction, content: Bytes::from(format::encode(content)) }
}

pub fn open<T: DeserializeOwned>(envelope: &Envelope) -> Result<T, Status> {
    format::decode(&envelope.content).map_err(|error| Status::invalid_argument(error.to_string()))
}

#[cfg(test)]
mod tests {
    use tokio_rustls::rustls::{AlertDescription, CertificateError, Error};

    use super::*;

    #[test]
    fn only_a_certificate_of_another_cell_calls_for_a_removal() {
        for (error, is_permanent, remedy) in [
            (Error::from(CertificateError::UnknownIssuer), true, "remove this member"),
            (CertificateError::Expired.into(), false, "check the clocks"),
            (Error::AlertReceived(AlertDescription::CertificateExpired), false, "check the clocks"),
        ] {
            let error = PeerError::of(&Status::from_error(error.into()));
            assert_eq!((error.is_permanent, error.description.contains(remedy)), (is_permanent, true), "{remedy}");
        }
    }
}
