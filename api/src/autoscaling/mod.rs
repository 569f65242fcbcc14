//! What the manifest reader, the controllers and the commands must agree on about autoscalers.

pub mod horizontal;
pub mod recommendation;
pub mod resize;
pub mod vertical;

use omega_cell::priority_limit::PriorityLimit;
use omega_cell::{Body, CellState, Invalid, Key, Object, Role, kind, parse_quantity};
use serde_json::Value;

use crate::host_access::host_access;
use crate::json::items;
use crate::text::plain;

pub const HORIZONTAL: &str = "HorizontalPodAutoscaler";
pub const VERTICAL: &str = "VerticalPodAutoscaler";
/// The resources whose use is measured.
pub const MEASURED: [&str; 2] = ["cpu", "memory"];

/// Checks the rules that span several fields of an autoscaler. Any other kind passes.
pub fn check(kind: &str, object: &Value) -> Result<(), Invalid> {
    match kind {
        HORIZONTAL => horizontal::Horizontal::read(object).map(drop),
        VERTICAL => vertical::Vertical::read(object).map(drop),
        _ => Ok(()),
    }
}

/// Returns the key of the workload that an autoscaler names.
pub fn target_of(autoscaler: &Object) -> Key {
    target_in(autoscaler.key(), autoscaler.body())
}

/// Like [`target_of`], for an autoscaler that may not exist yet.
pub fn target_in(autoscaler: &Key, body: &Body) -> Key {
    let field = if autoscaler.kind == HORIZONTAL { "scaleTargetRef" } else { "targetRef" };
    let target = &body.to_value()["spec"][field];
    let text = |field: &str| target[field].as_str().unwrap_or_default();
    Key::new(text("kind"), &autoscaler.namespace, text("name"))
}

/// Checks that the autoscaler's author may edit `target`. An autoscaler acts on its author's behalf, so it must not do
/// what the store would deny that author.
pub fn check_authority(cell: &CellState, autoscaler: &Object, target: &Object) -> Result<(), String> {
    let author = autoscaler.spec_stamp().author();
    if author.role == Role::User {
        let checked = PriorityLimit::of_user(cell, &author.name).check_object(cell, target);
        checked
            .map_err(|excess| format!("{author}, who wrote this, may not change {}, which {excess}", target.key()))?;
    }
    let Some(access) = host_access(&target.body().to_value()).filter(|_| author.role != Role::Admin) else {
        return Ok(());
    };
    let allows = |credential: &Object| {
        let grant = &credential.body().to_value()["spec"];
        let is_the_authors = items(&grant["actsAs"]).any(|name| name == author.name.as_str());
        is_the_authors && grant["role"] == author.role.as_str() && grant["allowHost"] == true
    };
    if cell.unordered(kind::CREDENTIAL).any(allows) {
        return Ok(());
    }
    Err(format!("{} has {access}, and {author}, who wrote this, has no credential with --allow-host", target.key()))
}

fn quantity(amounts: &Value, resource: &str) -> Option<u64> {
    parse_quantity(resource, &plain(amounts.get(resource)?)).ok()
}

/// Returns the autoscalers of one kind that name a workload, oldest first. This scans all objects of that kind.
pub fn autoscalers_of<'a>(cell: &'a CellState, kind: &str, workload: &Key) -> Vec<&'a Object> {
    let mut autoscalers = cell.list(kind);
    autoscalers.retain(|it| it.key().namespace == workload.namespace && target_of(it) == *workload);
    autoscalers
}

/// Whether one of these HorizontalPodAutoscalers measures `resource` against its request, which must then not be
/// resized.
pub fn scales_by_request(horizontal: &[&Object], resource: &str) -> bool {
    let specs = horizontal.iter().filter_map(|it| horizontal::Horizontal::read(&it.body().to_value()).ok());
    let mut metrics = specs.flat_map(|spec| spec.metrics);
    metrics.any(|metric| metric.resource == resource && matches!(metric.goal, horizontal::Goal::Utilization(_)))
}
