//! A transaction in a few words.

use std::fmt;

use omega_api::text::{counted, devices, refused, verdict};
use omega_cell::Stop;

use super::{Entry, Step};
use crate::format_time;

/// How many different things a summary names before it only counts the rest.
const MAX_CLAUSES: usize = 3;

/// `place pod/web on n1`, `evict pod/low on n1 (preempted for pod/web)`.
impl fmt::Display for Step<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let object = self.object.map_or("an object that does not exist".into(), ToString::to_string);
        let mut words = format!("{} {object}", self.action);
        words.extend(self.node.map(|node| format!(" on {node}")));
        words.extend(devices(self.devices()).map(|devices| format!(" with {devices}")));
        words.extend(self.admission().map(|admission| format!(" from the quota of {}", admission.cluster_queue)));
        words.extend(self.hold().and_then(|hold| hold.start).map(|start| format!(" from {}", format_time(start))));
        words.extend(self.hold().map(|hold| format!(" until {}", format_time(hold.until))));
        f.write_str(&(words + &eviction(&[self])))
    }
}

/// Returns a suffix such as ` (preempted for pod/web)`, with as much as all the evictions among `steps` agree on.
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

impl Entry {
    pub(super) fn refused_groups(&self) -> usize {
        self.groups().filter(|group| group.refusal().is_some()).count()
    }

    /// Returns `committed`, `refused`, or `partial` if its groups fared differently.
    pub fn verdict(&self) -> &'static str {
        verdict(self.refused_groups(), self.groups().len())
    }

    /// Returns one line for people: what was done, and then the first refusal. Its wording may change.
    pub fn summary(&self) -> String {
        let committed = self.groups().filter(|group| group.refusal().is_none());
        let mut parts = vec![steps(&committed.flat_map(|group| group.steps()).collect::<Vec<_>>())];
        if let Some((group, refusal)) = self.groups().find_map(|group| Some((group, group.refusal()?))) {
            let asked = group.steps();
            let at_fault = asked.iter().find(|step| step.object == refusal.object());
            parts.push(refused(at_fault.map_or_else(|| steps(&asked), ToString::to_string), refusal));
            parts.extend(
                Some(self.refused_groups() - 1).filter(|more| *more > 0).map(|more| format!("{more} more refused")),
            );
        }
        parts.retain(|part| !part.is_empty());
        if parts.is_empty() { "no change".into() } else { parts.join("; ") }
    }
}

/// Summarises steps as in `create 3 pods, status job/report`. Similar steps are counted, in the order in which they
/// first appear.
fn steps(steps: &[Step]) -> String {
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
        [only] => only.to_string(),
        _ => {
            let noun = alike[0].object.map_or("object".into(), |it| it.kind.to_lowercase());
            format!("{} {}{}", alike[0].action, counted(alike.len(), &noun), eviction(&alike))
        }
    };
    let rest = (unnamed > 0).then(|| format!("{unnamed} more"));
    clauses.into_iter().map(clause).chain(rest).collect::<Vec<_>>().join(", ")
}
