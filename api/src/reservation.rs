//! Decides what a node's pods reserve, when to report that to the store, and which overcommit pods (borrowers) to evict
//! when the capacity is needed back.
//!
//! Invariant: nothing here does I/O or reads a clock. The agent, the controller of fake nodes and the simulator all
//! decide with it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

pub use omega_cell::LENDABLE;
use omega_cell::{CellState, Node, Object, Resources, Timestamp, Uid, format_quantity};
use serde_json::{Value, json};

use crate::usage_curve::Use;

/// The margin above a pod's usage is the sum of these fractions of its usage and of its request. The fraction of the
/// request is for idle pods.
const MARGIN_OF_USAGE: f64 = 0.1;
const MARGIN_OF_REQUEST: f64 = 0.05;
/// Every interval is a fraction of the reclaim delay, so that one setting speeds them all up. By default the half-life
/// is 60 s. A node reports a rise in what it can lend at most every 30 s, and a fall at most every 3 s.
const HALF_LIVES_PER_DELAY: u32 = 5;
const RISES_PER_DELAY: u32 = 10;
const FALLS_PER_DELAY: u32 = 100;
/// A step is a fixed fraction of the node. The reported reservation is set one step above the true one, and is left
/// alone while it is between zero and two steps above. With a step of 1 CPU, a true 10 is reported as 11, and that
/// report stands while the true value stays between 9 and 11.
const STEPS_PER_NODE: u64 = 32;
/// The figures are whole multiples of these, so that people can read them.
const GRAINS: Pair = [10, 1 << 20];

/// An amount of each of [`LENDABLE`]: CPU at index 0, and memory at index 1.
type Pair = [u64; 2];

fn pair(resources: &Resources) -> Pair {
    [resources.cpu, resources.memory]
}

fn each(amount: impl Fn(usize) -> u64) -> Pair {
    [amount(0), amount(1)]
}

fn sum(amounts: impl Iterator<Item = Pair>) -> Pair {
    amounts.fold([0; 2], |sum, more| each(|it| sum[it].saturating_add(more[it])))
}

/// What a node knows of the usage of one of its active pods.
#[derive(Clone, Copy, Debug)]
pub enum Seen {
    /// The pod has not started, is between two runs, or cannot be measured. So it reserves its request.
    Unmeasured,
    Running {
        /// When its newest container started.
        since: Timestamp,
        used: Use,
    },
    /// The pod has ended or is being stopped, and the store does not know that yet.
    Ended,
}

struct Reservation {
    since: Timestamp,
    /// When the delay began. It is `since`, unless that has been seen to lie in the future.
    began: Timestamp,
    amounts: [f64; 2],
    read_at: Timestamp,
}

impl Reservation {
    fn new(request: Pair, since: Timestamp) -> Reservation {
        Reservation { since, began: since, amounts: request.map(|amount| amount as f64), read_at: since }
    }

    /// Updates the reservation from one reading, and returns it. It exceeds the request only if the usage does, since
    /// what is in use cannot be lent.
    fn follow(&mut self, request: Pair, used: Use, delay: Duration, now: Timestamp) -> Pair {
        self.began = self.began.min(now);
        let decayed_for = now.since(self.read_at.max(self.began + delay));
        // The part of the reservation above its target halves with each half-life: 4 CPUs with a target of 2 become 3,
        // and then 2.5. A reservation below its target rises to it at once.
        let kept = 0.5_f64.powf(decayed_for.div_duration_f64(delay / HALF_LIVES_PER_DELAY));
        for ((amount, request), used) in self.amounts.iter_mut().zip(request).zip([used.cpu_millis, used.memory_bytes])
        {
            let (request, used) = (request as f64, used as f64);
            let target = (used * (1.0 + MARGIN_OF_USAGE) + request * MARGIN_OF_REQUEST).min(request).max(used);
            *amount = target + (*amount - target).max(0.0) * kept;
        }
        self.read_at = now;
        self.amounts.map(|amount| amount.round() as u64)
    }
}

