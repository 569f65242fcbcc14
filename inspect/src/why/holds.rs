//! What holds have to do with a pod's wait.

use std::collections::BTreeMap;

use omega_cell::visibility::hidden_key;
use omega_cell::{CellState, Key, Misfit, Node, Object, Pod, Uid, format_time, kind};

use super::{MAX_NAMED, Reason, nodes, reason, some_of};

/// Returns the holds that alone keep the pod off some node.
pub(super) fn against(cell: &CellState, pod: &Pod) -> Vec<Reason> {
    let (fit, mut claims) = (cell.fit(pod.class()), BTreeMap::<Key, (Uid, Vec<&str>)>::new());
    let has_holds = |node: &&Node| {
        node.holders().len() > 0
            || cell.successor_holds_on(node.id()).next().is_some()
            || cell.pods_on(node.id()).any(Object::is_giving_room_back)
    };
    for node in cell.nodes().iter().filter(has_holds) {
        let misfits = nodes::misfits(&fit, node);
        if let Some(Misfit::Held { claimant, holder, .. }) = misfits.first()
            && misfits.iter().all(|misfit| matches!(misfit, Misfit::Held { .. }))
        {
            claims.entry(shown(claimant)).or_insert((*holder, Vec::new())).1.push(node.name());
        }
    }
    let words = |(claimant, (holder, nodes)): (Key, (Uid, Vec<&str>))| {
        let whom = match cell.object(holder).filter(|it| it.is_waiting()).and_then(Object::hold) {
            None => format!("the pod that replaces {claimant}"),
            Some(hold) => match hold.start.filter(|start| cell.counters().time < *start) {
                Some(start) => {
                    format!(
                        "{claimant} from {}, and only a pod whose limit ends by then may use it",
                        format_time(start)
                    )
                }
                None => format!("{claimant} until {}", format_time(hold.until)),
            },
        };
        reason("RoomHeld", format!("room on {} is held for {whom}", some_of(nodes.iter())))
    };
    claims.into_iter().map(words).take(MAX_NAMED).collect()
}

/// Returns a reason if, on every node that the pod fits, its own scheduler holds room for another pod.
pub(super) fn of_own_scheduler(cell: &CellState, pod: &Pod) -> Option<Reason> {
    let (fit, scheduler) = (cell.fit(pod.class()), pod.template().scheduler());
    let first_due = |node: &Node| {
        let holders = node.holders().filter_map(|holder| cell.pod(holder));
        let is_other = |it: &Pod| {
            it.uid() != pod.uid() && (it.class().gang().is_none() || it.class().gang() != pod.class().gang())
        };
        let is_ahead = |it: &Pod| it.template().scheduler() == scheduler && it.priority().value >= pod.priority().value;
        let claimant = |it: &Pod| shown(it.class().gang().unwrap_or(it.key()));
        holders.filter(is_other).filter(is_ahead).filter_map(|it| Some((it.hold()?.expected?, claimant(&it)))).min()
    };
    let kept: Option<Vec<_>> = cell.nodes().iter().filter(|node| fit.on(node)).map(first_due).collect();
    let (expected, claimant) = kept?.into_iter().min()?;
    let (expected, remedy) = (format_time(expected), "a shorter limit or omega/estimate may let it go first");
    let words = format!("{scheduler} keeps the room for {claimant}, which it expects to start at {expected}; {remedy}");
    Some(reason("RoomHeld", words))
}

/// Returns a reason if the pod itself holds room.
pub(super) fn own(cell: &CellState, pod: &Object) -> Option<Reason> {
    let (node, hold) = (cell.node(pod.held_node()?)?.name(), pod.hold()?);
    let words = match hold.expected {
        Some(expected) => format!("it holds room on {node}, and is expected to start at {}", format_time(expected)),
        None => format!("it holds room on {node} until {}, and waits for pods there to end", format_time(hold.until)),
    };
    Some(reason("HoldsRoom", words))
}

/// A hidden gang has a stand-in on each of its nodes, and this gives them all one name.
fn shown(claimant: &Key) -> Key {
    if claimant.is_hidden() { hidden_key(kind::POD) } else { claimant.clone() }
}
