//! Cuts a long list of objects into pages that are each encoded by themselves.

use omega_cell::{Change, Object};

/// Returns the objects as pages of `Change::Create`. There is always at least one page, so that an empty list can still
/// report its revision.
pub fn pages(objects: Vec<Object>, max_objects: usize, max_bytes: usize) -> impl Iterator<Item = Vec<Change>> {
    let (mut objects, mut is_first) = (objects.into_iter(), true);
    std::iter::from_fn(move || {
        let (mut changes, mut bytes) = (Vec::new(), 0);
        while changes.len() < max_objects
            && bytes < max_bytes
            && let Some(object) = objects.next()
        {
            bytes += object.bytes();
            changes.push(Change::Create(object));
        }
        (std::mem::take(&mut is_first) || !changes.is_empty()).then_some(changes)
    })
}
