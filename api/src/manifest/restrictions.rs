//! Refuses the kinds, labels and annotations that forbid something which Omega would not forbid. Such fields are
//! marked in the schema.

use omega_cell::{Invalid, kind};
use serde_json::Value;

use crate::kinds;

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

/// Checks an object that has passed its schema.
pub(super) fn check(kind: &str, object: &Value) -> Result<(), Invalid> {
    let group = object["apiVersion"].as_str().and_then(|version| version.split_once('/')).map(|(group, _)| group);
    let is_of_group = |own: &str| group.is_none_or(|group| group == own || group == "extensions");
    if let Some(instead) = kinds::find(kind).filter(|known| is_of_group(known.group())).and_then(|known| known.refusal)
    {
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
