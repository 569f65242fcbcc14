//! What a `ResourceQuota` allows a namespace's placed pods to ask for.

use serde_json::Value;

use crate::Name;
use crate::fields::{Checked, each, entries, field};
use crate::resources::amount;

/// The resource whose requests an entry of `spec.hard` bounds. Other entries, such as `limits.cpu`, are not enforced.
pub fn quota_resource(entry: &str) -> Option<&str> {
    match entry {
        "count/pods" => Some("pods"),
        "cpu" | "memory" | "pods" | "ephemeral-storage" => Some(entry),
        // This one is about volume claims.
        "requests.storage" => None,
        _ if entry.starts_with("hugepages-") => Some(entry),
        _ => entry.strip_prefix("requests."),
    }
}

/// Resources with their bounds. A bound of zero is not the same as none.
pub(crate) type Quota = Vec<(Name, u64)>;

/// A quota with scopes is for some pods only, and bounds nothing here.
pub(crate) fn read(body: &Value) -> Checked<Quota> {
    field(body, "spec", |spec| {
        let bound =
            |entry, quantity| quota_resource(entry).map(|it| Ok((it.into(), amount(it, quantity)?))).transpose();
        let bounds = field(spec, "hard", |hard| entries(hard, bound))?;
        let is_scoped = !(each(spec, "scopes", Ok)?.is_empty() && spec["scopeSelector"].is_null());
        Ok(bounds.into_iter().flatten().filter(|_| !is_scoped).collect())
    })
}
