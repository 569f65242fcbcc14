//! The statuses of objects: the library's words for them, and what only the cell knows of them.

use omega_api::json::items;
use omega_api::json::object_to_json;
use omega_core::{CellState, Object, format_quantity};
pub use omega_inspect::display::status::*;
use serde_json::{Value, json};

use super::policies;

/// Returns the object as `get -o json` shows it. It gains what only the cell knows, such as what is used of a node or a
/// quota.
pub fn to_json(object: &Object, cell: &CellState) -> Value {
    let mut manifest = object_to_json(object);
    if let Some(status) = policies::status(object, cell) {
        manifest["status"] = status;
    }
    if policies::is_built_in(object) {
        manifest["metadata"] = json!({"name": object.name()});
    } else if let Some(node) = cell.node(object.uid()) {
        let offered = node.allocatable().iter().chain(node.used().iter());
        let used = offered.map(|(name, _)| (name, format_quantity(name, node.used().get(name))));
        manifest["status"]["used"] = used.collect();
        let (status, reason) = match (node.is_fake(), node.is_ready()) {
            (true, _) => ("True", "FakeNode"),
            (false, true) => ("True", "AgentHoldsLease"),
            (false, false) => ("False", "NoAgent"),
        };
        let others = items(&manifest["status"]["conditions"]).filter(|it| it["type"] != "Ready").cloned();
        let ready = json!({"type": "Ready", "status": status, "reason": reason});
        manifest["status"]["conditions"] = [ready].into_iter().chain(others).collect();
    }
    manifest
}
