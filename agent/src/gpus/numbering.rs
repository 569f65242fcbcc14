//! Tells the GPUs apart among the names in CDI files, and gives each a number that lasts. Nothing here does I/O.
//!
//! Invariant: a GPU keeps its number for as long as it is listed, since the cell knows it by nothing else.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::cdi::Entry;

/// The vendors' name for every GPU together.
pub const ALL: &str = "all";
const UUID_PREFIXES: [&str; 2] = ["GPU-", "MIG-"];

/// What a GPU is recognized by when its file has been written anew.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuId {
    pub uuid: Option<String>,
    nodes: BTreeSet<PathBuf>,
}

#[derive(Debug)]
pub struct ListedGpu {
    pub id: GpuId,
    /// The CDI entry that names the GPU by its index, if there is one, and otherwise its first entry.
    pub entry: Entry,
}

/// Reads a name such as `1` or `gpu1`, or for a partition `1:0` or `mig1:0`.
pub fn index_of(name: &str) -> Option<Vec<u32>> {
    name.trim_start_matches(char::is_alphabetic).split(':').map(|part| part.parse().ok()).collect()
}

/// Returns each GPU once, in the vendor's order. Names with the same device nodes are one GPU.
pub fn distinct_gpus(mut entries: Vec<Entry>) -> Vec<ListedGpu> {
    if entries.len() > 1 {
        entries.retain(|entry| entry.name != ALL);
    }
    entries.sort_by_cached_key(|entry| index_of(&entry.name).unwrap_or(vec![u32::MAX]));
    let mut gpus: Vec<ListedGpu> = Vec::new();
    for entry in entries {
        let nodes = BTreeSet::from_iter(entry.edits.device_nodes.iter().map(|node| node.host_path().to_owned()));
        let uuid = UUID_PREFIXES.iter().any(|prefix| entry.name.starts_with(prefix)).then(|| entry.name.clone());
        match gpus.iter_mut().find(|gpu| !nodes.is_empty() && gpu.id.nodes == nodes) {
            Some(gpu) => gpu.id.uuid = gpu.id.uuid.take().or(uuid),
            None => gpus.push(ListedGpu { id: GpuId { uuid, nodes }, entry }),
        }
    }
    // A GPU that is split into partitions is offered only as those.
    let indexes = gpus.iter().filter_map(|gpu| index_of(&gpu.entry.name));
    let split = BTreeSet::from_iter(indexes.filter(|index| index.len() > 1).map(|index| vec![index[0]]));
    gpus.retain(|gpu| index_of(&gpu.entry.name).is_none_or(|index| !split.contains(&index)));
    gpus
}

/// Returns the GPUs by number, and updates `known`, which says which GPU last had each.
///
/// A GPU that has gone leaves a gap, which the next new one fills.
pub fn assign_numbers(known: &mut Vec<GpuId>, mut listed: Vec<ListedGpu>) -> Vec<Option<ListedGpu>> {
    let mut numbered = Vec::from_iter(known.iter().map(|_| None));
    // The UUID comes first, because a reboot can swap the device nodes of two GPUs.
    let tests: [fn(&GpuId, &GpuId) -> bool; 3] =
        [|old, new| old.uuid.is_some() && old.uuid == new.uuid, |old, new| old.nodes == new.nodes, |_, _| true];
    for takes_its_number in tests {
        for (slot, old) in numbered.iter_mut().zip(known.iter_mut()).filter(|(slot, _)| slot.is_none()) {
            if let Some(position) = listed.iter().position(|gpu| takes_its_number(old, &gpu.id)) {
                let gpu = listed.remove(position);
                old.clone_from(&gpu.id);
                *slot = Some(gpu);
            }
        }
    }
    known.extend(listed.iter().map(|gpu| gpu.id.clone()));
    numbered.extend(listed.into_iter().map(Some));
    numbered
}
