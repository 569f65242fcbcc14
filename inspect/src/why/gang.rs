//! Why a gang that is below its minimum cannot start.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use omega_cell::{CellState, Gang, Gangs, Node, Operation, Pod, format_quantity};

use super::{Reason, barrier, preemption, prospects, reason, some_of, trial_stamp};

/// Returns what stops the gang, and why preempting does not help. Its members are tried only if the one asked about
/// `may_fit`.
pub(super) fn judge(
    cell: &CellState,
    scratch: &mut Option<CellState>,
    gang: Gang,
    may_fit: bool,
) -> (Option<Reason>, Option<Reason>) {
    let members: Vec<Pod> = gang.waiting().filter_map(|member| cell.pod(member)).collect();
    let plain = too_few(gang, &members).or_else(|| too_large(cell, gang, &members));
    if plain.is_some() || !may_fit {
        return (plain, None);
    }
    try_to_start(scratch.get_or_insert_with(|| cell.clone()), gang, members)
}

fn too_few(gang: Gang, members: &[Pod]) -> Option<Reason> {
    let (key, needed) = (gang.key(), gang.min_member()?);
    if members.len() < gang.lacking() {
        let has = needed - gang.lacking() + members.len();
        return Some(reason("GangTooFew", format!("{key} has too few members: {has} of the {needed} that it needs")));
    }
    let mut by_scheduler: BTreeMap<&str, usize> = BTreeMap::new();
    members.iter().for_each(|member| *by_scheduler.entry(member.template().scheduler()).or_default() += 1);
    by_scheduler.values().all(|count| *count < gang.lacking()).then(|| {
        let names = some_of(by_scheduler.keys());
        reason("GangSplit", format!("the members of {key} must start together, but name different schedulers: {names}"))
    })
}

/// Returns a reason if even the gang's smallest members together ask for more than the empty nodes of any domain
/// have.
fn too_large(cell: &CellState, gang: Gang, members: &[Pod]) -> Option<Reason> {
    let resources: BTreeSet<&str> = members.iter().flat_map(|it| it.requests().iter().map(|(name, _)| name)).collect();
    let level = shared_level(members);
    let domains = domains(cell, level);
    resources.into_iter().find_map(|resource| {
        let mut asked: Vec<u64> = members.iter().map(|member| member.requests().get(resource)).collect();
        asked.sort_unstable();
        let placed = gang.placed().filter_map(|member| Some(cell.object(member)?.requests().get(resource)));
        let needed = asked.into_iter().take(gang.lacking()).chain(placed).fold(0, u64::saturating_add);
        let offered =
            |nodes: &Vec<&Node>| nodes.iter().map(|it| it.allocatable().get(resource)).fold(0, u64::saturating_add);
        let has = domains.iter().map(offered).max()?;
        (needed > has).then(|| {
            let ([needed, has], key) = ([needed, has].map(|amount| format_quantity(resource, amount)), gang.key());
            let place = level.map_or("the cell".into(), |level| format!("the largest {level}"));
            reason(
                "GangNeverFits",
                format!("{key} can never fit: it needs {needed} {resource} where {place} has {has}"),
            )
        })
    })
}

/// Returns the level of the topology that all the members require, if there is one.
fn shared_level(members: &[Pod]) -> Option<&str> {
    let request = members.first()?.class().topology().filter(|request| request.is_required)?;
    members.iter().all(|member| member.class().topology() == Some(request)).then_some(&request.level)
}

/// Returns the nodes of each domain of `level`. Without a level, the cell is one domain.
fn domains<'a>(cell: &'a CellState, level: Option<&str>) -> Vec<Vec<&'a Node>> {
    let mut labels = level.map(|level| cell.topology_levels(level)).unwrap_or_default();
    labels.truncate(labels.iter().position(|label| Some(label.as_str()) == level).map_or(0, |last| last + 1));
    let mut domains = BTreeMap::<Vec<&str>, Vec<&Node>>::new();
    for node in cell.nodes() {
        if let Some(path) = labels.iter().map(|label| node.labels().get(label)).collect() {
            domains.entry(path).or_default().push(node);
        }
    }
    domains.into_values().collect()
}

/// Returns the index of a node in the domain that has room for the most pods like the first member. The rules keep the
/// others in the domain of the first.
fn best_start(cell: &CellState, members: &[Pod]) -> Option<usize> {
    let (fit, requests) = (cell.fit(members.first()?.class()), members.first()?.requests());
    let slots =
        |node: &&Node| requests.iter().map(|(resource, asked)| fit.room_on(node).get(resource) / asked.max(1)).min();
    let mut domains = domains(cell, Some(shared_level(members)?));
    domains.iter_mut().for_each(|nodes| nodes.retain(|node| fit.on(node)));
    cell.index_of(domains.iter().max_by_key(|nodes| nodes.iter().filter_map(slots).sum::<u64>())?.first()?)
}

/// Places the members by first fit, the largest first, and looks at the first that is left over.
fn try_to_start(cell: &mut CellState, gang: Gang, mut members: Vec<Pod>) -> (Option<Reason>, Option<Reason>) {
    members.sort_by_key(|member| Reverse((member.requests().cpu, member.requests().memory)));
    let (stamp, mut effects, mut position) = (trial_stamp(cell), Vec::new(), best_start(cell, &members).unwrap_or(0));
    let (mut placed, mut left_over) = (0, Vec::<&Pod>::new());
    for member in &members {
        let is_hopeless = left_over.last().is_some_and(|last| last.class().id() == member.class().id());
        if placed == gang.lacking() || is_hopeless {
            continue;
        }
        let Some(found) = cell.pod(member.uid()).and_then(|member| first_fit(cell, &member, position)) else {
            left_over.push(member);
            continue;
        };
        position = found;
        let place = Operation::Place { pod: member.uid(), choice: cell.nodes()[found].id().into() };
        placed += usize::from(cell.try_operations(&[place], &stamp, &mut effects, Gangs::MayBePartial).is_ok());
    }
    let next = left_over.first().filter(|_| placed < gang.lacking()).and_then(|member| cell.pod(member.uid()));
    let findings = next.map_or((None, None), |next| {
        let barrier = barrier(cell, &next);
        let why = barrier.as_ref().map_or_else(|| prospects(cell, &next).to_string(), |it| it.message.clone());
        let (key, needed) = (gang.key(), gang.lacking());
        let message = format!("{key} must start {needed} members together, and {placed} fit now; for the next, {why}");
        // Room for one more member would not show that the rest get theirs.
        let preemption = barrier.is_none().then(|| preemption::judge_in(cell, &next));
        (Some(reason("GangDoesNotFit", message)), preemption.filter(|it| it.code != preemption::POSSIBLE))
    });
    cell.undo(&mut effects, 0);
    findings
}

fn first_fit(cell: &CellState, pod: &Pod, start: usize) -> Option<usize> {
    let (fit, nodes) = (cell.fit(pod.class()), cell.nodes());
    (start..nodes.len()).chain(0..start).find(|position| fit.on(&nodes[*position]))
}
