//! How a scheduler is doing, in a word, and what is wrong with it, in sentences.

use std::collections::BTreeMap;

use omega_api::text::counted;
use omega_core::{Instance, Name, Report, Rule, Standing, Tally};

/// A round that has run for this long counts as stuck. A normal one takes about a millisecond.
const STUCK_SECONDS: f64 = 5.0;
/// Fewer refusals than this are no pattern.
const FEW_REFUSALS: u64 = 3;
/// Races spread over the nodes, so this many on one node are a loop, however much else was committed.
const MANY_ON_ONE_NODE: u64 = 20;
const MAX_KEYS_SHOWN: usize = 3;

pub fn instance_word(instance: &Instance) -> &'static str {
    match &instance.report {
        Some(report) if report.deciding_seconds >= STUCK_SECONDS => "Stuck",
        _ if !instance.is_active => "Standby",
        Some(report) if report.is_panicking => "Panicking",
        _ => "Active",
    }
}

/// Returns a scheduler's state: the worst among its active instances. A stuck instance that has been replaced no longer
/// counts.
pub fn word(standing: &Standing) -> &'static str {
    let has_on_duty = standing.instances.iter().any(|instance| instance.is_active);
    let speaking = || standing.instances.iter().filter(|instance| instance.is_active || !has_on_duty);
    let worst =
        ["Stuck", "Panicking", "Active", "Standby"].into_iter().find(|it| speaking().any(|i| instance_word(i) == *it));
    if standing.is_paused { "Paused" } else { worst.unwrap_or("NotRunning") }
}

/// Returns the lag of the active instance that is furthest behind.
pub fn lag(standing: &Standing) -> Option<u64> {
    standing.instances.iter().filter(|it| it.is_active && it.report.is_some()).map(|instance| instance.lag).max()
}

fn commonest(counts: &BTreeMap<Name, u64>) -> Vec<(&Name, u64)> {
    let mut counts: Vec<(&Name, u64)> = counts.iter().map(|(key, count)| (key, *count)).collect();
    counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    counts
}

/// Formats counts like `capacity=12,port=1`, the commonest first.
pub fn breakdown(counts: &BTreeMap<Name, u64>, is_whole: bool) -> String {
    let shown = if is_whole { counts.len() } else { MAX_KEYS_SHOWN };
    let pairs = commonest(counts).into_iter().take(shown).map(|(key, count)| format!("{key}={count}"));
    pairs.chain((counts.len() > shown).then(|| "...".into())).collect::<Vec<_>>().join(",")
}

/// Returns the problems that an operator should know of. Losing a race now and then is routine, and is not one.
pub fn problems(standing: &Standing) -> Vec<String> {
    let (name, mut problems) = (&standing.name, Vec::new());
    let queue = format!("{} waiting", counted(standing.waiting as usize, "pod"));
    if standing.is_paused {
        problems.push(format!("is paused, with {queue}; `omega scheduler resume {name}` lets it go on"));
    }
    if standing.instances.is_empty() && standing.waiting > 0 {
        problems.push(format!("is not running, with {queue}; start it, or correct the pods' schedulerName"));
    }
    if is_more_than_racing(&standing.tally) {
        problems.push(refusals(&standing.tally, "by the store"));
    }
    for instance in &standing.instances {
        let which = if standing.instances.len() > 1 { format!("(instance {}) ", instance.id) } else { String::new() };
        problems.extend(instance.report.iter().flat_map(faults).map(|fault| format!("{which}{fault}")));
    }
    problems
}

fn is_more_than_racing(tally: &Tally) -> bool {
    let on_one_node = tally.by_node.values().copied().max().unwrap_or(0);
    [Rule::Ownership, Rule::Invalid].iter().any(|rule| tally.by_rule.contains_key(rule.as_str()))
        || (tally.conflicts >= FEW_REFUSALS && tally.conflicts > tally.commits)
        || (on_one_node >= MANY_ON_ONE_NODE && on_one_node > tally.conflicts / 2)
}

fn faults(report: &Report) -> Vec<String> {
    let mut faults = Vec::new();
    if report.deciding_seconds >= STUCK_SECONDS {
        faults.push(format!("is stuck: one round has run for {:.0}s; restart it", report.deciding_seconds));
    }
    if report.planning.conflicts >= FEW_REFUSALS {
        faults.push(refusals(&report.planning, "in its own plan"));
    }
    if let Some(panic) = &report.last_panic {
        faults.push(format!("has panicked {}, last with: {panic}", counted(report.panics as usize, "time")));
    }
    faults
}

fn refusals(tally: &Tally, by_whom: &str) -> String {
    let times = counted(tally.conflicts as usize, "time");
    let place = match commonest(&tally.by_node).first() {
        Some((node, count)) if *count == tally.conflicts => format!(" on {node}"),
        Some((node, count)) => format!(", {count} of them on {node},"),
        None => String::new(),
    };
    let last = tally.last_refusal.as_deref().unwrap_or_default();
    format!("was refused {times}{place} {by_whom}; last by rule {last}")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn races_are_routine_and_loops_are_not() {
        for (tally, expected) in [
            (json!({"commits": 0, "conflicts": 1, "byNode": {"n1": 1}}), false),
            (json!({"commits": 900, "conflicts": 60, "byNode": {"n1": 20, "n2": 20, "n3": 20}}), false),
            (json!({"commits": 900, "conflicts": 60, "byNode": {"n1": 58, "n2": 2}}), true),
            (json!({"commits": 2, "conflicts": 3}), true),
            (json!({"commits": 900, "conflicts": 1, "byRule": {"ownership": 1}}), true),
        ] {
            assert_eq!(is_more_than_racing(&serde_json::from_value(tally.clone()).unwrap()), expected, "{tally}");
        }
    }
}
