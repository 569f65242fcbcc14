//! Tells users and rival schedulers when and where a waiting job is to start, with as few writes as will do.
//!
//! Invariant: a hold that no limits back is written again only after room has come free, so a cell at rest sees no
//! writes but the end of a hold.

use std::time::Duration;

use omega_cell::limits::{HOLD_REST, MAX_HOLD_TERM};
use omega_cell::{Pod, Timestamp, Uid};

use super::Plan;
use super::starvation::{WAIT_BEFORE_HOLD, is_broken, renewal_time, term_for, waited};

/// A published time is corrected if it is off by this fraction of the time that is left, and by [`LEAST_CORRECTION`].
const TOLERATED_ERROR: f64 = 0.25;
const LEAST_CORRECTION: Duration = Duration::from_secs(30);

fn is_far_off(published: Timestamp, actual: Timestamp, now: Timestamp) -> bool {
    let error = published.since(actual).max(actual.since(published));
    error > actual.since(now).mul_f64(TOLERATED_ERROR).max(LEAST_CORRECTION)
}

impl Plan<'_> {
    /// Keeps up a [hold with a start](Plan::hold_from) for a pod, or for the members that a gang lacks, each on the node
    /// with the given id. Call it in any round for as long as the job waits. It writes only when that is due, and asks
    /// for a round when it next will be.
    ///
    /// `expected` is when the job will probably start. `certain` is when the limits of the pods in its way make sure
    /// that it can, if they do. Without that, the hold starts at `expected` and obeys the same pauses as those of
    /// [`Plan::hold_room`].
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// use omega_client::testing::TestCell;
    ///
    /// let mut cell = TestCell::new();
    /// cell.add_node("n1 cpu=4").add_pod("running cpu=1 limit=1h node=n1").add_pod("large cpu=4");
    /// let end = cell.advance(Duration::from_secs(10)).pod("running").latest_end().unwrap();
    /// cell.round("mine", move |plan| {
    ///     let members = [(plan.ready()[0].clone(), plan.cell().nodes()[0].id())];
    ///     plan.publish_start(&members, end, Some(end));
    /// });
    /// assert_eq!(cell.pod("large").hold().unwrap().expected, Some(end));
    /// ```
    pub fn publish_start(&mut self, members: &[(Pod, Uid)], expected: Timestamp, certain: Option<Timestamp>) {
        let Some((first, _)) = members.first() else { return };
        let (now, start) = (self.now(), certain.unwrap_or(expected));
        let is_in_place = members.iter().all(|(pod, node)| pod.held_node() == Some(*node));
        let has_news = first.hold().is_none_or(|hold| hold.stamp.revision() <= self.queue.room_freed_at);
        let may_renew = has_news || certain.is_some_and(|certain| now < certain);
        let full_term = term_for(self.cell, first, now).max(start.since(now).saturating_mul(2)).min(MAX_HOLD_TERM);

        let term = match first.hold().filter(|_| is_in_place) {
            Some(hold) if may_renew && renewal_time(hold) <= now => full_term,
            Some(hold) => {
                let is_outdated = hold.expected.is_some_and(|published| is_far_off(published, expected, now))
                    || hold.start.is_some_and(|published| start < published && is_far_off(published, start, now));
                if may_renew {
                    self.wake_at(renewal_time(hold));
                }
                // A hold that gets no longer does not count among those in a row.
                match hold.until.since(now).checked_sub(LEAST_CORRECTION) {
                    Some(left) if has_news && is_outdated => left,
                    _ => return,
                }
            }
            None if !may_renew && first.held_node().is_none() => return,
            None => match self.earliest_hold(first, certain.is_some()) {
                Some(time) => return self.wake_at(time),
                None => full_term,
            },
        };
        let held = self.group(|plan| {
            // The rules keep a gang's holds in one domain, so the old ones must go first.
            let mut moved = members.iter().filter(|(pod, node)| pod.held_node().is_some_and(|held| held != *node));
            moved.try_for_each(|(pod, _)| plan.release(pod))?;
            members.iter().try_for_each(|(pod, node)| plan.hold_from(pod, *node, term, start, expected))
        });
        // The pod may have held room too often in a row.
        if let Some(rested) =
            first.hold().map(|hold| hold.until + HOLD_REST).filter(|time| held.is_err() && now < *time)
        {
            self.wake_at(rested);
        }
    }

    /// Returns the time before which `pod` may not start to hold room, if that is still to come.
    fn earliest_hold(&self, pod: &Pod, is_backed: bool) -> Option<Timestamp> {
        let now = self.now();
        let cooled_down = self.queue.hold_cooldown.end_for(pod).filter(|_| !is_backed);
        let old_enough = now + WAIT_BEFORE_HOLD.saturating_sub(waited(self.cell, pod, now));
        Some(old_enough.max(cooled_down.unwrap_or(now))).filter(|time| now < *time && !is_broken(self.cell, pod))
    }
}
