//! Finds a member of the store that answers, and the leader among them.
//!
//! Every read that a member answers is linearizable, so going from one to another never shows an older state.
//! That holds within an epoch. A restore begins a higher one, and a link that has seen it takes no lower one again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use omega_wire::proto::store_client::StoreClient;
use omega_wire::{EPOCH_KEY, LEADER_KEY, epoch_in, proto, superseded, time_in, with_expiry_of};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Channel;
use tonic::{Code, Request, Response, Status};

use crate::{Config, Error, Result, clock};

/// The timeout for calls that a member answers from memory, and for finding a member that answers.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// The timeout for one member when there are others to try.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(5);
const BETWEEN_ATTEMPTS: Duration = Duration::from_millis(5);
/// The largest answer is a journal entry, which holds all that its transaction deleted.
const MAX_ANSWER_BYTES: usize = 1 << 30;
/// Past members stay on the list until it has this many.
const MAX_ADDRESSES: usize = 32;

pub(crate) type Rpc = StoreClient<InterceptedService<Channel, LowestEpoch>>;

/// Adds the highest epoch seen to each request, so that a member of a lower epoch rejects the call before doing
/// anything.
#[derive(Clone)]
pub(crate) struct LowestEpoch(u64);

impl Interceptor for LowestEpoch {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert(EPOCH_KEY, self.0.into());
        Ok(request)
    }
}

/// The connections to the store's members. It is shared by all authors of a client.
#[derive(Clone)]
pub(crate) struct Link(Arc<Shared>);

struct Shared {
    /// This lock is taken after that of `members`.
    config: Mutex<Config>,
    /// How often the certificate has been renewed. It changes while `members` is locked.
    renewals: AtomicU64,
    /// The highest epoch that any member has answered with.
    epoch: AtomicU64,
    /// The members' addresses and channels. The first is the one to try next.
    members: Mutex<Vec<(Arc<str>, Channel)>>,
}

/// The connection to the one member that has answered a call.
#[derive(Clone)]
pub(crate) struct Route {
    link: Link,
    address: Arc<str>,
    channel: Channel,
    renewals: u64,
    /// The member's epoch once it has answered, and until then the link's.
    epoch: u64,
    /// Whether the member's answer had the cell's time.
    pub(crate) told_time: bool,
}

impl Route {
    pub(crate) fn rpc(&self) -> Rpc {
        let client = StoreClient::with_interceptor(self.channel.clone(), LowestEpoch(self.epoch));
        client.max_decoding_message_size(MAX_ANSWER_BYTES)
    }

    /// Fails if the member is of an outdated epoch. A stream that stays open must check this, since another call may
    /// have seen a restored cell meanwhile.
    pub(crate) fn check_epoch(&self) -> Result<(), Status> {
        if self.epoch < self.link.0.epoch.load(Ordering::Relaxed) { Err(superseded()) } else { Ok(()) }
    }

    fn accept<T>(&mut self, answer: Response<T>, asked: Instant) -> Result<T, Status> {
        self.epoch = epoch_in(answer.metadata());
        self.link.0.epoch.fetch_max(self.epoch, Ordering::Relaxed);
        self.check_epoch()?;
        let time = time_in(answer.metadata());
        if let Some(time) = time {
            clock::observe(time, asked.elapsed());
        }
        self.told_time = time.is_some();
        Ok(answer.into_inner())
    }

    fn has_old_certificate(&self) -> bool {
        self.renewals != self.link.0.renewals.load(Ordering::Relaxed)
    }

    /// Converts a failed call's status to an error. If another member might do better, the link switches to the leader,
    /// or else to the next member.
    pub(crate) fn error(&self, status: Status) -> Error {
        let status = self.link.explain(status);
        // An expired certificate fails a new connection before the store can say so.
        let is_turned_away = status.code() == Code::Unauthenticated;
        if is_turned_away || std::error::Error::source(&status).is_some() {
            self.link.reload_certificate();
        }
        if is_turned_away && self.has_old_certificate() {
            return Error::unreachable([(&*self.address, &status)]);
        }
        let error = Error::from_status(&self.address, &status);
        if error.is_transient() {
            let leader = status.metadata().get(LEADER_KEY).and_then(|address| address.to_str().ok());
            self.link.learn(leader);
            let mut members = self.link.0.members.lock();
            let next = members.iter().position(|(address, _)| Some(&**address) == leader);
            let steps = next.unwrap_or(usize::from(members[0].0 == self.address)) % members.len();
            members.rotate_left(steps);
        }
        error
    }
}

impl Link {
    pub(crate) fn new(config: &Config) -> Result<Link> {
        let members = config.addresses().iter().map(|address| Ok((address.as_str().into(), config.channel(address)?)));
        let members = Mutex::new(members.collect::<Result<_>>()?);
        let (renewals, epoch) = (AtomicU64::new(0), AtomicU64::new(0));
        Ok(Link(Arc::new(Shared { config: Mutex::new(config.clone()), renewals, epoch, members })))
    }

    fn explain(&self, status: Status) -> Status {
        with_expiry_of(self.0.config.lock().file(), status)
    }

