//! Runs an image with runc. The agent describes the container in a [`Plan`], and the run's supervisor carries that out.
//!
//! Invariant: every mount is made in a mount namespace of the supervisor's own. So none can outlast the run, and
//! removing a run's folder from outside can never reach into a volume.

mod bundle;
mod devices;
mod edits;
mod file_capabilities;
mod mounts;
mod seccomp;
mod users;

use std::fs::{self, File};
use std::io::{self, PipeWriter, Read};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::edits::{ContainerEdits, Variable};
use crate::cgroup::Cgroup;
use crate::files::{Survive, at, remove_tree, write_record};
use crate::process::Process;
use crate::spawn::{confine, tie_to_parent};
use crate::tool::{SYSTEM_FOLDERS, find_program};
use crate::workload::Security;

/// The container's id for runc. Each run has a runc state folder to itself, so all can use the same id.
const ID: &str = "omega";
/// How long runc may take. An image can make it wait for ever, with a FIFO for `/etc/passwd`.
const START_PATIENCE: Duration = Duration::from_secs(120);
const PATIENCE_WHEN_STOPPED: Duration = Duration::from_secs(5);
const MAX_RUNC_LOG_BYTES: u64 = 64 << 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub runc: PathBuf,
    /// The image's id, and its layers from the top down.
    pub image: String,
    pub layers: Vec<PathBuf>,
    pub security: Security,
    pub mounts: Vec<Mount>,
    /// The places in the image that stay writable although its root is read-only.
    #[serde(default)]
    pub image_volumes: Vec<PathBuf>,
    /// The node's devices that the container gets unchanged: device files, or folders of them.
    pub devices: Vec<PathBuf>,
    /// The devices, mounts, hooks and variables that the container's GPUs add.
    #[serde(default)]
    pub edits: ContainerEdits,
    pub hostname: String,
    /// The content of `/etc/hosts`.
    pub hosts: String,
    /// The content of `/etc/resolv.conf`.
    #[serde(default)]
    pub resolver: String,
    /// The pod's network namespace, or `None` if the pod uses the node's network.
    pub network: Option<PathBuf>,
    pub shares_pids: bool,
    pub shares_ipc: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mount {
    pub source: PathBuf,
    /// The path to mount below `source`, where pods may have left links. It is empty to mount all of `source`.
    pub sub_path: PathBuf,
    pub destination: PathBuf,
    pub is_read_only: bool,
    /// Whether the mounts below `source` are read-only too.
    #[serde(default)]
    pub is_recursively_read_only: bool,
}

impl Mount {
    /// Mounts all of `source`.
    pub fn whole(source: PathBuf, destination: PathBuf, is_read_only: bool) -> Mount {
        Mount { source, sub_path: PathBuf::new(), destination, is_read_only, is_recursively_read_only: false }
    }
}

/// Returns those of an image's `VOLUME`s that need a mount: no volume of the pod and no file system of the kernel is
/// there.
pub fn uncovered_volumes(volumes: &[String], mounts: &[Mount]) -> Vec<PathBuf> {
    let covered = ["/dev", "/proc", "/sys"].map(Path::new).into_iter().chain(mounts.iter().map(|it| &*it.destination));
    volumes.iter().map(PathBuf::from).filter(|volume| !covered.clone().any(|it| volume.starts_with(it))).collect()
}

/// Returns the path of `program`, or the reason why this machine cannot run containers.
pub fn find_runc(program: &Path, has_cgroups: bool) -> Result<PathBuf, String> {
    if !rustix::process::geteuid().is_root() || !has_cgroups {
        return Err("containers need an agent that runs as root and can write cgroups".into());
    }
    find_program(program).ok_or_else(|| {
        format!("{} is missing on this node; install it, as with `apt-get install runc`", program.display())
    })
}

impl Plan {
    fn runc(&self, folder: &Path) -> Command {
        let mut command = Command::new(&self.runc);
        // The environment is cleared of NOTIFY_SOCKET and the like, which runc would act on.
        command.env_clear().env("PATH", SYSTEM_FOLDERS).arg("--root").arg(folder.join("runc"));
        command
    }

