//! Runs a test cell: its members' turns, and its clock.

use std::time::Duration;

use omega_cell::{Author, Role, Timestamp, Transaction};

use super::TestCell;
use crate::Error;
use crate::engine::Proposal;

/// A cell that has not come to rest after this many steps never will.
const MAX_STEPS: usize = 100_000;

impl TestCell {
    /// Lets every member decide on the same revision, and then commits their transactions in the order in which the
    /// members were added. So members that want the same room do race. Returns whether any had work.
    ///
    /// ```
    /// use omega_client::testing::{FirstFit, TestCell};
    ///
    /// let mut cell = TestCell::new();
    /// cell.add_scheduler("first", FirstFit);
    /// cell.add_scheduler("second", FirstFit);
    /// cell.add_node("n1 cpu=1").add_pod("a cpu=1").add_pod("b cpu=1 scheduler=second");
    /// assert!(cell.step());
    /// assert_eq!(cell.refusals()[0].winner().unwrap().object.name, "a");
    /// ```
    pub fn step(&mut self) -> bool {
        let mut decided: Vec<(usize, Vec<Proposal>)> = Vec::new();
        self.state.set_time(self.now);
        let ended_holds = self.hold_timers.end_holds(&self.state, self.now);
        if !ended_holds.is_empty() {
            self.judge(&Author::new(Role::Store, "store"), &Transaction::new(self.state.revision(), ended_holds));
        }
        for (index, participant) in self.participants.iter_mut().enumerate().filter(|(_, it)| !it.is_stopped) {
            participant.catch_up(&self.journal);
            decided.extend(participant.engine.step(self.now, &|| Duration::ZERO).map(|proposals| (index, proposals)));
        }
        let had_work = !decided.is_empty();
        for (index, proposals) in decided {
            for proposal in proposals {
                if self.conflicts_to_force > 0 && self.fill_node_first(&proposal.transaction) {
                    self.conflicts_to_force -= 1;
                }
                let checked = proposal.transaction.check().map_err(Error::from);
                let answer = checked.map(|()| self.judge(&proposal.author, &proposal.transaction));
                self.participants[index].engine.answer(proposal.ticket, answer);
            }
        }
        had_work
    }

    /// Steps until nobody has anything to do. The clock stands still.
    #[track_caller]
    pub fn settle(&mut self) -> &mut TestCell {
        assert!((0..MAX_STEPS).any(|_| !self.step()), "the cell does not come to rest in {MAX_STEPS} steps");
        self
    }

    /// Sets the clock of the cell and of its members, forwards or back, as a time server might. It takes no step.
    ///
    /// ```
    /// use omega_client::testing::TestCell;
    ///
    /// let mut cell = TestCell::new();
    /// let start = cell.now();
    /// cell.advance(std::time::Duration::from_secs(60)).add_node("n1").set_time(start);
    /// assert_eq!(cell.add_pod("a").pod("a").created().time(), start);
    /// ```
    pub fn set_time(&mut self, time: Timestamp) -> &mut TestCell {
        self.now = time;
        self.state.set_time(time);
        self
    }

    /// Moves the clock on, settling at each moment for which somebody has set an alarm.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// use omega_client::testing::TestCell;
    ///
    /// let mut cell = TestCell::new();
    /// let start = cell.now();
    /// assert_eq!(cell.advance(Duration::from_secs(90)).now().since(start).as_secs(), 90);
    /// ```
    #[track_caller]
    pub fn advance(&mut self, duration: Duration) -> &mut TestCell {
        let end = self.now + duration;
        while self.settle().now < end {
            let alarms = self.participants.iter().filter(|it| !it.is_stopped).filter_map(|it| it.engine.wake_at());
            let holds = self.hold_timers.next_due(&self.state);
            self.now = alarms.chain(holds).fold(end, Timestamp::min).max(self.now + Duration::from_millis(1));
        }
        self
    }
}
