//! A delegated scope from systemd, which holds the pods and their supervisors.
//!
//! It is apart from the agent's own unit or session, so stopping that leaves the pods alone, and a memory kill in a pod
//! does not stop the unit. systemd removes the scope, with every cgroup in it, when its last process has ended.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::fs::{Access, access};
use rustix::process::{Pid, geteuid, getpid};

use super::discover::cgroup_of;
use super::{Cgroup, write};
use crate::spawn::confine;
use crate::tool;

/// This folder exists only on a machine that was booted with systemd.
const SYSTEMD_MARK: &str = "/run/systemd/system";
/// On v2 a cgroup holds processes or hands controllers down, never both, so the supervisors are in this leaf.
const SUPERVISORS_LEAF: &str = "supervisors";
/// The name of a scope that has just become empty is taken until systemd has removed it.
const MAX_ATTEMPTS: usize = 5;
const RETRY_PAUSE: Duration = Duration::from_millis(200);

#[derive(Debug)]
pub struct Scope {
    pub cgroup: Cgroup,
    /// A `cat` that reads from the agent. It keeps the scope while there are no pods, and ends when the agent does.
    placeholder: Child,
}

/// Whether systemd could delegate cgroups to this process. On v1 it does so only for root.
pub fn is_available(own: &Cgroup) -> bool {
    Path::new(SYSTEMD_MARK).is_dir() && (own.is_unified() || geteuid().is_root())
}

impl Scope {
    /// Joins the scope `NAME.scope` if it is active and holds one of `earlier_roots`, and otherwise has systemd make
    /// it.
    pub fn obtain(name: &str, earlier_roots: &[Cgroup]) -> io::Result<Scope> {
        let unit = format!("{name}.scope");
        let is_it = |cgroup: &Cgroup| cgroup.paths().all(|path| path.ends_with(&unit) && path.exists());
        let attempt = || match earlier_roots.iter().map(Cgroup::parent).find(is_it).filter(|_| is_active(&unit)) {
            Some(cgroup) => Scope::join(&unit, cgroup),
            None => Scope::create(&unit),
        };
        (1..MAX_ATTEMPTS).fold(attempt(), |outcome, _| {
            outcome.or_else(|_| {
                std::thread::sleep(RETRY_PAUSE);
                attempt()
            })
        })
    }

    fn create(unit: &str) -> io::Result<Scope> {
        let words = in_a_scope("Omega's pods");
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).args(["--unit", unit, "--property=Delegate=yes", "--property=TasksMax=infinity"]);
        // At a shutdown the pods then stop while they still have the network and its file systems.
        command.args(["--property=After=network-online.target remote-fs.target", "cat"]);
        confine(&mut command, Vec::new(), false);
        let placeholder = start_placeholder(command)?;
        let pid = Pid::from_child(&placeholder);
        let cgroup = cgroup_of(pid).ok_or_else(|| io::Error::other("its cgroup is not mounted here"))?;
        let scope = Scope { cgroup, placeholder };
        if scope.cgroup.is_unified() {
            scope.supervisors().create()?;
            scope.supervisors().paths().try_for_each(|leaf| write(leaf, "cgroup.procs", pid.as_raw_pid()))?;
        }
        make_reachable(unit, &scope.cgroup).map(|()| scope)
    }

    fn join(unit: &str, cgroup: Cgroup) -> io::Result<Scope> {
        make_reachable(unit, &cgroup)?;
        let mut command = Command::new("cat");
        confine(&mut command, supervisors_of(&cgroup).process_lists()?, false);
        Ok(Scope { cgroup, placeholder: start_placeholder(command)? })
    }

    /// Returns the cgroup of the supervisors.
    pub fn supervisors(&self) -> Cgroup {
        supervisors_of(&self.cgroup)
    }

    /// Whether somebody has stopped the scope.
    pub fn has_ended(&mut self) -> bool {
        !matches!(self.placeholder.try_wait(), Ok(None))
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        drop(self.placeholder.kill().and_then(|()| self.placeholder.wait()));
    }
}

/// Returns the start of a command line that runs a program in a new scope.
pub fn in_a_scope(description: &str) -> Vec<OsString> {
    let flags = ["--scope", "--quiet", "--collect", "--no-ask-password", "--description", description];
    ["systemd-run"].into_iter().chain(manager_flag()).chain(flags).map(OsString::from).collect()
}

/// Whether the systemd unit is active. A process that joins a scope that is being stopped would delay the stop, and
/// then be killed.
fn is_active(unit: &str) -> bool {
    tool::run(Command::new("systemctl").args(manager_flag()).args(["is-active", unit]), "").is_ok()
}

fn supervisors_of(scope: &Cgroup) -> Cgroup {
    if scope.is_unified() { scope.child(SUPERVISORS_LEAF) } else { scope.clone() }
}

fn manager_flag() -> Option<&'static str> {
    (!geteuid().is_root()).then_some("--user")
}

/// Spawns `command`, and returns once it has become `cat`, which shows when it echoes a line.
fn start_placeholder(mut command: Command) -> io::Result<Child> {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    if let (Some(input), Some(output)) = (&mut child.stdin, &mut child.stdout)
        && input.write_all(b"\n").and_then(|()| output.read_exact(&mut [0])).is_ok()
    {
        return Ok(child);
    }
    Err(io::Error::other(String::from_utf8_lossy(&child.wait_with_output()?.stderr).trim().to_owned()))
}

/// Makes sure that the agent can move its children into `scope`. A process can move only between cgroups whose common
/// ancestor it may write. A user's login session and a user's scope have none, so systemd is asked to move such an
/// agent into the scope.
fn make_reachable(unit: &str, scope: &Cgroup) -> io::Result<()> {
    let own = cgroup_of(getpid()).filter(Cgroup::is_unified);
    let Some((own, scope)) = own.as_ref().and_then(|own| own.paths().zip(scope.paths()).next()) else { return Ok(()) };
    let common = own.ancestors().find(|ancestor| scope.starts_with(ancestor)).unwrap_or(own);
    if access(common.join("cgroup.procs"), Access::WRITE_OK).is_ok() {
        return Ok(());
    }
    let mut command = Command::new("busctl");
    command.args(manager_flag()).args(["call", "org.freedesktop.systemd1", "/org/freedesktop/systemd1"]);
    command.args(["org.freedesktop.systemd1.Manager", "AttachProcessesToUnit", "ssau", unit]);
    command.args([format!("/{SUPERVISORS_LEAF}"), "1".into(), getpid().as_raw_pid().to_string()]);
    tool::run(&mut command, "").map(drop).map_err(io::Error::other)
}
