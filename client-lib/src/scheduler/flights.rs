//! A scheduler's transactions between their sending and the mirror's showing their outcome.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use omega_cell::limits::MAX_OPERATIONS;
use omega_cell::{Author, Group, Operation, Revision, Round, Transaction, Uid, Verdict};

use crate::engine::Proposal;
use crate::{Receipt, Result};

/// One is planned, one synced and one applied. More would only make the plan staler.
const MAX_IN_FLIGHT: usize = 3;

struct Flight {
    ticket: u64,
    transaction: Arc<Transaction>,
    /// Once the store has answered: the revision at which the mirror shows the outcome, and the verdicts.
    answer: Option<(Revision, Vec<Verdict>)>,
}

pub(super) struct Landed {
    transaction: Arc<Transaction>,
    /// Empty if the answer was lost.
    verdicts: Vec<Verdict>,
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
pub(super) struct Flights {
    flights: VecDeque<Flight>,
    last_ticket: u64,
}

impl Flights {
    pub(super) fn has_room(&self) -> bool {
        self.flights.len() < MAX_IN_FLIGHT
    }

    pub(super) fn groups(&self) -> impl Iterator<Item = &Group> {
        self.flights.iter().flat_map(|flight| &flight.transaction.groups)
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
            let mut size = first.size();
            let mut has_room = |group: &Group| {
                size += group.size();
                size <= MAX_OPERATIONS
            };
            let rest = std::iter::from_fn(|| groups.next_if(&mut has_room));
            let mut transaction = Transaction::new(planned_on, [first].into_iter().chain(rest).collect());
            // The round's figures are told once, so that they add up.
            transaction.round =
                Some(if proposals.is_empty() { round } else { Round::new(round.seed, round.time, Duration::ZERO) });
            self.last_ticket += 1;
            let (ticket, transaction) = (self.last_ticket, Arc::new(transaction));
            self.flights.push_back(Flight { ticket, transaction: transaction.clone(), answer: None });
            proposals.push(Proposal { ticket, author: author.clone(), transaction });
        }
        proposals
    }

    pub(super) fn answer(&mut self, ticket: u64, answer: Result<Receipt>) {
        if let Some(flight) = self.flights.iter_mut().find(|flight| flight.ticket == ticket) {
            flight.answer = Some(answer.map(|receipt| (receipt.visible_at, receipt.verdicts)).unwrap_or_default());
        }
    }

    /// After a restore, the revisions that the answers name may never come.
    pub(super) fn forget_revisions(&mut self) {
        self.flights
            .iter_mut()
            .filter(|flight| flight.answer.is_some())
            .for_each(|flight| flight.answer = Some(Default::default()));
    }

    /// The oldest, if a mirror at `revision` shows its outcome.
    pub(super) fn land(&mut self, revision: Revision) -> Option<Landed> {
        let flight =
            self.flights.pop_front_if(|flight| flight.answer.as_ref().is_some_and(|(at, _)| *at <= revision))?;
        Some(Landed { transaction: flight.transaction, verdicts: flight.answer?.1 })
    }
}
