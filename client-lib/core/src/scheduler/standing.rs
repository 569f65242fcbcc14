//! Lists a cell's schedulers, with the status of each.

use std::collections::BTreeMap;

use omega_cell::{CellState, Draft, Group, Key, Name, Revision, Tally, Timestamp, kind, leasing_scheduler};
use omega_wire::proto;
use serde::{Deserialize, Serialize};

use super::roster::{LeaseSpec, active_leases, leases};
use crate::link::rpc;
use crate::{Client, Result};

/// What a running instance says of itself, about once a second. The counts start with the instance.
///
/// ```
/// use omega_client::testing::{FirstFit, TestCell};
///
/// let mut cell = TestCell::new();
/// let first_fit = cell.add_scheduler("first-fit", FirstFit);
/// cell.add_node("n1 cpu=1").add_node("n2 cpu=1").add_pod("a cpu=1").force_conflict().settle();
/// let report = cell.report(first_fit);
/// assert_eq!((report.store.commits, report.store.conflicts, report.retries), (1, 1, 1));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Report {
    /// The revision that its mirror shows.
    pub revision: Revision,
    /// The pods in its queue.
    pub waiting: u64,
    /// How often the scheduler has been called.
    pub rounds: u64,
    /// How long those calls took together.
    pub busy_seconds: f64,
    /// How long the call that is running now has taken beyond its [`round_time`](crate::Scheduler::round_time), or zero.
    pub deciding_seconds: f64,
    /// The store's verdicts on its groups.
    pub store: Tally,
    /// Choices that the rules refused in its own plan, for pods that it then left waiting. They never reach the store,
    /// and many of them mean a fault in the scheduler.
    pub planning: Tally,
    /// Pods that lost a race and were offered again.
    pub retries: u64,
    /// Pods that lost a race and got a fallback node instead.
    pub fallbacks: u64,
    /// Rounds that panicked. Their decisions were dropped.
    pub panics: u64,
    /// Whether its latest round panicked.
    pub is_panicking: bool,
    /// The message of the latest panic.
    pub last_panic: Option<String>,
}

/// One running copy of a scheduler.
///
/// ```no_run
/// # async fn example(client: omega_client::Client) -> omega_client::Result<()> {
/// for standing in omega_core::list_schedulers(&client, client.mirror().await?.cell()).await? {
///     for instance in standing.instances.iter().filter(|instance| instance.is_active) {
///         assert!(instance.lag < 1000, "{} on {} has fallen behind", standing.name, instance.holder);
///     }
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Instance {
    /// The id that distinguishes it from the scheduler's other instances.
    pub id: Name,
    /// Its host and process id.
    pub holder: String,
    /// When it took its lease.
    pub since: Timestamp,
    /// Whether it schedules. If not, it stands by or is stuck.
    pub is_active: bool,
    /// Whether it was started to share the jobs.
    pub shares: bool,
    /// How many revisions its mirror was behind at its last report.
    pub lag: u64,
    /// Its last report, unless the store has had none yet.
    pub report: Option<Report>,
}

/// The status of one scheduler, which is a name that pods can give as their `schedulerName`.
///
/// ```no_run
/// # async fn example(client: omega_client::Client) -> omega_client::Result<()> {
/// for standing in omega_core::list_schedulers(&client, client.mirror().await?.cell()).await? {
///     assert!(standing.waiting == 0 || !standing.instances.is_empty(), "nobody runs {}", standing.name);
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Standing {
    /// The name.
    pub name: Name,
    /// Whether an operator has paused it.
    pub is_paused: bool,
    /// Its pods that need a node.
    pub waiting: u64,
    /// The store's own count of its verdicts on groups under this name, whatever program sent them.
    pub tally: Tally,
    /// When the store began that count, which is when it started.
    pub counted_since: Timestamp,
    /// The running instances, oldest first.
    pub instances: Vec<Instance>,
}

/// Returns every scheduler that runs, is paused, has pods waiting or has sent a decision, in order of name.
///
/// ```no_run
/// # async fn example(client: omega_client::Client) -> omega_client::Result<()> {
/// let standings = omega_core::list_schedulers(&client, client.mirror().await?.cell()).await?;
/// assert!(standings.iter().any(|standing| standing.name == "batch"));
/// # Ok(()) }
/// ```
pub async fn list_schedulers(client: &Client, cell: &CellState) -> Result<Vec<Standing>> {
    Ok(standings(cell, &client.link.call(rpc!(schedulers, proto::SchedulersRequest {})).await?.0))
}

