//! Hands out the waiting jobs of a round in order: by priority and urgency, then with the namespaces that are past
//! their fair share last, and then by rank and age.

use std::cmp::{Ordering, Reverse};
use std::collections::{BTreeMap, BinaryHeap};

use omega_core::{CellState, Name, PodQueue, Uid, Urgency};

use super::rank::Rank;
use crate::policy::fairness::Shares;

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

/// A job with the share of its namespace, if that is past the fair one.
struct Turn<'a> {
    job: Job<'a>,
    excess_share: Option<f64>,
    namespace: usize,
}

impl Turn<'_> {
    fn precedence(&self) -> (Reverse<i32>, Urgency, bool) {
        (Reverse(self.job.priority), self.job.queue.urgency(), !self.job.is_pinned)
    }
}

impl Ord for Turn<'_> {
    /// The turn that goes first is the greatest, as a heap needs it.
    fn cmp(&self, other: &Self) -> Ordering {
        let by_share = || self.excess_share.partial_cmp(&other.excess_share).unwrap_or(Ordering::Equal);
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

pub struct Turns<'a> {
    /// Each namespace with its jobs, but for the one that is among the `firsts`.
    namespaces: Vec<(&'a Name, BinaryHeap<Turn<'a>>)>,
    firsts: BinaryHeap<Turn<'a>>,
    /// The indexes of the namespaces that have no job among the `firsts`. The last is the one that had the last turn.
    unmeasured: Vec<usize>,
    shares: Shares,
    /// The fair share, which matters only if several namespaces wait.
    fair_share: Option<f64>,
}

impl<'a> Turns<'a> {
    pub fn new(cell: &CellState, jobs: impl Iterator<Item = Job<'a>>) -> Turns<'a> {
        let mut by_name = BTreeMap::<&Name, Vec<Job>>::new();
        jobs.for_each(|job| by_name.entry(job.queue.namespace()).or_default().push(job));
        let mut shares = Shares::default();
        let fair_share = (by_name.len() > 1).then(|| shares.fair_among(cell, by_name.keys().map(|it| it.as_str())));
        let namespaces = Vec::from_iter(by_name.into_iter().enumerate().map(|(namespace, (name, jobs))| {
            (name, jobs.into_iter().map(|job| Turn { job, excess_share: None, namespace }).collect())
        }));
        Turns { unmeasured: (0..namespaces.len()).collect(), namespaces, firsts: BinaryHeap::new(), shares, fair_share }
    }

    pub fn next(&mut self, cell: &CellState) -> Option<Job<'a>> {
        for index in self.unmeasured.drain(..) {
            let (name, jobs) = &mut self.namespaces[index];
            let Some(turn) = jobs.pop() else { continue };
            let excess_share =
                self.fair_share.and_then(|fair| Some(self.shares.of(cell, name)).filter(|it| *it >= fair));
            self.firsts.push(Turn { excess_share, ..turn });
        }
        let turn = self.firsts.pop()?;
        self.unmeasured.push(turn.namespace);
        Some(turn.job)
    }

    /// Adds a job to the namespace that had the last turn.
    pub fn follow_with(&mut self, job: Job<'a>) {
        if let Some(&namespace) = self.unmeasured.last() {
            self.namespaces[namespace].1.push(Turn { job, excess_share: None, namespace });
        }
    }
}
