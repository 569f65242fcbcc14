//! Jobs that start when others have succeeded.

use std::collections::BTreeSet;

use omega_api::kinds::JOB;
use omega_api::model::{Condition, JobStatus};
use omega_api::workload::{AFTER_ANNOTATION, predecessor_names};
use omega_core::collections::{HashMap, HashSet};
use omega_core::{CellState, Delta, Key, Object, Uid};

use super::cycles::Cycles;
use crate::workload::blocked;

const MAX_NAMES_SHOWN: usize = 8;

/// All that a follower needs to know of a predecessor's status.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Pending,
    Complete,
    Failed,
    Blocked,
}

impl Progress {
    fn of(job: &Object) -> Progress {
        let status = JobStatus::of(job);
        let by_condition =
            [("Complete", Progress::Complete), ("Failed", Progress::Failed), ("Blocked", Progress::Blocked)];
        by_condition.into_iter().find(|(condition, _)| status.has(condition)).map_or(Progress::Pending, |(_, it)| it)
    }
}

/// The links between Jobs.
#[derive(Default)]
pub struct Workflows {
    /// For each Job's key, the Jobs that name it as a predecessor, whether or not it exists.
    followers: HashMap<Key, BTreeSet<Uid>>,
    /// The progress of the Jobs that a follower has asked about.
    progress: HashMap<Uid, Progress>,
    /// The Jobs whose time to live is over, and that stay until their followers have recorded their success.
    overdue: HashSet<Uid>,
    /// The Jobs that are on a cycle or behind a blocked Job. A change of any link may turn the one into the other.
    stuck: BTreeSet<Uid>,
    cycles: Cycles,
}

fn stated_predecessors(job: &Object) -> &str {
    job.annotations().get(AFTER_ANNOTATION).unwrap_or_default()
}

pub fn predecessors(job: &Object) -> impl Iterator<Item = Key> {
    predecessor_names(stated_predecessors(job)).map(|name| Key::new(JOB, &job.key().namespace, name))
}

impl Workflows {
    /// Takes note of a change of a Job, and returns those of its predecessors and followers that it concerns.
    pub fn notice(&mut self, delta: &Delta, cell: &CellState) -> Vec<Uid> {
        let (job, mut concerned) = (delta.object(), Vec::new());
        if !self.overdue.is_empty() {
            let earlier = delta.before.iter().flat_map(predecessors).filter_map(|key| cell.get(&key));
            concerned.extend(earlier.map(Object::uid).filter(|uid| self.overdue.contains(uid)));
        }
        let is_relinked =
            delta.before.as_ref().map(stated_predecessors) != delta.after.as_ref().map(stated_predecessors);
        if is_relinked {
            self.relink(delta, cell);
            let has_predecessors = delta.before.iter().chain(&delta.after).any(|it| predecessors(it).next().is_some());
            if has_predecessors && self.followers.contains_key(job.key()) {
                concerned.extend(std::mem::take(&mut self.stuck));
            }
        }
        // The progress is forgotten when it changes, and a follower's pass reads it again.
        let known = self.progress.get(&job.uid()).copied();
        let has_progressed = known.is_some() && known != delta.after.as_ref().map(Progress::of);
        if has_progressed {
            self.progress.remove(&job.uid());
        }
        if is_relinked || has_progressed {
            concerned.extend(self.followers.get(job.key()).into_iter().flatten());
        }
        concerned
    }

    fn relink(&mut self, delta: &Delta, cell: &CellState) {
        let job = delta.object();
        for key in delta.before.iter().flat_map(predecessors) {
            if self.followers.get_mut(&key).is_some_and(|all| all.remove(&job.uid()) && all.is_empty()) {
                self.followers.remove(&key);
            }
        }
        if delta.after.is_none() {
            self.overdue.remove(&job.uid());
            self.stuck.remove(&job.uid());
            return self.cycles.forget(job.uid());
        }
        for key in predecessors(job) {
            self.followers.entry(key).or_default().insert(job.uid());
        }
        self.cycles.note_links(job, self.followers.contains_key(job.key()), cell);
    }

    /// Whether a Job that has succeeded must outlive its time to live, because a follower has yet to record that success.
    pub fn keeps(&mut self, job: &Object, cell: &CellState) -> bool {
        let followers = self.followers.get(job.key()).into_iter().flatten().filter_map(|it| cell.object(*it));
        let is_kept =
            followers.map(JobStatus::of).any(|it| !it.has_begun() && !it.succeeded_predecessors.contains(job.name()));
        self.overdue.extend(is_kept.then_some(job.uid()));
        is_kept
    }

    /// Records the predecessors that have succeeded. While others are left, it returns the condition that says why the
    /// Job waits.
    pub fn hold_back(&mut self, job: &Object, cell: &CellState, status: &mut JobStatus) -> Option<Condition> {
        let (mut failed, mut stuck, mut pending) = (Vec::new(), Vec::new(), Vec::new());
        let mut recorded = HashSet::from_iter(status.succeeded_predecessors.iter().cloned());
        for key in predecessors(job) {
            if recorded.contains(&key.name) {
                continue;
            }
            match cell.get(&key).map(|it| *self.progress.entry(it.uid()).or_insert_with(|| Progress::of(it))) {
                Some(Progress::Complete) => {
                    recorded.insert(key.name.clone());
                    status.succeeded_predecessors.push(key.name);
                }
                Some(Progress::Failed) => failed.push(key.to_string()),
                Some(Progress::Blocked) => stuck.push(key.to_string()),
                Some(Progress::Pending) => pending.push(key.to_string()),
                None => pending.push(format!("{key} (which does not exist)")),
            }
        }
        Some(if !failed.is_empty() {
            let message =
                format!("it comes after {}, which failed; delete that and apply it again", listed(&failed, ", "));
            blocked("PredecessorFailed", &message)
        } else if stuck.is_empty() && pending.is_empty() {
            return None;
        } else if let Some(cycle) = self.cycles.through(job, cell) {
            self.stuck.insert(job.uid());
            let message = format!("{AFTER_ANNOTATION} has a cycle: {}; remove one link", listed(&cycle, " after "));
            blocked("Cycle", &message)
        } else if !stuck.is_empty() {
            self.stuck.insert(job.uid());
            blocked("PredecessorBlocked", &format!("it comes after {}, which cannot start", listed(&stuck, ", ")))
        } else {
            Condition::new(
                "Waiting",
                true,
                "PredecessorsPending",
                &format!("it comes after {}", listed(&pending, ", ")),
            )
        })
    }
}

fn listed(names: &[String], separator: &str) -> String {
    let shown = names[..names.len().min(MAX_NAMES_SHOWN)].join(separator);
    if names.len() > MAX_NAMES_SHOWN { format!("{shown} and {} more", names.len() - MAX_NAMES_SHOWN) } else { shown }
}