/// What a node should do after one reading.
#[derive(Debug, Default)]
pub struct Review {
    /// The borrowers to evict, each with the reason in words.
    pub victims: Vec<(Uid, String)>,
    /// The node's whole status, if it should be written to the store now.
    pub status: Option<Value>,
    /// What each pod that does not borrow reserves of [`LENDABLE`].
    pub reserved: BTreeMap<Uid, [u64; 2]>,
}

/// The reservations of one node's pods, kept between readings. A new `Lender` assumes that each pod has always used
/// what it uses now.
#[derive(Default)]
pub struct Lender {
    reservations: BTreeMap<Uid, Reservation>,
    written_at: Option<Timestamp>,
}

impl Lender {
    /// Takes one reading. `see` is called once for each active pod on `node`.
    pub fn review(
        &mut self,
        cell: &CellState,
        node: &Node,
        now: Timestamp,
        mut see: impl FnMut(&Object) -> Seen,
    ) -> Review {
        let delay = node.lends_after().unwrap_or(cell.reclaim_delay());
        // The clock may have been set back since the last report.
        self.written_at = self.written_at.map(|written| written.min(now));
        let (mut earlier, mut review) = (std::mem::take(&mut self.reservations), Review::default());
        let (mut borrowers, mut asked) = (Vec::new(), [0; 2]);
        for pod in cell.pods_on(node.id()).filter(|pod| pod.is_active()) {
            let request = pair(pod.requests());
            let reserved = match see(pod) {
                Seen::Ended => continue,
                _ if pod.borrows() => {
                    borrowers.push(pod);
                    continue;
                }
                Seen::Unmeasured => request,
                Seen::Running { since, used } => {
                    let known = earlier.remove(&pod.uid()).filter(|known| known.since >= since);
                    let reservation = known.unwrap_or_else(|| Reservation::new(request, since));
                    self.reservations.entry(pod.uid()).or_insert(reservation).follow(request, used, delay, now)
                }
            };
            review.reserved.insert(pod.uid(), reserved);
            asked = sum([asked, request].into_iter());
        }
        // The sum is capped at the pods' requests, since pods that exceed theirs have no right to the capacity that
        // nobody requested.
        let reserved = sum(review.reserved.values().copied());
        let needed = each(|it| reserved[it].min(asked[it]));
        review.victims = victims(borrowers, needed, pair(node.allocatable()));
        review.status = self.report(cell, node, needed, now, !review.victims.is_empty());
        review
    }

    /// Returns the node's new status if a report is due. After a shortfall it is due at once, or the victims'
    /// replacements would be placed into the same capacity.
    fn report(&mut self, cell: &CellState, node: &Node, needed: Pair, now: Timestamp, is_short: bool) -> Option<Value> {
        let (delay, all) = (node.lends_after()?, pair(node.allocatable()));
        let (used, reclaimed) = (pair(node.used()), pair(&node.reclaimed()));
        let (counted, step) =
            (each(|it| used[it].saturating_sub(reclaimed[it])), each(|it| (all[it] / STEPS_PER_NODE).max(GRAINS[it])));
        let has_waited = |times: u32| self.written_at.is_none_or(|written| now.since(written) >= delay / times);
        let lends_too_much = (0..2).any(|it| counted[it] < needed[it]);
        let lends_too_little = (0..2).any(|it| counted[it].saturating_sub(needed[it]) > 2 * step[it]);
        let is_due = match lends_too_much {
            true => is_short || has_waited(FALLS_PER_DELAY),
            false => lends_too_little && has_waited(RISES_PER_DELAY),
        };
        let mut status = cell.object(node.id()).filter(|_| is_due)?.status().to_value();
        status["lending"]["revision"] = cell.revision().0.into();
        for (it, resource) in LENDABLE.into_iter().enumerate() {
            let stated = needed[it].saturating_add(step[it]).min(all[it].max(needed[it]));
            let rounded = (stated / GRAINS[it] * GRAINS[it]).max(needed[it]);
            status["lending"]["reserved"][resource] = format_quantity(resource, rounded).into();
        }
        self.written_at = Some(now);
        Some(status)
    }
}