    /// Starts the container, and returns its first process, which has become a child of this process.
    pub fn start(&self, folder: &Path, process: &Process, cgroup: &Cgroup, output: PipeWriter) -> io::Result<Pid> {
        let path = |name| folder.join(name);
        let root = mounts::mount_root(folder, &self.layers)?;
        mounts::hide(&cgroup.foreign_controls())?;
        let user = users::look_up(&root, &self.security).map_err(io::Error::other)?;
        let host = bundle::Host::survey(self);
        file_capabilities::restrict(&root, &self.layers, host.capability_bits(&self.security));
        let mounts = mounts::pin(folder, self, &root)?;
        let config = bundle::config(self, process, &user, &mounts, cgroup, &host);
        write_record(&path("config.json"), &config, Survive::ProcessCrash)?;

        let mut command = self.runc(folder);
        command.args(["--log-format", "json", "--log"]).arg(path("runc.log"));
        command.args(["run", "--detach", "--no-new-keyring", "--pid-file"]).arg(path("pid"));
        command.arg("--bundle").arg(folder).arg(ID);
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        confine(&mut command, Vec::new(), false);
        tie_to_parent(&mut command);
        let status = await_runc(command.spawn().map_err(at(&self.runc))?)?;
        if !status.success() {
            return Err(io::Error::other(last_error(&path("runc.log")).unwrap_or(format!("runc ended with {status}"))));
        }
        let pid = fs::read_to_string(path("pid"))?.trim().parse().ok().filter(|pid| *pid > 0).and_then(Pid::from_raw);
        pid.ok_or_else(|| io::Error::other("runc names no process"))
    }

    /// Runs the `poststop` hooks, if there are any, by having runc delete the container. Nothing else needs that
    /// deletion. The container's processes must be gone.
    pub fn run_poststop_hooks(&self, folder: &Path) {
        if self.edits.has_poststop_hooks() {
            let mut command = self.runc(folder);
            command.args(["delete", "--force", ID]).stdin(Stdio::null());
            confine(&mut command, Vec::new(), false);
            if let Err(error) = command.spawn().and_then(await_runc) {
                eprintln!("warning: cannot run the poststop hooks: {error}");
            }
        }
    }

    /// Returns a command that runs `words` in the container, with the user and the environment of its first process.
    pub fn exec(&self, folder: &Path, words: &[String], has_terminal: bool) -> Command {
        let mut command = self.runc(folder);
        command.arg("exec").args(has_terminal.then_some(["--tty", "--env", "TERM=xterm"]).into_iter().flatten());
        command.arg(ID).args(words);
        command
    }
}

/// Waits for runc to exit. A stop request on standard input shortens the wait, and is left unread for the container
/// that may yet start.
fn await_runc(mut runc: Child) -> io::Result<ExitStatus> {
    let (ended, control) = (pidfd_open(Pid::from_child(&runc), PidfdFlags::empty())?, io::stdin());
    let mut sources = vec![PollFd::new(&ended, PollFlags::IN), PollFd::new(&control, PollFlags::IN)];
    let mut deadline = Instant::now() + START_PATIENCE;
    loop {
        match (runc.try_wait()?, deadline.checked_duration_since(Instant::now())) {
            (Some(status), _) => return Ok(status),
            (None, None) => return Err(io::Error::other("runc hung while it started the container")),
            (None, Some(left)) => _ = poll(&mut sources, Timespec::try_from(left).ok().as_ref()),
        }
        if sources.get(1).is_some_and(|control| !control.revents().is_empty()) {
            sources.truncate(1);
            deadline = deadline.min(Instant::now() + PATIENCE_WHEN_STOPPED);
        }
    }
}

fn last_error(log: &Path) -> Option<String> {
    let mut text = String::new();
    File::open(log).ok()?.take(MAX_RUNC_LOG_BYTES).read_to_string(&mut text).ok()?;
    let mut lines = text.lines().rev().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    Some(lines.find(|line| line["level"] == "error")?["msg"].as_str()?.into())
}

/// Returns the folder that holds what the container writes outside its volumes.
pub fn writes_of(folder: &Path) -> PathBuf {
    folder.join(mounts::UPPER)
}

/// Removes what the container wrote outside its volumes. Its processes must be gone.
pub fn discard_writes(folder: &Path) {
    for name in [mounts::UPPER, mounts::WORK] {
        drop(remove_tree(folder.join(name)));
    }
}
