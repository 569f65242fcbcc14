//! What the journal remembers of one pod, even after it has gone.

use omega_cell::{Attempt, Change, Effect, Key, Object, Operation, Outcome, Record, Refusal, Revision, Stamp, Uid};
use omega_core::runtime::record_of;
use omega_core::{Client, Entry, JournalQuery, Result};

/// A faulty scheduler can be refused without end, and the latest few refusals are enough to show.
const MAX_REJECTIONS: usize = 10;

/// One life of a pod, as far as the journal holds it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct History {
    /// The revision that its placement was planned on.
    pub planned_on: Option<Revision>,
    /// The figures that were attached to its placement, as in [`Step::scores`](omega_core::Step::scores).
    pub scores: Vec<(String, f64)>,
    /// The pods that were evicted for it.
    pub evicted: Vec<Key>,
    /// The latest ten refusals, the oldest first.
    pub rejections: Vec<Rejection>,
    /// How many refusals there were in all.
    pub refused: u64,
    /// The pod as it was last, and the transaction that removed it.
    pub removed: Option<(Object, Stamp)>,
    /// Whether the journal reaches back to its creation.
    pub is_complete: bool,
    key: Key,
    uid: Option<Uid>,
}

/// A refused group that would have created, placed or evicted the pod, or held room for it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Rejection {
    /// The transaction.
    pub stamp: Stamp,
    /// Why it was refused.
    pub refusal: Refusal,
}

/// Reads the journal back to the creation of the pod with this key and uid or, without a uid, of the last pod that
/// had the key.
pub async fn pod_history(client: &Client, pod: &Key, uid: Option<Uid>) -> Result<History> {
    pod_history_until(client, pod, uid, None).await
}

/// Like [`pod_history`], but reads nothing after the revision `last`.
pub async fn pod_history_until(
    client: &Client,
    pod: &Key,
    uid: Option<Uid>,
    last: Option<Revision>,
) -> Result<History> {
    let mut history = History::of(pod, uid);
    let mut query = JournalQuery::default().object(pod).newest_first();
    if let Some(last) = last {
        query = query.last(last);
    }
    let mut journal = client.journal(query).await?;
    while !history.is_complete
        && let Some(entry) = journal.next().await?
    {
        history.read(&entry);
    }
    Ok(history)
}

impl History {
    pub(super) fn of(key: &Key, uid: Option<Uid>) -> History {
        History { key: key.clone(), uid, ..History::default() }
    }

    /// Adds one journal entry. Entries must come newest first.
    pub(super) fn read(&mut self, entry: &Entry) {
        for (outcome, group) in
            record_of(entry).outcomes.iter().zip(entry.groups()).collect::<Vec<_>>().into_iter().rev()
        {
            match outcome {
                _ if self.is_complete => return,
                Outcome::Refused(attempts, refusal) if attempts.iter().any(|attempt| self.concerns(attempt)) => {
                    self.refused += 1;
                    if self.rejections.len() < MAX_REJECTIONS {
                        self.rejections.insert(0, Rejection { stamp: entry.stamp().clone(), refusal: refusal.clone() });
                    }
                }
                Outcome::Refused(..) => {}
                Outcome::Committed(effects) => {
                    let placements = effects.iter().rev().filter(|effect| self.note(effect, record_of(entry))).count();
                    if placements == 0 {
                        continue;
                    }
                    self.planned_on = entry.planned_on();
                    for step in group.steps() {
                        if step.uid() == self.uid {
                            self.scores.extend(step.scores().map(|(name, score)| (name.into(), score)));
                        } else if step.stop().is_some_and(|stop| stop.beneficiary.as_ref() == Some(&self.key)) {
                            self.evicted.extend(step.object.cloned());
                        }
                    }
                }
            }
        }
    }

    fn concerns(&self, attempt: &Attempt) -> bool {
        match attempt.operation {
            Operation::Place { pod, .. } | Operation::Hold { pod, .. } | Operation::Evict { pod, .. } => {
                Some(pod) == self.uid
            }
            Operation::Create(_) => self.uid.is_none() && attempt.key.as_ref() == Some(&self.key),
            _ => false,
        }
    }

    /// Records the pod's creation or removal, and returns whether the effect is its placement.
    fn note(&mut self, effect: &Effect, record: &Record) -> bool {
        if effect.key != self.key || *self.uid.get_or_insert(effect.change.uid()) != effect.change.uid() {
            return false;
        }
        match (&effect.change, &effect.undo) {
            (Change::Create(_), _) => self.is_complete = true,
            (Change::Remove(_), Change::Create(pod)) => self.removed = Some((pod.clone(), record.stamp.clone())),
            _ => {}
        }
        matches!(effect.change, Change::Placement(_, Some(_)))
    }
}
