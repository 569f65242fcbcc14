//! Clears `suspend` in a Job that was created with the name of a queue. Kueue's Jobs are written suspended, and wait in
//! that state; here their pods wait instead.

use std::collections::HashSet;

use omega_core::{Delta, Draft, Pass, QUEUE_LABEL, Uid, kind};

use super::status::Spec;

/// The Jobs that are to start once the cell has queues.
#[derive(Default)]
pub struct Queueing(HashSet<Uid>);

impl Queueing {
    pub fn notice(&mut self, delta: &Delta) -> Vec<Uid> {
        if delta.after.is_none() && !self.0.is_empty() {
            self.0.remove(&delta.object().uid());
        }
        let is_queue = matches!(delta.object().key().kind.as_str(), kind::CLUSTER_QUEUE | kind::LOCAL_QUEUE);
        if is_queue { self.0.drain().collect() } else { Vec::new() }
    }

    /// Resumes the Job if its spec is still the one that it was created with, and returns whether it did.
    pub fn resume(&mut self, pass: &mut Pass, spec: &Spec) -> bool {
        let job = pass.object();
        if !spec.job.suspend || job.generation() != 1 || job.labels().get(QUEUE_LABEL).is_none_or(str::is_empty) {
            return false;
        } else if !spec.is_queued {
            self.0.insert(job.uid());
            return false;
        }
        let (mut draft, mut body) = (Draft::from(job), job.body().to_value());
        body["spec"]["suspend"] = false.into();
        draft.body = body.into();
        pass.update(job, draft)
    }
}
