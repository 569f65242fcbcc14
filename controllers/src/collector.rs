//! Deletes what has lost all of its owners, and the pods of a node that has been deleted. It also does the work of the
//! finalizers `orphan` and `foregroundDeletion`.

use omega_api::kinds::{Writer, writer_of};
use omega_api::workload::without_owners;
use omega_core::{CellState, Controller, Draft, Object, Pass, Stage, StopReason, Uid};

/// A deleted object with this finalizer stays until its dependents have been released, and they outlive it.
const ORPHAN: &str = "orphan";
/// A deleted object with this finalizer stays until its dependents have gone.
const FOREGROUND: &str = "foregroundDeletion";

pub struct Collector;

impl Controller for Collector {
    fn name(&self) -> &str {
        "garbage-collector"
    }

    fn handles(&self, object: &Object) -> bool {
        object.owners().next().is_some() || object.may_be_running() || object.stop().is_some()
    }

    fn reconcile(&mut self, pass: &mut Pass) {
        let (object, cell) = (pass.object(), pass.cell());
        if object.may_be_running() && object.placement().is_some_and(|at| cell.node(at.node).is_none()) {
            // A pod that was evicted does not count against its Job's limit of failures.
            if object.is_active() {
                pass.evict(object.uid(), StopReason::Lost);
            }
            // There is no node left to confirm the stop.
            pass.force_delete(object.uid());
        } else if is_deleted_with(object, ORPHAN) {
            release_dependents(pass);
        } else if is_deleted_with(object, FOREGROUND) {
            delete_dependents(pass);
        } else {
            collect(pass);
        }
    }
}

/// Whether the collector is deleting or releasing the object's dependents. No controller may replace or adopt them
/// then.
pub fn is_losing_dependents(object: &Object) -> bool {
    is_deleted_with(object, ORPHAN) || is_deleted_with(object, FOREGROUND)
}

fn is_deleted_with(object: &Object, finalizer: &str) -> bool {
    object.stop().is_some() && object.finalizers().iter().any(|name| *name == finalizer)
}

/// Whether another deletion would change nothing: a pod waits for its node, and any other object for what keeps it.
fn is_stopping(object: &Object) -> bool {
    object.stop().is_some() && (object.may_be_running() || !object.is_pod())
}

fn dependents(cell: &CellState, owner: Uid) -> impl Iterator<Item = &Object> {
    cell.children(owner).all().chain(cell.dependents(owner)).filter_map(|uid| cell.object(uid))
}

/// Deletes the object if all of its owners have gone, and otherwise removes its references to those that have.
fn collect(pass: &mut Pass) {
    let (object, cell) = (pass.object(), pass.cell());
    let is_gone = |owner: Uid| cell.object(owner).is_none();
    let gone = object.owners().filter(|owner| is_gone(owner.uid)).count();
    if gone > 0 && gone < object.owners().count() {
        pass.update(object, without_owners(object, is_gone));
        return;
    }
    // A deleted pod that waited to be counted may since have been taken from its owner.
    let is_released = object.stop().is_some() && object.owner().is_none();
    if (gone > 0 || is_released) && !is_stopping(object) {
        pass.delete(object.uid());
    }
}

/// Releases the dependents, except a Service's address and the like. Nobody could use or delete those without an owner.
fn release_dependents(pass: &mut Pass) {
    let (owner, cell) = (pass.object().uid(), pass.cell());
    let may_outlive = |dependent: &&Object| writer_of(&dependent.key().kind) != Writer::Controllers;
    let mut left = dependents(cell, owner).filter(may_outlive).peekable();
    if left.peek().is_none() {
        return pass.remove_finalizer(ORPHAN);
    }
    for dependent in left {
        if !pass.update(dependent, without_owners(dependent, |uid| uid == owner)) {
            return;
        }
    }
}

fn delete_dependents(pass: &mut Pass) {
    let (owner, cell) = (pass.object().uid(), pass.cell());
    let children = cell.children(owner);
    // The pods that are stopping need nothing more, and may be many.
    let stages = [Stage::Waiting, Stage::Starting, Stage::Ready, Stage::Uncounted, Stage::Done, Stage::Other];
    let left = stages.into_iter().flat_map(|stage| children.at(stage)).chain(cell.dependents(owner));
    for dependent in left.filter_map(|uid| cell.object(uid)).filter(|dependent| !is_stopping(dependent)) {
        if pass.is_full() {
            return;
        }
        let keeps_it = |other: Uid| cell.object(other).is_some_and(|other| !is_deleted_with(other, FOREGROUND));
        if dependent.owners().any(|other| keeps_it(other.uid)) {
            pass.update(dependent, without_owners(dependent, |uid| uid == owner));
        } else {
            delete_in_foreground(pass, dependent);
        }
    }
    let blocks =
        |dependent: &Object| dependent.other_owners().iter().any(|it| it.owner.uid == owner && it.blocks_deletion);
    if children.is_empty() && !cell.dependents(owner).filter_map(|uid| cell.object(uid)).any(blocks) {
        pass.remove_finalizer(FOREGROUND);
    }
}

/// Deletes `object` so that it too stays until its own dependents have gone.
fn delete_in_foreground(pass: &mut Pass, object: &Object) {
    let has_dependents = dependents(pass.cell(), object.uid()).next().is_some();
    if has_dependents && object.stop().is_none() && !object.finalizers().iter().any(|name| *name == FOREGROUND) {
        let mut draft = Draft::from(object);
        draft.finalizers = Some(object.finalizers().iter().cloned().chain([FOREGROUND.into()]).collect());
        pass.update(object, draft);
    }
    pass.delete(object.uid());
}
