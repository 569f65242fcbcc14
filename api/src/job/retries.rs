//! The delay after a failure, and the failures of each unfinished index of a Job with `backoffLimitPerIndex`.

use std::collections::BTreeMap;
use std::time::Duration;

use omega_cell::Timestamp;
use serde::{Deserialize, Serialize};

use super::Indexes;

// These delays are Kubernetes'.
const FIRST_RETRY_DELAY: Duration = Duration::from_secs(10);
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(360);
/// The most indexes that are read, which is more than the controller ever writes. It keeps a status that somebody else
/// wrote from filling the memory.
const MAX_READ: usize = 250_000;

/// Returns the wait that follows this many failures in a row.
pub fn retry_delay(failures: u32) -> Duration {
    let Some(doublings) = failures.checked_sub(1) else { return Duration::ZERO };
    FIRST_RETRY_DELAY.saturating_mul(2u32.saturating_pow(doublings)).min(LONGEST_RETRY_DELAY)
}

/// The retry state of each index. In the status, indexes with the same state share one entry, so that many can fail
/// without filling it.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "Vec<Entry>", into = "Vec<Entry>")]
pub struct Retries(BTreeMap<u32, Retry>);

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Retry {
    pub failures: u32,
    /// The failures that a rule ignored. They lengthen the delay, and use none of the limit.
    pub ignored: u32,
    /// When the next pod may be made; zero once it has been.
    pub until_unix_ms: Timestamp,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    indexes: Indexes,
    #[serde(flatten)]
    retry: Retry,
}

impl Retry {
    /// Returns the end of a delay that begins now. It is rounded up to a second, so that more indexes share an entry.
    fn end_of_delay(&self, now: Timestamp) -> Timestamp {
        Timestamp(now.0.next_multiple_of(1000)) + retry_delay(self.failures.saturating_add(self.ignored))
    }
}

impl Retries {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, index: u32) -> Retry {
        self.0.get(&index).copied().unwrap_or_default()
    }

    /// Records a failure, and returns how many failures of the index now count against its limit.
    pub fn note_failure(&mut self, index: u32, is_ignored: bool, now: Timestamp) -> u32 {
        let retry = self.0.entry(index).or_default();
        let count = if is_ignored { &mut retry.ignored } else { &mut retry.failures };
        *count = count.saturating_add(1);
        retry.until_unix_ms = retry.end_of_delay(now);
        retry.failures
    }

    pub fn end_delay(&mut self, index: u32) {
        self.0.entry(index).and_modify(|retry| retry.until_unix_ms = Timestamp(0));
    }

    pub fn remove(&mut self, index: u32) {
        self.0.remove(&index);
    }

    /// Makes the delays that began in the future begin now.
    pub fn correct_times(&mut self, now: Timestamp) {
        for retry in self.0.values_mut() {
            retry.until_unix_ms = retry.until_unix_ms.min(retry.end_of_delay(now));
        }
    }
}

impl From<Vec<Entry>> for Retries {
    fn from(entries: Vec<Entry>) -> Retries {
        let each = entries.iter().flat_map(|entry| entry.indexes.iter().map(|index| (index, entry.retry)));
        Retries(each.take(MAX_READ).collect())
    }
}

impl From<Retries> for Vec<Entry> {
    fn from(retries: Retries) -> Vec<Entry> {
        let mut shared: BTreeMap<Retry, Indexes> = BTreeMap::new();
        for (index, retry) in retries.0 {
            shared.entry(retry).or_default().insert(index);
        }
        shared.into_iter().map(|(retry, indexes)| Entry { indexes, retry }).collect()
    }
}