    /// Switches to a renewed certificate, if the configuration file has one.
    fn reload_certificate(&self) {
        let (mut members, mut config) = (self.0.members.lock(), self.0.config.lock());
        let Some(renewed) = config.renewed() else { return };
        let channels = members.iter().map(|(address, _)| Ok((address.clone(), renewed.channel(address)?)));
        if let Ok(channels) = channels.collect::<Result<_>>() {
            (*members, *config) = (channels, renewed);
            self.0.renewals.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// Returns a route to the first member that is not in `silent`. Other calls rotate the list too, so it may start
    /// with a silent member.
    fn route(&self, silent: &[Arc<str>]) -> Route {
        let members = self.0.members.lock();
        let (address, channel) = members.iter().find(|(it, _)| !silent.contains(it)).unwrap_or(&members[0]).clone();
        let [renewals, epoch] = [&self.0.renewals, &self.0.epoch].map(|it| it.load(Ordering::Relaxed));
        Route { link: self.clone(), address, channel, renewals, epoch, told_time: false }
    }

    /// Adds members' addresses to those that the link knows.
    pub(crate) fn learn<'a>(&self, addresses: impl IntoIterator<Item = &'a str>) {
        let mut members = self.0.members.lock();
        for address in addresses {
            if members.iter().all(|(known, _)| **known != *address)
                && let Ok(channel) = self.0.config.lock().channel(address)
            {
                members.truncate(MAX_ADDRESSES - 1);
                members.push((address.into(), channel));
            }
        }
    }

    pub(crate) fn member_count(&self) -> usize {
        self.0.members.lock().len()
    }

    /// Makes a call that should be quick, and that does no harm if it is made twice.
    pub(crate) async fn call<T, F>(&self, call: impl FnMut(Rpc) -> F) -> Result<(T, Route)>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        self.call_within(if self.member_count() > 1 { ATTEMPT_TIMEOUT } else { CALL_TIMEOUT }, call).await
    }

    /// Makes a call, and waits up to `patience` for each member. It retries through an election, and fails at once if
    /// no member is reachable.
    pub(crate) async fn call_within<T, F>(
        &self,
        patience: Duration,
        mut call: impl FnMut(Rpc) -> F,
    ) -> Result<(T, Route)>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let (deadline, mut silent, mut failures) = (Instant::now() + CALL_TIMEOUT, Vec::new(), BTreeMap::new());
        loop {
            let mut route = self.route(&silent);
            let asked = Instant::now();
            let answer = timeout(patience, call(route.rpc())).await;
            let (status, has_answered) = match answer.map(|answer| route.accept(answer?, asked)) {
                Ok(Ok(answer)) => return Ok((answer, route)),
                // A status that the member sent itself has no source error.
                Ok(Err(status)) => (self.explain(status.clone()), std::error::Error::source(&status).is_none()),
                Err(_) => (Status::deadline_exceeded("it does not answer"), false),
            };
            let error = route.error(status.clone());
            if !error.is_transient() {
                return Err(error);
            }
            if has_answered || route.has_old_certificate() {
                silent.clear();
            } else {
                silent.push(route.address.clone());
            }
            failures.insert(route.address, status);
            if silent.len() >= self.member_count() || Instant::now() >= deadline {
                return Err(Error::unreachable(failures.iter().map(|(address, status)| (&**address, status))));
            }
            sleep(BETWEEN_ATTEMPTS).await;
        }
    }

    /// Asks for the cell's id, epoch and revision, and learns the members' addresses. With `may_be_stale` it needs no
    /// leader.
    pub(crate) async fn hello(&self, may_be_stale: bool) -> Result<proto::HelloReply> {
        let (hello, _) =
            self.call(|mut rpc| async move { rpc.hello(proto::HelloRequest { may_be_stale }).await }).await?;
        self.learn(hello.addresses.iter().map(String::as_str));
        Ok(hello)
    }
}

/// Calls `$method` with a copy of `$request` on each member that is tried.
macro_rules! rpc {
    ($method:ident, $request:expr) => {
        |mut rpc: $crate::link::Rpc| {
            let request = Clone::clone(&$request);
            async move { rpc.$method(request).await }
        }
    };
}
pub(crate) use rpc;

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_call_tries_every_member_while_others_turn_the_list() {
        let path = std::env::temp_dir().join(format!("omega-link-{}.conf", std::process::id()));
        std::fs::write(&path, r#"{"addresses": ["a:1"], "authority": "", "certificate": "", "key": ""}"#).unwrap();
        let config = Mutex::new(Config::load(Some(&path)).unwrap());
        std::fs::remove_file(path).unwrap();
        // No call is sent, so these never connect.
        let members = ["a:1", "b:1"].map(|it| (it.into(), Channel::from_static("http://127.0.0.1:0").connect_lazy()));
        let (renewals, epoch) = Default::default();
        let link = Link(Arc::new(Shared { config, renewals, epoch, members: Mutex::new(members.into()) }));

        let turn_back = async {
            loop {
                link.0.members.lock().sort_by(|a, b| a.0.cmp(&b.0));
                tokio::task::yield_now().await;
            }
        };
        let silence = |_| std::future::pending::<Result<Response<()>, Status>>();
        let error = tokio::select! {
            biased;
            () = turn_back => unreachable!(),
            answer = link.call_within(Duration::ZERO, silence) => answer.err().unwrap().to_string(),
        };
        assert!(error.contains("a:1, b:1"), "{error}");
    }
}
