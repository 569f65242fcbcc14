//! The fuzz targets. To add one, add a row to [`TARGETS`], which `make fuzz` and the tests read.

#[path = "../../wire/tests/sample/history.rs"]
mod history;
mod manifest;
mod store;
mod wire;

use std::alloc::System;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Once};
use std::{fs, panic};

use cap::Cap;

/// The process aborts if reading an input allocates more than this plus [`HELD_PER_BYTE`] for each of its bytes. serde
/// reserves up to 1 MiB for each list that is open, whatever the input's size.
const HELD_BY_ANY_INPUT: usize = 8 << 20;
const HELD_PER_BYTE: usize = 256;

/// An allocator with a limit. libFuzzer's own limit needs a sanitizer, which stable Rust lacks.
#[global_allocator]
static ALLOCATOR: Cap<System> = Cap::new(System, usize::MAX);

static HISTORY: LazyLock<Vec<history::Step>> = LazyLock::new(history::history);

pub struct Target {
    pub name: &'static str,
    /// Returns valid inputs to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Reads an input, and returns whether it was accepted. A panic is a finding.
    read: fn(&[u8]) -> bool,
}

pub const TARGETS: &[Target] = &[
    Target { name: "wire", seeds: wire::seeds, read: wire::read },
    Target { name: "log", seeds: store::log_seeds, read: store::read_log },
    Target { name: "backup", seeds: store::backup_seeds, read: omega_store::fuzzing::read_backup },
    Target { name: "manifest", seeds: manifest::seeds, read: manifest::read },
    Target { name: "quantity", seeds: manifest::quantity_seeds, read: manifest::read_quantity },
    Target { name: "selector", seeds: manifest::selector_seeds, read: manifest::read_selector },
];

impl Target {
    /// Reads one input under the memory limit, and returns whether it was accepted. The limit applies to the whole
    /// process, so only one thread may call this.
    pub fn run(&self, input: &[u8]) -> bool {
        static PREPARED: Once = Once::new();
        PREPARED.call_once(|| {
            LazyLock::force(&HISTORY);
            // Printing a backtrace takes more than the limit.
            let report = panic::take_hook();
            panic::set_hook(Box::new(move |panic| {
                limit_memory(usize::MAX);
                report(panic);
            }));
        });
        limit_memory(ALLOCATOR.allocated() + HELD_BY_ANY_INPUT + HELD_PER_BYTE * input.len());
        let is_accepted = (self.read)(input);
        limit_memory(usize::MAX);
        is_accepted
    }

    /// Returns the files with the inputs that this target once failed on.
    pub fn regressions(&self) -> Vec<PathBuf> {
        entries(&format!("fuzz/regressions/{}", self.name))
    }
}

fn limit_memory(bytes: usize) {
    ALLOCATOR.set_limit(bytes).expect("no more than that is held");
}

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// Returns the sorted paths in a folder of the repository, or none if the folder does not exist.
fn entries(folder: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(in_repository(folder));
    let mut paths = Vec::from_iter(entries.into_iter().flatten().map(|entry| entry.expect("it is listed").path()));
    paths.sort();
    paths
}

/// Returns the names and bytes in a file of golden bytes.
fn golden(path: &str) -> Vec<(String, Vec<u8>)> {
    let file = fs::read_to_string(in_repository(path)).expect(path);
    let byte = |pair: &[u8]| u8::from_str_radix(&String::from_utf8_lossy(pair), 16).expect("it is hexadecimal");
    let lines = file.lines().filter_map(|line| line.split_once(' '));
    lines.map(|(name, hex)| (name.into(), hex.as_bytes().chunks(2).map(byte).collect())).collect()
}

/// Returns the cell as it was before one step of the sample history.
fn cell_before(step: u8) -> &'static omega_cell::CellState {
    &HISTORY[usize::from(step) % HISTORY.len()].before
}
