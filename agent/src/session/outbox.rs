//! Chooses the statuses that need writing: those that differ from the store's, and have not just been sent.

use std::collections::BTreeMap;

use omega_api::json::items;
use omega_core::{Group, Object, Revision, StopReason};
use serde_json::Value;

use crate::decide::is_pressure_eviction;
use crate::pod::PodKey;
use crate::time::Time;

/// With the largest statuses, this keeps a transaction inside its limit.
const MAX_STATUSES_PER_TRANSACTION: usize = 64;

#[derive(Default)]
pub struct Outbox {
    /// The last status that the store has judged for each pod, and at which revision. The mirror shows it only later.
    judged: BTreeMap<PodKey, (Sent, Revision)>,
    in_flight: Vec<(PodKey, Sent)>,
}

struct Sent {
    status: Value,
    /// For a pod with readiness gates: the revision of the stored status that this one was to replace.
    guard: Option<Revision>,
}

impl Outbox {
    /// Returns the writes that are due. Each pod gets its own group, so that a pod that has just been deleted does not
    /// hold up the others.
    pub fn take_due(
        &mut self,
        wanted: &BTreeMap<PodKey, Value>,
        pods: &BTreeMap<PodKey, Object>,
        now: Time,
    ) -> Vec<Group> {
        self.judged.retain(|key, (sent, at)| {
            let stored = pods.get(key).map(|pod| pod.status_stamp().revision());
            // A guarded status was refused if another write came between, and has to be sent again.
            stored.is_some_and(|stored| stored < *at && sent.guard.is_none_or(|guard| guard == stored))
        });
        self.in_flight.clear();
        let mut groups = Vec::new();
        for (key, status) in wanted {
            let Some(pod) = pods.get(key) else { continue };
            let stored = pod.status().to_value();
            let own_conditions = items(&status["conditions"]).count();
            let status = pod.with_readiness_gates(status.clone());
            let dated = with_transition_times(status.clone(), own_conditions, &stored, now);
            let is_due = self.judged.get(key).map_or(dated != stored, |(judged, _)| judged.status != status);
            if is_due && groups.len() < MAX_STATUSES_PER_TRANSACTION {
                // A pod that is at fault stays in the cell, as any failed pod does, and its owner waits to replace it.
                if is_pressure_eviction(&status) && pod.is_active() {
                    groups.push(Group::new().evict(pod.uid(), StopReason::Pressure));
                }
                // Others write the conditions of a pod's gates, and one that is set meanwhile must not be overwritten.
                let has_gates = !pod.template().readiness_gates().is_empty();
                let group = if has_gates { Group::new().if_status_unchanged(pod) } else { Group::new() };
                groups.push(group.set_status(pod.uid(), dated));
                let guard = has_gates.then(|| pod.status_stamp().revision());
                self.in_flight.push((key.clone(), Sent { status, guard }));
            }
        }
        groups
    }

    /// Notes that the store has judged the statuses in flight. A refused status counts too, since it would only be
    /// refused again.
    pub fn note_judged(&mut self, revision: Revision) {
        self.judged.extend(self.in_flight.drain(..).map(|(key, sent)| (key, (sent, revision))));
    }
}

/// Dates the first `own` conditions, which are the agent's. A condition keeps its time for as long as it keeps its
/// status.
fn with_transition_times(mut status: Value, own: usize, stored: &Value, now: Time) -> Value {
    for condition in status["conditions"].as_array_mut().into_iter().flatten().take(own) {
        let same = |old: &&Value| old["type"] == condition["type"] && old["status"] == condition["status"];
        let since = stored["conditions"].as_array().and_then(|old| old.iter().find(same)?.get("lastTransitionTime"));
        condition["lastTransitionTime"] = since.cloned().unwrap_or_else(|| now.to_string().into());
    }
    status
}

#[cfg(test)]
mod tests {
    use omega_core::{Draft, Key};
    use serde_json::json;

    use super::*;
    use crate::tests::cell::TestCell;

    #[test]
    fn only_a_pod_that_had_to_make_room_is_evicted_in_the_cell() {
        let (mut cell, key, name) = (TestCell::default(), PodKey("a".into()), Key::pod("default", "a"));
        cell.commit(Group::new().create(Draft::new(name.clone(), json!({"spec": {"containers": [{}]}}))));
        let mirror = BTreeMap::from([(key.clone(), cell.get(&name))]);
        let at_fault = json!([{"type": "DisruptionTarget", "status": "False"}]);
        for (conditions, groups) in [(json!([]), 2), (at_fault, 1)] {
            let wanted = [(key.clone(), json!({"reason": "Evicted", "conditions": conditions}))].into();
            assert_eq!(Outbox::default().take_due(&wanted, &mirror, Time(0)).len(), groups, "{conditions}");
        }
    }

    #[test]
    fn a_readiness_gate_that_opens_meanwhile_is_kept_and_makes_the_pod_ready() {
        let (mut cell, mut outbox, key) = (TestCell::default(), Outbox::default(), PodKey("a".into()));
        let name = Key::pod("default", "a");
        let spec = json!({"containers": [{}], "readinessGates": [{"conditionType": "Registered"}]});
        cell.commit(Group::new().create(Draft::new(name.clone(), json!({"spec": spec}))));
        let wanted = [(key.clone(), json!({"conditions": [{"type": "Ready", "status": "True"}]}))].into();
        let due = |outbox: &mut Outbox, pod| outbox.take_due(&wanted, &[(key.clone(), pod)].into(), Time(0));
        let conditions = |pod: Object| pod.status().to_value()["conditions"].take();

        let closed = due(&mut outbox, cell.get(&name)).remove(0);
        let gate = json!({"type": "Registered", "status": "True"});
        cell.commit(Group::new().set_status(cell.get(&name).uid(), json!({"conditions": [gate]})));
        assert!(!closed.expectations.is_empty(), "it would overwrite the gate");
        outbox.note_judged(cell.commit(Group::new().create(Draft::new(Key::node("later"), json!({})))));

        let open = due(&mut outbox, cell.get(&name)).remove(0);
        outbox.note_judged(cell.commit(open));
        let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": "1970-01-01T00:00:00Z"});
        assert_eq!(conditions(cell.get(&name)), json!([ready, gate]));
        assert!(due(&mut outbox, cell.get(&name)).is_empty());

        let shut = json!({"conditions": [ready, {"type": "Registered", "status": "False"}]});
        cell.commit(Group::new().set_status(cell.get(&name).uid(), shut));
        cell.commit(due(&mut outbox, cell.get(&name)).remove(0));
        assert_eq!(conditions(cell.get(&name))[0]["reason"], "ReadinessGatesNotReady");
    }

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
