//! The agent's life in a cell: it joins, keeps the machine in step with the store, and leaves.
//!
//! Invariant: after start-up the pods never wait for the store. Without it they run on the last assignments.

mod assigned;
mod calls;
mod claim_checks;
mod conditions;
mod exec_calls;
mod forward_calls;
mod lease;
mod lending;
mod log_calls;
mod outbox;
mod usage;

use std::path::Path;
use std::time::Duration;

use assigned::Assigned;
use calls::CallServer;
use claim_checks::{ClaimChecks, Step};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Fuse, FusedFuture};
use lease::NodeLease;
use lending::Lending;
use omega_core::{
    CancellationToken, Client, Delta, Error, Group, Key, Mirror, Node, Receipt, Rule, Transaction, Uid, credentials,
    kind, node_calls, node_lease, watch_node,
};
use outbox::Outbox;
use tokio::sync::oneshot;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{Instant, sleep, sleep_until};
use usage::Meter;

use crate::cgroup::CgroupTree;
use crate::decide::Decision;
use crate::gauges::Gauges;
use crate::machine::{Credentials, DataFolder, Machine, Settings, discard_damaged_pods};
use crate::network::{Network, remove_stopped};
use crate::node::{Description, is_own_address};
use crate::resource_amounts::ResourceAmounts;
use crate::time::Time;
use crate::{AgentError, AgentOptions};

const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// How long a shutdown waits for the store once the pods have stopped. The next agent reports what is left.
const REPORT_PATIENCE: Duration = Duration::from_secs(5);
/// A registration is refused only if somebody edits the node at the same moment.
const MAX_REGISTRATION_ATTEMPTS: usize = 5;
const READING_INTERVAL: Duration = Duration::from_secs(1);
/// How often the pods' storage is measured, as in the kubelet.
const STORAGE_INTERVAL: Duration = Duration::from_secs(10);
const COLLECTION_INTERVAL: Duration = Duration::from_secs(600);

/// Runs this machine as a node of `client`'s cell until `shutdown`.
///
/// `ready` is sent once the node is registered and holds its lease. At shutdown the pods are stopped and reported as
/// failed, unless [`AgentOptions::keep_pods`]. After an error, or if the future is dropped, they are left running for
/// the next agent to adopt; only an agent whose node has passed to another stops them first.
pub async fn run(
    client: Client,
    options: AgentOptions,
    ready: oneshot::Sender<()>,
    shutdown: CancellationToken,
) -> Result<(), AgentError> {
    if let Some(address) = options.address.filter(|address| !is_own_address(*address)) {
        return Err(AgentError::ForeignAddress(address));
    }
    let data = DataFolder::open(&options.data_folder)?;
    discard_damaged_pods(&data).await.map_err(AgentError::DataFolder)?;
    let name = data.agent_name();
    let cgroups = CgroupTree::claim(&name, data.cgroup_roots()).map_err(AgentError::NoScope)?;
    let name_server = cgroups.apart_from_the_agent("Omega's name server", &options.name_server);
    let mut network = Network::claim(options.pod_network, &options.node_name, data.namespaces(), name_server);
    let mut description = Description::of_this_machine(&options, &cgroups, data.agent_id());
    description.network_problem = network.state().problem();
    let (reserve, pods_memory) = (description.reserve.clone(), description.allocatable.memory);
    let gauges = Gauges { reserve, pods_memory, pods: cgroups.root.clone(), folder: options.data_folder };
    let meter = Meter::default();
    let lease = NodeLease { client: client.clone(), node: options.node_name, holder: name, usage: meter.reports() };
    let credentials: Credentials = Box::new(move |pod| {
        let client = client.clone();
        async move { credentials::for_pod(&client, Uid(pod)).await.map_err(|error| error.to_string()) }.boxed()
    });
    let AgentOptions { supervisor, runc, max_processes, allow_unenforced_limits, cdi_folders, .. } = options;
    let (state, namespaces) = (network.state().clone(), network.namespaces());
    let settings = Settings {
        supervisor,
        runc,
        max_processes,
        allow_unenforced_limits,
        cdi_folders,
        credentials,
        network: state,
        namespaces,
    };
    let machine = Machine::adopt(data, cgroups, settings).map_err(AgentError::DataFolder)?;
    let (machine, outcome) = match Session::join(lease, description, gauges, meter, options.keep_pods, shutdown).await {
        Ok(session) => {
            network.join(session.mirror.cell());
            let _ = ready.send(());
            session.serve(machine, &mut network).await
        }
        Err(error) => (machine, Err(error)),
    };
    network.close(machine.uses_network()).await;
    machine.close();
    outcome
}

