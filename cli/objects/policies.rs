//! The objects that tune the rules: priority classes, gangs, quotas and budgets. Their statuses follow from the pods.

use omega_core::testing::TestCell;
use omega_core::{CellState, Draft, Group, Key, Object, Timestamp, format_quantity, kind};
use serde_json::{Value, json};

use super::columns::Column;
use super::selection::{Found, Selection};
use crate::output::text::{self, plain};

/// The creation time of the built-in objects.
const ALWAYS: Timestamp = Timestamp(0);

/// Whether showing this kind needs the rest of the cell.
pub fn needs_cell(kind: &str) -> bool {
    [
        kind::NODE,
        kind::PRIORITY_CLASS,
        kind::POD_GROUP,
        kind::RESOURCE_QUOTA,
        kind::DISRUPTION_BUDGET,
        kind::CLUSTER_QUEUE,
    ]
    .contains(&kind)
}

/// Like [`Selection::find_in`], but includes the built-in priority classes that no object replaces.
pub fn find_in(selection: &Selection, cell: &CellState) -> Found {
    let mut elsewhere = TestCell::copy_of(&CellState::default(), ALWAYS);
    for (name, value) in cell.built_in_priorities() {
        let key = Key::new(kind::PRIORITY_CLASS, "", name);
        if cell.get(&key).is_none() {
            let draft = Draft::new(key, json!({"apiVersion": "scheduling.k8s.io/v1", "value": value}));
            elsewhere.commit(Group::new().create(draft)).expect("a built-in class is valid");
        }
    }
    selection.find_among(&[cell, elsewhere.state()])
}

/// Whether the object is built in. No transaction made such an object, so its uid and its time of creation mean
/// nothing.
pub fn is_built_in(object: &Object) -> bool {
    [kind::PRIORITY_CLASS, kind::RULES_VERSION].contains(&object.key().kind.as_str())
        && object.created().time() == ALWAYS
}

/// Returns the derived status of a priority class, gang, quota or budget, and `None` for other kinds.
pub fn status(object: &Object, cell: &CellState) -> Option<Value> {
    let key = object.key();
    match key.kind.as_str() {
        kind::PRIORITY_CLASS => is_built_in(object).then(|| json!({"builtIn": true})),
        kind::POD_GROUP => {
            let gang = cell.gang_named(key);
            let (placed, waiting) = (gang.placed().len(), gang.waiting().len());
            let phase = match gang.lacking() {
                0 if placed + waiting == 0 => "Finished",
                0 => "Scheduled",
                _ => "Pending",
            };
            Some(json!({"phase": phase, "placed": placed, "waiting": waiting}))
        }
        kind::RESOURCE_QUOTA => {
            let mut status = json!({"used": {}, "hard": {}});
            for (entry, resource, used, hard) in cell.quota_usage(key) {
                status["used"][&entry] = json!(format_quantity(resource, used));
                status["hard"][&entry] = json!(format_quantity(resource, hard));
            }
            Some(status)
        }
        kind::DISRUPTION_BUDGET => cell.budget_usage(key).map(|(ready, needed, expected)| {
            let allowed = ready.saturating_sub(needed);
            json!({"currentHealthy": ready, "desiredHealthy": needed, "expectedPods": expected, "disruptionsAllowed": allowed})
        }),
        _ => None,
    }
}

/// Returns the columns of a priority class, gang, quota or budget, and none for other kinds.
pub fn columns(object: &Object, body: &Value, cell: &CellState) -> Vec<Column> {
    let (spec, status) = (&body["spec"], status(object, cell).unwrap_or_default());
    let or = |value: &Value, default: &str| if value.is_null() { default.into() } else { plain(value) };
    match object.key().kind.as_str() {
        kind::PRIORITY_CLASS => vec![
            ("VALUE", or(&body["value"], "0")),
            ("GLOBAL-DEFAULT", or(&body["globalDefault"], "false")),
            ("PREEMPTION-POLICY", or(&body["preemptionPolicy"], "PreemptLowerPriority")),
        ],
        kind::POD_GROUP => vec![
            ("STATUS", plain(&status["phase"])),
            ("MIN-MEMBER", or(&spec["minMember"], "1")),
            ("PLACED", plain(&status["placed"])),
            ("WAITING", plain(&status["waiting"])),
        ],
        kind::RESOURCE_QUOTA => {
            let pair =
                |(entry, it, used, hard)| format!("{entry}={}/{}", text::amount(it, used), text::amount(it, hard));
            let pairs: Vec<String> = cell.quota_usage(object.key()).into_iter().map(pair).collect();
            vec![("USED/HARD", pairs.join(","))]
        }
        kind::DISRUPTION_BUDGET => vec![
            ("MIN-AVAILABLE", or(&spec["minAvailable"], "N/A")),
            ("MAX-UNAVAILABLE", or(&spec["maxUnavailable"], "N/A")),
            ("READY", format!("{}/{}", or(&status["currentHealthy"], "0"), or(&status["expectedPods"], "0"))),
            ("ALLOWED-DISRUPTIONS", plain(&status["disruptionsAllowed"])),
        ],
        _ => Vec::new(),
    }
}
