//! Rate-limits each author before the log, so that an author that writes in a loop slows only itself.
//!
//! Controllers and schedulers work for every team, so each has an allowance for every namespace besides its own
//! allowance. The answer to a transaction tells the author which namespaces are over their allowances, and the author
//! holds that work back. Only an author that ignores this is made to wait here, which holds up its whole session.
//!
//! All namespaces together also have a total allowance, so that a loop over many of them is limited too.
//!
//! Invariant: nothing is refused here. An author that is over an allowance waits, and its own stream backs up.

mod account;
mod tenants;

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use foldhash::HashMap;
use omega_cell::limits::MAX_TRANSACTION_BYTES;
use omega_cell::{Author, Name, Role};
use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;

use self::account::{Account, THROTTLED_SECONDS, TOTAL};
pub use self::tenants::{Shares, shares};

/// The bytes that the journal keeps for a transaction besides its content.
const ENTRY_BYTES: usize = 64;
/// One author may fill a quarter of the queue before the log, in bytes and in transactions. This bounds how long others
/// wait behind it.
const MAX_UNANSWERED_BYTES: usize = MAX_TRANSACTION_BYTES;
const MAX_UNANSWERED_TRANSACTIONS: usize = 1024;
/// With this many accounts, those that have nothing in flight are forgotten, first those that are within their
/// allowance.
const MAX_IDLE_ACCOUNTS: usize = 1 << 17;

/// The accounts that one transaction was charged to.
#[derive(Clone)]
pub struct Payers {
    accounts: Vec<Arc<Account>>,
    /// The total of all namespaces, if any namespace is among the accounts.
    total: Option<Arc<Account>>,
}

impl Payers {
    /// Returns the charged namespaces that should wait, and for how long.
    ///
    /// These are the namespaces that are over their own allowance and, while the total is exceeded, all busy
    /// namespaces.
    pub fn throttled(&self) -> impl Iterator<Item = (&Name, Duration)> {
        let now = Instant::now();
        let total_debt = self.total.as_ref().map_or(Duration::ZERO, |total| total.debt(now));
        let wait = move |it: &Account| if it.is_busy(now) { it.debt(now).max(total_debt) } else { Duration::ZERO };
        let tenants = self.accounts.iter().filter(|account| !account.namespace.is_empty());
        tenants.map(move |account| (&account.namespace, wait(account))).filter(|(_, wait)| !wait.is_zero())
    }
}

/// A transaction's permission to proceed, which is held until the transaction has its answer.
pub struct Permit {
    pub payers: Payers,
    /// The author's own account is not forgotten while it counts this transaction as unanswered.
    _own: Arc<Account>,
    _unanswered: Option<OwnedSemaphorePermit>,
}

impl Permit {
    pub fn count_refusal(&self) {
        self.payers.accounts.iter().chain(&self.payers.total).for_each(|account| account.count_refusal());
    }
}

/// The accounts, by author and namespace.
pub struct Throttle(Mutex<HashMap<(Author, Name), Arc<Account>>>);

impl Default for Throttle {
    fn default() -> Throttle {
        LazyLock::force(&THROTTLED_SECONDS);
        Throttle(Mutex::default())
    }
}

impl Throttle {
    /// Whether this author's next transaction is to be charged to the namespaces that it writes to.
    ///
    /// Finding the namespaces takes the cell's lock, which placements otherwise do without. So a scheduler pays from
    /// its own allowance for as long as half of that allowance is left.
    pub fn charges_tenants(&self, author: &Author) -> bool {
        match author.role {
            Role::Controller => true,
            Role::Scheduler => self.account(author, Name::default()).is_half_used(Instant::now()),
            _ => false,
        }
    }

    /// Waits until the author may send a transaction of so many bytes, and charges its own allowance.
    pub async fn admit(&self, author: &Author, bytes: usize) -> Permit {
        self.admit_shared(author, bytes, Shares::new()).await
    }

    /// Like [`Throttle::admit`], but each namespace pays its share. With no shares, the author pays all.
    pub async fn admit_shared(&self, author: &Author, bytes: usize, mut shares: Shares) -> Permit {
        if shares.is_empty() {
            shares.push((Name::default(), bytes));
        }
        let (entry_share, mut payers) = (ENTRY_BYTES.div_ceil(shares.len()), Vec::new());
        let for_tenants = shares.iter().filter(|(namespace, _)| !namespace.is_empty());
        let total = match for_tenants.map(|(_, share)| share + entry_share).reduce(usize::saturating_add) {
            Some(bytes) => {
                let total = self.account(author, TOTAL.into());
                total.pay(bytes).await;
                Some(total)
            }
            None => None,
        };
        for (namespace, share) in shares {
            let account = self.account(author, namespace);
            account.pay(share + entry_share).await;
            payers.push(account);
        }
        let own = self.account(author, Name::default());
        let room = bytes.clamp(MAX_UNANSWERED_BYTES / MAX_UNANSWERED_TRANSACTIONS, MAX_UNANSWERED_BYTES);
        let unanswered = own.unanswered.clone().acquire_many_owned(room as u32).await.ok();
        Permit { payers: Payers { accounts: payers, total }, _own: own, _unanswered: unanswered }
    }