/// Removes the bridge, routes, table and namespaces that the agent of `data_folder` made, and says whether it had any.
///
/// That agent must not be running. Pods that it has left lose their network; the next agent restarts their containers.
pub fn remove_network(data_folder: &Path) -> Result<bool, AgentError> {
    let data = DataFolder::open_existing(data_folder)?;
    remove_stopped(&data.namespaces())
}

struct Session {
    description: Description,
    mirror: Mirror,
    assigned: Assigned,
    allocatable: ResourceAmounts,
    calls: CallServer,
    claim_checks: ClaimChecks,
    /// The epoch that the cell's last restore began, and the pods that were stopped for it.
    restore: Option<(u64, Vec<u64>)>,

    gauges: Gauges,
    meter: Meter,
    lending: Lending,
    next_reading: Instant,
    /// Whether the machine has yet to act on the last reading of the gauges.
    has_new_reading: bool,
    next_storage_count: Instant,
    next_collection: Instant,

    lease: NodeLease,
    /// The task that keeps the lease. The set is empty once the lease is no longer kept.
    lease_keeper: JoinSet<Result<(), AgentError>>,
    release_lease: CancellationToken,

    outbox: Outbox,
    /// The transaction in flight. There is one at a time, and what changes meanwhile goes together in the next.
    commit: Fuse<BoxFuture<'static, Result<Receipt, Error>>>,
    node_write_allowed_at: Instant,

    keep_pods: bool,
    shutdown: CancellationToken,
    /// Whether the agent is stopping its pods in order to end.
    draining: bool,
    /// Set when the agent can or may no longer speak for its node.
    failure: Option<AgentError>,
}

impl Session {
    async fn join(
        lease: NodeLease,
        description: Description,
        gauges: Gauges,
        meter: Meter,
        keep_pods: bool,
        shutdown: CancellationToken,
    ) -> Result<Session, AgentError> {
        description.draft().check().map_err(AgentError::InvalidNode)?;
        let client = &lease.client;
        let mut mirror = watch_node(client, &lease.node).await?;
        if mirror.cell().node_named(&lease.node).is_some_and(Node::is_fake) {
            return Err(AgentError::FakeNode(lease.node));
        }
        // The lease comes first, so that an agent that is refused has changed nothing.
        let held = lease.take().await?;
        let calls = CallServer::start(node_calls::serve(client, &lease.node));
        register(client, &description).await?;
        while mirror.cell().node_named(&lease.node).is_none() {
            mirror.changed().await?;
        }
        let mut assigned = Assigned::new(client.cell_id(), &description.address);
        assigned.set_epoch(mirror.epoch());
        mirror.cell().objects().into_iter().for_each(|object| assigned.update(object, true));

        // At shutdown the lease is released before the pods are stopped. Otherwise the node would still be ready, and
        // their replacements would be placed here and fail in turn.
        let release_lease = if keep_pods { CancellationToken::new() } else { shutdown.clone() };
        let mut lease_keeper = JoinSet::new();
        lease_keeper.spawn(lease.clone().keep(held, release_lease.clone()));
        tracing::info!("node {} is ready", lease.node);
        Ok(Session {
            description,
            mirror,
            assigned,
            allocatable: ResourceAmounts::default(),
            calls,
            claim_checks: ClaimChecks::new(),
            restore: None,
            gauges,
            meter,
            lending: Lending::default(),
            next_reading: Instant::now(),
            has_new_reading: false,
            next_storage_count: Instant::now(),
            next_collection: Instant::now() + COLLECTION_INTERVAL,
            lease,
            lease_keeper,
            release_lease,
            outbox: Outbox::default(),
            commit: Fuse::terminated(),
            node_write_allowed_at: Instant::now() + RETRY_PAUSE,
            keep_pods,
            shutdown,
            draining: false,
            failure: None,
        })
    }

