//! Makes sure that members of different releases apply the same version of the rules.
//!
//! Invariant: a member judges no transaction by rules that it does not know, and stores nothing of the entry that puts
//! such rules in force. So a release that knows them can still use the member's folder.

use std::io;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use omega_cell::{CellState, Change, Effect, RULES_VERSION, Revision, Space, Stamp, Timestamp, Uid};

use crate::command::{Command, Reply, store_author};
use crate::format::peer::{Answer, Question};
use crate::replica::Replica;
use crate::server::Service;
use crate::{StoreError, StoreOptions};

/// Members are asked only while the leader knows newer rules than are in force.
const ASK_INTERVAL: Duration = Duration::from_millis(250);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

/// The newest version of the rules that this member can judge by.
pub struct KnownRules(AtomicU32);

impl Default for KnownRules {
    fn default() -> KnownRules {
        KnownRules(RULES_VERSION.into())
    }
}

impl KnownRules {
    pub fn newest(&self) -> u32 {
        self.0.load(Ordering::Relaxed)
    }

    /// Fails if the cell uses newer rules than this member knows.
    pub fn check(&self, cell: &CellState) -> io::Result<()> {
        let (in_force, newest) = (cell.rules_version(), self.newest());
        if in_force <= newest {
            return Ok(());
        }
        Err(io::Error::other(format!(
            "the cell is at version {in_force} of the rules, and this release knows up to {newest}; run a newer omega"
        )))
    }
}

pub fn check_at_start(replica: &Replica, options: &StoreOptions) -> Result<(), StoreError> {
    replica.rules.0.store(options.rules_version, Ordering::Relaxed);
    replica.rules.check(&replica.machine.read().cell).map_err(|error| StoreError::Refused(error.to_string()))
}

/// While this member leads, puts in force the newest rules that every member knows. It never returns.
pub async fn raise_when_all_know(service: &Service) -> StoreError {
    while is_behind(service) {
        raise(service).await;
        tokio::time::sleep(ASK_INTERVAL).await;
    }
    std::future::pending().await
}

fn is_behind(service: &Service) -> bool {
    service.replica.machine.read().cell.rules_version() < service.replica.rules.newest()
}

/// Tries once to put newer rules in force. If the transaction is lost, the next try sends it again.
pub async fn raise(service: &Service) {
    // A full disk would refuse the transaction, and each refusal would fill it further.
    let has_room = !matches!(service.proposer.disk_monitor.read(), Space::DiskFull);
    if service.consensus.leading_term().is_none() || !is_behind(service) || !has_room {
        return;
    }
    let Some(version) = known_to_all(service).await else { return };
    let Some(group) = service.replica.machine.read().cell.raise_rules(version) else { return };
    let reply = service.proposer.propose(Command::of_store(group.into()), 0).await.await;
    if matches!(reply, Ok(Reply::Judged(_, verdicts)) if verdicts.iter().all(Result::is_ok)) {
        tracing::info!("version {version} of the rules is in force");
    }
}

/// Gives a cell without a history the rules of `version`, as part of its state at revision zero.
///
/// The object that records the version takes uid zero, which no transaction gives out. So the first object of a new
/// cell has the same uid under any rules.
pub fn begin_with(cell: &mut CellState, version: u32) -> Vec<Effect> {
    let Some(group) = cell.raise_rules(version) else { return Vec::new() };
    let (stamp, mut effects) = (Stamp::new(Revision(0), Timestamp(0), store_author()), Vec::new());
    CellState::default().try_group(&group, &stamp, &mut effects).expect("an empty cell takes the rules' version");
    for effect in &mut effects {
        if let Change::Create(object) = &mut effect.change {
            object.parts_mut().uid = Uid(0);
        }
        effect.undo = cell.change(effect.change.clone()).expect("a cell without a history has no objects");
    }
    effects
}

/// Returns the newest version of the rules that all members know, or `None` unless all answer, learners included.
async fn known_to_all(service: &Service) -> Option<u32> {
    let (peers, own) = (&service.consensus.peers, service.replica.rules.newest());
    let others = service.addresses().into_iter().filter(|(member, _)| *member != peers.own_id);
    let ask =
        async |(member, address): (u64, String)| peers.ask(member, &address, &Question::Rules, ANSWER_TIMEOUT).await;
    join_all(others.map(ask)).await.into_iter().try_fold(own, |lowest, answer| match answer {
        Ok(Answer::Rules(version)) => Some(lowest.min(version)),
        _ => None,
    })
}
