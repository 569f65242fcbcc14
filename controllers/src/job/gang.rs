//! What a Job does and says when its gang is below its minimum.

use std::collections::{HashMap, HashSet};

use omega_api::model::{CommonStatus, Condition, JobStatus};
use omega_core::{Delta, Key, Object, Pass, Stage, Uid};

use super::pods::index_of;
use super::status::Spec;
use crate::gang_repair::{is_about_repair, review};
use crate::workload::active;

#[derive(Default)]
pub struct Gangs {
    /// For each PodGroup, the Jobs that have read its conditions since it last changed.
    readers: HashMap<Key, HashSet<Uid>>,
}

impl Gangs {
    /// Returns the Jobs that repeat the conditions of the object that has changed.
    pub fn notice(&mut self, delta: &Delta) -> Vec<Uid> {
        self.readers.remove(delta.object().key()).into_iter().flatten().collect()
    }

    /// Returns the Job's condition about the repair of its gang, if it needs one. `wanted` is how many of its pods
    /// should run now, and `before` are its conditions from the last pass.
    pub fn review(
        &mut self,
        pass: &mut Pass,
        spec: &Spec,
        status: &JobStatus,
        wanted: u64,
        before: &[Condition],
    ) -> Option<Condition> {
        let (cell, children) = (pass.cell(), pass.children());
        if spec.makes_gang(status) {
            let member = children.at(Stage::Ready).chain(children.at(Stage::Starting)).find_map(|pod| cell.pod(pod));
            let placed = children.count(Stage::Ready) + children.count(Stage::Starting);
            let gang = member.as_ref().and_then(|member| cell.gang(member.class()));
            return review(pass, gang, (placed as u64) < wanted, before);
        }
        // The gang of a PodGroup may span several Jobs, so the PodGroup's controller repairs it.
        let group = cell.get(cell.pod(active(children).next()?)?.class().gang()?)?;
        let readers = self.readers.entry(group.key().clone()).or_default();
        if readers.insert(pass.object().uid()) {
            readers.retain(|job| cell.object(*job).is_some());
        }
        CommonStatus::of(group).conditions.into_iter().find(is_about_repair)
    }
}

/// Frees the room that the store has held for the replacements of these pods, if the Job will make none.
pub fn free_room_of_failed(pass: &mut Pass, ended: &[&Object], status: &JobStatus) {
    let cell = pass.cell();
    let is_given_up = |pod: &Object| index_of(pod).is_some_and(|index| status.failed_indexes.contains(index));
    let unreplaced = ended.iter().filter(|pod| status.is_decided() || is_given_up(pod));
    for hold in unreplaced.filter_map(|pod| cell.successor_hold_of(pod)) {
        pass.delete(hold.uid());
    }
}
