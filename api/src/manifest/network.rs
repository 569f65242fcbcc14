//! The checks and warnings for Services and the cell's ranges.

use omega_cell::{Invalid, kind};
use serde_json::Value;

use crate::network::{Ranges, SERVICE, ServiceSpec};

/// Checks a Service or a CellConfig that has passed its schema.
pub(super) fn check(kind: &str, object: &Value) -> Result<(), Invalid> {
    match kind {
        // A name that is missing or generated is checked with the envelope.
        SERVICE => ServiceSpec::read(object["metadata"]["name"].as_str().unwrap_or("generated"), object).map(drop),
        kind::CELL_CONFIG => Ranges::read(object).map(drop),
        _ => Ok(()),
    }
}

/// Returns warnings for what is valid, but will not do what it would in Kubernetes.
pub(super) fn warnings(kind: &str, object: &Value) -> Vec<Invalid> {
    let (spec, mut warnings) = (&object["spec"], Vec::new());
    if kind != SERVICE {
        return warnings;
    }
    if spec["type"] == "LoadBalancer" {
        let remedy = "it acts as a NodePort; point your own balancer at the nodes";
        warnings.push(Invalid::new("Omega makes no load balancer for a Service", remedy).under("spec.type"));
    }
    if spec["type"] != "ExternalName" && spec["selector"].as_object().is_none_or(|labels| labels.is_empty()) {
        let remedy = "add one, or use type: ExternalName for a server outside the cell";
        warnings.push(Invalid::new("a Service without a selector has no endpoints", remedy).under("spec.selector"));
    }
    warnings
}