/// Pauses the scheduler with this name, or resumes it, and returns whether that changed anything.
///
/// While it is paused the store refuses all its decisions, and ends its holds. It need not be running.
///
/// ```no_run
/// # async fn example(client: omega_client::Client) -> omega_client::Result<()> {
/// omega_core::set_paused(&client, "batch", true).await?;
/// assert!(client.mirror().await?.cell().is_paused("batch"));
/// # Ok(()) }
/// ```
pub async fn set_paused(client: &Client, scheduler: &str, is_paused: bool) -> Result<bool> {
    let key = Key::new(kind::SCHEDULER, "", scheduler);
    let draft = Draft::new(key.clone(), serde_json::json!({"apiVersion": "omega/v1", "spec": {"paused": is_paused}}));
    draft.check()?;
    let existing = client.get(&key).await?;
    if existing.as_ref().is_some_and(|it| it.body().to_value()["spec"]["paused"] == true) == is_paused {
        return Ok(false);
    }
    let group = match existing {
        None => Group::new().create(draft),
        Some(existing) => {
            let mut update = Draft::from(&existing);
            update.body = draft.body;
            Group::new().update(existing.uid(), update)
        }
    };
    client.commit_group(group).await.map(|_| true)
}

fn standings(cell: &CellState, reply: &proto::SchedulersReply) -> Vec<Standing> {
    let mut waiting: BTreeMap<&str, u64> = reply.tallies.keys().map(|name| (name.as_str(), 0)).collect();
    let running = cell.list(kind::LEASE).into_iter().filter_map(|lease| Some(leasing_scheduler(lease.key())?.0));
    let named = cell.list(kind::SCHEDULER).into_iter().map(|it| it.name().as_str()).filter(|name| cell.is_paused(name));
    waiting.extend(running.chain(named).map(|name| (name, 0)));
    for pod in cell.list(kind::POD).into_iter().filter(|pod| pod.is_waiting()) {
        *waiting.entry(pod.template().scheduler()).or_default() += 1;
    }
    let standing = |(name, waiting): (&str, u64)| Standing {
        name: name.into(),
        is_paused: cell.is_paused(name),
        waiting,
        tally: reply.tallies.get(name).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default(),
        counted_since: Timestamp(reply.since),
        instances: instances(cell, name, reply),
    };
    waiting.into_iter().map(standing).collect()
}

fn instances(cell: &CellState, scheduler: &str, reply: &proto::SchedulersReply) -> Vec<Instance> {
    let leases = leases(cell, scheduler);
    let active = active_leases(&leases);
    let instance = |lease: &&omega_cell::Object| {
        let (spec, sent) = (LeaseSpec::of(lease), reply.reports.iter().find(|report| report.lease == lease.uid().0));
        let report: Option<Report> = sent.and_then(|sent| serde_json::from_str(&sent.json).ok());
        Instance {
            id: leasing_scheduler(lease.key()).map(|(_, id)| id.into()).unwrap_or_default(),
            holder: spec.holder_identity,
            since: lease.created().time(),
            is_active: active.contains(&lease.uid()),
            shares: spec.share,
            lag: sent
                .zip(report.as_ref())
                .map_or(0, |(sent, report)| sent.last_change.saturating_sub(report.revision.0)),
            report,
        }
    };
    leases.iter().map(instance).collect()
}

/// Whether any instance of the scheduler with this name holds a lease.
///
/// ```
/// use omega_client::testing::{FirstFit, TestCell};
/// use omega_client::{SchedulerOptions, is_running};
///
/// let mut cell = TestCell::new();
/// let instance = cell.add_instance("first-fit", FirstFit, SchedulerOptions::default());
/// assert!(is_running(cell.state(), "first-fit"));
/// assert!(!is_running(cell.stop(instance).state(), "first-fit"));
/// ```
pub fn is_running(cell: &CellState, scheduler: &str) -> bool {
    !leases(cell, scheduler).is_empty()
}
