//! What a cell with queues comes to once it is left alone.

use std::time::Duration;

use omega_client::policy::Shares;
use omega_client::testing::TestCell;
use omega_client::{Author, CellState, Draft, Group, Object, Pod, Role, Stamp, kind};
use omega_core::ahead_of;

/// Each wave of evictions is followed by the victims' replacements, which may evict in their turn.
const MAX_WAVES: usize = 25;
/// The cell is at rest after this many waves without an eviction, which outlast every timer of a scheduler.
const QUIET_WAVES: usize = 4;

/// Replaces every evicted pod, as a controller would, until there is none. Returns whether that time came.
pub fn come_to_rest(cell: &mut TestCell) -> bool {
    let mut quiet_waves = 0;
    (0..MAX_WAVES).any(|_| {
        cell.settle().advance(Duration::from_secs(100)).settle();
        let evicted = Vec::from_iter(cell.state().list(kind::POD).into_iter().filter(|pod| pod.stop().is_some()));
        quiet_waves = if evicted.is_empty() { quiet_waves + 1 } else { 0 };
        let replace = |group: Group, pod: &Object| group.force_delete(pod.uid()).create(replacement(pod));
        if quiet_waves == 0 {
            cell.commit(evicted.into_iter().fold(Group::new(), replace)).expect("a controller's work");
        }
        quiet_waves == QUIET_WAVES
    })
}

fn replacement(pod: &Object) -> Draft {
    let mut draft = Draft::new(pod.key().clone(), pod.body().to_value());
    draft.labels = pod.labels().clone();
    draft
}

/// Returns the waiting pods whose jobs are whole and within their nominal quota, and whose turn it is in their queue.
pub fn owed(cell: &TestCell) -> Vec<Pod> {
    let state = cell.state();
    let waiting = state.list(kind::POD).into_iter().filter(|it| it.is_waiting()).filter_map(|it| state.pod(it.uid()));
    let is_owed = |pod: &Pod| {
        state.fit(pod.class()).is_guaranteed()
            && state.gang(pod.class()).is_none_or(|gang| gang.lacking() <= gang.waiting().len())
            && ahead_of(state, &Shares::default(), pod, cell.now()).is_none()
    };
    waiting.filter(is_owed).collect()
}

/// Searches all sets of up to three jobs for a group that the rules accept, and that places `pod`.
pub fn placement_of(cell: &CellState, pod: &Pod) -> Option<Group> {
    let running = cell.list(kind::POD).into_iter().filter(|it| it.may_be_running() && cell.outranks(pod, it));
    let with_gang = |it: Pod| cell.gang(it.class()).map_or(vec![it.uid()], |gang| gang.placed().collect());
    let jobs = running.filter_map(|it| cell.pod(it.uid())).map(with_gang);
    let mut sets = vec![(0, Group::new())];
    for job in std::collections::BTreeSet::from_iter(jobs) {
        let evict = |group: &Group| job.iter().fold(group.clone(), |group, victim| group.preempt(*victim, pod.uid()));
        sets.extend(Vec::from_iter(sets.iter().filter(|it| it.0 < 3).map(|(jobs, group)| (jobs + 1, evict(group)))));
    }
    let stamp = Stamp::new(cell.revision().next(), cell.counters().time, Author::new(Role::Admin, "admin"));
    let mut groups =
        sets.iter().flat_map(|(_, it)| cell.nodes().iter().map(|node| it.clone().place(pod.uid(), node.id())));
    let (mut store, mut effects) = (cell.clone(), Vec::new());
    groups.find(|group| store.try_group(group, &stamp, &mut effects).is_ok())
}
