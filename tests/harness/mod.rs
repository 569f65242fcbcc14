//! Starts cells in temporary folders, and drives them through the binary.

pub mod audit;
pub mod clock;
pub mod library;
pub mod machine;
pub mod manifests;
pub mod members;
pub mod namespaces;
pub mod nodes;
mod process;
pub mod tools;
pub mod wire;
pub mod writers;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

pub use omega_skip::skip;
pub use process::{Outcome, Process};
use serde_json::Value;
use tempfile::TempDir;

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(10);
pub const THIS_BUILD: &str = env!("CARGO_BIN_EXE_omega");
/// The program that `scripts/last-release` builds.
pub const LAST_RELEASE: &str = "omega-0538524";
const ANY_PORT: &str = "127.0.0.1:0";

/// Asks until there is an answer.
#[track_caller]
pub fn eventually<T>(what: &str, answer: impl FnMut() -> Option<T>) -> T {
    let Some(answer) = in_time(answer) else { panic!("gave up waiting until {what}") };
    answer
}

/// Asks until there is an answer, or it is too late for one.
pub fn in_time<T>(mut answer: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        match answer() {
            None if start.elapsed() < PATIENCE => std::thread::sleep(POLL_INTERVAL),
            answer => return answer,
        }
    }
}

/// A number from the environment, by which a test is made longer than usual.
pub fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn items(list: &Value) -> &[Value] {
    list["items"].as_array().expect("a list")
}

pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().expect("a name")
}

/// A folder for one cell, and the parts of it that run until the test ends.
pub struct Cell {
    parts: Vec<Process>,
    folder: TempDir,
    /// The `omega` that its commands run.
    pub binary: PathBuf,
}

impl Cell {
    /// Nothing runs yet.
    pub fn unstarted() -> Cell {
        omega_images::testing::keep_mounts_private();
        Cell { parts: Vec::new(), folder: TempDir::new().unwrap(), binary: THIS_BUILD.into() }
    }

    /// A store by itself, so that nothing but the test writes to it.
    pub fn store_only() -> Cell {
        Cell::unstarted().with(&format!("store --data data --listen {ANY_PORT}"))
    }

    /// Everything but an agent, so that no pod's command can run.
    pub fn without_agent() -> Cell {
        Cell::up("--without agent")
    }

    /// A whole cell, with this machine as its node.
    pub fn with_agent() -> Cell {
        Cell::up("")
    }

    pub fn up(flags: &str) -> Cell {
        Cell::unstarted().with(&format!("up --data data --listen {ANY_PORT} {flags}"))
    }

    /// Adds a part.
    pub fn with(mut self, line: &str) -> Cell {
        self.parts.push(self.serve(line));
        self
    }

    /// Starts a part, and hands it over once it is ready.
    pub fn serve(&self, line: &str) -> Process {
        let mut part = self.spawn(line);
        part.await_line("ready");
        part
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes a file into the cell's folder, and returns its path.
    pub fn write(&self, name: &str, text: &str) -> String {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        path.to_str().unwrap().into()
    }

    /// What a pod has written into the cell's folder so far.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// Where the store listens.
    pub fn address(&self) -> String {
        let config: Value = serde_json::from_str(&self.read("data/admin.conf")).unwrap();
        config["addresses"][0].as_str().unwrap().into()
    }

    /// `omega` with these words. It runs in the cell's folder, where its defaults lead too, never to the user's cell.
    pub fn command(&self, line: &str) -> Command {
        self.command_of(&self.binary, line)
    }

    /// The same for another build of `omega`.
    pub fn command_of(&self, binary: &Path, line: &str) -> Command {
        let mut command = Command::new(binary);
        command.args(line.split_whitespace()).current_dir(self.folder.path());
        command.env("OMEGA_CONFIG", self.path("data/admin.conf"));
        // Only `nodes` lifts this, in namespaces of its own, so no test changes the machine's network.
        command.env("OMEGA_POD_NETWORK", "host");
        command.envs(["HOME", "XDG_DATA_HOME", "TMPDIR"].map(|name| (name, self.folder.path())));
        command
    }

    pub fn spawn(&self, line: &str) -> Process {
        Process::start(self.command(line), "")
    }

    pub fn run(&self, line: &str) -> Outcome {
        self.spawn(line).finish()
    }

    /// Runs a command with this on its standard input.
    pub fn feed(&self, line: &str, input: &str) -> Outcome {
        Process::start(self.command(line), input).finish()
    }

    /// The output of a command that must succeed.
    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        self.run(line).success()
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{line} -o json"))).unwrap()
    }

    #[track_caller]
    pub fn list(&self, line: &str) -> Vec<Value> {
        items(&self.json(line)).to_vec()
    }

    #[track_caller]
    pub fn apply(&self, objects: &[Value]) -> String {
        self.try_apply(objects).success()
    }

    pub fn try_apply(&self, objects: &[Value]) -> Outcome {
        self.feed("apply -f -", &manifests::file_of(objects))
    }

    pub fn revision(&self) -> u64 {
        self.list("txn list --limit 1").first().map_or(0, |entry| entry["revision"].as_u64().unwrap())
    }

    /// The node of the cell's agent, once it is ready.
    pub fn real_node(&self) -> Value {
        let is_real = |node: &Value| node["metadata"]["annotations"]["omega/fake"].is_null();
        let node = eventually("the agent registers", || self.list("get nodes").into_iter().find(is_real));
        self.ok(&format!("wait node/{} --for=condition=Ready", name(&node)));
        node
    }

    /// Stops the parts in good order, the store last.
    pub fn stop(&mut self) {
        while self.parts.pop().is_some() {}
    }
}

impl Drop for Cell {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Each line with its exit code and something that it prints. One that fails must write nothing.
#[track_caller]
pub fn play(cell: &Cell, transcript: &[(&str, i32, &str)]) {
    for (line, code, words) in transcript {
        let (before, outcome) = (cell.revision(), cell.run(line));
        assert_eq!(outcome.code, Some(*code), "{line}: {outcome:?}");
        assert_says(&(outcome.stdout + &outcome.stderr), &[words]);
        assert!(*code == 0 || cell.revision() == before, "{line} wrote something");
    }
}

/// Fails unless `text` holds every one of the pieces. Runs of white space count as one space.
#[track_caller]
pub fn assert_says(text: &str, pieces: &[&str]) {
    let squeezed = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for piece in pieces {
        assert!(squeezed.contains(piece), "{piece:?} is not in:\n{text}");
    }
}
