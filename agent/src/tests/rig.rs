//! A machine whose assignments come from the test instead of a store.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use omega_images::testing::{TestImage, keep_mounts_private};
use rustix::process::Pid;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::cgroup::{Cgroup, CgroupTree};
use crate::container::find_runc;
use crate::decide::Assignments;
use crate::logs::LogReader;
use crate::logs::tests::read_all;
use crate::machine::{Credentials, DataFolder, Machine, Settings};
use crate::network::State;
use crate::pod::{Assignment, PodKey, Reported};
use crate::process::stat_field;
use crate::resource_amounts::ResourceAmounts;
use crate::run_folder::{RunFolder, stop_request};
use crate::workload::{Identity, Objects, PodInputs, Workload};

/// Long enough for an emulated machine on a busy host.
const PATIENCE: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(10);
pub const MAX_PROCESSES: u64 = 16;

pub struct Rig {
    machine: Option<Machine>,
    use_cgroups: bool,
    root: Option<Cgroup>,
    memory: [PathBuf; 2],
    shortfall: Option<String>,
    pub assigned: Assignments,
    pub runc: PathBuf,
    pub statuses: BTreeMap<PodKey, Value>,
    pub shutting_down: bool,
    pub allow_unenforced_limits: bool,
    pub supervisor: Vec<OsString>,
    pub folder: TempDir,
}

pub fn key(name: &str) -> PodKey {
    PodKey(name.into())
}

/// A pod that runs one shell script once.
pub fn script(text: &str) -> Value {
    json!({"restartPolicy": "Never", "containers": [{"name": "main", "command": ["sh", "-c", text]}]})
}

/// The same in an image, and with these fields added to its container.
pub fn boxed(image: &str, text: &str, fields: Value) -> Value {
    let mut spec = script(text);
    spec["containers"][0]["image"] = image.into();
    spec["containers"][0].as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    spec
}

pub fn supervisor_command() -> Vec<OsString> {
    let args = ["--exact", "tests::supervisor", "--ignored", "--nocapture"];
    [std::env::current_exe().unwrap().into()].into_iter().chain(args.map(Into::into)).collect()
}

/// Goes past the test harness, which hides what a passing test prints.
pub fn announce(text: &str) {
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    writeln!(std::io::stderr(), "{test}: {text}").unwrap();
}

fn skip<T>(why: &str) -> Option<T> {
    omega_skip::skip(why);
    None
}

pub fn is_alive(pid: Pid) -> bool {
    stat_field(pid, 0).is_some_and(|state: char| state != 'Z')
}

pub async fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(POLL).await;
    }
}

impl Rig {
    pub fn new(use_cgroups: bool) -> Rig {
        keep_mounts_private();
        let mut rig = Rig {
            machine: None,
            use_cgroups,
            root: None,
            memory: Default::default(),
            allow_unenforced_limits: false,
            shortfall: None,
            assigned: Assignments::new(),
            runc: "runc".into(),
            statuses: BTreeMap::new(),
            shutting_down: false,
            supervisor: supervisor_command(),
            folder: tempfile::tempdir().unwrap(),
        };
        rig.start_agent();
        rig
    }

    /// `None` if the test has to be skipped.
    pub fn with_limits() -> Option<Rig> {
        let rig = Rig::new(true);
        rig.shortfall.clone().map_or(Some(rig), |why| skip(&why))
    }

    /// With the name of an image that has a shell.
    pub fn with_image() -> Option<(Rig, String)> {
        let rig = Rig::with_limits()?;
        let image = find_runc(&rig.runc, true).and_then(|_| TestImage::busybox());
        image
            .map_or_else(|why| skip(&why), |image| Some(image.write_layout(&rig.scratch("layout"), "1")))
            .map(|it| (rig, it))
    }

    /// Once for host processes, whose image is empty, and once for containers.
    pub fn of_both_kinds() -> impl Iterator<Item = (Rig, String)> {
        let of_host = std::iter::once_with(|| Rig::with_limits().map(|rig| (rig, String::new())));
        of_host.chain(std::iter::once_with(Rig::with_image)).flatten()
    }

    pub fn open_data(&self) -> DataFolder {
        // Another test's child holds a copy of our lock between its fork and its exec.
        let deadline = Instant::now() + PATIENCE;
        loop {
            match DataFolder::open(self.folder.path()) {
                Ok(data) => break data,
                Err(error) => assert!(Instant::now() < deadline, "{error}"),
            }
        }
    }

    pub fn start_agent(&mut self) {
        let data = self.open_data();
        let cgroups = match self.use_cgroups {
            true => CgroupTree::claim(&data.agent_name(), data.cgroup_roots()).unwrap(),
            false => CgroupTree::unavailable("the test says so"),
        };
        (self.root, self.shortfall, self.memory) =
            (cgroups.root.clone(), cgroups.shortfall.clone(), data.memory_folders());
        let (supervisor, runc) = (self.supervisor.clone(), self.runc.clone());
        let credentials: Credentials = Box::new(|_| Box::pin(async { Ok(Some("a credential".into())) }));
        let (network, namespaces) = (State::by_choice(), data.namespaces());
        let settings = Settings {
            supervisor,
            runc,
            max_processes: MAX_PROCESSES,
            allow_unenforced_limits: self.allow_unenforced_limits,
            cdi_folders: vec![self.scratch("cdi")],
            credentials,
            network,
            namespaces,
        };
        self.machine = Some(Machine::adopt(data, cgroups, settings).unwrap());
    }

    pub fn restart_agent(&mut self) {
        self.machine.take().unwrap().close();
        self.start_agent();
    }

