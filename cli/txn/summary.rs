//! A transaction in a few words.

use omega_client::{Entry, Step, Stop, format_time};

use super::nodes::NodeNames;
use crate::output::text::{counted, devices};

/// How many different things a summary names before it only counts the rest.
const MAX_CLAUSES: usize = 3;

/// `place pod/web on n1`, `evict pod/low (preempted for pod/web)`.
pub fn step(step: &Step, nodes: &NodeNames) -> String {
    let object = step.object.map_or("an object that does not exist".into(), ToString::to_string);
    let mut words = format!("{} {object}", step.action);
    words.extend(step.node.map(|node| format!(" on {node}")));
    words.extend(devices(step.devices()).map(|devices| format!(" with {devices}")));
    if let Some((hold, node)) = step.hold().and_then(|hold| Some((hold, hold.node?))) {
        words += &format!(" on {} until {}", nodes.of(node), format_time(hold.until));
    }
    words + &eviction(&[step])
}

/// ` (preempted for pod/web)`, as far as all the steps agree on it.
fn eviction(steps: &[&Step]) -> String {
    let stops: Vec<&Stop> = steps.iter().filter(|step| step.action == "evict").filter_map(|step| step.stop()).collect();
    let Some(first) = stops.first().filter(|first| stops.iter().all(|it| it.reason == first.reason)) else {
        return String::new();
    };
    match first.beneficiary.as_ref().filter(|_| stops.iter().all(|it| it.beneficiary == first.beneficiary)) {
        Some(pod) => format!(" ({} for {pod})", first.reason),
        None => format!(" ({})", first.reason),
    }
}

pub fn refused_groups(entry: &Entry) -> usize {
    entry.groups().filter(|group| group.refusal().is_some()).count()
}

/// `committed`, `refused`, or `partial` if its groups fared differently.
pub fn verdict(entry: &Entry) -> &'static str {
    match refused_groups(entry) {
        0 => "committed",
        refused if refused == entry.groups().len() => "refused",
        _ => "partial",
    }
}

/// What was done, and then the first refusal.
pub fn line(entry: &Entry, nodes: &NodeNames) -> String {
    let committed = entry.groups().filter(|group| group.refusal().is_none());
    let mut parts = vec![steps(&committed.flat_map(|group| group.steps()).collect::<Vec<_>>(), nodes)];
    if let Some((group, refusal)) = entry.groups().find_map(|group| Some((group, group.refusal()?))) {
        let asked = group.steps();
        let at_fault = asked.iter().find(|step| step.object == refusal.object());
        let winner = refusal.winner().map(|it| format!(", lost to {} at {}", it.stamp.author(), it.stamp.revision()));
        let (what, winner) =
            (at_fault.map_or_else(|| steps(&asked, nodes), |it| step(it, nodes)), winner.unwrap_or_default());
        parts.push(format!("refused: {what} ({}{winner})", refusal.rule()));
        parts.extend(
            Some(refused_groups(entry) - 1).filter(|more| *more > 0).map(|more| format!("{more} more refused")),
        );
    }
    parts.retain(|part| !part.is_empty());
    if parts.is_empty() { "no change".into() } else { parts.join("; ") }
}

/// `create 3 pods, status job/report`: like steps are counted, in the order in which they first appear.
fn steps(steps: &[Step], nodes: &NodeNames) -> String {
    let is_like =
        |a: &Step, b: &Step| a.action == b.action && a.object.map(|it| &it.kind) == b.object.map(|it| &it.kind);
    let (mut clauses, mut unnamed): (Vec<Vec<&Step>>, usize) = (Vec::new(), 0);
    for step in steps {
        match clauses.iter().position(|alike| is_like(alike[0], step)) {
            Some(index) => clauses[index].push(step),
            None if clauses.len() < MAX_CLAUSES => clauses.push(vec![step]),
            None => unnamed += 1,
        }
    }
    let clause = |alike: Vec<&Step>| match alike[..] {
        [only] => step(only, nodes),
        _ => {
            let noun = alike[0].object.map_or("object".into(), |it| it.kind.to_lowercase());
            format!("{} {}{}", alike[0].action, counted(alike.len(), &noun), eviction(&alike))
        }
    };
    let rest = (unnamed > 0).then(|| format!("{unnamed} more"));
    clauses.into_iter().map(clause).chain(rest).collect::<Vec<_>>().join(", ")
}
