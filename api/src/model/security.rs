//! The security context of a pod or a container.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The capabilities that every container has. `NET_RAW` is not among them, since it would let a pod listen in on the
/// node's network.
pub const DEFAULT_CAPABILITIES: [&str; 12] = [
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];

/// The fields of both a pod's context and a container's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SecurityContext {
    pub run_as_user: Option<u32>,
    pub run_as_group: Option<u32>,
    pub run_as_non_root: Option<bool>,
    pub seccomp_profile: Option<SeccompProfile>,
    pub fs_group: Option<u32>,
    pub supplemental_groups: Vec<u32>,
    pub capabilities: Capabilities,
    pub privileged: bool,
    pub allow_privilege_escalation: Option<bool>,
    pub read_only_root_filesystem: bool,
    /// The agent does not act on this, so a value of any type leaves the pod readable.
    pub proc_mount: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SeccompProfile {
    #[serde(rename = "type")]
    pub kind: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Capabilities {
    pub add: Vec<String>,
    pub drop: Vec<String>,
}

impl Capabilities {
    /// Returns the names under `add`, in upper case and without `CAP_`.
    pub fn added(&self) -> Vec<String> {
        canonical_names(&self.add)
    }

    /// Returns the names under `drop`, in upper case and without `CAP_`.
    pub fn dropped(&self) -> Vec<String> {
        canonical_names(&self.drop)
    }
}

fn canonical_names(names: &[String]) -> Vec<String> {
    names.iter().map(|name| name.to_uppercase().trim_start_matches("CAP_").to_owned()).collect()
}
