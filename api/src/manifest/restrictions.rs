//! Refuses the kinds, labels and annotations that forbid something which Omega would not forbid. Such fields are
//! marked in the schema.

use omega_cell::{Invalid, kind};
use serde_json::Value;

/// Each kind with its API group, and what Omega does instead.
pub(super) const REFUSED_KINDS: [(&str, &str, &str); 6] = [
    ("NetworkPolicy", "networking.k8s.io", "every pod can reach every other"),
    ("AdminNetworkPolicy", "policy.networking.k8s.io", "every pod can reach every other"),
    ("BaselineAdminNetworkPolicy", "policy.networking.k8s.io", "every pod can reach every other"),
    ("PodSecurityPolicy", "policy", "only credentials with --allow-host can reach into a node"),
    ("ValidatingAdmissionPolicyBinding", "admissionregistration.k8s.io", "no admission policy is evaluated"),
    ("ValidatingWebhookConfiguration", "admissionregistration.k8s.io", "no webhook is called"),
];
const POD_SECURITY_LABEL: &str = "pod-security.kubernetes.io/enforce";
const APP_ARMOR_PREFIX: &str = "container.apparmor.security.beta.kubernetes.io/";
/// Where each built-in kind has the annotations of its pods.
const POD_ANNOTATIONS: [&str; 3] = [
    "/metadata/annotations",
    "/spec/template/metadata/annotations",
    "/spec/jobTemplate/spec/template/metadata/annotations",
];

pub(super) fn cannot_enforce(instead: &str) -> Invalid {
    Invalid::new(format!("Omega cannot enforce this: {instead}"), "remove it if you can do without it")
}

/// For an object that has passed its schema.
pub(super) fn check(kind: &str, object: &Value) -> Result<(), Invalid> {
    let group = object["apiVersion"].as_str().and_then(|version| version.split_once('/')).map(|(group, _)| group);
    let is_of_group = |own: &str| group.is_none_or(|group| group == own || group == "extensions");
    if let Some((.., instead)) = REFUSED_KINDS.iter().find(|(name, own, _)| *name == kind && is_of_group(own)) {
        return Err(cannot_enforce(instead).under("kind"));
    }
    let level = object["metadata"]["labels"][POD_SECURITY_LABEL].as_str();
    if kind == kind::NAMESPACE && level.is_some_and(|level| level != "privileged") {
        let instead = "only credentials with --allow-host can reach into a node, in any namespace";
        return Err(cannot_enforce(instead).under(POD_SECURITY_LABEL).under("metadata.labels"));
    }
    for path in POD_ANNOTATIONS {
        let mut annotations = object.pointer(path).and_then(Value::as_object).into_iter().flatten();
        if let Some((key, _)) =
            annotations.find(|(key, value)| key.starts_with(APP_ARMOR_PREFIX) && *value != "unconfined")
        {
            return Err(cannot_enforce("it loads no AppArmor profile").under(key).under(&path[1..].replace('/', ".")));
        }
    }
    Ok(())
}
