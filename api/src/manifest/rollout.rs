//! The rules for the fields that steer a rollout.

use omega_cell::{Invalid, Portion};
use serde_json::Value;

use crate::workload::progress_deadline;

/// Paths start inside the spec.
pub(super) fn check(kind: &str, spec: &Value) -> Result<(), Invalid> {
    let field = if kind == "Deployment" { "strategy" } else { "updateStrategy" };
    strategy(kind, &spec[field]).map_err(|invalid| invalid.under("rollingUpdate").under(field))?;
    if kind == "Deployment" && progress_deadline(spec).as_secs() <= spec["minReadySeconds"].as_u64().unwrap_or(0) {
        let invalid = Invalid::new("no pod could become available in this time", "make it more than minReadySeconds");
        return Err(invalid.under("progressDeadlineSeconds"));
    }
    Ok(())
}

fn strategy(kind: &str, strategy: &Value) -> Result<(), Invalid> {
    let bounds = &strategy["rollingUpdate"];
    // Kubernetes lets a DaemonSet keep them under OnDelete.
    if let Some(other) = strategy["type"].as_str().filter(|it| *it != "RollingUpdate" && !bounds.is_null()) {
        let invalid = Invalid::new(format!("has no meaning with the type {other}"), "remove it");
        return if kind == "DaemonSet" { Ok(()) } else { Err(invalid) };
    }
    let surge = Portion::read(&bounds["maxSurge"]).map_err(|invalid| invalid.under("maxSurge"))?;
    let unavailable = Portion::read_part(&bounds["maxUnavailable"]).map_err(|it| it.under("maxUnavailable"))?;
    let is_zero = |portion: Option<Portion>| portion.map(|portion| portion.rounded_up(1) == 0);
    let (problem, remedy) = match (is_zero(surge).unwrap_or(kind != "Deployment"), is_zero(unavailable)) {
        (true, Some(true)) => ("with neither a surge nor an unavailable pod, nothing could be replaced", "allow one"),
        (false, None | Some(false)) if kind == "DaemonSet" => ("a DaemonSet with a maxSurge needs 0 here", "write 0"),
        _ => return Ok(()),
    };
    Err(Invalid::new(problem, remedy).under("maxUnavailable"))
}
