//! Lists objects at one revision. They are collected under the state's lock, and filtered and encoded after it is
//! released.

use std::cell::OnceCell;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use omega_cell::visibility::StandIns;
use omega_cell::{CellState, Change, Draft, Invalid, Key, Object, Operation, Revision, Role, Selector, kind};
use omega_wire::{decode_key, decode_transaction, encode_frame, proto};
use tonic::Status;

use super::{Answers, history, read, surroundings};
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
    let proto::ListRequest { kind, namespace, name, selector, at, with_stand_ins, planned, about, by_key } = request;
    if with_stand_ins && [&kind, &namespace, &name, &selector].iter().any(|part| !part.is_empty()) {
        return Err(Status::invalid_argument("stand-ins come only with a list of everything; name no objects"));
    }
    let (wants_stand_ins, planned) =
        (with_stand_ins && grant.role == Role::User, planned_pods(replica, &grant, planned)?);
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
            // Which objects are sent must not tell where a pod is that the caller may not see.
            let about = about.map(decode_key).filter(|key| grant.sees_key(key) && scope.has(key));
            let present = || about.and_then(|key| surroundings::of(cell, &key)).unwrap_or_else(|| scope.pick(cell));
            (grant.sight(cell), past.unwrap_or_else(|| (cell.revision(), present())))
        };
        let stand_ins = wants_stand_ins.then(|| stand_ins(replica, &grant, &objects, &planned, is_past));
        objects.retain(|object| scope.has(object.key()) && selector.matches(object.labels()) && sees(object));
        objects.iter_mut().for_each(|object| grant.hide_beneficiary(object));
        objects.extend(stand_ins.into_iter().flatten());
        if is_past {
            objects.iter_mut().for_each(hide_if_secret);
        }
        if by_key {
            objects.sort_unstable_by(|a, b| a.key().cmp(b.key()));
        } else {
            objects.sort_by_cached_key(Object::uid);
        }
        Ok((revision, objects))
    };
    let (revision, objects) = read(replica, choose).await?;
    Ok(stream::iter(pages(revision, objects).map(Ok)).boxed())
}

/// Returns the objects that a dry run plans to create. Their priorities are checked as in a write, since a dry run must
/// not promise what the store would deny.
fn planned_pods(replica: &Replica, grant: &Grant, planned: Option<proto::Transaction>) -> Result<Vec<Draft>, Status> {
    let transaction = decode_transaction(planned.unwrap_or_default())
        .map_err(|malformed| Status::invalid_argument(malformed.to_string()))?;
    transaction.check().map_err(|invalid| Status::invalid_argument(invalid.to_string()))?;
    let machine = OnceCell::new();
    grant.check_priorities(&transaction, &|| &machine.get_or_init(|| replica.machine.read()).cell)?;
    let operations = transaction.groups.into_iter().flat_map(|group| group.operations);
    Ok(operations.filter_map(|it| if let Operation::Create(draft) = it { Some(*draft) } else { None }).collect())
}

/// Returns the stand-ins for the pods among `objects` that a user may not see.
fn stand_ins(replica: &Replica, grant: &Grant, objects: &[Object], planned: &[Draft], is_past: bool) -> Vec<Object> {
    let is_visible = |key: &Key| grant.sees_key(key);
    let past = is_past.then(|| cell_of(objects));
    let mut stand_ins = StandIns::new(objects, is_visible, planned);
    for node in objects.iter().filter(|object| object.key().kind == kind::NODE).map(Object::uid) {
        match &past {
            Some(cell) => stand_ins.add_node(cell, node, is_visible),
            // The lock is taken for one node at a time, so that a large cell does not hold up commits.
            None => stand_ins.add_node(&replica.machine.read().cell, node, is_visible),
        }
    }
    stand_ins.finish()
}

fn cell_of(objects: &[Object]) -> CellState {
    let mut oldest_first = objects.to_vec();
    oldest_first.sort_by_cached_key(Object::uid);
    let mut cell = CellState::default();
    for object in oldest_first {
        cell.change(Change::Create(object)).expect("the objects of one revision have their own uids and keys");
    }
    cell
}

pub fn pages(revision: Revision, objects: Vec<Object>) -> impl Iterator<Item = proto::Frame> {
    crate::paging::pages(objects, MAX_PAGE_OBJECTS, MAX_PAGE_BYTES).map(move |changes| encode_frame(revision, &changes))
}
