//! A gang Job with more completions than parallelism runs in waves, and each wave is a gang of its own.
//!
//! A wave has `parallelism` pods, and the next begins when all of them have finished. With 10 completions and a
//! parallelism of 4, the waves have 4, 4 and 2 pods. The current wave follows from the count of finished completions,
//! so nothing about it is stored.

use omega_core::limits::{MAX_GANG, MAX_LABEL_BYTES};
use omega_core::{Draft, GANG_LABEL, Object, Pass, Phase, SIZE_ANNOTATION, Stage};

use super::status::Spec;
use crate::workload::name_with;

pub struct Wave {
    /// How many of its pods have yet to succeed.
    pub wanted: u64,
    gang: String,
    size: String,
}

/// The name has the uid, so that pods left by a deleted Job of the same name are not in the gang.
fn gang_name(job: &Object, wave: u64) -> String {
    name_with(job.name(), &format!("{}-{wave}", job.uid()), MAX_LABEL_BYTES)
}

impl Wave {
    /// Returns the wave that the Job is in, if this many of its completions are `finished` and it could use `most` pods
    /// at once.
    pub fn current(pass: &Pass, spec: &Spec, finished: u64, most: u64) -> Wave {
        let (job, cell, children) = (pass.object(), pass.cell(), pass.children());
        let width = spec.job.parallelism().max(1);
        // Of the finished completions, `finished / width` whole waves are over, and the remainder belong to this wave.
        let wanted = most.min(width - finished % width);
        let gang = gang_name(job, finished / width);
        // A wave has at most `width` pods, so only that many of the newest are read at each stage.
        let newest_at = |stage| children.at(stage).rev().take(width as usize).filter_map(|pod| cell.object(pod));
        let is_member = |pod: &&Object| pod.labels().get(GANG_LABEL) == Some(&gang);
        // The rule `gang` counts a member that has succeeded towards the gang's size, but only while that pod exists.
        // So the size includes just those that are still in the cell.
        let ended = newest_at(Stage::Uncounted).chain(newest_at(Stage::Done));
        let done = ended.filter(is_member).filter(|pod| pod.phase() == Phase::Succeeded).count() as u64;
        // A change of the parallelism leaves running pods in another wave's gang.
        let placed = newest_at(Stage::Starting).chain(newest_at(Stage::Ready));
        let outsiders = placed.filter(|pod| !is_member(pod)).count() as u64;
        // The gang consists of the pods that are still wanted, less those that run in another gang, plus the members
        // that have succeeded.
        let most = spec.min_parallelism.unwrap_or(width).min(width).min(MAX_GANG as u64);
        Wave { wanted, size: (wanted.saturating_sub(outsiders) + done).min(most).to_string(), gang }
    }

    pub fn enrol(&self, pod: &mut Draft) {
        pod.labels = pod.labels.with(GANG_LABEL, &self.gang);
        pod.annotations = pod.annotations.with(SIZE_ANNOTATION, &self.size);
    }

    /// Takes the waiting pods of a queued Job out of the gang in which it started.
    pub fn release_waiting(pass: &mut Pass) {
        let (cell, gang) = (pass.cell(), gang_name(pass.object(), 0));
        // The members are the oldest pods, so the first that is none ends them.
        let waiting = pass.children().at(Stage::Waiting).filter_map(|pod| cell.object(pod));
        for pod in waiting.take_while(|pod| pod.labels().get(GANG_LABEL) == Some(&gang)) {
            let mut draft = Draft::from(pod);
            (draft.labels, draft.annotations) =
                (draft.labels.without(GANG_LABEL), draft.annotations.without(SIZE_ANNOTATION));
            pass.update(pod, draft);
        }
    }

    /// Brings the waiting pods up to date, or they could wait for members that will never come.
    pub fn enrol_waiting(&self, pass: &mut Pass) {
        let cell = pass.cell();
        for pod in pass.children().at(Stage::Waiting).filter_map(|pod| cell.object(pod)) {
            let stated = (pod.labels().get(GANG_LABEL), pod.annotations().get(SIZE_ANNOTATION));
            if stated != (Some(&self.gang), Some(&self.size)) {
                let mut draft = Draft::from(pod);
                self.enrol(&mut draft);
                pass.update(pod, draft);
            }
        }
    }
}