    /// Like `kill -9`: nothing is stopped, saved or removed.
    pub fn crash_agent(&mut self) {
        self.machine = None;
    }

    pub fn machine(&mut self) -> &mut Machine {
        self.machine.as_mut().unwrap()
    }

    /// Every pod takes one of the node's two cores.
    pub fn assign(&mut self, name: &str, spec: Value) {
        let requests = ResourceAmounts::of([("cpu", 1000)]);
        let (namespace, address) = ("default".into(), "127.0.0.1".into());
        let identity = Identity { namespace, name: name.into(), address, ..Identity::default() };
        let (workload, inputs) = (Arc::new(Workload::read(identity, &spec, requests)), PodInputs::default());
        let order = self.assigned.len() as u64;
        self.assigned.insert(
            key(name),
            Assignment {
                workload,
                order,
                stop: None,
                is_evicted: false,
                reported: Reported::NotStarted,
                is_listed: false,
                inputs,
            },
        );
    }

    pub fn supply(&mut self, name: &str, objects: Objects) {
        self.assigned.get_mut(&key(name)).unwrap().inputs.objects = objects;
    }

    pub fn stop(&mut self, name: &str, grace: Duration) {
        self.assigned.get_mut(&key(name)).unwrap().stop = Some(grace);
    }

    pub fn step(&mut self) {
        let allocatable = ResourceAmounts::of([("cpu", 2000)]);
        let decision = self.machine.as_mut().unwrap().reconcile(&self.assigned, &allocatable, self.shutting_down);
        self.statuses.extend(decision.statuses);
    }

    pub async fn until(&mut self, what: &str, holds: impl Fn(&mut Rig) -> bool) {
        eventually(what, || {
            self.step();
            holds(self)
        })
        .await;
    }

    pub fn status(&self, name: &str) -> Value {
        self.statuses.get(&key(name)).cloned().unwrap_or_default()
    }

    /// Waits for the pod to finish, and returns its phase and its first container's reason and exit code.
    pub async fn outcome(&mut self, name: &str) -> String {
        let finished = |rig: &mut Rig| matches!(rig.status(name)["phase"].as_str(), Some("Succeeded" | "Failed"));
        self.until(&format!("{name} has finished"), finished).await;
        let status = self.status(name);
        let end = &status["containerStatuses"][0]["state"]["terminated"];
        format!("{} {} {}", status["phase"], end["reason"], end["exitCode"]).replace('"', "")
    }

    pub fn run(&mut self, name: &str) -> RunFolder {
        self.machine().find_run(&key(name), None, false).unwrap()
    }

    pub fn cgroup(&mut self, name: &str) -> Cgroup {
        self.run(name).spec().unwrap().cgroup.unwrap()
    }

    pub fn log_of(&mut self, name: &str, container: Option<&str>, previous: bool) -> Result<String, String> {
        let run = self.machine().find_run(&key(name), container, previous)?;
        Ok(read_all(&mut LogReader::open(run.path(), None).unwrap()))
    }

    pub fn log(&mut self, name: &str) -> String {
        self.log_of(name, None, false).unwrap_or_default()
    }

    /// Waits until the pod runs and has printed a line, and returns the numbers in it as pids.
    pub async fn printed(&mut self, name: &str) -> Vec<Pid> {
        let ready = |rig: &mut Rig| {
            rig.status(name)["phase"].as_str().is_some_and(|it| it != "Pending") && rig.log(name).ends_with('\n')
        };
        self.until(&format!("{name} has printed a line"), ready).await;
        self.log(name).split_whitespace().filter_map(|word| Pid::from_raw(word.parse().ok()?)).collect()
    }

    pub fn scratch(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Takes every pod away, and checks that nothing is left of them or of the agent.
    pub async fn leaves_nothing(mut self) {
        self.assigned.clear();
        self.until("no process is left", |rig| !rig.machine().has_processes()).await;
        // An evicted pod keeps its logs for a while.
        for pod in self.scratch("pods").read_dir().unwrap().flatten() {
            assert_eq!(self.status(pod.file_name().to_str().unwrap())["reason"], "Evicted", "{pod:?} is left");
        }
        self.machine.take().unwrap().close();
        assert_eq!(self.root.iter().flat_map(Cgroup::all_paths).find(|path| path.exists()), None);
        let mounts = std::fs::read_to_string("/proc/thread-self/mountinfo").unwrap();
        assert!(!mounts.contains(self.folder.path().to_str().unwrap()) && !self.memory.iter().any(|it| it.exists()));
    }
}

/// A test that fails halfway cleans up too.
impl Drop for Rig {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("statuses: {:#?}", self.statuses);
        }
        let entries = |folder: &Path| folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let deadline = Instant::now() + PATIENCE;
        for run in entries(&self.scratch("pods")).flat_map(|pod| entries(&pod)).map(RunFolder) {
            while let Some(mut control) = run.control().ok().flatten().filter(|_| Instant::now() < deadline) {
                let _ = control.write_all(stop_request(Duration::ZERO).as_bytes());
                std::thread::sleep(POLL);
            }
        }
        if let Some(mut machine) = self.machine.take() {
            machine.reconcile(&Assignments::new(), &ResourceAmounts::default(), true);
            machine.close();
        }
        self.memory.iter().for_each(|folder| drop(std::fs::remove_dir_all(folder)));
        for root in self.root.iter().flat_map(Cgroup::all_paths) {
            entries(root).chain([root.into()]).for_each(|folder| drop(std::fs::remove_dir(folder)));
        }
    }
}
