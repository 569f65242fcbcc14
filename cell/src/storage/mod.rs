//! What the rules read of PersistentVolumeClaims, PersistentVolumes and StorageClasses.
//!
//! A claim is bound once: either to an admin's PersistentVolume, or to a node, which then keeps a new folder for it.
//! Its status says which, and holds all that schedulers and agents need to know.

mod claim;
mod volume;

use serde_json::Value;

pub use self::claim::VolumeSource;
pub(crate) use self::claim::{ClaimState, binding_of, bound_node, bound_to_node};
pub(crate) use self::volume::{Volume, VolumePhase, released};
use crate::Object;
use crate::fields::{Checked, choice, each};

const DEFAULT_CLASS_ANNOTATION: &str = "storageclass.kubernetes.io/is-default-class";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(clippy::enum_variant_names, reason = "these are Kubernetes' names")]
pub(crate) enum AccessMode {
    ReadWriteOnce,
    ReadOnlyMany,
    ReadWriteMany,
    ReadWriteOncePod,
}

/// Reads the access modes. A spec that states none has `ReadWriteOnce`.
fn access_modes(spec: &Value) -> Checked<Vec<AccessMode>> {
    let words = [
        ("ReadWriteOnce", AccessMode::ReadWriteOnce),
        ("ReadOnlyMany", AccessMode::ReadOnlyMany),
        ("ReadWriteMany", AccessMode::ReadWriteMany),
        ("ReadWriteOncePod", AccessMode::ReadWriteOncePod),
    ];
    let modes = each(spec, "accessModes", |word| choice(word, &words))?;
    Ok(if modes.is_empty() { vec![AccessMode::ReadWriteOnce] } else { modes })
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct StorageClass {
    pub(crate) is_default: bool,
    /// Whether its claims can only have PersistentVolumes, and never get a folder.
    pub(crate) is_static: bool,
    /// Whether its claims are bound only when their first pod is placed.
    pub(crate) waits_for_pod: bool,
    /// Whether the folder of one of its claims outlasts the claim.
    pub(crate) retains: bool,
}

impl StorageClass {
    pub(crate) fn read(class: &Object) -> StorageClass {
        let body = class.body().to_value();
        StorageClass {
            is_default: class.annotations().get(DEFAULT_CLASS_ANNOTATION) == Some("true"),
            is_static: body["provisioner"] == "kubernetes.io/no-provisioner",
            waits_for_pod: body["volumeBindingMode"] == "WaitForFirstConsumer",
            retains: body["reclaimPolicy"] == "Retain",
        }
    }
}
