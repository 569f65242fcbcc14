//! The limit on the size of a workload. The rules read nothing else of one.

use serde_json::Value;

use crate::Body;
use crate::fields::{Checked, Invalid};
use crate::limits::MAX_REPLICAS;

pub(crate) fn check_replicas(kind: &str, body: &Body) -> Checked<()> {
    let paths: &[&str] = match kind {
        "Deployment" | "ReplicaSet" | "ReplicationController" | "StatefulSet" => &["spec.replicas"],
        "Job" => &["spec.completions", "spec.parallelism"],
        "CronJob" => &["spec.jobTemplate.spec.completions", "spec.jobTemplate.spec.parallelism"],
        _ => return Ok(()),
    };
    let body = body.to_value();
    for path in paths {
        let count: &Value = path.split('.').fold(&body, |parent, field| &parent[field]);
        if count.as_f64().is_some_and(|count| count > MAX_REPLICAS as f64) {
            let problem = format!("{count} is past the limit of {MAX_REPLICAS} replicas");
            return Err(Invalid::new(problem, "split the workload").under(path));
        }
    }
    Ok(())
}
