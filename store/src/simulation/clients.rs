//! Clients of the gRPC API, which use a few objects as registers and write down all that they see.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::{StreamExt, TryStreamExt, stream};
use omega_cell::clock::Step;
use omega_cell::{Body, Change, Draft, Group, Key, Object, Record, Role, Round, Timestamp, Transaction};
use omega_wire::proto::store_client::StoreClient;
use omega_wire::{LEADER_KEY, decode_frame, decode_record, decode_verdict, encode_transaction, proto};
use parking_lot::Mutex;
use prost::Message;
use serde_json::json;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::checks::{Action, Call, Entry, History, Outcome};
use super::cluster::Cluster;
use super::network::{CLIENTS, Channel, Network, address};

pub const REGISTERS: usize = 3;
const KIND: &str = "Note";
const EPOCH: u64 = 1;
/// The timeout of a call. It is short, so that copies of a transaction are often on their way to two members at once.
const PATIENCE: Duration = Duration::from_millis(700);
const RETRY_INTERVAL: Duration = Duration::from_millis(40);

pub struct Client {
    network: Arc<Network>,
    history: Arc<Mutex<History>>,
    size: u64,
    rng: Rng,
    session: u64,
    answered: u64,
    leader: String,
}

fn draft(register: usize, value: u64) -> Draft {
    Draft::new(Key::new(KIND, "default", format!("register-{register}")), json!({"value": value}))
}

fn value_in(body: &Body) -> u64 {
    serde_json::from_str::<serde_json::Value>(body.json()).unwrap()["value"].as_u64().unwrap()
}

fn value_written(change: &Change) -> u64 {
    match change {
        Change::Create(object) => value_in(object.body()),
        Change::Spec(_, spec) => value_in(&spec.body),
        other => panic!("nobody asked for {other:?}"),
    }
}

/// Returns the clients' transactions in a journal.
pub fn entries_of(journal: &[Record]) -> Vec<Entry> {
    let entry = |record: &Record| {
        let written = record.effects().next().map(|effect| value_written(&effect.change));
        Entry { revision: record.stamp.revision().0, call: record.round.unwrap().seed, written }
    };
    journal.iter().filter(|record| record.stamp.author().role != Role::Store).map(entry).collect()
}

impl Client {
    pub fn new(cluster: &Cluster, history: &Arc<Mutex<History>>, mut rng: Rng) -> Client {
        let (network, history, session) = (cluster.network.clone(), history.clone(), rng.u64(..));
        Client { network, history, size: cluster.size, rng, session, answered: 0, leader: address(1) }
    }

    pub fn asking_first(self, member: u64) -> Client {
        Client { leader: address(member), ..self }
    }

    fn store(&self, address: &str) -> StoreClient<Channel> {
        StoreClient::new(self.network.process(CLIENTS).connect(address))
    }

    fn any_member(&mut self) -> String {
        address(self.rng.u64(1..=self.size))
    }

    async fn seek_leader(&mut self, failure: Option<Status>) {
        let named = failure.and_then(|status| Some(status.metadata().get(LEADER_KEY)?.to_str().ok()?.to_owned()));
        self.leader = named.unwrap_or_else(|| self.any_member());
        sleep(RETRY_INTERVAL).await;
    }

    /// Records the start of a write. The call's number is also the value that it writes, and it reaches the journal as
    /// the round's seed.
    fn begin(&self, register: usize, expected: Option<u64>, group: impl FnOnce(Draft) -> Group) -> (u64, Transaction) {
        let number = self.history.lock().begin(register, Action::Write { expected, outcome: None });
        let mut transaction = Transaction::from(group(draft(register, number)));
        transaction.round = Some(Round::new(number, Timestamp(0), Duration::ZERO));
        (number, transaction)
    }

    /// Sends the transactions without waiting between them, and resends them under the same ids until all are answered.
    async fn commit(&mut self, mut unanswered: VecDeque<(u64, Transaction)>) {
        while !unanswered.is_empty() {
            let failure = timeout(PATIENCE, self.try_commit(&mut unanswered)).await.ok().and_then(Result::err);
            if !unanswered.is_empty() {
                self.seek_leader(failure).await;
            }
        }
    }

    async fn try_commit(&mut self, unanswered: &mut VecDeque<(u64, Transaction)>) -> Result<(), Status> {
        let request = |(sequence, (_, transaction)): (u64, &(u64, Transaction))| proto::CommitRequest {
            epoch: EPOCH,
            session: self.session,
            sequence,
            acknowledged: self.answered,
            transaction: Some(encode_transaction(transaction)),
            ..Default::default()
        };
        let requests: Vec<_> = (self.answered + 1..).zip(&*unanswered).map(request).collect();
        let newest_known = self.history.lock().newest_revision;
        let mut replies = self.store(&self.leader).commit(stream::iter(requests)).await?.into_inner();
        while let Some((number, _)) = unanswered.front()
            && let Some(mut reply) = replies.message().await?
        {
            assert!(!reply.outcome_unknown, "the store has forgotten call {number}, which its client still awaits");
            if reply.revision <= newest_known {
                self.network.see("a resend of what was committed");
            }
            let is_committed = decode_verdict(reply.verdicts.remove(0)).unwrap().is_ok();
            self.history.lock().end_write(*number, Outcome { revision: reply.revision, is_committed });
            self.answered += 1;
            unanswered.pop_front();
        }
        Ok(())
    }

