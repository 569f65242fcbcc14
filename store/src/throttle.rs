//! Paces each author before the log, so that one that loops slows only itself.
//!
//! Invariant: nothing is refused here. An author that is over an allowance waits, and its own stream backs up.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use omega_cell::Author;
use omega_cell::limits::MAX_TRANSACTION_BYTES;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep_until};

/// An eighth of the default journal at once. To push out all the rest then takes an hour.
const BYTES: Allowance = Allowance { burst: 512 << 20, per_second: 1 << 20 };
/// What the journal keeps of a transaction besides its content.
const ENTRY_BYTES: usize = 64;
/// For transactions of which every group was refused. A scheduler that loses races stays far below it.
const REFUSALS: Allowance = Allowance { burst: 2000, per_second: 50 };
/// A quarter of the queue before the log, in bytes and in transactions, which bounds how long others wait behind it.
const MAX_UNANSWERED_BYTES: usize = MAX_TRANSACTION_BYTES;
const MAX_UNANSWERED_TRANSACTIONS: usize = 1024;
/// From this many on, authors that have nothing in flight are forgotten, those without debts first.
const MAX_IDLE_AUTHORS: usize = 1 << 17;

#[derive(Clone, Copy)]
struct Allowance {
    burst: u64,
    per_second: u64,
}

impl Allowance {
    fn time_to_earn(self, amount: u64) -> Duration {
        Duration::from_secs_f64(amount as f64 / self.per_second as f64)
    }
}

/// A token bucket that may be overdrawn, because what a transaction costs is known only afterwards.
struct Bucket {
    allowance: Allowance,
    full_at: Instant,
}

impl Bucket {
    fn spend(&mut self, amount: u64, now: Instant) {
        self.full_at = self.full_at.max(now) + self.allowance.time_to_earn(amount);
    }

    fn overdrawn_until(&self, now: Instant) -> Option<Instant> {
        let debt = self.full_at.duration_since(now).saturating_sub(self.allowance.time_to_earn(self.allowance.burst));
        (!debt.is_zero()).then(|| now + debt)
    }
}

struct Buckets {
    bytes: Bucket,
    refusals: Bucket,
}

struct Account {
    buckets: Mutex<Buckets>,
    /// Makes an author's streams wait one after the other, and not all wake at once.
    turn: tokio::sync::Mutex<()>,
    unanswered: Arc<Semaphore>,
}

impl Account {
    fn new(now: Instant) -> Account {
        let bucket = |allowance| Bucket { allowance, full_at: now };
        Account {
            buckets: Mutex::new(Buckets { bytes: bucket(BYTES), refusals: bucket(REFUSALS) }),
            turn: tokio::sync::Mutex::default(),
            unanswered: Arc::new(Semaphore::new(MAX_UNANSWERED_BYTES)),
        }
    }

    fn overdrawn_until(&self, now: Instant) -> Option<Instant> {
        let Buckets { bytes, refusals } = &*self.buckets.lock();
        bytes.overdrawn_until(now).max(refusals.overdrawn_until(now))
    }
}

/// Held until the transaction has its answer.
pub struct Pass {
    account: Arc<Account>,
    _unanswered: Option<OwnedSemaphorePermit>,
}

impl Pass {
    pub fn count_refusal(&self) {
        self.account.buckets.lock().refusals.spend(1, Instant::now());
    }
}

#[derive(Default)]
pub struct Throttle(Mutex<HashMap<Author, Arc<Account>>>);

impl Throttle {
    pub async fn admit(&self, author: &Author, bytes: usize) -> Pass {
        let account = self.account(author);
        let turn = account.turn.lock().await;
        if let Some(time) = account.overdrawn_until(Instant::now()) {
            sleep_until(time).await;
        }
        account.buckets.lock().bytes.spend((bytes + ENTRY_BYTES) as u64, Instant::now());
        let share = bytes.clamp(MAX_UNANSWERED_BYTES / MAX_UNANSWERED_TRANSACTIONS, MAX_UNANSWERED_BYTES);
        let unanswered = account.unanswered.clone().acquire_many_owned(share as u32).await.ok();
        drop(turn);
        Pass { account, _unanswered: unanswered }
    }

    fn account(&self, author: &Author) -> Arc<Account> {
        let (mut accounts, now) = (self.0.lock(), Instant::now());
        if let Some(account) = accounts.get(author) {
            return account.clone();
        }
        if accounts.len() >= MAX_IDLE_AUTHORS {
            accounts.retain(|_, account| Arc::strong_count(account) > 1 || account.overdrawn_until(now).is_some());
            if accounts.len() >= MAX_IDLE_AUTHORS / 2 {
                accounts.retain(|_, account| Arc::strong_count(account) > 1);
            }
        }
        accounts.entry(author.clone()).or_insert_with(|| Arc::new(Account::new(now))).clone()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use omega_cell::Role;

    use super::*;

    fn author(name: &str) -> Author {
        Author::new(Role::Scheduler, name)
    }

    /// On the paused clock.
    async fn seconds_for(count: u64, throttle: &Throttle, name: &str, bytes: usize, is_refused: bool) -> u64 {
        let start = Instant::now();
        for _ in 0..count {
            let pass = throttle.admit(&author(name), bytes).await;
            if is_refused {
                pass.count_refusal();
            }
        }
        start.elapsed().as_secs_f64().round() as u64
    }

    #[tokio::test(start_paused = true)]
    async fn an_author_that_loops_on_a_refusal_slows_only_itself() {
        let throttle = Throttle::default();
        assert_eq!(seconds_for(2000, &throttle, "looping", 100, true).await, 0);
        assert_eq!(seconds_for(500, &throttle, "looping", 100, true).await, 10);
        assert_eq!(seconds_for(20_000, &throttle, "other", 100, false).await, 0);
    }

    #[tokio::test(start_paused = true)]
    async fn one_author_needs_an_hour_to_write_a_whole_journal() {
        let (throttle, mebibyte) = (Throttle::default(), (1 << 20) - ENTRY_BYTES);
        assert_eq!(seconds_for(4096, &throttle, "looping", mebibyte, false).await, 3583);
        assert_eq!(seconds_for(512, &throttle, "other", mebibyte, false).await, 0);
        tokio::time::advance(Duration::from_secs(101)).await;
        assert_eq!(seconds_for(100, &throttle, "looping", mebibyte, false).await, 0);
    }

    #[tokio::test(start_paused = true)]
    async fn one_author_takes_only_its_share_of_the_queue() {
        for (bytes, share) in [(1, 1024), (1 << 20, 16), (MAX_TRANSACTION_BYTES, 1)] {
            let throttle = Throttle::default();
            let admit = |name| tokio::task::unconstrained(throttle.admit(&author(name), bytes)).now_or_never();
            let mut passes: Vec<Pass> = std::iter::from_fn(|| admit("busy")).take(2000).collect();
            assert_eq!(passes.len(), share);
            assert!(admit("other").is_some());
            passes.pop();
            assert!(admit("busy").is_some());
        }
    }
}
