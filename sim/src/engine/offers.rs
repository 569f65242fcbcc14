//! Two-level scheduling as in Mesos: an allocator locks all that is free, and offers it to one scheduler at a time.

use std::time::Duration;

use foldhash::HashMap;
use omega_cell::{Group, Resources, Revision, Uid};
use omega_core::runtime::DryRun;

use super::Actor;
use super::job_queue::{JobQueue, PolicyRunner, QueuedJob};
use super::run_state::RunState;
use crate::objects;

pub struct Allocator {
    /// A queue and a policy for each scheduler. A scheduler wants offers while its queue is not empty.
    frameworks: Vec<(JobQueue, PolicyRunner)>,
    /// When the next offer is due. A change sets it, so an idle cell makes no offers.
    timer: Option<Duration>,
    /// How many running pods had ended at the last look. A higher count means that resources have come free.
    releases_seen: u64,
    open: Vec<Offer>,
}

/// An offer that has been made and not yet answered.
struct Offer {
    locked: Vec<(Uid, Resources)>,
    answer_at: Duration,
    /// The cell's last change when the offer was made. A failed job is not retried until there is a later one.
    seen: Revision,
    /// Each job, reduced to the pods that are to be placed, with its groups.
    decisions: Vec<(QueuedJob, Vec<Group>)>,
}

impl Allocator {
    pub fn new(state: &mut RunState, runners: Vec<PolicyRunner>) -> Allocator {
        let frameworks =
            runners.into_iter().enumerate().map(|(index, runner)| (JobQueue::new(state, [index]), runner)).collect();
        Allocator { frameworks, timer: None, releases_seen: 0, open: Vec::new() }
    }

    /// Makes an offer to the waiting scheduler with the lowest dominant share. Resources that other offers have locked
    /// look taken while it decides.
    fn allocate(&mut self, state: &mut RunState) {
        let wanting = (0..self.frameworks.len()).filter(|index| !self.frameworks[*index].0.queue.is_empty());
        let share = |index: &usize| state.metrics.dominant_share(*index);
        let Some(framework) = wanting.min_by(|a, b| share(a).total_cmp(&share(b))) else { return };
        let mut locked = HashMap::<Uid, Resources>::default();
        for (node, room) in self.open.iter().flat_map(|offer| &offer.locked) {
            locked.entry(*node).or_default().add(room);
        }
        // The locked resources are hidden (`true`) for this decision, and then given back (`false`).
        locked.iter().for_each(|(node, room)| state.cell.withhold(*node, room, true));
        let (offer, retries) = self.decide(state, framework);
        locked.iter().for_each(|(node, room)| state.cell.withhold(*node, room, false));
        self.open.extend(offer);
        let seen = state.cell.counters().last_change;
        // A failed job normally waits for a change after `seen`. If resources were locked, it may fit once they are
        // not, even in an unchanged cell. Revision 0 is older than any change, so that job does not wait for one.
        let seen = if locked.is_empty() { seen } else { Revision(0) };
        retries.into_iter().for_each(|queued| self.frameworks[framework].0.retry(state, queued, seen));
    }

    /// Returns the offer, if enough is free for one, and the unplaced parts of the jobs that were tried.
    fn decide(&mut self, state: &mut RunState, framework: usize) -> (Option<Offer>, Vec<QueuedJob>) {
        let (design, clock, (jobs, runner)) = (state.design, state.clock(), &mut self.frameworks[framework]);
        let nodes = state.cell.nodes().iter().filter(|node| node.free().cpu > 0 || node.free().memory > 0);
        let locked = Vec::from_iter(nodes.map(|node| (node.id(), node.free().clone())));
        let mut left = Resources::default();
        locked.iter().for_each(|(_, room)| left.add(room));
        if left.cpu < design.min_offer_millicores.max(1) {
            return (None, Vec::new());
        }
        jobs.queue.retain_mut(|queued| queued.refresh(state));
        let arrival = state.now + design.offer_latency;
        let seen = state.cell.counters().last_change;
        // Running out of memory ends the offer only if it had any: a scenario may give its nodes no memory.
        let has_memory = left.memory > 0;
        let (mut time, mut decisions, mut retries) = (Duration::ZERO, Vec::new(), Vec::new());
        // `false` leaves out the coarse test, which locked resources do not need.
        let mut dry_run = DryRun::new(&mut state.cell, clock, false);
        while left.cpu > 0
            && (left.memory > 0 || !has_memory)
            && let Some(mut queued) = jobs.queue.pop_front()
        {
            let groups = runner.decide(&mut dry_run, design, &queued);
            // The time to decide one job with this many pods.
            let own_time = runner.decision_time.time_for(1, queued.pods.len());
            objects::placed_by(&groups)
                .filter_map(|pod| dry_run.cell().object(pod))
                .for_each(|pod| left.subtract(pod.requests()));
            time += own_time;
            if !groups.is_empty() {
                state.metrics.tried(queued.job, arrival);
                state.metrics.was_busy(&design.schedulers[framework].name, own_time);
                let mut sent = queued.clone();
                sent.pods = objects::placed_by(&groups).collect();
                queued.remove_placed(&groups);
                decisions.push((sent, groups));
            }
            if !queued.pods.is_empty() {
                retries.push(queued);
            }
        }
        (Some(Offer { locked, answer_at: arrival + time + design.commit_latency, seen, decisions }), retries)
    }

    /// Commits an offer's decisions. Locks prevent conflicts, but a node may have failed meanwhile.
    fn answer(&mut self, state: &mut RunState, offer: Offer) {
        for (mut queued, groups) in offer.decisions {
            state.commit(&queued.author(state.design), groups);
            if queued.refresh(state) {
                self.frameworks[queued.scheduler].0.retry(state, queued, offer.seen);
            }
        }
    }
}

impl Actor for Allocator {
    fn act(&mut self, state: &mut RunState) -> bool {
        let now = state.now;
        let mut has_changes =
            std::mem::replace(&mut self.releases_seen, state.metrics.releases) != state.metrics.releases;
        for (jobs, _) in &mut self.frameworks {
            has_changes |= jobs.collect(state);
        }
        for offer in Vec::from_iter(self.open.extract_if(.., |offer| offer.answer_at <= now)) {
            self.answer(state, offer);
            has_changes = true;
        }
        let is_due = self.timer.take_if(|timer| *timer <= now).is_some();
        if is_due {
            self.allocate(state);
        }
        if has_changes {
            self.timer.get_or_insert(now + state.design.offer_interval);
        }
        has_changes || is_due
    }

    fn wake_at(&self, _: &RunState) -> Option<Duration> {
        let retries = self.frameworks.iter().filter_map(|(jobs, _)| jobs.next_retry());
        retries.chain(self.open.iter().map(|offer| offer.answer_at)).chain(self.timer).min()
    }
}
