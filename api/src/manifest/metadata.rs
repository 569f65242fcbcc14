//! Reads the finalizers and the owner references in an object's `metadata`.

use omega_cell::{Invalid, Key, Name, Uid};
use serde_json::Value;

use crate::json::UNCOUNTED_FINALIZER;
use crate::kinds::{group_of, plain_name};

/// Omega does the work of these finalizers in its own way, so no controller would ever remove one.
const BUILT_IN_FINALIZERS: [&str; 5] = [
    UNCOUNTED_FINALIZER,
    "batch.kubernetes.io/job-tracking",
    "kubernetes.io/pv-protection",
    "kubernetes.io/pvc-protection",
    "service.kubernetes.io/load-balancer-cleanup",
];

/// An entry of `metadata.ownerReferences`. It counts only if the cell has such an object with this uid.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OwnerReference {
    pub group: String,
    pub kind: String,
    pub name: String,
    pub uid: Uid,
    pub is_controller: bool,
    pub blocks_deletion: bool,
}

impl OwnerReference {
    /// Returns the keys that the owner of an object in `namespace` may have, since a reference does not say its scope.
    pub fn possible_keys(&self, namespace: &str) -> Vec<Key> {
        let mut kinds = vec![plain_name(&self.kind, &self.group)];
        if !self.group.is_empty() {
            kinds.push(format!("{}.{}", self.kind, self.group));
        }
        kinds.iter().flat_map(|kind| [namespace, ""].map(|namespace| Key::new(kind, namespace, &self.name))).collect()
    }
}

/// Returns `None` if the manifest has no finalizer that Omega stores and does not state an empty list either.
pub(super) fn finalizers(metadata: &Value) -> Option<Vec<Name>> {
    let stated = metadata["finalizers"].as_array()?;
    let names = stated.iter().filter_map(Value::as_str).filter(|name| !BUILT_IN_FINALIZERS.contains(name));
    let names = Vec::from_iter(names.map(Name::from));
    (stated.is_empty() || !names.is_empty()).then_some(names)
}

/// Returns the owner references, or `None` if there is no usable one and no explicit empty list. A reference whose uid
/// is not a number comes from a Kubernetes cluster, and is left out.
pub(super) fn owner_references(metadata: &Value) -> Result<Option<Vec<OwnerReference>>, Invalid> {
    let Some(stated) = metadata["ownerReferences"].as_array() else { return Ok(None) };
    let read = |entry: &Value| {
        Some(OwnerReference {
            group: group_of(entry["apiVersion"].as_str().unwrap_or_default()).into(),
            kind: entry["kind"].as_str().filter(|kind| !kind.is_empty())?.into(),
            name: entry["name"].as_str().filter(|name| !name.is_empty())?.into(),
            uid: Uid(entry["uid"].as_str()?.parse().ok()?),
            is_controller: entry["controller"] == true,
            blocks_deletion: entry["blockOwnerDeletion"] == true,
        })
    };
    let references = Vec::from_iter(stated.iter().filter_map(read));
    if references.iter().filter(|reference| reference.is_controller).count() > 1 {
        let invalid = Invalid::new("names more than one controller", "set controller: true on only one");
        return Err(invalid.under("metadata.ownerReferences"));
    }
    Ok((stated.is_empty() || !references.is_empty()).then_some(references))
}
