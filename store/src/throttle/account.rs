//! What one author has used of its allowances, for itself or for one namespace.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use foldhash::HashSet;
use omega_cell::limits::MAX_TRANSACTION_BYTES;
use omega_cell::{Author, Name};
use parking_lot::Mutex;
use prometheus::CounterVec;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until};

use super::MAX_UNANSWERED_BYTES;
use crate::metrics::label;

/// The burst is an eighth of the default journal. Pushing out the rest of the journal then takes an hour.
const BYTES: Allowance =
    Allowance { burst: 512 << 20, per_second: 1 << 20, overdraft: 4 * MAX_TRANSACTION_BYTES as u64 };
/// The allowance of transactions in which every group was refused. A scheduler that loses races stays far below it.
const REFUSALS: Allowance = Allowance { burst: 2000, per_second: 50, overdraft: 200 };
/// Names the account to which an author's writes for all namespaces are charged. No namespace can be called so.
pub(super) const TOTAL: &str = "(total)";
/// The total account has the allowances of this many namespaces.
const NAMESPACES_IN_TOTAL: u64 = 4;
const LOG_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
struct Allowance {
    burst: u64,
    per_second: u64,
    /// How far a namespace may go past the burst before the store makes its author wait. It covers what was already in
    /// flight when the author was told, and the status writes that mark workloads as throttled.
    overdraft: u64,
}

impl Allowance {
    fn times(self, factor: u64) -> Allowance {
        Allowance {
            burst: self.burst * factor,
            per_second: self.per_second * factor,
            overdraft: self.overdraft * factor,
        }
    }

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

    /// Returns how long it takes until no more than `limit` is in use.
    fn time_until(&self, limit: Limit, now: Instant) -> Duration {
        self.full_at.duration_since(now).saturating_sub(self.allowance.time_to_earn(limit(self.allowance)))
    }
}

/// Picks an amount from an allowance.
type Limit = fn(Allowance) -> u64;

const ONE_SECOND: Limit = |allowance| allowance.per_second;
const HALF: Limit = |allowance| allowance.burst / 2;
const BURST: Limit = |allowance| allowance.burst;
const OVERDRAFT: Limit = |allowance| allowance.burst + allowance.overdraft;

struct Buckets {
    bytes: Bucket,
    refusals: Bucket,
    logged: Option<Instant>,
}

impl Buckets {
    fn time_until(&self, limit: Limit, now: Instant) -> Duration {
        self.bytes.time_until(limit, now).max(self.refusals.time_until(limit, now))
    }
}

pub(super) struct Account {
    author: Author,
    /// The namespace, which is empty for the author's own account.
    pub(super) namespace: Name,
    buckets: Mutex<Buckets>,
    /// Makes an author's streams wait one after the other, and not all wake at once.
    turn: tokio::sync::Mutex<()>,
    /// Limits the bytes in flight. It is used only in the author's own account.
    pub(super) unanswered: Arc<Semaphore>,
}

impl Account {
    pub(super) fn new(author: Author, namespace: Name, now: Instant) -> Account {
        let factor = if namespace == TOTAL { NAMESPACES_IN_TOTAL } else { 1 };
        let bucket = |allowance: Allowance| Bucket { allowance: allowance.times(factor), full_at: now };
        Account {
            author,
            namespace,
            buckets: Mutex::new(Buckets { bytes: bucket(BYTES), refusals: bucket(REFUSALS), logged: None }),
            turn: tokio::sync::Mutex::default(),
            unanswered: Arc::new(Semaphore::new(MAX_UNANSWERED_BYTES)),
        }
    }

    /// Returns how long the account stays over its allowance, which is zero if it is within it.
    pub(super) fn debt(&self, now: Instant) -> Duration {
        self.buckets.lock().time_until(BURST, now)
    }

    /// Whether the account has lately used more than it earns in a second.
    pub(super) fn is_busy(&self, now: Instant) -> bool {
        !self.buckets.lock().time_until(ONE_SECOND, now).is_zero()
    }

    pub(super) fn is_half_used(&self, now: Instant) -> bool {
        !self.buckets.lock().time_until(HALF, now).is_zero()
    }

    /// Waits until the account may be charged, and charges it.
    pub(super) async fn pay(&self, bytes: usize) {
        let _turn = self.turn.lock().await;
        let (limit, now) = (if self.namespace.is_empty() { BURST } else { OVERDRAFT }, Instant::now());
        let wait = self.buckets.lock().time_until(limit, now);
        if !wait.is_zero() {
            sleep_until(now + wait).await;
        }
        self.spend(|buckets| &mut buckets.bytes, bytes as u64);
    }

    pub(super) fn count_refusal(&self) {
        self.spend(|buckets| &mut buckets.refusals, 1);
    }

    fn spend(&self, bucket: fn(&mut Buckets) -> &mut Bucket, amount: u64) {
        let (mut buckets, now) = (self.buckets.lock(), Instant::now());
        let before = buckets.time_until(BURST, now);
        bucket(&mut buckets).spend(amount, now);
        let added = buckets.time_until(BURST, now).saturating_sub(before);
        if added.is_zero() {
            return;
        }
        THROTTLED_SECONDS.add(&self.author.name, &self.namespace, added);
        if buckets.logged.is_none_or(|logged| now - logged >= LOG_INTERVAL) {
            buckets.logged = Some(now);
            tracing::warn!(author = %self.author, namespace = %self.namespace, "over its allowance, so it is throttled");
        }
    }
}

pub(super) struct ThrottledSeconds {
    counters: CounterVec,
    known: Mutex<KnownLabels>,
}

/// The authors and the namespaces that have a label of their own.
#[derive(Default)]
struct KnownLabels {
    authors: HashSet<Name>,
    namespaces: HashSet<Name>,
}

pub(super) static THROTTLED_SECONDS: LazyLock<ThrottledSeconds> = LazyLock::new(|| {
    let help = "How long writes were put off because an allowance was used up.";
    let counters =
        prometheus::register_counter_vec!("omega_store_throttled_seconds_total", help, &["author", "namespace"]);
    let counters = counters.expect("the metric is valid, and registered once");
    // A metric without a series is not served at all.
    counters.with_label_values(&["", ""]);
    ThrottledSeconds { counters, known: Mutex::default() }
});

impl ThrottledSeconds {
    fn add(&self, author: &Name, namespace: &Name, time: Duration) {
        let KnownLabels { authors, namespaces } = &mut *self.known.lock();
        let labels = [label(authors, author), label(namespaces, namespace)];
        self.counters.with_label_values(&labels).inc_by(time.as_secs_f64());
    }
}
