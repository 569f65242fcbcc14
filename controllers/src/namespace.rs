//! Empties a Namespace that has been deleted, and then removes it.

use std::collections::HashMap;

use omega_client::{CellState, Controller, Delta, Name, Object, Pass, Uid, kind};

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
        let objects = cell.kinds().into_iter().flat_map(|kind| cell.unordered(kind));
        let mut contents = Vec::from_iter(objects.filter(|object| object.key().namespace == *namespace.name()));
        contents.sort_unstable_by_key(|object| object.uid());
        if contents.is_empty() {
            pass.force_delete(namespace.uid());
        }
        // Owners go first, or they would replace their children. Orphans are the collector's.
        contents.retain(|it| it.stop().is_none() && it.owner().is_none_or(|owner| cell.object(owner.uid).is_some()));
        let has_roots = contents.iter().any(|object| object.owner().is_none());
        contents.iter().filter(|object| !has_roots || object.owner().is_none()).all(|object| pass.delete(object.uid()));
    }
}
