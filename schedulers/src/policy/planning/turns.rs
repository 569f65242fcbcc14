//! Hands out the waiting jobs of a round in order: those within a nominal quota first, then by priority and urgency, then
//! with the tenants that are past their fair share last, and then by rank and age.

use std::cmp::{Ordering, Reverse};
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use omega_core::policy::{QueueStanding, Shares};
use omega_core::{CellState, Name, PodQueue, Uid, Urgency};

use super::rank::Rank;

/// The next job of one queue: a pod, or the gang that the pod is in.
#[derive(Clone)]
pub struct Job<'a> {
    pub queue: PodQueue<'a>,
    pub pod: Uid,
    /// The job's oldest waiting pod, which identifies it.
    pub id: Uid,
    pub priority: i32,
    pub rank: Rank,
    /// Whether the job has become the head while overdue. It then stays the head whatever its namespace's share.
    pub is_pinned: bool,
}

/// A job with the standing of its queue, and the share of its namespace if that is past the fair one.
struct Turn<'a> {
    job: Job<'a>,
    standing: QueueStanding,
    excess_share: Option<f64>,
    tenant: usize,
}

impl<'a> Turn<'a> {
    fn unmeasured(job: Job<'a>, tenant: usize) -> Turn<'a> {
        Turn { job, standing: QueueStanding::default(), excess_share: None, tenant }
    }

    fn precedence(&self) -> (bool, Reverse<i32>, Urgency, bool) {
        (self.standing.is_borrowing, Reverse(self.job.priority), self.job.queue.urgency(), !self.job.is_pinned)
    }
}

impl Ord for Turn<'_> {
    /// The turn that goes first is the greatest, as a heap needs it.
    fn cmp(&self, other: &Self) -> Ordering {
        let by_namespace = || self.excess_share.partial_cmp(&other.excess_share).unwrap_or(Ordering::Equal);
        let by_share = || self.standing.compare_shares(&other.standing).then_with(by_namespace);
        let by_rank = || self.job.rank.total_cmp(&other.job.rank);
        let by_age = || (self.job.id, self.job.pod).cmp(&(other.job.id, other.job.pod));
        self.precedence().cmp(&other.precedence()).then_with(by_share).then_with(by_rank).then_with(by_age).reverse()
    }
}

impl PartialOrd for Turn<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Turn<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Turn<'_> {}

/// The jobs of a round. A *tenant* is a namespace with one of its LocalQueues.
pub struct Turns<'a> {
    /// The jobs of each tenant, but for the one that is among the `firsts`.
    tenants: Vec<BinaryHeap<Turn<'a>>>,
    firsts: BinaryHeap<Turn<'a>>,
    /// The indexes of the tenants that have no job among the `firsts`. The last is the one that had the last turn.
    unmeasured: Vec<usize>,
    shares: Shares,
    /// The fair share, which matters only if several namespaces wait.
    fair_share: Option<f64>,
}

impl<'a> Turns<'a> {
    pub fn new(cell: &CellState, jobs: impl Iterator<Item = Job<'a>>) -> Turns<'a> {
        let mut by_tenant = BTreeMap::<(&Name, Option<&Name>), Vec<Job>>::new();
        jobs.for_each(|job| by_tenant.entry((job.queue.namespace(), job.queue.queue_name())).or_default().push(job));
        let (shares, namespaces) = (Shares::default(), BTreeSet::from_iter(by_tenant.keys().map(|it| it.0.as_str())));
        let fair_share = (namespaces.len() > 1).then(|| shares.fair_among(cell, namespaces.into_iter()));
        let tenants = by_tenant.into_values().enumerate();
        let tenants =
            Vec::from_iter(tenants.map(|(it, jobs)| jobs.into_iter().map(|job| Turn::unmeasured(job, it)).collect()));
        Turns { unmeasured: (0..tenants.len()).collect(), tenants, firsts: BinaryHeap::new(), shares, fair_share }
    }

    pub fn next(&mut self, cell: &CellState) -> Option<Job<'a>> {
        let has_rival_queues = self.tenants.len() > 1 && cell.has_queues();
        for index in self.unmeasured.drain(..) {
            let Some(turn) = self.tenants[index].pop() else { continue };
            let share = || self.shares.of(cell, turn.job.queue.namespace());
            let excess_share = self.fair_share.and_then(|fair| Some(share()).filter(|it| *it >= fair));
            let pod = has_rival_queues.then(|| cell.pod(turn.job.pod)).flatten();
            let standing = pod.map(|pod| self.shares.standing(cell, &pod)).unwrap_or_default();
            self.firsts.push(Turn { standing, excess_share, ..turn });
        }
        let turn = self.firsts.pop()?;
        self.unmeasured.push(turn.tenant);
        Some(turn.job)
    }

    /// Adds a job to the tenant that had the last turn.
    pub fn follow_with(&mut self, job: Job<'a>) {
        if let Some(&tenant) = self.unmeasured.last() {
            self.tenants[tenant].push(Turn::unmeasured(job, tenant));
        }
    }
}
