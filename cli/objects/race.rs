//! Trying again after another writer got there first.

use std::time::Duration;

use anyhow::{Context, Result};
use omega_api::apply;
use omega_core::{Client, Committed, Group, Refusal, Revision, Transaction, Verdict};

/// Some writer wins every race, so only a rival that writes in a tight loop can cause this many losses in a row.
const MAX_LOST_RACES: u32 = 30;
/// Each lost race widens the random pause by this much, so that rivals fall out of step.
const PAUSE_STEP: Duration = Duration::from_millis(10);

/// Counts lost races, and pauses before each retry.
#[derive(Default)]
pub struct Races {
    lost: u32,
}

impl Races {
    pub fn lost(&self) -> u32 {
        self.lost
    }

    /// Pauses and returns true if the refusal was a lost race and a fresh plan is worth making.
    pub async fn may_retry(&mut self, refusal: &Refusal) -> bool {
        if !apply::lost_a_race(refusal) || self.lost == MAX_LOST_RACES {
            return false;
        }
        self.lost += 1;
        tokio::time::sleep((PAUSE_STEP * self.lost).mul_f64(fastrand::f64())).await;
        true
    }
}

/// Commits one group, and returns its verdict. An empty group is not sent.
pub async fn commit(client: &Client, planned_on: Revision, group: Group) -> Result<Verdict> {
    if group.is_empty() {
        return Ok(Ok(Committed::default()));
    }
    let verdict = client.commit(Transaction::new(planned_on, vec![group])).await?.verdicts.pop();
    verdict.context("the store's answer has no verdict; see `omega txn list`")
}
