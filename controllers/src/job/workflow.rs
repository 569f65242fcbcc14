//! Jobs that start when others have succeeded.

use std::collections::{BTreeSet, HashMap, VecDeque};

use omega_api::kinds::JOB;
use omega_api::model::{Condition, JobStatus};
use omega_api::workload::{AFTER_ANNOTATION, predecessor_names};
use omega_core::{CellState, Delta, Key, Name, Object, Uid};

use crate::workload::blocked;

const MAX_NAMES_SHOWN: usize = 8;

/// For each Job's key, the Jobs that name it as a predecessor, whether or not it exists.
#[derive(Default)]
pub struct Followers(HashMap<Key, BTreeSet<Uid>>);

fn predecessors(job: &Object) -> impl Iterator<Item = Key> {
    let names = predecessor_names(job.annotations().get(AFTER_ANNOTATION).unwrap_or_default());
    names.map(|name| Key::new(JOB, &job.key().namespace, name))
}

impl Followers {
    /// Takes note of a change of a Job, and returns its predecessors and its followers.
    pub fn notice(&mut self, delta: &Delta, cell: &CellState) -> Vec<Uid> {
        let (job, mut neighbours) = (delta.object(), Vec::new());
        for key in delta.before.iter().flat_map(predecessors) {
            neighbours.extend(cell.get(&key).map(Object::uid));
            if self.0.get_mut(&key).is_some_and(|all| all.remove(&job.uid()) && all.is_empty()) {
                self.0.remove(&key);
            }
        }
        for key in delta.after.iter().flat_map(predecessors) {
            self.0.entry(key).or_default().insert(job.uid());
        }
        neighbours.extend(self.0.get(job.key()).into_iter().flatten());
        neighbours
    }

    /// Whether any follower of `job` has yet to record that `job` has succeeded.
    pub fn any_has_yet_to_record(&self, job: &Object, cell: &CellState) -> bool {
        let followers = self.0.get(job.key()).into_iter().flatten().filter_map(|it| cell.object(*it));
        followers.map(JobStatus::of).any(|it| !it.has_begun() && !it.succeeded_predecessors.contains(job.name()))
    }
}

/// Records the predecessors that have succeeded. While others are left, it returns the condition that says why the Job
/// waits.
pub fn hold_back(job: &Object, cell: &CellState, status: &mut JobStatus) -> Option<Condition> {
    let (mut failed, mut stuck, mut pending) = (Vec::new(), Vec::new(), Vec::new());
    for key in predecessors(job) {
        match cell.get(&key).map(JobStatus::of) {
            _ if status.succeeded_predecessors.contains(&key.name) => {}
            Some(theirs) if theirs.has("Complete") => status.succeeded_predecessors.push(key.name),
            Some(theirs) if theirs.has("Failed") => failed.push(key.to_string()),
            Some(theirs) if theirs.has("Blocked") => stuck.push(key.to_string()),
            Some(_) => pending.push(key.to_string()),
            None => pending.push(format!("{key} (which does not exist)")),
        }
    }
    Some(if !failed.is_empty() {
        let message = format!("it comes after {}, which failed; delete that and apply it again", listed(&failed, ", "));
        blocked("PredecessorFailed", &message)
    } else if stuck.is_empty() && pending.is_empty() {
        return None;
    } else if let Some(cycle) = cycle_through(job, cell) {
        let message = format!("{AFTER_ANNOTATION} has a cycle: {}; remove one link", listed(&cycle, " after "));
        blocked("Cycle", &message)
    } else if !stuck.is_empty() {
        blocked("PredecessorBlocked", &format!("it comes after {}, which cannot start", listed(&stuck, ", ")))
    } else {
        Condition::new("Waiting", true, "PredecessorsPending", &format!("it comes after {}", listed(&pending, ", ")))
    })
}

fn listed(names: &[String], separator: &str) -> String {
    let shown = names[..names.len().min(MAX_NAMES_SHOWN)].join(separator);
    if names.len() > MAX_NAMES_SHOWN { format!("{shown} and {} more", names.len() - MAX_NAMES_SHOWN) } else { shown }
}

/// Returns the names on the shortest path from the Job back to itself, through predecessors that have not begun.
fn cycle_through(job: &Object, cell: &CellState) -> Option<Vec<String>> {
    let (mut follower_of, mut queue) = (HashMap::<&Name, &Name>::new(), VecDeque::from([job]));
    while let Some(follower) = queue.pop_front() {
        for earlier in predecessors(follower).filter_map(|key| cell.get(&key)) {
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
