//! A container's spec, with its ports and the sources of its variables.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Lifecycle, Probe, Quantity, ResourceRequirements, RestartPolicy, SecurityContext, VolumeMount};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerSpec {
    pub name: String,
    /// The image, which is empty for a host process.
    pub image: String,
    pub image_pull_policy: Option<ImagePullPolicy>,
    pub command: Vec<String>,
    pub args: Vec<String>,
    pub env: Vec<EnvVar>,
    pub env_from: Vec<EnvFromSource>,
    pub working_dir: Option<PathBuf>,
    pub resources: ResourceRequirements,
    pub ports: Vec<ContainerPort>,
    pub volume_mounts: Vec<VolumeMount>,
    pub restart_policy: Option<RestartPolicy>,
    pub security_context: SecurityContext,
    pub lifecycle: Lifecycle,
    pub startup_probe: Option<Probe>,
    pub liveness_probe: Option<Probe>,
    pub readiness_probe: Option<Probe>,
}

impl ContainerSpec {
    /// Whether it has no image, so that its command runs on the node's own file system.
    pub fn is_host_process(&self) -> bool {
        self.image.is_empty()
    }

    /// Returns every probe and hook that it has.
    pub fn probes_and_hooks(&self) -> impl Iterator<Item = &Probe> {
        let Lifecycle { post_start, pre_stop, .. } = &self.lifecycle;
        [&self.startup_probe, &self.liveness_probe, &self.readiness_probe, post_start, pre_stop].into_iter().flatten()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ImagePullPolicy {
    Always,
    IfNotPresent,
    Never,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerPort {
    pub name: String,
    pub container_port: u16,
    /// The port on the node, or zero for none.
    pub host_port: u16,
    #[serde(rename = "hostIP")]
    pub host_ip: String,
    pub protocol: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EnvVar {
    pub name: String,
    pub value: String,
    pub value_from: Option<ValueSource>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EnvFromSource {
    pub prefix: String,
    pub config_map_ref: Option<Reference>,
    pub secret_ref: Option<Reference>,
}

/// Where a variable, or a file of a `downwardAPI` volume, gets its value. Only a file has a path and a mode.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ValueSource {
    pub config_map_key_ref: Option<Reference>,
    pub secret_key_ref: Option<Reference>,
    pub field_ref: Option<FieldReference>,
    pub resource_field_ref: Option<ResourceReference>,
    pub path: String,
    pub mode: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FieldReference {
    pub field_path: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ResourceReference {
    pub container_name: String,
    pub resource: String,
    pub divisor: Quantity,
}

/// A reference to a ConfigMap or a Secret: to one `key`, to some `items` as files, or to all of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Reference {
    #[serde(alias = "secretName")]
    pub name: String,
    pub optional: bool,
    pub key: String,
    pub items: Vec<KeyToPath>,
    pub default_mode: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct KeyToPath {
    pub key: String,
    pub path: String,
    pub mode: Option<u32>,
}
