//! Which autoscalers name which workload. It comes from the mirror alone, and spares a pass from reading them all.

use std::collections::{BTreeSet, HashMap};

use omega_api::autoscaling::target_of;
use omega_core::{Delta, Key, Object, Uid};

pub struct Targets {
    kind: &'static str,
    autoscalers: HashMap<Key, BTreeSet<Uid>>,
}

impl Targets {
    pub fn new(kind: &'static str) -> Targets {
        Targets { kind, autoscalers: HashMap::new() }
    }

    /// Returns the workloads whose autoscalers the change has edited.
    pub fn notice(&mut self, delta: &Delta) -> Vec<Key> {
        let (object, sides) = (delta.object(), [&delta.before, &delta.after].map(Option::as_ref));
        if object.key().kind != self.kind || sides[0].map(Object::spec_stamp) == sides[1].map(Object::spec_stamp) {
            return Vec::new();
        }
        let [before, after] = sides.map(|side| side.map(target_of));
        if let Some(key) = &before
            && let Some(autoscalers) = self.autoscalers.get_mut(key)
            && autoscalers.remove(&object.uid())
            && autoscalers.is_empty()
        {
            self.autoscalers.remove(key);
        }
        if let Some(key) = &after {
            self.autoscalers.entry(key.clone()).or_default().insert(object.uid());
        }
        before.into_iter().chain(after).collect()
    }

    /// Returns the autoscalers that name `workload`, oldest first.
    pub fn of(&self, workload: &Key) -> impl Iterator<Item = Uid> + use<'_> {
        self.autoscalers.get(workload).into_iter().flatten().copied()
    }
}
