//! A member's background tasks. They keep the time, end leases and holds, trim the log and the journal, and watch the
//! disk and the membership.

use std::sync::Arc;
use std::time::{Duration, Instant};

use omega_cell::limits::MAX_OPERATIONS;
use omega_cell::{Group, HoldTimers, Transaction};
use openraft::Instant as _;
use tokio::time::{sleep, timeout};

use crate::command::Command;
use crate::metrics::METRICS;
use crate::raft::{Flushes, LogStore};
use crate::server::{LeaderStatus, Service};
use crate::{StoreError, StoreOptions};

const SWEEP_INTERVAL: Duration = Duration::from_millis(500);
const WATCH_INTERVAL: Duration = Duration::from_millis(100);
/// The log is kept for a member that has answered within this long.
const ABSENT_AFTER: Duration = Duration::from_secs(10);
/// The journal is trimmed early once it has grown by its size limit divided by this.
const JOURNAL_SLACK_DIVISOR: u64 = 8;

/// Runs all the background tasks. Completes only if the member must stop.
pub async fn run(service: &Arc<Service>, log: &LogStore, options: &StoreOptions) -> StoreError {
    tokio::select! {
        error = watch_membership(service) => error,
        never = service.proposer.timekeeper.run() => never,
        never = sweep(service) => never,
        never = watch_disk(service) => never,
        never = update_gauges(service, options) => never,
        never = reconcile_members(service) => never,
        error = compact_log(service, log, options) => error,
        error = trim_journal(service, options) => error,
        never = extend_history(service, options) => never,
    }
}

async fn watch_membership(service: &Service) -> StoreError {
    let (consensus, mut addresses) = (&service.consensus, None);
    loop {
        let leader_status =
            LeaderStatus { has_leader: consensus.has_recent_leader(), is_leader: consensus.raft.is_leader() };
        // Without a leader, subscribers are notified every time. They react only to notifications, so a stream that
        // began after the leader was lost would otherwise never end.
        service.leader_status.send_if_modified(|known| {
            std::mem::replace(known, leader_status) != leader_status || !leader_status.has_leader
        });
        METRICS.has_leader.set(leader_status.has_leader.into());
        METRICS.is_leader.set(leader_status.is_leader.into());
        let members = consensus.membership();
        // With no peer there is no heartbeat to send and no election to lose, and ticks cost 4% of a core.
        consensus.raft.runtime_config().tick(members.nodes().count() > 1 || !leader_status.is_leader);
        if let Some(problem) = consensus.peers.stop_reason.borrow().clone() {
            return StoreError::Refused(problem);
        }
        // Watchers are sent the members' addresses whenever those differ from the ones last announced.
        let to_tell = service.addresses_to_tell();
        service.announced.send_if_modified(|told| std::mem::replace(told, to_tell) != *told);
        // `admin.conf` lists the addresses too. If writing it fails, the next turn tries again.
        let current = Some(service.client_addresses());
        if addresses != current && service.write_admin_config().is_ok() {
            addresses = current;
        }
        sleep(WATCH_INTERVAL).await;
    }
}

/// Ends the leases and holds that have run out. It never returns.
async fn sweep(service: &Service) -> StoreError {
    let mut hold_timers = HoldTimers::default();
    loop {
        sleep(SWEEP_INTERVAL).await;
        service.replica.hub.forget_departed_watchers();
        service.relay.forget_departed();
        service.replica.usage_reports.lock().forget_old(Instant::now());
        let Some(term) = service.consensus.leading_term() else {
            hold_timers = HoldTimers::default();
            continue;
        };
        let transaction = {
            let cell = &service.replica.machine.read().cell;
            service.replica.scheduler_stats.lock().forget_ended_leases(cell);
            let expired = service.leases.lock().of_term(term).sweep(cell, Instant::now());
            let now = service.replica.clock.known_time().unwrap_or(cell.counters().time);
            let groups =
                expired.into_iter().map(|lease| Group::new().delete(lease)).chain(hold_timers.end_holds(cell, now));
            Transaction::new(cell.revision(), groups.take(MAX_OPERATIONS).collect())
        };
        if !transaction.groups.is_empty() {
            // The store's own transaction counts as 0 bytes against the limits on clients' writes. The first `await`
            // queues it, and the second waits for the verdict. If it is lost, the next sweep sends it again.
            drop(service.proposer.propose(Command::of_store(transaction), 0).await.await);
        }
    }
}

