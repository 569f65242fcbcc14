//! Reads the GPUs out of Container Device Interface (CDI) files, as `nvidia-ctk` and `amd-ctk` write them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use omega_api::manifest::{Outline, Problem};
use omega_core::{Draft, Key, is_gpu};
use serde::Deserialize;
use serde_json::{Value, json};

use super::REMEDY;
use crate::container::ContainerEdits;

/// One named device in a CDI file. A GPU usually has several names.
#[derive(Clone, Debug)]
pub struct Entry {
    pub file: PathBuf,
    pub name: String,
    pub edits: ContainerEdits,
    /// What every device of its file needs, such as the driver's libraries.
    pub common_edits: ContainerEdits,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    kind: String,
    devices: Vec<Device>,
    #[serde(default)]
    container_edits: ContainerEdits,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Device {
    /// The device's name, which in YAML may be a bare number.
    name: Value,
    container_edits: ContainerEdits,
}

/// Returns the entries of each resource, from the last folder that has any. A bad file is left out whole.
pub fn read_folders(folders: &[PathBuf], problems: &mut Vec<String>) -> BTreeMap<String, Vec<Entry>> {
    folders.iter().flat_map(|folder| read_folder(folder, problems)).collect()
}

fn read_folder(folder: &Path, problems: &mut Vec<String>) -> BTreeMap<String, Vec<Entry>> {
    let mut resources: BTreeMap<String, Vec<Entry>> = BTreeMap::new();
    let mut files = match fs::read_dir(folder) {
        Ok(entries) => Vec::from_iter(entries.flatten().map(|entry| entry.path())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        Err(error) => {
            problems.push(format!("{}: {error}; make it a folder that the agent may read", folder.display()));
            Vec::new()
        }
    };
    files.retain(|file| file.extension().is_some_and(|it| it == "yaml" || it == "json") && file.is_file());
    files.sort();
    for file in files {
        let bytes = fs::read(&file).map_err(|error| format!("{}: {error}; let the agent read it", file.display()));
        match bytes.and_then(|bytes| parse(&file, &bytes, &resources)) {
            Ok(Some((resource, entries))) => resources.entry(resource).or_default().extend(entries),
            Ok(None) => {}
            Err(problem) => problems.push(problem),
        }
    }
    resources
}

/// Whether the node offers devices of this kind. NVIDIA's tools for Kubernetes list the same GPUs again, under kinds
/// such as `management.nvidia.com/gpu`.
fn is_offered(kind: &str) -> bool {
    is_gpu(kind) && !kind.ends_with(".nvidia.com/gpu")
}

/// Returns the file's resource and entries, or `None` if it describes another sort of device.
fn parse(
    file: &Path,
    bytes: &[u8],
    earlier: &BTreeMap<String, Vec<Entry>>,
) -> Result<Option<(String, Vec<Entry>)>, String> {
    let source = file.to_string_lossy();
    let mut outline = Outline::read(&source, bytes).map_err(|error| {
        let first = &error.problems()[0];
        Problem::at(&source, first.line, &first.field, &first.problem, REMEDY).to_string()
    })?;
    if outline.value["kind"].as_str().is_some_and(|kind| !is_offered(kind)) {
        return Ok(None);
    }
    drop_nulls(&mut outline.value);
    let refuse = |field: &str, problem: String, remedy: &str| {
        Problem::at(&source, outline.line_of(field), field, problem, remedy).to_string()
    };
    let spec: Spec = serde_path_to_error::deserialize(&outline.value)
        .map_err(|error| refuse(error.path().to_string().trim_start_matches('.'), error.inner().to_string(), REMEDY))?;
    // The store would refuse the node's whole status for a resource with an invalid name.
    let mut node = Draft::new(Key::node("any"), json!({"apiVersion": "v1"}));
    node.status = json!({"allocatable": {&spec.kind: "1"}}).into();
    if node.check().is_err() {
        return Err(refuse("kind", format!("{:?} cannot name a resource", spec.kind), "write it like example.com/gpu"));
    }

    let mut entries: Vec<Entry> = Vec::new();
    for (index, device) in spec.devices.into_iter().enumerate() {
        let name = device.name.as_str().map_or_else(|| device.name.to_string(), String::from);
        if let Some(twin) = earlier.get(&spec.kind).into_iter().flatten().chain(&entries).find(|it| it.name == name) {
            let problem = format!("the device {name:?} is already in {}", twin.file.display());
            return Err(refuse(&format!("devices[{index}].name"), problem, "remove one of them"));
        }
        let common_edits = spec.container_edits.clone();
        entries.push(Entry { file: file.into(), name, edits: device.container_edits, common_edits });
    }
    Ok(Some((spec.kind, entries)))
}

/// Removes the fields that are null, which count as absent.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        _ => {}
    }
}
