//! Empties a Namespace that has been deleted, and then removes it.

use std::collections::HashMap;

use omega_core::{CellState, Controller, Delta, Name, Object, Pass, Uid, kind};

#[derive(Default)]
pub struct Namespace {
    emptying: HashMap<Name, Uid>,
}

impl Controller for Namespace {
    fn name(&self) -> &str {
        "namespace-controller"
    }

    fn handles(&self, object: &Object) -> bool {
        object.is_being_emptied()
    }

    fn affected_by(&mut self, delta: &Delta, _: &CellState) -> Vec<Uid> {
        let object = delta.object();
        if delta.after.as_ref().is_some_and(Object::is_being_emptied) {
            self.emptying.insert(object.name().clone(), object.uid());
        } else if object.key().kind == kind::NAMESPACE {
            self.emptying.remove(object.name());
        }
        let has_come_or_gone = delta.before.is_none() || delta.after.is_none();
        Vec::from_iter(self.emptying.get(&object.key().namespace).filter(|_| has_come_or_gone).copied())
    }

    fn reconcile(&mut self, pass: &mut Pass) {
        let (namespace, cell) = (pass.object(), pass.cell());
        let mut contents =
            Vec::from_iter(cell.kinds().into_iter().flat_map(|it| cell.unordered_in(it, namespace.name())));
        contents.sort_unstable_by_key(|object| object.uid());
        if contents.is_empty() {
            pass.force_delete(namespace.uid());
        }
        contents.retain(|object| object.stop().is_none());
        // Owners go first, or they would replace their children. That also holds for owners whose own owner is gone,
        // which the collector deletes.
        let is_owned = |object: &&Object| object.owner().is_some_and(|owner| cell.object(owner.uid).is_some());
        if !contents.iter().all(is_owned) {
            contents.retain(|object| object.owner().is_none());
        }
        // `all` stops when the pass is full. A later pass deletes the rest.
        contents.iter().all(|object| pass.delete(object.uid()));
    }
}
