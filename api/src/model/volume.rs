//! A pod's volumes, and their mounts in its containers.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Quantity, Reference, ValueSource};

/// A volume, or one source of a projected volume.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Volume {
    pub name: String,
    pub empty_dir: Option<EmptyDir>,
    pub host_path: Option<HostPath>,
    pub persistent_volume_claim: Option<ClaimReference>,
    pub config_map: Option<Reference>,
    pub secret: Option<Reference>,
    #[serde(rename = "downwardAPI")]
    pub downward_api: Option<DownwardApi>,
    pub projected: Option<Projected>,
}

impl Volume {
    /// Whether its files are made from ConfigMaps, Secrets or the pod's own fields.
    pub fn holds_files(&self) -> bool {
        self.config_map.is_some() || self.secret.is_some() || self.downward_api.is_some() || self.projected.is_some()
    }

    /// Whether it is kept in memory, because it asks for that or because it may hold a Secret.
    pub fn is_in_memory(&self) -> bool {
        let is_asked = self.empty_dir.as_ref().is_some_and(|empty| empty.medium == "Memory");
        is_asked || self.secret.is_some() || self.projected.is_some()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EmptyDir {
    pub medium: String,
    pub size_limit: Quantity,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HostPath {
    pub path: PathBuf,
    #[serde(rename = "type")]
    pub kind: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimReference {
    pub claim_name: String,
    pub read_only: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DownwardApi {
    pub items: Vec<ValueSource>,
    pub default_mode: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Projected {
    pub sources: Vec<Volume>,
    pub default_mode: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeMount {
    pub name: String,
    pub mount_path: String,
    pub read_only: bool,
    pub sub_path: String,
    pub sub_path_expr: String,
}
