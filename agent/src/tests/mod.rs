//! Tests with real processes and real cgroups. `scripts/test-cgroup-v2` runs them again on cgroup v2.

mod adoption;
pub mod cell;
mod containers;
mod fields;
mod folder;
mod gpus;
mod lifecycle;
mod limits;
mod probes;
mod rig;

/// The test binary is its own supervisor: the rig starts it with this test's name and the run's folder.
#[test]
#[ignore = "not a test: the other tests run it as their supervisor"]
fn supervisor() {
    if let Some(folder) = std::env::args_os().next_back().filter(|last| std::path::Path::new(last).is_absolute()) {
        std::process::exit((crate::supervise([folder]) != std::process::ExitCode::SUCCESS).into());
    }
}
