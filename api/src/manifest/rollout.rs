//! The rules for the fields that steer a rollout.

use omega_cell::{Invalid, Portion};

use crate::kinds::{DAEMON_SET, DEPLOYMENT};
use crate::model::{ReplicatedSpec, Strategy, StrategyType};

/// Checks a workload's strategy and deadline. The path of a fault starts inside the spec.
pub(super) fn check(kind: &str, spec: &ReplicatedSpec) -> Result<(), Invalid> {
    let (field, strategy) =
        if kind == DEPLOYMENT { ("strategy", &spec.strategy) } else { ("updateStrategy", &spec.update_strategy) };
    check_bounds(kind, strategy).map_err(|invalid| invalid.under("rollingUpdate").under(field))?;
    if kind == DEPLOYMENT && spec.progress_deadline() <= spec.min_ready() {
        let invalid = Invalid::new("no pod could become available in this time", "make it more than minReadySeconds");
        return Err(invalid.under("progressDeadlineSeconds"));
    }
    Ok(())
}

fn check_bounds(kind: &str, strategy: &Strategy) -> Result<(), Invalid> {
    let Some(bounds) = &strategy.rolling_update else { return Ok(()) };
    match strategy.kind() {
        StrategyType::RollingUpdate => {}
        // Kubernetes lets a DaemonSet keep its bounds under OnDelete.
        _ if kind == DAEMON_SET => return Ok(()),
        other => return Err(Invalid::new(format!("has no meaning with the type {other:?}"), "remove it")),
    }
    let surge = Portion::read(&bounds.max_surge).map_err(|invalid| invalid.under("maxSurge"))?;
    let unavailable = Portion::read_part(&bounds.max_unavailable).map_err(|it| it.under("maxUnavailable"))?;
    let allows_a_pod = |portion: Portion| portion.rounded_up(1) > 0;
    // Only a Deployment surges by default, and every kind allows an unavailable pod by default.
    let may_surge = surge.map_or(kind == DEPLOYMENT, allows_a_pod);
    let (problem, remedy) = match (may_surge, unavailable.is_none_or(allows_a_pod)) {
        (false, false) => ("with neither a surge nor an unavailable pod, nothing could be replaced", "allow one"),
        (true, true) if kind == DAEMON_SET => ("a DaemonSet with a maxSurge needs 0 here", "write 0"),
        _ => return Ok(()),
    };
    Err(Invalid::new(problem, remedy).under("maxUnavailable"))
}
