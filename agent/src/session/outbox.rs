//! Chooses the statuses that need writing: those that differ from the store's, and have not just been sent.

use std::collections::BTreeMap;

use omega_client::{Group, Object, Revision, StopReason};
use serde_json::Value;

use crate::decide::EVICTED;
use crate::pod::PodKey;
use crate::time::Time;

/// With the largest statuses, this keeps a transaction inside its limit.
const MAX_STATUSES_PER_TRANSACTION: usize = 64;

#[derive(Default)]
pub struct Outbox {
    /// The last status that the store has judged for each pod, and at which revision. The mirror shows it only later.
    judged: BTreeMap<PodKey, (Value, Revision)>,
    in_flight: Vec<(PodKey, Value)>,
}

impl Outbox {
    /// One group for each pod, so that a pod that has just been deleted does not hold up the others.
    pub fn take_due(
        &mut self,
        wanted: &BTreeMap<PodKey, Value>,
        pods: &BTreeMap<PodKey, Object>,
        now: Time,
    ) -> Vec<Group> {
        self.judged.retain(|key, (_, at)| pods.get(key).is_some_and(|pod| pod.status_stamp().revision() < *at));
        self.in_flight.clear();
        let mut groups = Vec::new();
        for (key, status) in wanted {
            let Some(pod) = pods.get(key) else { continue };
            let stored = pod.status().to_value();
            let dated = with_transition_times(status.clone(), &stored, now);
            let is_due = self.judged.get(key).map_or(dated != stored, |(judged, _)| judged != status);
            if is_due && groups.len() < MAX_STATUSES_PER_TRANSACTION {
                if status["reason"] == EVICTED && pod.is_active() {
                    groups.push(Group::new().evict(pod.uid(), StopReason::Pressure));
                }
                groups.push(Group::new().set_status(pod.uid(), dated));
                self.in_flight.push((key.clone(), status.clone()));
            }
        }
        groups
    }

    /// A status that was refused counts too: it would only be refused again.
    pub fn note_judged(&mut self, revision: Revision) {
        self.judged.extend(self.in_flight.drain(..).map(|(key, status)| (key, (status, revision))));
    }
}

/// A condition keeps its time for as long as it keeps its status.
fn with_transition_times(mut status: Value, stored: &Value, now: Time) -> Value {
    for condition in status["conditions"].as_array_mut().into_iter().flatten() {
        let same = |old: &&Value| old["type"] == condition["type"] && old["status"] == condition["status"];
        let since = stored["conditions"].as_array().and_then(|old| old.iter().find(same)?.get("lastTransitionTime"));
        condition["lastTransitionTime"] = since.cloned().unwrap_or_else(|| now.to_string().into());
    }
    status
}

#[cfg(test)]
mod tests {
    use omega_client::{Draft, Key};
    use serde_json::json;

    use super::*;
    use crate::tests::cell::TestCell;

    #[test]
    fn a_status_is_written_only_when_it_changes() {
        let (mut cell, mut outbox, key) = (TestCell::default(), Outbox::default(), PodKey("a".into()));
        let name = Key::pod("default", "a");
        cell.commit(Group::new().create(Draft::new(name.clone(), json!({"spec": {"containers": [{}]}}))));
        let mut mirror = BTreeMap::new();
        for (step, (case, reason, mirror_is_current, writes)) in (0..).zip([
            ("new", "a", true, 1),
            ("the mirror lags", "a", false, 0),
            ("the mirror shows it", "a", true, 0),
            ("changed", "b", true, 1),
            ("changed back to what the lagging mirror shows", "a", false, 1),
            ("settled", "a", true, 0),
        ]) {
            if mirror_is_current {
                mirror.insert(key.clone(), cell.get(&name));
            }
            let status = json!({"reason": reason, "conditions": [{"type": "Ready", "status": "False"}]});
            let groups = outbox.take_due(&[(key.clone(), status)].into(), &mirror, Time(step * 1000));
            assert_eq!(groups.len(), writes, "{case}");
            groups.into_iter().for_each(|group| outbox.note_judged(cell.commit(group)));
        }
        assert_eq!(cell.get(&name).status().to_value()["conditions"][0]["lastTransitionTime"], "1970-01-01T00:00:00Z");
    }
}
