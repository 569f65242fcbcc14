//! The machine's GPUs: `cdi` reads the vendors' files, and `numbering` gives each GPU the number that the cell uses.
//!
//! The files are read afresh for each use, since they are rewritten at boot and with each upgrade of the driver.

mod cdi;
mod numbering;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use self::numbering::{ALL, GpuId, ListedGpu, assign_numbers, distinct_gpus, index_of};
use crate::container::{ContainerEdits, Variable};
use crate::files::{Survive, read_record, write_record};

const NVIDIA: &str = "nvidia.com/gpu";
const AMD: &str = "amd.com/gpu";
/// NVIDIA's runtime hands a container the devices that this names, so no pod or image may set it.
pub const NVIDIA_VARIABLE: &str = "NVIDIA_VISIBLE_DEVICES";
/// In the agent's data folder, this says which GPU has which number.
const NUMBERS_FILE: &str = "gpus.json";
const REMEDY: &str = "generate the CDI file with the vendor's tool, such as `nvidia-ctk cdi generate`";

struct Gpu {
    /// What the vendor's libraries call it: its UUID, or else its index.
    vendor_name: String,
    edits: ContainerEdits,
}

#[derive(Default)]
pub struct Inventory {
    /// For each resource and number, the GPU or why it cannot be used.
    gpus: BTreeMap<String, Vec<Result<Gpu, String>>>,
    /// What is wrong with whole files.
    file_problems: Vec<String>,
}

impl Inventory {
    pub fn discover(cdi_folders: &[PathBuf], data_folder: &Path) -> Inventory {
        let mut inventory = Inventory::default();
        let listed = cdi::read_folders(cdi_folders, &mut inventory.file_problems);
        let resources = Vec::from_iter(listed.keys().cloned());
        match number(listed, &data_folder.join(NUMBERS_FILE)) {
            Ok(gpus) => inventory.gpus = gpus,
            Err(error) => {
                inventory.gpus.extend(resources.into_iter().map(|resource| (resource, Vec::new())));
                let remedy = "mend the file, or remove it while no pod has a GPU";
                inventory.file_problems.push(format!("cannot keep the GPUs' numbers: {error}; {remedy}"));
            }
        }
        inventory
    }

    /// Returns how many devices of each resource to offer. The cell counts from 0, so that includes any gap.
    pub fn counts(&self) -> BTreeMap<String, usize> {
        let count = |gpus: &[Result<Gpu, String>]| gpus.iter().rposition(Result::is_ok).map_or(0, |last| last + 1);
        self.gpus.iter().map(|(resource, gpus)| (resource.clone(), count(gpus))).collect()
    }

    /// Returns the first thing that is wrong, with its remedy.
    pub fn problem(&self) -> Option<String> {
        let of_gpus = self.gpus.values().flatten().filter_map(|gpu| gpu.as_ref().err());
        self.file_problems.iter().chain(of_gpus).next().cloned()
    }

    /// Returns what a container needs in order to use exactly these devices.
    pub fn container_edits(&self, resource: &str, numbers: &[u16]) -> Result<ContainerEdits, String> {
        let mut edits = ContainerEdits { env: vec![variable("OMEGA_GPU_DEVICES", numbers)], ..Default::default() };
        // A resource that an operator has made up needs no driver, and gets only its numbers.
        if self.gpus.contains_key(resource) || [NVIDIA, AMD].contains(&resource) {
            self.find(resource, numbers)?.into_iter().for_each(|gpu| edits.merge(&gpu.edits));
        }
        Ok(edits)
    }

    /// Returns the variables that keep a host process to these devices. Without a CDI file, a number is an index.
    pub fn host_variables(&self, resource: &str, numbers: &[u16]) -> Result<Vec<Variable>, String> {
        let names: Vec<String> = match self.gpus.contains_key(resource) {
            true => self.find(resource, numbers)?.into_iter().map(|gpu| gpu.vendor_name.clone()).collect(),
            false => numbers.iter().map(u16::to_string).collect(),
        };
        let mut variables = vec![variable("OMEGA_GPU_DEVICES", numbers)];
        match resource {
            // CUDA would otherwise count the fastest GPU first, and the driver counts by bus.
            NVIDIA => variables
                .extend([variable("CUDA_VISIBLE_DEVICES", &names), variable("CUDA_DEVICE_ORDER", &["PCI_BUS_ID"])]),
            AMD => variables.push(variable("ROCR_VISIBLE_DEVICES", &names)),
            _ => {}
        }
        Ok(variables)
    }

    fn find(&self, resource: &str, numbers: &[u16]) -> Result<Vec<&Gpu>, String> {
        let find_one = |number: &u16| {
            let unlisted = format!("no CDI file on this node lists device {number} of {resource}; {REMEDY}");
            match self.gpus.get(resource).and_then(|gpus| gpus.get(usize::from(*number))) {
                Some(Ok(gpu)) => Ok(gpu),
                Some(Err(why)) if self.file_problems.is_empty() => Err(why.clone()),
                // The GPU is most likely in the file that cannot be read.
                _ => Err(self.file_problems.first().cloned().unwrap_or(unlisted)),
            }
        };
        numbers.iter().map(find_one).collect()
    }
}

fn variable(name: &str, values: &[impl ToString]) -> Variable {
    Variable { name: name.into(), value: Vec::from_iter(values.iter().map(ToString::to_string)).join(",") }
}

/// Numbers the listed GPUs. The numbers are saved in `record` before any is used, so that a crash cannot change them.
fn number(
    mut listed: BTreeMap<String, Vec<cdi::Entry>>,
    record: &Path,
) -> io::Result<BTreeMap<String, Vec<Result<Gpu, String>>>> {
    let before: BTreeMap<String, Vec<GpuId>> = read_record(record)?.unwrap_or_default();
    let mut known = before.clone();
    for resource in listed.keys() {
        known.entry(resource.clone()).or_default();
    }
    let mut gpus = BTreeMap::new();
    for (resource, ids) in &mut known {
        let numbered = assign_numbers(ids, distinct_gpus(listed.remove(resource).unwrap_or_default()));
        let checked = numbered.into_iter().enumerate().map(|(number, gpu)| match gpu {
            Some(gpu) => resolve(gpu),
            None => Err(format!(
                "device {number} of {resource} is no longer in any CDI file; {REMEDY}, or if the GPU has gone for \
                 good, remove {} while no pod has a GPU",
                record.display()
            )),
        });
        gpus.insert(resource.clone(), checked.collect());
    }
    if known != before {
        write_record(record, &known, Survive::PowerCut)?;
    }
    Ok(gpus)
}

fn resolve(ListedGpu { id, entry }: ListedGpu) -> Result<Gpu, String> {
    let mut edits = entry.common_edits;
    edits.merge(&entry.edits);
    let explain = |why| format!("{}: device {:?}: {why}; {REMEDY}", entry.file.display(), entry.name);
    let edits = edits.resolve().map_err(explain)?;
    // If a machine has only the device `all`, that is its first GPU.
    let name = if entry.name == ALL { "0" } else { &entry.name };
    let index = index_of(name).map(|it| Vec::from_iter(it.iter().map(u32::to_string)).join(":"));
    Ok(Gpu { vendor_name: id.uuid.or(index).unwrap_or_else(|| name.into()), edits })
}
