//! Finds the Jobs that wait for themselves, at a cost that does not grow with the length of a workflow.

use std::collections::VecDeque;

use omega_api::model::JobStatus;
use omega_core::collections::{HashMap, HashSet};
use omega_core::{CellState, Name, Object, Uid};

use super::workflow::predecessors;

#[derive(Default)]
pub struct Cycles {
    /// The Jobs that are known to be on no cycle.
    cleared: HashSet<Uid>,
}

fn existing_predecessors<'a>(job: &Object, cell: &'a CellState) -> impl Iterator<Item = &'a Object> {
    predecessors(job).filter_map(|key| cell.get(&key))
}

impl Cycles {
    /// Takes note that `job` is new or names other predecessors. That can close a cycle only if it has both predecessors
    /// and followers.
    pub fn note_links(&mut self, job: &Object, has_followers: bool, cell: &CellState) {
        if has_followers && existing_predecessors(job, cell).next().is_some() {
            self.cleared.clear();
        }
    }

    pub fn forget(&mut self, job: Uid) {
        self.cleared.remove(&job);
    }

    /// Returns the names on the shortest path from the Job back to itself, through predecessors that have not begun.
    pub fn through(&mut self, job: &Object, cell: &CellState) -> Option<Vec<String>> {
        if !self.cleared.contains(&job.uid()) {
            self.clear_ancestors(job, cell);
        }
        (!self.cleared.contains(&job.uid())).then(|| shortest_cycle(job, cell)).flatten()
    }

    /// Clears the Job and its ancestors, except those that lie on a cycle or between two. It removes, for as long as there
    /// is one, any Job that has no predecessor or no follower among the rest.
    fn clear_ancestors(&mut self, job: &Object, cell: &CellState) {
        // Each Job's neighbours are its predecessors and then its followers.
        let (mut neighbours, mut unvisited) = (HashMap::<Uid, [Vec<Uid>; 2]>::default(), vec![job]);
        neighbours.entry(job.uid()).or_default();
        while let Some(follower) = unvisited.pop() {
            for earlier in existing_predecessors(follower, cell).filter(|it| !self.cleared.contains(&it.uid())) {
                unvisited.extend((!neighbours.contains_key(&earlier.uid())).then_some(earlier));
                neighbours.entry(earlier.uid()).or_default()[1].push(follower.uid());
                neighbours.entry(follower.uid()).or_default()[0].push(earlier.uid());
            }
        }
        let mut counts =
            HashMap::from_iter(neighbours.iter().map(|(uid, sides)| (*uid, sides.each_ref().map(Vec::len))));
        let mut removable = Vec::from_iter(counts.iter().filter(|(_, it)| it.contains(&0)).map(|(uid, _)| *uid));
        while let Some(uid) = removable.pop() {
            if !self.cleared.insert(uid) {
                continue;
            }
            for (side, others) in neighbours[&uid].iter().enumerate() {
                for other in others {
                    let count = &mut counts.entry(*other).or_default()[1 - side];
                    *count -= 1;
                    removable.extend((*count == 0).then_some(*other));
                }
            }
        }
    }
}

fn shortest_cycle(job: &Object, cell: &CellState) -> Option<Vec<String>> {
    let (mut follower_of, mut queue) = (HashMap::<&Name, &Name>::default(), VecDeque::from([job]));
    while let Some(follower) = queue.pop_front() {
        for earlier in existing_predecessors(follower, cell) {
            if earlier.uid() == job.uid() {
                let way = std::iter::successors(Some(follower.name()), |name| follower_of.get(name).copied());
                let mut names = Vec::from_iter([job.name()].into_iter().chain(way).map(Name::to_string));
                names.reverse();
                return Some(names);
            }
            if !follower_of.contains_key(earlier.name()) && !JobStatus::of(earlier).has_begun() {
                follower_of.insert(earlier.name(), follower.name());
                queue.push_back(earlier);
            }
        }
    }
    None
}
