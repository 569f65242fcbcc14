//! Tracks a scheduler's transactions from when they are sent until the mirror shows their outcome.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use omega_cell::{Author, Group, Name, Operation, Revision, Round, Transaction, Uid, Verdict};

use super::decide::waiters;
use super::size::Size;
use crate::engine::Proposal;
use crate::{Receipt, Result};

/// The limit on transactions in flight: one being planned, one being synced and one being applied. More would only make
/// the plan staler.
const MAX_IN_FLIGHT: usize = 3;
/// The limit on the set of costly pods. Pods that were deleted before their next attempt would otherwise stay in it for
/// ever.
const MAX_COSTLY: usize = 1024;

struct SentTransaction {
    ticket: u64,
    transaction: Arc<Transaction>,
    answer: Option<Answer>,
}

/// The store's answer to a transaction. The default value stands for an answer that was lost.
#[derive(Default)]
struct Answer {
    /// The revision at which the mirror shows the outcome.
    visible_at: Revision,
    verdicts: Vec<Verdict>,
    throttled: Vec<(Name, Duration)>,
}

/// A transaction whose outcome the mirror shows.
pub(super) struct Completed {
    transaction: Arc<Transaction>,
    /// The verdict on each group. It is empty if the answer was lost.
    verdicts: Vec<Verdict>,
    pub(super) throttled: Vec<(Name, Duration)>,
}

impl Completed {
    pub(super) fn groups(&self) -> impl Iterator<Item = (&Group, Option<&Verdict>)> {
        self.transaction.groups.iter().enumerate().map(|(index, group)| (group, self.verdicts.get(index)))
    }

    pub(super) fn verdicts(&self) -> impl Iterator<Item = (Uid, &Verdict)> {
        let groups = self.transaction.groups.iter().zip(&self.verdicts);
        groups.flat_map(|(group, verdict)| {
            group.operations.iter().filter_map(Operation::subject).map(move |pod| (pod, verdict))
        })
    }
}

#[derive(Default)]
pub(super) struct InFlight {
    in_flight: VecDeque<SentTransaction>,
    last_ticket: u64,
    /// The next group for each of these pods gets a transaction to itself.
    costly: HashSet<Uid>,
}

impl InFlight {
    pub(super) fn has_room(&self) -> bool {
        self.in_flight.len() < MAX_IN_FLIGHT
    }

    pub(super) fn groups(&self) -> impl Iterator<Item = &Group> {
        self.in_flight.iter().flat_map(|sent| &sent.transaction.groups)
    }

    /// Gives the pod's next group a transaction to itself. A transaction ran out of steps in this group, and sending it
    /// alone shows whether it needs too many.
    pub(super) fn send_alone(&mut self, pod: Uid) {
        if self.costly.len() >= MAX_COSTLY {
            self.costly.clear();
        }
        self.costly.insert(pod);
    }

    fn is_costly(&self, group: &Group) -> bool {
        !self.costly.is_empty() && waiters(group).any(|pod| self.costly.contains(&pod))
    }

    /// Turns a round's groups into one transaction, or into several if they exceed the limits of one, and tracks them.
    pub(super) fn send(
        &mut self,
        author: &Author,
        planned_on: Revision,
        round: Round,
        groups: Vec<Group>,
    ) -> Vec<Proposal> {
        let (mut groups, mut proposals) = (groups.into_iter().peekable(), Vec::new());
        while let Some(first) = groups.next() {
            let (mut size, goes_alone) = (Size::of(&first), self.is_costly(&first));
            if goes_alone {
                for pod in waiters(&first) {
                    self.costly.remove(&pod);
                }
            }
            let mut has_room = |group: &Group| {
                size = size + Size::of(group);
                size.fits() && !goes_alone && !self.is_costly(group)
            };
            let rest = std::iter::from_fn(|| groups.next_if(&mut has_room));
            let mut transaction = Transaction::new(planned_on, [first].into_iter().chain(rest).collect());
            // Only the first transaction carries the round's statistics, so that they are not counted twice.
            transaction.round =
                Some(if proposals.is_empty() { round } else { Round::new(round.seed, round.time, Duration::ZERO) });
            self.last_ticket += 1;
            let (ticket, transaction) = (self.last_ticket, Arc::new(transaction));
            self.in_flight.push_back(SentTransaction { ticket, transaction: transaction.clone(), answer: None });
            proposals.push(Proposal { ticket, author: author.clone(), transaction });
        }
        proposals
    }

    pub(super) fn answer(&mut self, ticket: u64, answer: Result<Receipt>) {
        if let Some(sent) = self.in_flight.iter_mut().find(|sent| sent.ticket == ticket) {
            let read = |Receipt { visible_at, verdicts, throttled, .. }| Answer { visible_at, verdicts, throttled };
            sent.answer = Some(answer.map(read).unwrap_or_default());
        }
    }

    /// Treats the answers so far as lost, since the revisions that they name may never come after a restore.
    pub(super) fn forget_revisions(&mut self) {
        self.in_flight
            .iter_mut()
            .filter(|sent| sent.answer.is_some())
            .for_each(|sent| sent.answer = Some(Default::default()));
    }

    /// Removes and returns the oldest transaction, if a mirror at `revision` shows its outcome.
    pub(super) fn pop_completed(&mut self, revision: Revision) -> Option<Completed> {
        let sent =
            self.in_flight.pop_front_if(|sent| sent.answer.as_ref().is_some_and(|it| it.visible_at <= revision))?;
        let Answer { verdicts, throttled, .. } = sent.answer?;
        Some(Completed { transaction: sent.transaction, verdicts, throttled })
    }
}
