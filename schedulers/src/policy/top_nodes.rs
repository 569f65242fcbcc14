//! The best few nodes for a pod, and the choice that is made of them.

use omega_core::policy::prefers_by_neighbours;
use omega_core::{Choice, Plan, Pod};

const FALLBACKS: usize = 3;
/// More than a choice names, so that rivals who rank alike still name different nodes.
const PLACES: usize = 8;

/// Figures that are compared in order, the lowest winning. The first is the pod's preference and the second the
/// author's score, both negated.
pub(super) type Cost<const N: usize> = [f64; N];

#[derive(Clone, Copy)]
pub(super) struct ScoredNode<const N: usize> {
    pub(super) cost: Cost<N>,
    /// Among the cell's nodes.
    pub(super) position: usize,
    /// Among those that entered.
    pub(super) index: usize,
}

/// Never empty.
pub(super) struct TopNodes<const N: usize> {
    places: [ScoredNode<N>; PLACES],
    taken: usize,
}

impl<const N: usize> TopNodes<N> {
    /// Of costs and positions. Among equals the earlier wins.
    pub(super) fn of(nodes: impl Iterator<Item = (Cost<N>, usize)>) -> Option<TopNodes<N>> {
        let (mut places, mut taken) = ([ScoredNode { cost: [0.0; N], position: 0, index: 0 }; PLACES], 0);
        for (index, (cost, position)) in nodes.enumerate() {
            if taken < PLACES || is_lower(&cost, &places[PLACES - 1].cost) {
                taken = PLACES.min(taken + 1);
                let mut place = taken - 1;
                while place > 0 && is_lower(&cost, &places[place - 1].cost) {
                    places[place] = places[place - 1];
                    place -= 1;
                }
                places[place] = ScoredNode { cost, position, index };
            }
        }
        (taken > 0).then_some(TopNodes { places, taken })
    }

    pub(super) fn winner(&self) -> ScoredNode<N> {
        self.places[0]
    }

    /// Shuffles the nodes whose first `firm` figures are equal. The winner stays, unless the pod has lost a race.
    pub(super) fn scatter(&mut self, plan: &Plan, firm: usize, has_lost: bool) {
        for place in usize::from(!has_lost)..self.taken.min(1 + FALLBACKS) {
            let rest = &mut self.places[place..self.taken];
            let equals = rest.iter().take_while(|it| it.cost[..firm] == rest[0].cost[..firm]).count();
            rest.swap(0, plan.random(equals));
        }
    }

    /// The winner, with fallbacks and `scores`, and with its preference and the author's score unless they are zero.
    ///
    /// A fallback is liked as well as the winner. A pod whose preference depends on other pods gets none, since the
    /// pods that are placed after it count on its being where it was put.
    pub(super) fn choice<'a>(
        &self,
        plan: &Plan,
        pod: &Pod,
        scores: impl IntoIterator<Item = (&'a str, f64)>,
    ) -> Choice {
        let (winner, id) = (self.winner(), |scored: &ScoredNode<N>| plan.cell().nodes()[scored.position].id());
        let wishes = [("preference", -winner.cost[0]), ("custom", -winner.cost[1])];
        let count = if prefers_by_neighbours(pod) { 0 } else { FALLBACKS };
        let as_liked = self.places[1..self.taken].iter().filter(|other| other.cost[0] == winner.cost[0]);
        Choice::new(id(&winner))
            .or(as_liked.take(count).map(id))
            .scores(wishes.into_iter().filter(|(_, score)| *score != 0.0).chain(scores))
    }
}

#[inline]
pub(super) fn is_lower<const N: usize>(a: &Cost<N>, b: &Cost<N>) -> bool {
    a.iter().zip(b).find(|(a, b)| a != b).is_some_and(|(a, b)| a < b)
}