    async fn serve(mut self, mut machine: Machine, network: &mut Network) -> (Machine, Result<(), AgentError>) {
        let mut give_up_at = None;
        loop {
            let told_to_end = self.shutdown.is_cancelled();
            if told_to_end && !self.keep_pods && !self.draining && machine.has_processes() {
                tracing::info!("stopping the pods, each of which may take its grace period");
            }
            self.draining |= told_to_end && !self.keep_pods;
            if !self.draining && (told_to_end || self.failure.is_some()) {
                break;
            }
            let decision;
            network.settle(self.mirror.cell()).await;
            self.description.network_problem = network.state().problem();
            machine.follow_network(network.state().clone());
            (machine, decision) = self.reconcile(machine).await;
            network.set_host_ports(machine.host_ports());
            let node_write_at = self.report(&decision);
            if self.draining && !machine.has_processes() {
                let deadline = *give_up_at.get_or_insert(Instant::now() + REPORT_PATIENCE);
                if self.has_reported_everything() || self.failure.is_some() {
                    break;
                } else if deadline <= Instant::now() {
                    tracing::warn!("the store has not heard that the pods stopped; the next agent here will tell it");
                    break;
                }
            }
            let restart_at = decision.wake_at.map(|at| Instant::now() + at.since(Time::now()));
            self.wait(&mut machine, network, [restart_at, node_write_at, give_up_at].into_iter().flatten().min()).await;
        }
        let outcome = match self.failure {
            Some(failure) => Err(failure),
            // The lease is left to run out, so that the pods stay in their Services while the agent restarts.
            None if self.keep_pods && machine.has_processes() => {
                tracing::info!("leaving the pods running, for the next agent on this data folder");
                Ok(())
            }
            None => {
                self.release_lease.cancel();
                self.lease_keeper.join_all().await.into_iter().collect()
            }
        };
        (machine, outcome)
    }

    async fn reconcile(&mut self, mut machine: Machine) -> (Machine, Decision) {
        if let Some(node) = self.mirror.cell().node_named(&self.lease.node) {
            self.allocatable = ResourceAmounts::of(node.allocatable().iter());
        }
        let (assigned, allocatable, draining) = (self.assigned.pods.clone(), self.allocatable.clone(), self.draining);
        let reading = std::mem::take(&mut self.has_new_reading).then_some(self.description.shortage);
        let is_collection_due = self.next_collection <= Instant::now();
        if is_collection_due {
            self.next_collection = Instant::now() + COLLECTION_INTERVAL;
        }
        let (cell, epoch) = (self.assigned.cell_id.clone(), self.assigned.epoch);
        let claim_step = self.claim_checks.due.take();
        let is_asking_due = matches!(claim_step, Some(Step::Survey));
        let round = spawn_blocking(move || {
            let lost_in_restore = machine.note_epoch(&cell, epoch, &assigned);
            if let Some(shortage) = reading {
                machine.relieve(shortage);
            }
            if is_collection_due {
                machine.collect_images();
            }
            let decision = machine.reconcile(&assigned, &allocatable, draining);
            let survey = claim_step.map(|step| {
                if let Step::Settle(fates) = step {
                    machine.settle_claim_folders(&cell, fates);
                }
                machine.survey_claim_folders(&cell)
            });
            (machine, decision, lost_in_restore, survey)
        });
        let (machine, decision, lost_in_restore, survey) = match round.await.map_err(|error| error.try_into_panic()) {
            Ok(outcome) => outcome,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is shutting down, and is about to drop this task too.
            Err(Err(_)) => std::future::pending().await,
        };
        if let Some(pods) = lost_in_restore {
            self.restore = Some((epoch, pods));
            self.claim_checks.check_soon();
        }
        if let Some(survey) = survey {
            self.claim_checks.survey = survey;
        }
        if is_asking_due {
            self.claim_checks.ask(&self.lease.client, &self.lease.node);
        }
        (machine, decision)
    }

    /// Returns the group that brings the node up to date. It is empty if there is nothing to change.
    fn node_update(&self, decision: &Decision) -> Group {
        let node = self.mirror.cell().get(&Key::node(self.lease.node.as_str()));
        // `false` leaves the labels alone, so that a user's edit of them is not undone.
        let registration = self.description.registration(node, false);
        let Some(node) = node.filter(|_| registration.is_empty()) else { return registration };
        let wanted = [
            conditions::unkillable(&decision.unkillable),
            conditions::kept_folders(&self.claim_checks.survey),
            conditions::restored(self.restore.as_ref()),
        ];
        conditions::update(node, &wanted)
    }

    fn follow(&mut self, deltas: &[Delta], network: &mut Network) {
        self.assigned.set_epoch(self.mirror.epoch());
        for delta in deltas {
            network.update(delta);
            self.assigned.update(delta.object(), delta.after.is_some());
            if delta.after.is_none() && delta.object().key().kind == kind::VOLUME_CLAIM {
                self.claim_checks.check_soon();
            }
        }
    }

