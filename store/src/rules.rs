//! Keeps members of different releases judging alike.
//!
//! Invariant: a member judges no transaction by rules that it does not know, and stores nothing of the entry that puts
//! them in force. So its folder is as good as before to a release that knows them.

use std::io;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use omega_cell::{Author, CellState, RULES_VERSION, Role, Transaction};

use crate::command::Command;
use crate::format::peer::{Answer, Question};
use crate::replica::Replica;
use crate::server::Service;
use crate::{StoreError, StoreOptions};

/// Members are asked only while the leader knows newer rules than are in force.
const ASK_INTERVAL: Duration = Duration::from_secs(1);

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
    let raise_to = |version| service.replica.machine.read().cell.raise_rules(version);
    loop {
        tokio::time::sleep(ASK_INTERVAL).await;
        if service.consensus.leading_term().is_none() || raise_to(service.replica.rules.newest()).is_none() {
            continue;
        }
        if let Some(group) = known_to_all(service).await.and_then(raise_to) {
            let (author, transaction) = (Author::new(Role::Store, "store"), Transaction::from(group));
            // If this is lost, the next round finds the same.
            drop(service.proposer.propose(Command { id: None, author, transaction }, 0).await.await);
        }
    }
}

/// `None` unless every member answers, learners too.
async fn known_to_all(service: &Service) -> Option<u32> {
    let (peers, own) = (&service.consensus.peers, service.replica.rules.newest());
    let others = service.addresses().into_iter().filter(|(member, _)| *member != peers.own_id);
    let ask =
        async |(member, address): (u64, String)| peers.ask(member, &address, &Question::Rules, ASK_INTERVAL).await;
    join_all(others.map(ask)).await.into_iter().try_fold(own, |lowest, answer| match answer {
        Ok(Answer::Rules(version)) => Some(lowest.min(version)),
        _ => None,
    })
}
