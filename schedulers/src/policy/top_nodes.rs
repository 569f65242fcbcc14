//! Keeps the best few nodes for a pod, and turns them into a [`Choice`].

use omega_core::policy::prefers_by_neighbours;
use omega_core::{Choice, Plan, Pod};

const FALLBACKS: usize = 3;
/// How many nodes are kept. It is more than a first choice and its fallbacks, so that rival schedulers with the same
/// ranking can still draw different nodes.
const KEPT_NODES: usize = 8;

/// Criteria that are compared in order, where the lowest value wins. The first is the pod's preference and the second
/// is the caller's score, both negated.
pub(super) type Cost<const N: usize> = [f64; N];

#[derive(Clone, Copy)]
pub(super) struct ScoredNode<const N: usize> {
    pub(super) cost: Cost<N>,
    /// The node's index among the cell's nodes.
    pub(super) node_index: usize,
    /// The node's index among the candidates that were ranked.
    pub(super) index: usize,
}

/// The nodes with the lowest costs, the best first. It is never empty.
pub(super) struct TopNodes<const N: usize> {
    best: [ScoredNode<N>; KEPT_NODES],
    count_kept: usize,
}

impl<const N: usize> TopNodes<N> {
    /// Returns the best nodes among these (cost, node index) pairs, or `None` if there are none. Among equals the
    /// earlier wins.
    pub(super) fn of(nodes: impl Iterator<Item = (Cost<N>, usize)>) -> Option<TopNodes<N>> {
        let (mut best, mut count_kept) = ([ScoredNode { cost: [0.0; N], node_index: 0, index: 0 }; KEPT_NODES], 0);
        for (index, (cost, node_index)) in nodes.enumerate() {
            if count_kept < KEPT_NODES || is_lower(&cost, &best[KEPT_NODES - 1].cost) {
                count_kept = KEPT_NODES.min(count_kept + 1);
                let mut place = count_kept - 1;
                while place > 0 && is_lower(&cost, &best[place - 1].cost) {
                    best[place] = best[place - 1];
                    place -= 1;
                }
                best[place] = ScoredNode { cost, node_index, index };
            }
        }
        (count_kept > 0).then_some(TopNodes { best, count_kept })
    }

    pub(super) fn winner(&self) -> ScoredNode<N> {
        self.best[0]
    }

    /// Shuffles the nodes that tie on the first `strict` criteria of their costs, ignoring the later criteria, so that
    /// rival schedulers pick different nodes. The best node stays first, unless the pod has lost a race.
    pub(super) fn shuffle_ties(&mut self, plan: &Plan, strict: usize, has_lost: bool) {
        for place in usize::from(!has_lost)..self.count_kept.min(1 + FALLBACKS) {
            let rest = &mut self.best[place..self.count_kept];
            let equals = rest.iter().take_while(|it| it.cost[..strict] == rest[0].cost[..strict]).count();
            rest.swap(0, plan.random(equals));
        }
    }

    /// Returns the best node as a choice with fallbacks and `scores`. The pod's preference and the caller's score are
    /// attached too, unless they are zero.
    ///
    /// Only a node with the same preference score as the best can be a fallback. A pod whose preference depends on
    /// other pods gets no fallbacks, because the scheduler plans later pods as if this one were on its first choice.
    pub(super) fn choice<'a>(
        &self,
        plan: &Plan,
        pod: &Pod,
        scores: impl IntoIterator<Item = (&'a str, f64)>,
    ) -> Choice {
        let (winner, id) = (self.winner(), |scored: &ScoredNode<N>| plan.cell().nodes()[scored.node_index].id());
        let leading_scores = [("preference", -winner.cost[0]), ("custom", -winner.cost[1])];
        let count = if prefers_by_neighbours(pod) { 0 } else { FALLBACKS };
        let equally_preferred = self.best[1..self.count_kept].iter().filter(|other| other.cost[0] == winner.cost[0]);
        Choice::new(id(&winner))
            .or(equally_preferred.take(count).map(id))
            .scores(leading_scores.into_iter().filter(|(_, score)| *score != 0.0).chain(scores))
    }
}

#[inline]
pub(super) fn is_lower<const N: usize>(a: &Cost<N>, b: &Cost<N>) -> bool {
    a.iter().zip(b).find(|(a, b)| a != b).is_some_and(|(a, b)| a < b)
}
