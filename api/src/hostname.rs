//! The host name that a workload gives to one of its pods.
//!
//! It is kept in an annotation and not in the pod's body, so that the pods of a workload share one body. Whoever reads
//! the pod sees it as `spec.hostname`.

use omega_cell::{Body, Draft, Object};
use serde_json::Value;

const HOSTNAME_ANNOTATION: &str = "omega/hostname";

/// Gives a new pod its host name. Its body must have none.
pub fn set_hostname(pod: &mut Draft, hostname: &str) {
    pod.annotations = pod.annotations.with(HOSTNAME_ANNOTATION, hostname);
}

/// Returns the host name that the pod has apart from its body.
pub fn given_hostname(pod: &Object) -> Option<&str> {
    pod.annotations().get(HOSTNAME_ANNOTATION)
}

/// Writes the pod's given host name into the JSON of its spec, unless that has one of its own.
pub fn add_hostname(pod: &Object, spec: &mut Value) {
    if let (Some(hostname), Some(fields)) = (given_hostname(pod), spec.as_object_mut()) {
        fields.entry("hostname").or_insert_with(|| hostname.into());
    }
}

/// Undoes [`add_hostname`] in a body that was printed from this pod, so that applying it changes nothing.
pub(crate) fn without_given_hostname(pod: &Object, body: &Body) -> Body {
    let Some(hostname) = given_hostname(pod) else { return body.clone() };
    let mut fields = body.to_value();
    if fields["spec"]["hostname"] != hostname || !pod.body().to_value()["spec"]["hostname"].is_null() {
        return body.clone();
    }
    if let Some(spec) = fields["spec"].as_object_mut() {
        spec.remove("hostname");
    }
    fields.into()
}