    pub async fn create(&mut self, register: usize) {
        self.commit([self.begin(register, None, |draft| Group::new().create(draft))].into()).await;
    }

    /// Tries once to read a register from a member.
    pub async fn read(&self, member: &str, register: usize) -> Option<Object> {
        let began = self.history.lock().tick();
        let name = draft(register, 0).key.name.to_string();
        let request = proto::ListRequest { kind: KIND.into(), namespace: "default".into(), name, ..Default::default() };
        let list = async { self.store(member).list(request).await?.into_inner().message().await };
        let page = timeout(PATIENCE, list).await.ok()?.ok()??;
        let object = decode_frame(page).unwrap().pop().map(|change| match change {
            Change::Create(object) => object,
            other => panic!("a list holds {other:?}"),
        });
        let mut history = self.history.lock();
        let (action, ended) = (Action::Read(object.as_ref().map(|it| value_in(it.body()))), Some(history.tick()));
        history.calls.push(Call { register, action, began, ended });
        object
    }

    /// Does random reads, writes, and writes that are conditional on its last read. It ends with a write that began
    /// after `stop` was cancelled.
    pub async fn work(mut self, stop: CancellationToken) {
        let mut known: [Option<Object>; REGISTERS] = Default::default();
        loop {
            sleep(Duration::from_millis(self.rng.u64(10..300))).await;
            let (register, is_last) = (self.rng.usize(..REGISTERS), stop.is_cancelled());
            if self.rng.bool() || known[register].is_none() {
                let member = self.any_member();
                known[register] = self.read(&member, register).await.or(known[register].take());
                continue;
            }
            let (object, mut writes) = (known[register].as_ref().unwrap(), VecDeque::new());
            for _ in 0..self.rng.usize(1..=2) {
                let expected = self.rng.bool().then(|| value_in(object.body()));
                let group = if expected.is_some() { Group::new().if_spec_unchanged(object) } else { Group::new() };
                writes.push_back(self.begin(register, expected, |draft| group.update(object.uid(), draft)));
            }
            self.commit(writes).await;
            if is_last {
                return;
            }
        }
    }

    /// Reads from one member all the time, even while no write gets through. It never returns.
    pub async fn keep_reading(mut self, member: u64) {
        loop {
            sleep(Duration::from_millis(self.rng.u64(10..60))).await;
            let register = self.rng.usize(..REGISTERS);
            self.read(&address(member), register).await;
        }
    }

    /// Follows the cell from its beginning, and resumes at any member. It never returns.
    pub async fn watch(mut self, seen: Arc<Mutex<Vec<(u64, u64)>>>) {
        let mut revision = 0;
        loop {
            let (member, after) = (self.any_member(), Some(proto::watch_request::Cursor { epoch: EPOCH, revision }));
            let stay = Duration::from_millis(self.rng.u64(300..4000));
            let follow = async {
                let request = proto::WatchRequest { after, ..Default::default() };
                let mut replies = self.store(&member).watch(request).await?.into_inner();
                while let Some(reply) = replies.message().await? {
                    for frame in reply.frames.into_iter().map(|bytes| proto::Frame::decode(bytes).unwrap()) {
                        let at = frame.revision;
                        let mut changes = decode_frame(frame).unwrap();
                        changes.retain(|change| Step::of_change(change).is_none());
                        seen.lock().extend(changes.iter().map(|it| (at, value_written(it))));
                    }
                    revision = reply.revision;
                }
                Ok::<(), Status>(())
            };
            if let Ok(Err(status)) = timeout(stay, follow).await
                && status.code() == tonic::Code::OutOfRange
            {
                self.history.lock().refused_cursors.push(format!("{member} at {revision}: {}", status.message()));
            }
            sleep(RETRY_INTERVAL).await;
        }
    }

    /// Reads a member's journal, and retries until the member answers.
    pub async fn journal(&self, member: u64) -> Vec<Record> {
        let entry = |record: proto::Record| decode_record(record).unwrap();
        loop {
            if let Ok(records) = self.store(&address(member)).journal(proto::JournalRequest::default()).await
                && let Ok(entries) = records.into_inner().map(|record| record.map(entry)).try_collect().await
            {
                return entries;
            }
            sleep(RETRY_INTERVAL).await;
        }
    }

    /// Returns every member's revision and hash, as `omega verify` gets them. It retries until all members answer.
    pub async fn hashes(&mut self) -> Vec<(u64, String)> {
        loop {
            match self.store(&self.leader).verify(proto::VerifyRequest {}).await.map(|it| it.into_inner().members) {
                Ok(members) if members.iter().all(|member| member.problem.is_empty()) => {
                    return members.into_iter().map(|member| (member.revision, member.hash)).collect();
                }
                other => self.seek_leader(other.err()).await,
            }
        }
    }
}
