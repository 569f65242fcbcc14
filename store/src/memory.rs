//! How much memory this process may use, from which the default size limit follows.

use std::fs::read_to_string;
use std::path::Path;

/// `omega up` takes up to 8 times the bytes that the store counts, since each of its parts has a copy of the cell.
const MEMORY_PER_COUNTED_BYTE: u64 = 10;
const LARGEST_DEFAULT: u64 = 8 << 30;

/// Returns a size limit at which the store refuses new objects before the kernel kills it.
pub fn default_size_limit() -> u64 {
    let machine = rustix::system::sysinfo();
    let cgroups = read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limits = cgroup_limits(&cgroups, Path::new("/sys/fs/cgroup"));
    let memory = limits.fold((machine.totalram as u64).saturating_mul(machine.mem_unit.into()), u64::min);
    LARGEST_DEFAULT.min(memory / MEMORY_PER_COUNTED_BYTE)
}

/// Returns the memory limits of the cgroups that a process is in, and of those above them.
fn cgroup_limits<'a>(cgroups: &'a str, mount: &'a Path) -> impl Iterator<Item = u64> + 'a {
    let hierarchies = cgroups.lines().filter_map(|line| match line.splitn(3, ':').collect::<Vec<_>>()[..] {
        [_, "", path] => Some((mount.to_owned(), path, "memory.max")),
        [_, "memory", path] => Some((mount.join("memory"), path, "memory.limit_in_bytes")),
        _ => None,
    });
    let files = hierarchies.flat_map(|(root, path, file)| {
        Path::new(path.trim_start_matches('/')).ancestors().map(move |cgroup| root.join(cgroup).join(file))
    });
    files.filter_map(|file| read_to_string(file).ok()?.trim().parse().ok())
}

#[test]
fn the_limits_of_both_versions_of_cgroups_count_up_to_the_root() {
    let mount = tempfile::tempdir().unwrap();
    for (file, limit) in [("a/b/memory.max", "max"), ("a/memory.max", "7"), ("memory/memory.limit_in_bytes", "9")] {
        let file = mount.path().join(file);
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(file, format!("{limit}\n")).unwrap();
    }
    assert_eq!(Vec::from_iter(cgroup_limits("0::/a/b\n4:memory:/c\n3:cpu:/a\n", mount.path())), [7, 9]);
}
