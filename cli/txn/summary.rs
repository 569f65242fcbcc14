//! A transaction in a few words.

use omega_client::{Entry, Step};

use crate::output::text::counted;

/// How many different things a summary names before it only counts the rest.
const MAX_CLAUSES: usize = 3;

/// `place pod/web on n1`.
pub fn step(step: &Step) -> String {
    let object = step.object.map_or("an object that does not exist".into(), ToString::to_string);
    let node = step.node.map(|node| format!(" on {node}")).unwrap_or_default();
    format!("{} {object}{node}", step.action)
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
pub fn line(entry: &Entry) -> String {
    let committed = entry.groups().filter(|group| group.refusal().is_none());
    let mut parts = vec![steps(&committed.flat_map(|group| group.steps()).collect::<Vec<_>>())];
    if let Some((group, refusal)) = entry.groups().find_map(|group| Some((group, group.refusal()?))) {
        let asked = group.steps();
        let at_fault = asked.iter().find(|step| step.object == refusal.object());
        let winner = refusal.winner().map(|it| format!(", lost to {} at {}", it.stamp.author(), it.stamp.revision()));
        let (what, winner) = (at_fault.map_or_else(|| steps(&asked), step), winner.unwrap_or_default());
        parts.push(format!("refused: {what} ({}{winner})", refusal.rule()));
        parts.extend(
            Some(refused_groups(entry) - 1).filter(|more| *more > 0).map(|more| format!("{more} more refused")),
        );
    }
    parts.retain(|part| !part.is_empty());
    if parts.is_empty() { "no change".into() } else { parts.join("; ") }
}

/// `create 3 pods, status job/report`: like steps are counted, in the order in which they first appear.
fn steps(steps: &[Step]) -> String {
    let is_like =
        |a: &Step, b: &Step| a.action == b.action && a.object.map(|it| &it.kind) == b.object.map(|it| &it.kind);
    let (mut clauses, mut unnamed): (Vec<(&Step, usize)>, usize) = (Vec::new(), 0);
    for step in steps {
        match clauses.iter().position(|(first, _)| is_like(first, step)) {
            Some(index) => clauses[index].1 += 1,
            None if clauses.len() < MAX_CLAUSES => clauses.push((step, 1)),
            None => unnamed += 1,
        }
    }
    let clause = |(first, count): (&Step, usize)| match count {
        1 => step(first),
        _ => format!(
            "{} {}",
            first.action,
            counted(count, &first.object.map_or("object".into(), |it| it.kind.to_lowercase()))
        ),
    };
    let rest = (unnamed > 0).then(|| format!("{unnamed} more"));
    clauses.into_iter().map(clause).chain(rest).collect::<Vec<_>>().join(", ")
}
