//! Lists objects at one revision. They are picked under the lock, and encoded page by page after it.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use omega_cell::{CellState, Change, Invalid, Key, Object, Revision, Selector, is_namespaced};
use omega_wire::{encode_frame, proto};
use tonic::Status;

use super::{Answers, read};
use crate::access::Grant;
use crate::replica::Replica;

const MAX_PAGE_OBJECTS: usize = 2048;
const MAX_PAGE_BYTES: usize = 1 << 20;

pub async fn serve(
    replica: &Arc<Replica>,
    grant: Arc<Grant>,
    request: proto::ListRequest,
) -> Result<Answers<proto::Frame>, Status> {
    let selector = request.selector.parse().map_err(|error: Invalid| Status::invalid_argument(error.to_string()))?;
    let (revision, objects) = read(replica, move |replica| {
        let cell = &replica.machine.read().cell;
        Ok((cell.revision(), choose(cell, &grant, &request, &selector)))
    })
    .await?;
    Ok(stream::iter(pages(revision, objects).map(Ok)).boxed())
}

fn choose(cell: &CellState, grant: &Grant, request: &proto::ListRequest, selector: &Selector) -> Vec<Object> {
    let proto::ListRequest { kind, namespace, name, .. } = request;
    let kinds = cell.kinds().into_iter().filter(|candidate| kind.is_empty() || candidate.eq_ignore_ascii_case(kind));
    let candidates = kinds.flat_map(|kind| {
        let is_one_key = !name.is_empty() && is_namespaced(kind) != namespace.is_empty();
        if is_one_key { cell.get(&Key::new(kind, namespace, name)).into_iter().collect() } else { cell.list(kind) }
    });
    let sees = grant.sight(cell);
    let is_chosen = |object: &&Object| {
        (namespace.is_empty() || object.key().namespace == **namespace)
            && (name.is_empty() || *object.name() == **name)
            && selector.matches(object.labels())
            && sees(object)
    };
    let mut objects: Vec<Object> = candidates.filter(is_chosen).cloned().collect();
    objects.sort_by_key(Object::uid);
    objects
}

/// There is always a page, so that an empty list still says its revision.
pub fn pages(revision: Revision, objects: Vec<Object>) -> impl Iterator<Item = proto::Frame> {
    let (mut objects, mut is_first) = (objects.into_iter(), true);
    std::iter::from_fn(move || {
        let (mut changes, mut bytes) = (Vec::new(), 0);
        while changes.len() < MAX_PAGE_OBJECTS
            && bytes < MAX_PAGE_BYTES
            && let Some(object) = objects.next()
        {
            bytes += object.bytes();
            changes.push(Change::Create(object));
        }
        (std::mem::take(&mut is_first) || !changes.is_empty()).then(|| encode_frame(revision, &changes))
    })
}
