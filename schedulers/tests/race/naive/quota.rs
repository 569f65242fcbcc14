//! `quota`, as far as it is about pods.

use serde_json::Value;

use super::model::requests_of;
use super::values::{amount, amounts, entries, list, text, thousandths};
use super::{Cell, Findings, Item, successors};

/// `counts` says which other pods use the quota. If the pod `inherits`, the oldest room that is held for it as a
/// successor does not count.
pub fn quota(
    cell: &Cell,
    pod: &Item,
    clause: &'static str,
    counts: fn(&Item) -> bool,
    inherits: bool,
    found: &mut Findings,
) {
    cell.all("ResourceQuota").for_each(|quota| one_quota(cell, quota, pod, (clause, counts), inherits, found));
}

/// Whether `victim` uses a quota that has no room for `pod`.
pub fn takes_its_resource_quota(cell: &Cell, pod: &Item, victim: &Item) -> bool {
    cell.all("ResourceQuota").filter(|quota| includes(cell, quota, victim)).any(|quota| {
        let mut found = Findings::default();
        one_quota(cell, quota, pod, ("short", Item::takes_room), true, &mut found);
        found.broken.contains("short")
    })
}

fn includes(cell: &Cell, quota: &Item, pod: &Item) -> bool {
    pod.namespace == quota.namespace && is_in_scopes(cell, quota.spec(), pod)
}

fn one_quota(
    cell: &Cell,
    quota: &Item,
    pod: &Item,
    (clause, counts): (&'static str, fn(&Item) -> bool),
    inherits: bool,
    found: &mut Findings,
) {
    let inherited = successors::oldest_for(cell, pod).filter(|_| inherits).map(|hold| hold.uid);
    let holds = cell.all("SuccessorHold").filter(|it| it.namespace == pod.namespace && Some(it.uid) != inherited);
    for (entry, most) in entries(&quota.spec()["hard"]).filter(|_| includes(cell, quota, pod)) {
        let limited = entry.strip_prefix("limits.");
        let resource = limited.or(entry.strip_prefix("requests.")).or(entry.strip_prefix("count/")).unwrap_or(entry);
        let used_by = |it: &Item| match limited {
            Some(_) => amount(&it.limits(), resource),
            None => amount(it.requests(), resource),
        };
        if matches!(resource, "cpu" | "memory") {
            found.require("quota/stated", states(pod, resource, limited.is_some()));
        }
        if used_by(pod) > 0 {
            let users = cell.all("Pod").filter(|it| includes(cell, quota, it) && (it.uid == pod.uid || counts(it)));
            let held: u64 = holds.clone().map(|hold| successors::held(hold, resource)).sum();
            found.require(clause, users.map(used_by).sum::<u64>() + held <= thousandths(most));
        }
    }
}

fn states(pod: &Item, resource: &str, is_limit: bool) -> bool {
    let containers = || ["containers", "initContainers"].into_iter().flat_map(|name| list(&pod.spec()[name]));
    if is_limit {
        return containers().all(|it| amount(&amounts(&it["resources"]["limits"]), resource) > 0);
    }
    containers().all(|it| requests_of(it).contains_key(resource))
        && containers().any(|it| amount(&requests_of(it), resource) > 0)
}

fn is_in_scopes(cell: &Cell, spec: &Value, pod: &Item) -> bool {
    let is_best_effort = ["cpu", "memory"].iter().all(|it| amount(pod.requests(), it) + amount(&pod.limits(), it) == 0);
    let is_in_scope = |scope: &Value| is_best_effort == (text(scope) == "BestEffort");
    let is_in_class = |test: &Value| {
        let is_listed =
            priority_class(cell, pod).is_some_and(|class| list(&test["values"]).iter().any(|it| it == class));
        is_listed == (test["operator"] == "In")
    };
    list(&spec["scopes"]).iter().all(is_in_scope)
        && list(&spec["scopeSelector"]["matchExpressions"]).iter().all(is_in_class)
}

/// The class that the pod names, or else the default class if the pod has its priority.
fn priority_class<'c>(cell: &'c Cell, pod: &'c Item) -> Option<&'c str> {
    let defaults = cell.all("PriorityClass").filter(|class| class.body["globalDefault"] == true);
    let default = defaults.min_by_key(|class| class.body["value"].as_i64());
    let default = default.filter(|class| class.body["value"] == pod.priority).map(|class| class.name.as_str());
    pod.spec()["priorityClassName"].as_str().or(default)
}
