//! A scheduler's transactions between their sending and the mirror's showing their outcome.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use omega_cell::{Author, Group, Name, Operation, Revision, Round, Transaction, Uid, Verdict};

use super::decide::waiters;
use super::size::Size;
use crate::engine::Proposal;
use crate::{Receipt, Result};

/// One is planned, one synced and one applied. More would only make the plan staler.
const MAX_IN_FLIGHT: usize = 3;
/// Pods that were deleted before their next try would otherwise be remembered for ever.
const MAX_COSTLY: usize = 1024;

struct Flight {
    ticket: u64,
    transaction: Arc<Transaction>,
    answer: Option<Answer>,
}

/// The default stands for an answer that was lost.
#[derive(Default)]
struct Answer {
    /// The revision at which the mirror shows the outcome.
    visible_at: Revision,
    verdicts: Vec<Verdict>,
    throttled: Vec<(Name, Duration)>,
}

pub(super) struct Landed {
    transaction: Arc<Transaction>,
    /// Empty if the answer was lost.
    verdicts: Vec<Verdict>,
    pub(super) throttled: Vec<(Name, Duration)>,
}

impl Landed {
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
    in_flight: VecDeque<Flight>,
    last_ticket: u64,
    /// The next group for each of these pods gets a transaction to itself.
    costly: HashSet<Uid>,
}

impl InFlight {
    pub(super) fn has_room(&self) -> bool {
        self.in_flight.len() < MAX_IN_FLIGHT
    }

    pub(super) fn groups(&self) -> impl Iterator<Item = &Group> {
        self.in_flight.iter().flat_map(|flight| &flight.transaction.groups)
    }

    /// The steps of a transaction ran out in this pod's group. Alone, it will show whether it needs too many.
    pub(super) fn send_alone(&mut self, pod: Uid) {
        if self.costly.len() >= MAX_COSTLY {
            self.costly.clear();
        }
        self.costly.insert(pod);
    }

    fn is_costly(&self, group: &Group) -> bool {
        !self.costly.is_empty() && waiters(group).any(|pod| self.costly.contains(&pod))
    }

    /// One transaction, or several if the groups are past the limit of one.
    pub(super) fn launch(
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
                waiters(&first).for_each(|pod| _ = self.costly.remove(&pod));
            }
            let mut has_room = |group: &Group| {
                size = size + Size::of(group);
                size.fits() && !goes_alone && !self.is_costly(group)
            };
            let rest = std::iter::from_fn(|| groups.next_if(&mut has_room));
            let mut transaction = Transaction::new(planned_on, [first].into_iter().chain(rest).collect());
            // The round's figures are told once, so that they add up.
            transaction.round =
                Some(if proposals.is_empty() { round } else { Round::new(round.seed, round.time, Duration::ZERO) });
            self.last_ticket += 1;
            let (ticket, transaction) = (self.last_ticket, Arc::new(transaction));
            self.in_flight.push_back(Flight { ticket, transaction: transaction.clone(), answer: None });
            proposals.push(Proposal { ticket, author: author.clone(), transaction });
        }
        proposals
    }

    pub(super) fn answer(&mut self, ticket: u64, answer: Result<Receipt>) {
        if let Some(flight) = self.in_flight.iter_mut().find(|flight| flight.ticket == ticket) {
            let read = |Receipt { visible_at, verdicts, throttled, .. }| Answer { visible_at, verdicts, throttled };
            flight.answer = Some(answer.map(read).unwrap_or_default());
        }
    }

    /// After a restore, the revisions that the answers name may never come.
    pub(super) fn forget_revisions(&mut self) {
        self.in_flight
            .iter_mut()
            .filter(|flight| flight.answer.is_some())
            .for_each(|flight| flight.answer = Some(Default::default()));
    }

    /// The oldest, if a mirror at `revision` shows its outcome.
    pub(super) fn land(&mut self, revision: Revision) -> Option<Landed> {
        let flight =
            self.in_flight.pop_front_if(|flight| flight.answer.as_ref().is_some_and(|it| it.visible_at <= revision))?;
        let Answer { verdicts, throttled, .. } = flight.answer?;
        Some(Landed { transaction: flight.transaction, verdicts, throttled })
    }
}
