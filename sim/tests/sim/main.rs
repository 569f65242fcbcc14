//! The simulator as an author's crate uses it.

mod bad_input;
mod baselines;
mod engine;
mod outcomes;
mod packing;
mod planning;
mod published;
mod reclamation;
mod traces;

use std::path::PathBuf;

use omega_sim::{Figures, Report, Scenario, Simulator};
use tempfile::TempDir;

#[track_caller]
fn run(scenario: &str, settings: &[&str]) -> Report {
    Simulator::new()
        .with_placements()
        .with_jobs()
        .run(&Scenario::parse("test.yaml", scenario, settings).unwrap())
        .unwrap()
}

/// Of the only case.
#[track_caller]
fn figures(scenario: &str, settings: &[&str], scheduler: &str) -> Figures {
    run(scenario, settings).cases[0].schedulers[scheduler]
}

struct Folder(TempDir);

impl Folder {
    fn new() -> Folder {
        Folder(TempDir::new().unwrap())
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.0.path().join(name);
        std::fs::write(&path, content).unwrap();
        path
    }

    /// Errors are without the folder's name.
    fn run(&self, scenario: &str) -> Result<Report, String> {
        let report =
            Scenario::read(self.write("s.yaml", scenario), &[]).and_then(|it| Simulator::new().with_jobs().run(&it));
        report.map_err(|error| error.to_string().replace(&format!("{}/", self.0.path().display()), ""))
    }
}
