//! Clients that use a few objects as registers, and write down all that they see. They use the shipped library.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use fastrand::Rng;
use omega_api::json::object_to_json;
use omega_client::{
    Author, CancellationToken, Client, Config, Draft, Group, JournalQuery, Key, Mirror, Object, Query, Result, Role,
    Round, Timestamp, Transaction,
};
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::checks::{Action, Call, Entry, History, Outcome};
use super::network::MEMBERS;
use crate::harness::Cell;
use crate::harness::audit::Ledger;

const KIND: &str = "Note";
const REGISTERS: usize = 8;
const WRITERS: usize = 4;
const READ_PATIENCE: Duration = Duration::from_secs(1);
/// A client that fails turns to another member, so a reader goes back to its own after this many.
const READS_PER_CONNECTION: usize = 20;

#[derive(Default)]
pub struct Seen {
    pub history: History,
    pub acknowledged: u64,
    pub ledger: Ledger,
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Seen>>);

pub struct Traffic {
    log: Log,
    stop: CancellationToken,
    callers: Vec<JoinHandle<()>>,
    pub runtime: Runtime,
}

fn key(register: usize) -> Key {
    Key::new(KIND, "default", format!("register-{register}"))
}

/// Of one width, since a full disk refuses an object that grows.
fn draft(register: usize, value: u64) -> Draft {
    Draft::new(key(register), json!({"value": format!("{value:012}")}))
}

fn number_in(text: &Value) -> u64 {
    text.as_str().unwrap().parse().unwrap()
}

fn value_of(object: &Object) -> u64 {
    number_in(&object.body().to_value()["value"])
}

/// It makes a client ask this member first.
fn config_of(cell: &Cell, member: u64) -> PathBuf {
    cell.path(&format!("data/store-{member}/admin.conf"))
}

async fn connect(config: PathBuf) -> Result<Client> {
    Client::connect(&Config::load(Some(&config))?).await
}

impl Log {
    fn lock(&self) -> MutexGuard<'_, Seen> {
        self.0.lock().unwrap()
    }

    /// The call's number is also the value that it writes, and it reaches the journal as the round's seed.
    async fn write(&self, client: &Client, register: usize, expected: Option<u64>, group: impl FnOnce(Draft) -> Group) {
        let number = self.lock().history.begin(register, Action::Write { expected, outcome: None });
        let mut transaction = Transaction::from(group(draft(register, number)));
        transaction.round = Some(Round::new(number, Timestamp(0), Duration::ZERO));
        let (answer, mut seen) = (client.commit(transaction).await, self.lock());
        match answer {
            Ok(receipt) => {
                let outcome = Outcome { revision: receipt.revision.0, is_committed: receipt.verdicts[0].is_ok() };
                seen.history.end_write(number, outcome);
                seen.acknowledged += 1;
            }
            Err(error) if error.is_transient() => {}
            Err(error) => seen.history.failures.push(format!("a write failed: {error}")),
        }
    }

    async fn read(&self, client: &Client, register: usize) -> Option<Object> {
        let began = self.lock().history.tick();
        let object = timeout(READ_PATIENCE, client.get(&key(register))).await.ok()?.ok()?;
        let history = &mut self.lock().history;
        let (action, ended) = (Action::Read(object.as_ref().map(value_of)), Some(history.tick()));
        history.calls.push(Call { register, action, began, ended });
        object
    }

    /// Half of its writes are on the condition that what it last read still stands.
    async fn keep_writing(self, client: Client, mut known: Vec<Object>, mut dice: Rng, stop: CancellationToken) {
        while !stop.is_cancelled() {
            sleep(Duration::from_millis(dice.u64(..100))).await;
            let (register, is_conditional) = (dice.usize(..REGISTERS), dice.bool());
            if is_conditional && let Some(object) = self.read(&client, register).await {
                known[register] = object;
            }
            let object = &known[register];
            let group = if is_conditional { Group::new().if_spec_unchanged(object) } else { Group::new() };
            let expected = is_conditional.then(|| value_of(object));
            self.write(&client, register, expected, |draft| group.update(object.uid(), draft)).await;
        }
    }

    async fn keep_reading(self, config: PathBuf, mut dice: Rng, stop: CancellationToken) {
        while !stop.is_cancelled() {
            let client = timeout(READ_PATIENCE, connect(config.clone())).await;
            for _ in 0..READS_PER_CONNECTION {
                sleep(Duration::from_millis(dice.u64(..150))).await;
                let Ok(Ok(client)) = &client else { break };
                if self.read(client, dice.usize(..REGISTERS)).await.is_none() || stop.is_cancelled() {
                    break;
                }
            }
        }
    }

    /// The first watcher also audits every change to a pod or a node.
    async fn keep_watching(self, watcher: usize, mut mirror: Mirror) {
        loop {
            let (deltas, mut seen) = (mirror.changed().await, self.lock());
            let deltas = match deltas {
                Ok(deltas) => deltas,
                Err(error) => return seen.history.refused_cursors.push(error.to_string()),
            };
            for delta in deltas {
                let object = delta.object();
                if object.key().kind == KIND {
                    seen.history.watches[watcher].push((object.spec_stamp().revision().0, value_of(object)));
                } else if watcher == 0 {
                    let [before, after] = [&delta.before, &delta.after].map(|it| it.as_ref().map(object_to_json));
                    seen.ledger.change(&before.unwrap_or_default(), &after.unwrap_or_default());
                }
            }
        }
    }
}

