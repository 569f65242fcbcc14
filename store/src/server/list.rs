//! Lists objects at one revision. They are picked under the lock, and sifted and encoded after it.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use omega_cell::{Invalid, Object, Revision, Selector};
use omega_wire::{encode_frame, proto};
use tonic::Status;

use super::{Answers, history, read};
use crate::access::{Call, Grant, hide_if_secret};
use crate::history::Scope;
use crate::replica::Replica;

const MAX_PAGE_OBJECTS: usize = 2048;
const MAX_PAGE_BYTES: usize = 1 << 20;

pub async fn serve(
    replica: &Arc<Replica>,
    grant: Arc<Grant>,
    request: proto::ListRequest,
) -> Result<Answers<proto::Frame>, Status> {
    let proto::ListRequest { kind, namespace, name, selector, at, .. } = request;
    let selector: Selector = selector.parse().map_err(|error: Invalid| Status::invalid_argument(error.to_string()))?;
    let scope = Scope { kind, namespace, name };
    let past = match at {
        Some(revision) => {
            grant.check_call(Call::Journal)?;
            Some((Revision(revision), history::objects_at(replica, scope.clone(), revision).await?))
        }
        None => None,
    };
    let choose = move |replica: &Replica| {
        let is_past = past.is_some();
        let (sees, (revision, mut objects)) = {
            let cell = &replica.machine.read().cell;
            (grant.sight(cell), past.unwrap_or_else(|| (cell.revision(), scope.pick(cell))))
        };
        objects.retain(|object| scope.has(object.key()) && selector.matches(object.labels()) && sees(object));
        objects.iter_mut().filter(|_| is_past).for_each(hide_if_secret);
        objects.sort_by_cached_key(Object::uid);
        Ok((revision, objects))
    };
    let (revision, objects) = read(replica, choose).await?;
    Ok(stream::iter(pages(revision, objects).map(Ok)).boxed())
}

pub fn pages(revision: Revision, objects: Vec<Object>) -> impl Iterator<Item = proto::Frame> {
    crate::paging::pages(objects, MAX_PAGE_OBJECTS, MAX_PAGE_BYTES).map(move |changes| encode_frame(revision, &changes))
}