    /// Sends what the store does not know yet. Returns when to call again, if the node has to wait for its turn.
    fn report(&mut self, decision: &Decision) -> Option<Instant> {
        let lease_is_going = self.draining && !self.lease_keeper.is_empty();
        if !self.commit.is_terminated() || lease_is_going || self.failure.is_some() {
            return None;
        }
        let cell = self.mirror.cell();
        // Controllers count `minReadySeconds` from the times of conditions, so those are the cell's and not this
        // node's.
        let cell_time = Time(omega_core::now().0);
        let mut groups = self.outbox.take_due(&decision.statuses, &self.assigned.objects, cell_time);
        let registration = self.node_update(decision);
        let is_due = !registration.is_empty() && !self.draining;
        // The pause covers the mirror's lag, and slows down a conflict with another writer.
        if is_due && self.node_write_allowed_at <= Instant::now() {
            self.node_write_allowed_at = Instant::now() + RETRY_PAUSE;
            groups.push(registration);
        }
        groups.extend(self.lending.take_due());
        if !groups.is_empty() {
            self.commit = commit(self.lease.client.clone(), Transaction::new(cell.revision(), groups)).boxed().fuse();
        }
        is_due.then_some(self.node_write_allowed_at)
    }

    /// Whether nothing is left to report at shutdown. A mirror that shows the end of the lease also shows every pod
    /// that was placed before it.
    fn has_reported_everything(&self) -> bool {
        let lease = self.mirror.cell().get(&node_lease(&self.lease.node));
        self.lease_keeper.is_empty() && self.commit.is_terminated() && !lease.is_some_and(|it| self.lease.is_ours(it))
    }

    /// Returns when there may be something new to decide or to report.
    async fn wait(&mut self, machine: &mut Machine, network: &mut Network, until: Option<Instant>) {
        loop {
            tokio::select! {
                () = self.shutdown.cancelled(), if !self.draining => return,
                () = sleep_until(until.unwrap_or_else(Instant::now)), if until.is_some() => return,
                () = machine.changed() => return,
                () = network.changed() => return,
                () = self.claim_checks.changed() => return,
                change = self.mirror.changed(), if self.failure.is_none() => match change {
                    Ok(deltas) if deltas.is_empty() && self.mirror.epoch() == self.assigned.epoch => {}
                    Ok(deltas) => return self.follow(&deltas, network),
                    Err(error) => {
                        self.failure = Some(error.into());
                        return;
                    }
                },
                outcome = &mut self.commit, if !self.commit.is_terminated() => {
                    if let Ok(receipt) = outcome {
                        self.outbox.note_judged(receipt.revision);
                    }
                    return;
                }
                Some(outcome) = self.lease_keeper.join_next() => {
                    // The other agent has no record of these pods and fails them, so their replacements will start.
                    if let Ok(Err(taken)) = outcome {
                        (self.failure, self.draining) = (Some(taken), true);
                    }
                    return;
                }
                Some(call) = self.calls.next() => self.calls.answer(call, machine, &self.assigned),
                () = sleep_until(self.next_storage_count) => {
                    machine.measure_storage();
                    self.next_storage_count = Instant::now() + STORAGE_INTERVAL;
                    if self.description.refresh_gpus() {
                        return;
                    }
                }
                () = sleep_until(self.next_reading) => {
                    let usage = self.meter.read(machine.runs_under_way());
                    let cell = self.mirror.cell();
                    let lends = self.lending.review(cell, &self.lease.node, &usage, machine, &self.assigned);
                    let before = std::mem::replace(&mut self.description.shortage, self.gauges.shortage());
                    self.next_reading = Instant::now() + READING_INTERVAL;
                    self.has_new_reading = before.or(self.description.shortage).is_some();
                    if lends || self.has_new_reading || self.next_collection <= Instant::now() {
                        return;
                    }
                }
            }
        }
    }
}

async fn register(client: &Client, description: &Description) -> Result<(), Error> {
    let mut outcome = Ok(());
    for _ in 0..MAX_REGISTRATION_ATTEMPTS {
        let group = description.registration(client.get(&Key::node(description.name.as_str())).await?.as_ref(), true);
        outcome = if group.is_empty() { Ok(()) } else { client.commit_group(group).await.map(drop) };
        if !matches!(outcome, Err(Error::Refused(_))) {
            break;
        }
    }
    outcome
}

/// Commits a transaction. A failure is returned only after a pause, so that the caller may try again at once.
async fn commit(client: Client, transaction: Transaction) -> Result<Receipt, Error> {
    let outcome = client.commit(transaction).await;
    match &outcome {
        Ok(receipt) => {
            // Other refusals are races with a delete or an edit, which the mirror is about to show.
            let refusals = receipt.verdicts.iter().filter_map(|verdict| verdict.as_ref().err());
            for refusal in refusals.filter(|refusal| refusal.rule() == Rule::Invalid) {
                tracing::warn!("the store refused a status: {refusal}");
            }
        }
        Err(error) => {
            tracing::warn!("cannot report to the store, trying again: {error}");
            sleep(RETRY_PAUSE).await;
        }
    }
    outcome
}
