//! Finds entries of the journal by their time, although the cell's time may have been stepped between them.

use std::io::Result;
use std::ops::RangeInclusive;
use std::time::Duration;

use omega_cell::clock::Step;
use omega_cell::{Revision, Timestamp};

use crate::journal::Table;

/// The entries between two steps. Their times never go back.
struct Period {
    revisions: RangeInclusive<u64>,
    /// The time of its first entry.
    start: Timestamp,
    /// The time just before the next step, or the present.
    end: Timestamp,
}

pub struct Timeline<'a> {
    journal: Table<'a>,
    /// The periods, newest first. There are none while the journal is empty.
    periods: Vec<Period>,
    oldest: u64,
}

impl<'a> Timeline<'a> {
    /// Reads the steps of the cell's time. `newest`, `last_step` and `now` must be taken at the same moment. Each
    /// step's entry leads to the step before it.
    pub fn read(journal: Table<'a>, newest: Revision, last_step: Option<Step>, now: Timestamp) -> Result<Timeline<'a>> {
        let span = journal.span(newest)?;
        let (mut periods, mut step) = (Vec::new(), last_step);
        let (mut last, mut end) = (span.newest, now);
        while let Some(Step { revision: Revision(first), from, to }) = step.filter(|it| it.revision.0 > span.oldest) {
            periods.push(Period { revisions: first..=last, start: to, end });
            (last, end) = (first - 1, from);
            step = journal.read([first])?.first().and_then(Step::before);
        }
        if span.oldest <= last {
            periods.push(Period { revisions: span.oldest..=last, start: span.oldest_time, end });
        }
        Ok(Timeline { journal, periods, oldest: span.oldest })
    }

    /// Returns the earliest time of any entry. After a step back, that need not be the time of the oldest entry.
    pub fn earliest_time(&self) -> Option<Timestamp> {
        self.periods.iter().map(|period| period.start).min()
    }

    /// Returns the first revision since the cell's clock last showed `time`, or one past the newest if there is none.
    pub fn first_since(&self, time: Timestamp) -> Result<u64> {
        let present = self.periods.first().filter(|period| period.start <= time);
        let showing = || self.periods.iter().find(|period| (period.start..=period.end).contains(&time));
        // This covers a time that a step forwards has skipped.
        let before = || self.periods.iter().find(|period| period.end < time);
        match present.or_else(showing).or_else(before) {
            Some(period) => self.journal.first_since(period.revisions.clone(), time),
            None => Ok(self.oldest),
        }
    }

    /// Returns the first revision after which the cell has run for at most `age`. A step adds nothing to an entry's
    /// age.
    pub fn first_within(&self, age: Duration) -> Result<u64> {
        let mut left = age;
        for Period { revisions, start, end } in &self.periods {
            let Some(rest) = left.checked_sub(end.since(*start)) else {
                return self.journal.first_since(revisions.clone(), Timestamp(end.0 - left.as_millis() as u64));
            };
            left = rest;
        }
        Ok(self.oldest)
    }
}
