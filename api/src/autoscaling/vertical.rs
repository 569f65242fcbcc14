//! What a VerticalPodAutoscaler asks for.

use std::collections::BTreeMap;

use omega_cell::{Invalid, quoted};
use serde_json::Value;

use super::{MEASURED, quantity};
use crate::json::items;

/// The modes in which recommendations are applied.
pub const UPDATING_MODES: [&str; 3] = ["Auto", "Recreate", "InPlaceOrRecreate"];
const ANY_CONTAINER: &str = "*";

/// The spec of a VerticalPodAutoscaler.
#[derive(Clone, Debug)]
pub struct Vertical {
    pub mode: String,
    /// The number of ready pods below which no recommendation is applied.
    pub min_replicas: u64,
    policies: BTreeMap<String, Value>,
}

/// What may be done to one resource of one container.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub min: u64,
    pub max: u64,
    pub moves_limit: bool,
}

impl Vertical {
    /// Reads the spec from a whole manifest or from a stored body.
    pub fn read(object: &Value) -> Result<Vertical, Invalid> {
        let (spec, mut policies) = (&object["spec"], BTreeMap::new());
        for (index, policy) in items(&spec["resourcePolicy"]["containerPolicies"]).enumerate() {
            let here = |invalid: Invalid| invalid.under(&format!("spec.resourcePolicy.containerPolicies[{index}]"));
            check_policy(policy).map_err(here)?;
            let name = policy["containerName"].as_str().unwrap_or(ANY_CONTAINER);
            if policies.insert(name.to_owned(), policy.clone()).is_some() {
                let invalid = Invalid::new(format!("two policies are for {}", quoted(name)), "keep one");
                return Err(here(invalid.under("containerName")));
            }
        }
        let update = &spec["updatePolicy"];
        let mode = update["updateMode"].as_str().unwrap_or(UPDATING_MODES[0]).into();
        Ok(Vertical { mode, min_replicas: update["minReplicas"].as_u64().unwrap_or(0), policies })
    }

    /// Whether the update mode applies recommendations.
    pub fn updates(&self) -> bool {
        UPDATING_MODES.contains(&self.mode.as_str())
    }

    /// Returns the bounds for one resource of a container, or `None` if the autoscaler must leave it alone.
    pub fn bounds(&self, container: &str, resource: &str) -> Option<Bounds> {
        let policy = self.policies.get(container).or(self.policies.get(ANY_CONTAINER)).unwrap_or(&Value::Null);
        let controlled = &policy["controlledResources"];
        let is_controlled =
            policy["mode"] != "Off" && (controlled.is_null() || items(controlled).any(|it| it == resource));
        is_controlled.then(|| bounds_in(policy, resource))
    }
}

fn bounds_in(policy: &Value, resource: &str) -> Bounds {
    Bounds {
        min: quantity(&policy["minAllowed"], resource).unwrap_or(0),
        max: quantity(&policy["maxAllowed"], resource).unwrap_or(u64::MAX),
        moves_limit: policy["controlledValues"] != "RequestsOnly",
    }
}

fn check_policy(policy: &Value) -> Result<(), Invalid> {
    for field in ["minAllowed", "maxAllowed"] {
        let mut named = policy[field].as_object().into_iter().flat_map(|amounts| amounts.keys());
        if let Some(other) = named.find(|resource| !MEASURED.contains(&resource.as_str())) {
            return Err(Invalid::new("this resource is not measured", "bound cpu or memory").under(other).under(field));
        }
    }
    for resource in MEASURED {
        let Bounds { min, max, .. } = bounds_in(policy, resource);
        if max < min.max(1) {
            let invalid = Invalid::new("is zero, or less than minAllowed", "raise it");
            return Err(invalid.under(resource).under("maxAllowed"));
        }
    }
    Ok(())
}
