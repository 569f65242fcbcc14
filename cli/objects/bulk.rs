//! Commits more than one transaction may hold, by operations, by bytes or by steps of work.
//!
//! Invariant: every refusal is journalled with all that was refused, so what was too much is never sent again whole.

use std::collections::VecDeque;

use anyhow::{Result, ensure};
use omega_api::apply::{Applied, Load, Part, PartQueue};
use omega_core::{Client, Group, Refusal, Revision, Transaction, Verdict};

use super::race::{self, Races};

/// A part that writes more objects than this is halved when it keeps losing races. Among so many, some object is always
/// being written.
const MAX_CONTENDED_WRITES: usize = 100;
/// Until this many races are lost, it is worth keeping all the objects of a part in one transaction.
const RACES_BEFORE_HALVING: u32 = 2;

/// What became of one part.
pub enum Sent {
    Committed(Vec<Applied>),
    /// The part will be sent again in smaller parts.
    Split,
    /// Another writer got there first, so what is left must be planned again.
    Stale,
    Refused(Refusal),
}

/// Sends the parts of a plan in order. Each commits whole or not at all.
#[derive(Default)]
pub struct PartSender {
    queue: PartQueue,
    planned_on: Revision,
    races: Races,
    is_split: bool,
}

impl PartSender {
    pub fn plan(&mut self, planned_on: Revision, parts: Vec<Part>) {
        self.is_split |= parts.len() > 1;
        self.planned_on = planned_on;
        self.queue.replace(parts);
    }

    /// Whether the writes go in more than one transaction.
    pub fn is_split(&self) -> bool {
        self.is_split
    }

    /// Sends the next part, if there is one.
    pub async fn send(&mut self, client: &Client) -> Result<Option<Sent>> {
        let Some(part) = self.queue.pop() else { return Ok(None) };
        Ok(Some(match race::commit(client, self.planned_on, part.group.clone()).await? {
            Ok(committed) => {
                self.races = Races::default();
                Sent::Committed(part.committed(committed))
            }
            Err(refusal) if refusal.is_out_of_steps() && part.writes() > 1 => {
                self.halve(part);
                Sent::Split
            }
            Err(refusal) if self.races.may_retry(&refusal).await => {
                if self.races.lost() >= RACES_BEFORE_HALVING && part.writes() > MAX_CONTENDED_WRITES {
                    self.halve(part);
                }
                Sent::Stale
            }
            Err(refusal) => Sent::Refused(refusal),
        }))
    }

    fn halve(&mut self, part: Part) {
        self.is_split = true;
        self.queue.halve(part);
    }
}

/// Commits groups that do not depend on each other, and tells `judged` each one's position and verdict as it comes.
///
/// Returns a revision at which a mirror shows them all.
pub async fn commit_each(
    client: &Client,
    planned_on: Revision,
    groups: Vec<Group>,
    mut judged: impl FnMut(usize, Verdict) -> Result<()>,
) -> Result<Revision> {
    let mut left: VecDeque<(usize, Group)> = groups.into_iter().enumerate().collect();
    let (mut max_groups, mut visible_at) = (usize::MAX, Revision::default());
    while !left.is_empty() {
        let batch: Vec<(usize, Group)> = left.drain(..batch_length(&left, max_groups)).collect();
        let groups = batch.iter().map(|(_, group)| group.clone()).collect();
        let receipt = client.commit(Transaction::new(planned_on, groups)).await?;
        ensure!(receipt.verdicts.len() == batch.len(), "the store's answer lacks verdicts; see `omega txn list`");
        visible_at = visible_at.max(receipt.visible_at);
        // The first group had all the steps to itself, so it would not pass in a smaller transaction either.
        let ran_out = |position: &usize| receipt.verdicts[*position].as_ref().is_err_and(Refusal::is_out_of_steps);
        let passed = (1..batch.len()).find(ran_out).unwrap_or(batch.len());
        let mut batch = batch.into_iter();
        for ((index, _), verdict) in batch.by_ref().take(passed).zip(receipt.verdicts) {
            judged(index, verdict)?;
        }
        // Doubling lets cheaper groups go faster again, and keeps the later refusals fewer than the commits.
        max_groups = if batch.len() > 0 { passed } else { max_groups.saturating_mul(2) };
        batch.rev().for_each(|group| left.push_front(group));
    }
    Ok(visible_at)
}

/// Returns how many of the first groups one transaction can carry, which is at least one.
fn batch_length(groups: &VecDeque<(usize, Group)>, max_groups: usize) -> usize {
    let mut load = Load::default();
    let fits = |(_, group): &&(usize, Group)| {
        load.add(group);
        !load.is_past_a_limit()
    };
    groups.iter().take(max_groups).take_while(fits).count().max(1)
}