/// Returns the status that asks `node` to lend after `delay`, or to stop lending if `delay` is `None`. Returns nothing
/// if the node has that setting already.
pub fn ask_to_lend(cell: &CellState, node: &Node, delay: Option<Duration>) -> Option<Value> {
    let mut status = cell.object(node.id()).filter(|_| node.lends_after() != delay)?.status().to_value();
    match delay {
        Some(delay) => status["lending"]["afterSeconds"] = json!(delay.as_secs()),
        None => drop(status.as_object_mut()?.remove("lending")),
    }
    Some(status)
}

/// Chooses the borrowers to evict: the lowest priorities first, and as few as make the rest fit beside what is
/// `needed`.
fn victims(mut staying: Vec<&Object>, needed: Pair, all: Pair) -> Vec<(Uid, String)> {
    let asked = |pod: &Object| pair(pod.requests());
    let lack = |pods: &[&Object]| {
        let borrowed = sum(pods.iter().map(|pod| asked(pod)));
        each(|it| borrowed[it].saturating_sub(all[it].saturating_sub(needed[it])))
    };
    let millionths = |part: Pair, whole: Pair| -> u64 {
        (0..2).map(|it| (part[it].min(whole[it]) as f64 / whole[it].max(1) as f64 * 1e6).ceil() as u64).sum()
    };
    let (shortfall, mut going) = (lack(&staying), Vec::new());
    loop {
        let lacking = lack(&staying);
        // Among pods that help equally, evicting the smallest, and then the newest, loses the least work.
        let rank = |pod: &Object| {
            let placed_at = pod.placement().map(|placement| placement.stamp.revision());
            let (help, size) = (millionths(asked(pod), lacking), millionths(asked(pod), all));
            (pod.priority().value, Reverse(help), size, Reverse((placed_at, pod.uid())))
        };
        let helpful = (0..staying.len()).filter(|index| millionths(asked(staying[*index]), lacking) > 0);
        let Some(next) = helpful.min_by_key(|index| rank(staying[*index])) else { break };
        going.push(staying.swap_remove(next));
    }
    // An early, small victim may not be needed beside a later, large one. The most important is spared first.
    for index in (0..going.len()).rev() {
        staying.push(going[index]);
        if lack(&staying) == [0; 2] {
            going.remove(index);
        } else {
            staying.pop();
        }
    }
    let explain = |pod: &Object| {
        // Name CPU (0) if it was short and the pod asked for some, and otherwise memory (1).
        let it = usize::from(shortfall[0] == 0 || asked(pod)[0] == 0);
        let resource = LENDABLE[it];
        let [asked, needed, all] =
            [asked(pod)[it], needed[it].div_ceil(GRAINS[it]).saturating_mul(GRAINS[it]), all[it]]
                .map(|amount| format_quantity(resource, amount));
        format!(
            "it borrowed {asked} {resource}, and the pods that do not borrow now reserve {needed} of the node's {all}"
        )
    };
    going.into_iter().map(|pod| (pod.uid(), explain(pod))).collect()
}

#[cfg(test)]
mod tests {
    use omega_cell::Group;
    use omega_core::testing::TestCell;

    use super::*;

    const DELAY: Duration = Duration::from_secs(300);

    fn at(seconds: u64) -> Timestamp {
        Timestamp(seconds * 1000)
    }

    fn cpu(cpu_millis: u64) -> Use {
        Use { cpu_millis, memory_bytes: 0 }
    }

    #[test]
    fn a_reservation_waits_decays_and_rises_at_once() {
        let mut reservation = Reservation::new([1000, 0], at(0));
        for (case, seconds, used, expected) in [
            ("it starts at the request", 1, 100, 1000),
            ("and stays there for the delay", 300, 100, 1000),
            ("half of the way to 160", 360, 100, 580),
            ("usage and margin", 3000, 100, 160),
            ("a rise", 3001, 500, 600),
            ("a dip is not believed at once", 3002, 100, 595),
            ("the margin ends at the request", 3003, 950, 1000),
            ("what is used is never lent", 3004, 1200, 1200),
        ] {
            assert_eq!(reservation.follow([1000, 0], cpu(used), DELAY, at(seconds))[0], expected, "{case}");
        }
    }