/// Checks the free disk space regularly. It never returns.
async fn watch_disk(service: &Service) -> StoreError {
    loop {
        sleep(WATCH_INTERVAL).await;
        // The check may create or delete the ballast, a file that reserves space for when the disk fills. That can take
        // a good part of a second.
        let disk_monitor = service.proposer.disk_monitor.clone();
        drop(tokio::task::spawn_blocking(move || disk_monitor.check()).await);
    }
}

/// While this member leads, promotes learners and finishes membership changes. It never returns.
async fn reconcile_members(service: &Service) -> StoreError {
    loop {
        sleep(2 * WATCH_INTERVAL).await;
        if service.consensus.leading_term().is_some() {
            service.reconcile_members().await;
        }
    }
}

/// Flushes the state to disk when the Raft log has grown, and purges the entries that no member needs. To openraft, a
/// flush is a snapshot.
async fn compact_log(service: &Service, log: &LogStore, options: &StoreOptions) -> StoreError {
    let (raft, mut flushes) = (&service.consensus.raft, Flushes::default());
    loop {
        sleep(WATCH_INTERVAL).await;
        let (applied, flushed, has_others, needed) = service.consensus.metrics(|metrics| {
            let is_present = |member| {
                metrics
                    .heartbeat
                    .as_ref()
                    .and_then(|all| *all.get(member)?)
                    .is_some_and(|at| at.elapsed() < ABSENT_AFTER)
            };
            let others =
                metrics.replication.iter().flatten().filter(|(member, _)| **member != metrics.id && is_present(member));
            // The index of the first log entry that some reachable member still lacks.
            let needed = others.map(|(_, matched)| matched.map_or(0, |matched| matched.index + 1)).min();
            let [applied, flushed] = [metrics.last_applied, metrics.snapshot].map(|it| it.map_or(0, |it| it.index));
            (applied, flushed, metrics.membership_config.nodes().count() > 1, needed)
        });
        flushes.note(flushed);
        let mut outcome = Ok(());
        if applied.saturating_sub(flushed) >= options.entries_between_flushes || log.has_grown() {
            outcome = raft.trigger().snapshot().await;
        }
        if let Some(index) = flushes.purge(has_others, needed) {
            outcome = outcome.and(raft.trigger().purge_log(index).await);
        }
        if let Err(error) = outcome {
            return StoreError::failed(error);
        }
    }
}

async fn trim_journal(service: &Service, options: &StoreOptions) -> StoreError {
    let written = || service.replica.applied().journal_bytes;
    loop {
        let replica = service.replica.clone();
        let trim = move || replica.trim_journal();
        if let Err(error) = tokio::task::spawn_blocking(trim).await.unwrap_or_else(|panic| Err(panic.into())) {
            return StoreError::failed(error);
        }
        let overgrown_at = written().saturating_add(options.retention.bytes / JOURNAL_SLACK_DIVISOR);
        let overgrown = async {
            while written() <= overgrown_at {
                sleep(SWEEP_INTERVAL).await;
            }
        };
        drop(timeout(options.trim_interval, overgrown).await);
    }
}

/// Extends the history, which is the index of the journal. It never returns, even after an error: without the history,
/// queries are only slower.
async fn extend_history(service: &Service, options: &StoreOptions) -> StoreError {
    loop {
        let (replica, segment_bytes) = (service.replica.clone(), options.index_segment_bytes);
        let extend = move || replica.extend_history(segment_bytes);
        match tokio::task::spawn_blocking(extend).await.unwrap_or_else(|panic| Err(panic.into())) {
            Ok(true) => {}
            Ok(false) => sleep(SWEEP_INTERVAL.min(options.trim_interval)).await,
            Err(error) => {
                tracing::warn!("cannot index the journal: {error}");
                sleep(options.trim_interval).await;
            }
        }
    }
}

/// Updates the Prometheus gauges that no other code sets. It never returns.
async fn update_gauges(service: &Service, options: &StoreOptions) -> StoreError {
    let replica = &service.replica;
    loop {
        let (counters, size) = {
            let cell = &replica.machine.read().cell;
            (cell.counters(), cell.size())
        };
        let (watchers, lag) = replica.cursors.count_and_lag(counters.last_change);
        let journal = replica.database.journal().span(counters.revision).unwrap_or_default();
        for (gauge, value) in [
            (&METRICS.watchers, watchers as u64),
            (&METRICS.watch_lag, lag),
            (&METRICS.term, service.consensus.metrics(|metrics| metrics.current_term)),
            (&METRICS.revision, counters.revision.0),
            (&METRICS.size, size),
            (&METRICS.size_limit, options.size_limit),
            (&METRICS.journal_bytes, journal.bytes),
        ] {
            gauge.set(value.try_into().unwrap_or(i64::MAX));
        }
        sleep(2 * SWEEP_INTERVAL).await;
    }
}