/// Nothing else deletes a running Job's finished pods. It never returns.
async fn delete_finished_pods(client: Client) {
    loop {
        sleep(Duration::from_secs(2)).await;
        let Ok((pods, revision)) = client.list(Query::kind("Pod")).await else { continue };
        let finished = pods.iter().filter(|pod| pod.phase().is_finished() && !pod.is_uncounted());
        let deletions: Vec<Group> = finished.map(|pod| Group::new().delete(pod.uid())).collect();
        if !deletions.is_empty() {
            drop(client.commit(Transaction::new(revision, deletions)).await);
        }
    }
}

impl Traffic {
    /// The cell must hold no node and no pod yet.
    pub fn start(cell: &Cell, dice: &mut Rng) -> Traffic {
        let (runtime, log, stop) = (Runtime::new().unwrap(), Log::default(), CancellationToken::new());
        let mut callers = Vec::new();
        runtime.block_on(async {
            let connect = async |member| connect(config_of(cell, member)).await.unwrap();
            log.lock().history.watches = vec![Vec::new(); MEMBERS.len()];
            for (watcher, member) in MEMBERS.into_iter().enumerate() {
                tokio::spawn(log.clone().keep_watching(watcher, connect(member).await.mirror().await.unwrap()));
            }
            let writer =
                async |number| connect(1).await.acting_as(Author::new(Role::Controller, format!("writer-{number}")));
            let founder = writer(0).await;
            for register in 0..REGISTERS {
                log.write(&founder, register, None, |draft| Group::new().create(draft)).await;
            }
            let (known, _) = founder.list(Query::kind(KIND)).await.unwrap();
            for number in 1..=WRITERS {
                let writes = log.clone().keep_writing(writer(number).await, known.clone(), dice.fork(), stop.clone());
                callers.push(tokio::spawn(writes));
            }
            let read =
                |member| tokio::spawn(log.clone().keep_reading(config_of(cell, member), dice.fork(), stop.clone()));
            callers.extend(MEMBERS.map(read));
            tokio::spawn(delete_finished_pods(connect(1).await));
        });
        Traffic { log, stop, callers, runtime }
    }

    pub fn seen(&self) -> MutexGuard<'_, Seen> {
        self.log.lock()
    }

    /// Lets the reads and writes that are under way end. The watchers go on.
    pub fn stop(&mut self) {
        self.stop.cancel();
        self.callers.drain(..).for_each(|caller| self.runtime.block_on(caller).unwrap());
    }
}

/// The writers' transactions in one member's journal.
pub async fn journal(cell: &Cell, member: u64) -> Result<Vec<Entry>> {
    let query = JournalQuery::default().object(&Key::new(KIND, "", ""));
    let (mut journal, mut entries) = (connect(config_of(cell, member)).await?.journal(query).await?, Vec::new());
    while let Some(entry) = journal.next().await? {
        let edits = entry.groups().next().unwrap().steps()[0].edits();
        let written = edits.iter().find(|edit| edit.field == "value").map(|edit| number_in(&edit.after));
        entries.push(Entry { revision: entry.stamp().revision().0, call: entry.round().unwrap().seed, written });
    }
    Ok(entries)
}
