//! An instance's lease: it tells the cell that the instance is alive, and carries its reports.

use std::sync::Arc;
use std::time::Duration;

use omega_cell::{Group, Key, Object, kind, leasing_scheduler, scheduler_lease};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::core::Heartbeat;
use super::process;
use super::roster::LeaseSpec;
use crate::monitor::STUCK_AFTER;
use crate::retry::Backoff;
use crate::{Client, Lease, Query, Result, now};

/// How long a standby waits for an instance that has died without releasing its lease.
const TERM: Duration = Duration::from_secs(4);
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub(super) fn new_lease_key(scheduler: &str) -> Key {
    scheduler_lease(scheduler, &format!("{:08x}", crate::session::random_number() as u32))
}

pub(super) struct LeaseKeeper {
    client: Client,
    key: Key,
    spec: LeaseSpec,
    heartbeat: Arc<Mutex<Heartbeat>>,
}

impl LeaseKeeper {
    /// `client` must act as the scheduler.
    pub(super) fn new(client: Client, key: Key, share: bool, heartbeat: Arc<Mutex<Heartbeat>>) -> LeaseKeeper {
        let spec = LeaseSpec {
            holder_identity: process::identity(),
            process_scope: process::scope(),
            lease_duration_seconds: TERM.as_secs(),
            share,
            stuck: false,
        };
        LeaseKeeper { client, key, spec, heartbeat }
    }

    /// Whether the lease is that of a process that is known to have ended.
    fn is_abandoned(&self, lease: &Object) -> bool {
        let other = LeaseSpec::of(lease);
        let is_visible = other.process_scope.is_some() && other.process_scope == self.spec.process_scope;
        is_visible && process::has_ended(&other.holder_identity)
    }

    /// Takes this instance's lease. It also ends the leases of killed instances, so that a restart need not wait for
    /// them to expire.
    pub(super) async fn take_lease(&self) -> Result<Lease> {
        let (leases, _) = self.client.list(Query::kind(kind::LEASE)).await?;
        let scheduler = |key| leasing_scheduler(key).map(|(scheduler, _)| scheduler);
        let peers = leases.iter().filter(|lease| scheduler(lease.key()) == scheduler(&self.key));
        for lease in peers.filter(|lease| *lease.key() == self.key || self.is_abandoned(lease)) {
            self.client.commit(Group::new().delete(lease.uid()).into()).await?;
        }
        let heartbeat = self.heartbeat.clone();
        let report = move || {
            let Heartbeat { report, deciding_since } = &mut *heartbeat.lock();
            report.deciding_seconds = deciding_since.map_or(0.0, |since| now().since(since).as_secs_f64());
            serde_json::json!(report).to_string()
        };
        self.client.take_lease(Group::new().create(self.spec.draft(&self.key)), TERM, report).await
    }

    /// Keeps a lease until `stop`, and then ends it, so that a standby takes over at once.
    pub(super) async fn keep(mut self, mut lease: Lease, stop: CancellationToken) {
        loop {
            match stop.run_until_cancelled(self.report_stuck(&lease)).await {
                None => {
                    drop(lease.release().await);
                    return;
                }
                Some(()) => tracing::warn!("its lease ran out; taking a new one"),
            }
            let Some(renewed) = stop.run_until_cancelled(self.take_lease_again()).await else { return };
            lease = renewed;
        }
    }

    async fn take_lease_again(&self) -> Lease {
        let mut failures = 0;
        loop {
            match self.take_lease().await {
                Ok(lease) => return lease,
                Err(error) => tracing::debug!("cannot take a lease: {error}"),
            }
            Backoff::RECONNECT.sleep(failures).await;
            failures = failures.saturating_add(1);
        }
    }

    /// Keeps the lease's `stuck` field up to date, and returns when the lease is lost.
    async fn report_stuck(&mut self, lease: &Lease) {
        while tokio::time::timeout(CHECK_INTERVAL, lease.lost()).await.is_err() {
            let stuck = self.heartbeat.lock().deciding_since.is_some_and(|since| now().since(since) >= STUCK_AFTER);
            let spec = LeaseSpec { stuck, ..self.spec.clone() };
            if stuck != self.spec.stuck
                && self.client.commit_group(Group::new().update(lease.uid(), spec.draft(&self.key))).await.is_ok()
            {
                self.spec = spec;
            }
        }
    }
}
