//! Picks the few objects that a description of one node or one placed pod needs.

use omega_cell::{CellState, Key, Object, kind, node_lease};

/// The kinds that tune the rules or the whole cell. They have few objects.
const SETTINGS: [&str; 10] = [
    kind::CELL_CONFIG,
    kind::CELL_HEALTH,
    kind::RULES_VERSION,
    kind::PRIORITY_CLASS,
    kind::WORKLOAD_PRIORITY_CLASS,
    kind::CLUSTER_QUEUE,
    kind::LOCAL_QUEUE,
    kind::COHORT,
    kind::RESOURCE_FLAVOR,
    kind::SUCCESSOR_HOLD,
];

/// Returns the object with those that bear on it, in no order, or `None` if any object may. Why a pod waits depends on
/// every node, and an owner may have pods that wait.
pub fn of(cell: &CellState, key: &Key) -> Option<Vec<Object>> {
    let subject = cell.get(key).filter(|subject| cell.children(subject.uid()).is_empty())?;
    let (mut uids, node) = match cell.pod(subject.uid()) {
        Some(pod) if pod.is_waiting() => return None,
        Some(pod) => {
            let gang = cell.gang(pod.class());
            let members = gang.iter().flat_map(|gang| gang.placed().chain(gang.waiting()));
            let group = gang.and_then(|gang| cell.get(gang.key())).map(Object::uid);
            let node = pod.placement().and_then(|placement| cell.node(placement.node));
            (Vec::from_iter(members.chain(group).chain([pod.uid()])), node)
        }
        None => {
            let node = cell.node(subject.uid())?;
            (cell.pods_on(node.id()).map(Object::uid).chain(node.holders()).collect(), Some(node))
        }
    };
    uids.extend(node.map(|node| node.id()));
    uids.extend(node.and_then(|node| cell.get(&node_lease(node.name()))).map(Object::uid));
    uids.extend(SETTINGS.into_iter().flat_map(|kind| cell.unordered(kind)).map(Object::uid));
    uids.sort_unstable();
    uids.dedup();
    Some(uids.into_iter().filter_map(|uid| cell.object(uid)).cloned().collect())
}