    fn account(&self, author: &Author, namespace: Name) -> Arc<Account> {
        let (mut accounts, now, key) = (self.0.lock(), Instant::now(), (author.clone(), namespace));
        if let Some(account) = accounts.get(&key) {
            return account.clone();
        }
        if accounts.len() >= MAX_IDLE_ACCOUNTS {
            accounts.retain(|_, account| Arc::strong_count(account) > 1 || !account.debt(now).is_zero());
            if accounts.len() >= MAX_IDLE_ACCOUNTS / 2 {
                accounts.retain(|_, account| Arc::strong_count(account) > 1);
            }
        }
        let account = Arc::new(Account::new(key.0.clone(), key.1.clone(), now));
        accounts.insert(key, account.clone());
        account
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn author(name: &str) -> Author {
        Author::new(Role::Scheduler, name)
    }

    /// Sends `count` transactions, and returns the seconds that this took on the paused clock.
    async fn seconds_for(count: u64, throttle: &Throttle, name: &str, bytes: usize, is_refused: bool) -> u64 {
        let start = Instant::now();
        for _ in 0..count {
            let permit = throttle.admit(&author(name), bytes).await;
            if is_refused {
                permit.count_refusal();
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

    /// Sends a mebibyte for one namespace. Returns how long that took, and how long the author is told to wait.
    async fn write_for(throttle: &Throttle, author: &Author, namespace: &str) -> (Duration, Duration) {
        let (start, bytes) = (Instant::now(), (1 << 20) - ENTRY_BYTES);
        let shares = if throttle.charges_tenants(author) { vec![(namespace.into(), bytes)] } else { Shares::new() };
        let permit = throttle.admit_shared(author, bytes, shares).await;
        (start.elapsed(), permit.payers.throttled().map(|(_, wait)| wait).sum())
    }

    #[tokio::test(start_paused = true)]
    async fn a_namespace_uses_up_only_its_own_allowance_of_a_shared_author() {
        // A scheduler first spends half of its own allowance.
        for (role, free) in [(Role::Controller, 512), (Role::Scheduler, 257 + 512)] {
            let (throttle, author) = (Throttle::default(), Author::new(role, "shared"));
            let (none, second) = (Duration::ZERO, Duration::from_secs(1));
            for _ in 0..free {
                assert_eq!(write_for(&throttle, &author, "greedy").await, (none, none));
            }
            assert_eq!(write_for(&throttle, &author, "greedy").await, (none, second), "it is told, and not held up");
            for _ in 0..512 {
                assert_eq!(write_for(&throttle, &author, "modest").await, (none, none));
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_author_that_does_not_heed_what_it_is_told_is_made_to_wait() {
        let (throttle, author, start) = (Throttle::default(), Author::new(Role::Controller, "deaf"), Instant::now());
        for _ in 0..512 + 64 + 101 {
            write_for(&throttle, &author, "greedy").await;
        }
        assert_eq!(start.elapsed().as_secs_f64().round(), 100.0);
    }

    #[tokio::test(start_paused = true)]
    async fn a_loop_over_many_namespaces_is_paced_by_their_total() {
        let (throttle, author, start) = (Throttle::default(), Author::new(Role::Controller, "loop"), Instant::now());
        for index in 0..4 * (512 + 64 + 100) + 1 {
            write_for(&throttle, &author, &format!("n{}", index % 8)).await;
        }
        assert_eq!(start.elapsed().as_secs_f64().round(), 100.0);
    }

    #[tokio::test(start_paused = true)]
    async fn when_the_total_is_used_up_only_the_busy_namespaces_are_told_to_wait() {
        let (throttle, author) = (Throttle::default(), Author::new(Role::Controller, "shared"));
        for index in 0..4 * 512 + 7 {
            write_for(&throttle, &author, &format!("n{}", index % 8)).await;
        }
        assert_eq!(write_for(&throttle, &author, "n0").await, (Duration::ZERO, Duration::from_secs(2)));
        assert_eq!(write_for(&throttle, &author, "modest").await, (Duration::ZERO, Duration::ZERO));
    }

    #[test]
    fn a_user_has_one_allowance_for_all_its_namespaces() {
        assert!(!Throttle::default().charges_tenants(&Author::new(Role::User, "ann")));
    }

    #[tokio::test(start_paused = true)]
    async fn one_author_takes_only_its_share_of_the_queue() {
        for (bytes, share) in [(1, 1024), (1 << 20, 16), (MAX_TRANSACTION_BYTES, 1)] {
            let throttle = Throttle::default();
            let admit = |name| tokio::task::unconstrained(throttle.admit(&author(name), bytes)).now_or_never();
            let mut passes: Vec<Permit> = std::iter::from_fn(|| admit("busy")).take(2000).collect();
            assert_eq!(passes.len(), share);
            assert!(admit("other").is_some());
            passes.pop();
            assert!(admit("busy").is_some());
        }
    }
}
