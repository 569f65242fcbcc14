//! What a container needs in order to use a device, as the Container Device Interface (CDI) describes it.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::devices::{self, DeviceKind};
use super::users::User;

/// The CDI `containerEdits` of a device. An unknown field is refused, since the device might not work without it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct ContainerEdits {
    pub env: Vec<Variable>,
    pub device_nodes: Vec<DeviceNode>,
    pub mounts: Vec<DriverMount>,
    pub hooks: Vec<Hook>,
    pub additional_gids: Vec<u32>,
}

/// An environment variable, which is serialized as `NAME=VALUE`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Variable {
    pub name: String,
    pub value: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeviceNode {
    /// The device's path inside the container.
    path: PathBuf,
    host_path: Option<PathBuf>,
    #[serde(rename = "type")]
    kind: Option<DeviceKind>,
    #[serde(default)]
    major: u32,
    #[serde(default)]
    minor: u32,
    file_mode: Option<u32>,
    #[serde(default)]
    permissions: String,
    uid: Option<u32>,
    gid: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DriverMount {
    host_path: PathBuf,
    pub container_path: PathBuf,
    #[serde(default, rename = "type")]
    kind: String,
    #[serde(default)]
    options: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hook {
    hook_name: HookStage,
    path: PathBuf,
    #[serde(default)]
    args: Vec<String>,
    env: Option<Vec<Variable>>,
    timeout: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum HookStage {
    Prestart,
    CreateRuntime,
    CreateContainer,
    StartContainer,
    Poststart,
    Poststop,
}

impl ContainerEdits {
    /// Adds those edits of `other` that are missing. GPUs share control devices and hooks, and a container needs each
    /// only once.
    pub fn merge(&mut self, other: &ContainerEdits) {
        add_new(&mut self.env, &other.env);
        add_new(&mut self.device_nodes, &other.device_nodes);
        add_new(&mut self.mounts, &other.mounts);
        add_new(&mut self.hooks, &other.hooks);
        add_new(&mut self.additional_gids, &other.additional_gids);
    }

    /// Fills in the devices' numbers from this machine, and checks that it has every file that is named.
    pub fn resolve(mut self) -> Result<ContainerEdits, String> {
        self.device_nodes.iter_mut().try_for_each(DeviceNode::resolve)?;
        for mount in self.mounts.iter().filter(|mount| mount.is_bind()) {
            look_at("the mount", &mount.host_path)?;
        }
        // The path of a `startContainer` hook is inside the container.
        for hook in self.hooks.iter().filter(|hook| hook.hook_name != HookStage::StartContainer) {
            look_at("the hook", &hook.path)?;
        }
        Ok(self)
    }

    pub(super) fn has_poststop_hooks(&self) -> bool {
        self.hooks.iter().any(|hook| hook.hook_name == HookStage::Poststop)
    }

    /// Returns the `hooks` of an OCI configuration.
    pub(super) fn oci_hooks(&self) -> Map<String, Value> {
        let mut stages = Map::new();
        for hook in &self.hooks {
            let stage = json!(hook.hook_name).as_str().unwrap_or_default().to_owned();
            if let Value::Array(hooks) = stages.entry(stage).or_insert(json!([])) {
                let timeout = hook.timeout.filter(|seconds| *seconds > 0);
                hooks.push(json!({"path": hook.path, "args": hook.args, "env": hook.env, "timeout": timeout}));
            }
        }
        stages
    }
}

fn add_new<T: Clone + PartialEq>(list: &mut Vec<T>, more: &[T]) {
    for item in more {
        if !list.contains(item) {
            list.push(item.clone());
        }
    }
}

fn look_at(what: &str, path: &Path) -> Result<fs::Metadata, String> {
    fs::metadata(path).map_err(|error| format!("{what} {}: {error}", path.display()))
}

impl DeviceNode {
    pub fn host_path(&self) -> &Path {
        self.host_path.as_ref().filter(|path| !path.as_os_str().is_empty()).unwrap_or(&self.path)
    }

    fn resolve(&mut self) -> Result<(), String> {
        let path = self.host_path().to_owned();
        if self.permissions != "none" && !self.permissions.chars().all(|letter| "rwm".contains(letter)) {
            return Err(format!("the permissions of {} are not made of r, w and m", path.display()));
        }
        if self.kind.is_none() || self.major == 0 {
            let found = devices::Device::of(&look_at("the device node", &path)?);
            let found = found.ok_or_else(|| format!("{} is not a device node", path.display()))?;
            (self.kind, self.major, self.minor) = (Some(found.kind), found.major, found.minor);
            self.file_mode.get_or_insert(found.mode);
        }
        Ok(())
    }

    /// Returns an entry of `linux.devices`. Unless it has an owner, it belongs to the container's user.
    pub(super) fn oci_device(&self, user: &User) -> Value {
        json!({
            "path": self.path,
            "type": self.kind,
            "major": self.major,
            "minor": self.minor,
            "fileMode": self.file_mode.map(|mode| mode & 0o777),
            "uid": self.uid.unwrap_or(user.uid),
            "gid": self.gid.unwrap_or(user.gid),
        })
    }

    /// Returns the rule that lets the container's cgroup use the device, or `None` if the device is only to be visible.
    pub(super) fn oci_rule(&self) -> Option<Value> {
        let access = match self.permissions.as_str() {
            "none" => return None,
            "" => "rwm",
            letters => letters,
        };
        Some(json!({"allow": true, "type": self.kind, "major": self.major, "minor": self.minor, "access": access}))
    }
}

impl DriverMount {
    fn is_bind(&self) -> bool {
        self.kind == "bind" || self.options.iter().any(|option| option == "bind" || option == "rbind")
    }

    pub(super) fn oci_mount(&self) -> Value {
        json!({"destination": self.container_path, "type": self.kind, "source": self.host_path, "options": self.options})
    }
}

impl TryFrom<String> for Variable {
    type Error = String;

    fn try_from(text: String) -> Result<Variable, String> {
        match text.split_once('=') {
            Some((name, value)) if !name.is_empty() => Ok(Variable { name: name.into(), value: value.into() }),
            _ => Err(format!("{text:?} is not of the form NAME=VALUE")),
        }
    }
}

impl From<Variable> for String {
    fn from(Variable { name, value }: Variable) -> String {
        format!("{name}={value}")
    }
}