    /// Reads a node with one pod each second, and gives the seconds at which the store heard.
    fn writes(is_asked: bool, seconds: u64, used: impl Fn(u64) -> u64) -> Vec<u64> {
        let (mut cell, mut lender) = (TestCell::new(), Lender::default());
        let node = cell.add_node("n1 cpu=8").add_pod("a cpu=8 node=n1").object("Node", "n1").uid();
        if let Some(status) = ask_to_lend(cell.state(), &cell.state().nodes()[0], is_asked.then_some(DELAY)) {
            cell.commit(Group::new().set_status(node, status)).unwrap();
        }
        let has_written = |second: &u64| {
            let see = |_: &Object| Seen::Running { since: at(0), used: cpu(used(*second)) };
            let status = lender.review(cell.state(), &cell.state().nodes()[0], at(*second), see).status;
            status.map(|status| cell.commit(Group::new().set_status(node, status)).unwrap()).is_some()
        };
        (0..seconds).filter(has_written).collect()
    }

    #[test]
    fn the_store_hears_seldom_and_only_while_somebody_borrows() {
        let restless = |second: u64| 1000 + second * 37 % 200;
        assert_eq!(writes(false, 3600, |second| second * 997 % 8000), [0; 0]);
        let settling = writes(true, 3600, restless);
        assert!((2..=10).contains(&settling.len()) && settling[0] > 300, "{settling:?}");
        assert!(settling.windows(2).all(|it| it[1] - it[0] >= 30 && it[1] < 900), "{settling:?}");
    }

    #[test]
    fn a_fall_in_what_can_be_lent_is_told_within_seconds() {
        let ramp = writes(true, 2010, |second| 1000 + second.saturating_sub(1999) * 500);
        assert_eq!(Vec::from_iter(ramp.into_iter().filter(|it| *it > 1000)), [2000, 2003, 2006, 2009]);
    }

    #[test]
    fn evicts_the_lowest_borrowers_and_as_few_as_will_do() {
        for (case, lender, borrowers, expected) in [
            ("all fit", "cpu=4", "a cpu=4", ""),
            ("the newest of equals", "cpu=5", "a cpu=2; b cpu=2", "b"),
            ("the lowest", "cpu=5", "a cpu=2 priority=-1; b cpu=2", "a"),
            ("one large for two small", "cpu=6", "a cpu=1; b cpu=2; c cpu=1", "b"),
            ("the smallest that will do", "cpu=4", "a cpu=1; b cpu=4", "a"),
            ("two low for one high", "cpu=6", "a cpu=1; b cpu=2 priority=5; c cpu=1", "c a"),
            ("a low one that is no help is spared", "cpu=7", "a cpu=1; b cpu=3 priority=5", "b"),
            ("only those with what is short", "memory=7Gi", "a cpu=1 priority=-1; b memory=2Gi", "b"),
            ("never the lender", "cpu=8", "a cpu=1 priority=9; b memory=1Gi", "a"),
        ] {
            let mut cell = TestCell::new();
            cell.add_node("n1 cpu=8 memory=8Gi");
            borrowers.split("; ").for_each(|pod| _ = cell.add_pod(&format!("{pod} node=n1 @omega/borrow=true")));
            let cell = cell.add_pod(&format!("lender {lender} priority=production node=n1")).state();
            let review = Lender::default().review(cell, &cell.nodes()[0], at(0), |_| Seen::Unmeasured);
            let names =
                Vec::from_iter(review.victims.iter().map(|(pod, _)| cell.object(*pod).unwrap().name().as_str()));
            assert_eq!(names.join(" "), expected, "{case}");
        }
    }
}
