//! The part of the cgroup hierarchy that one agent owns, and what it can enforce there.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::process::{Pid, geteuid, getpid, getppid};

use super::discover::{Ceiling, cgroup_of};
use super::scope::{self, Scope};
use super::{Cgroup, Controller, Folder, Version, create_folder, hand_down, processes_in, write};

/// On v2 a cgroup holds processes or hands controllers down, never both, so the agent steps into this leaf.
const AGENT_LEAF: &str = "omega-agent";
const V1_REMEDY: &str = "Run the agent as root, with /sys/fs/cgroup mounted read-write";
const V2_REMEDY: &str = "Run the agent as root on a machine with systemd, or alone in a cgroup that it may write";

#[derive(Debug, Default)]
pub struct CgroupTree {
    /// The parent of every pod's cgroup; `None` where cgroups cannot be written.
    pub root: Option<Cgroup>,
    /// A message that says which limits are not enforced, why, and the remedy. It is `None` when all are enforced.
    pub shortfall: Option<String>,
    pub ceiling: Ceiling,
    scope: Option<Scope>,
    /// The v2 cgroup that the agent left for its leaf.
    stepped_out_of: Option<PathBuf>,
}

impl CgroupTree {
    /// Creates the cgroup `name` in a scope from systemd, or else below this process's own cgroup. `earlier_roots` are
    /// those of the agents that ran before on the same data folder.
    ///
    /// It fails if systemd gives no scope to one of its own services, since the pods would end with that service.
    pub fn claim(name: &str, earlier_roots: &[Cgroup]) -> io::Result<CgroupTree> {
        let Some(own) = cgroup_of(getpid()) else {
            return Ok(CgroupTree::unavailable("no cgroup filesystem is mounted"));
        };
        let ceiling = Ceiling::above(&own);
        let scope = match scope::is_available(&own).then(|| Scope::obtain(name, earlier_roots)).transpose() {
            Ok(scope) => scope,
            Err(error) if geteuid().is_root() && getppid() == Some(Pid::INIT) => return Err(error),
            Err(error) => {
                tracing::warn!("systemd gives the agent no scope, so pods share its own cgroup: {error}");
                None
            }
        };
        let base = scope.as_ref().map_or(own, |scope| scope.cgroup.clone());
        let ceiling = ceiling.tightest(Ceiling::above(&base));
        Ok(CgroupTree { ceiling, scope, ..CgroupTree::below(base, name) })
    }

    /// Creates the cgroup `name` below `own`, with as many controllers as can be had.
    fn below(mut own: Cgroup, name: &str) -> CgroupTree {
        let mut tree = CgroupTree::default();
        let version = own.version;
        let mut cause = None;
        if version == Version::V2 {
            cause = own.folders.iter_mut().find_map(|folder| tree.obtain_controllers(folder).err());
        }
        let mut root = own.child(name);
        root.folders.retain(|folder| {
            let alone = Cgroup { version, folders: vec![folder.clone()], others: Vec::new() };
            let Err(error) = alone.create_parent() else { return true };
            let _ = alone.remove();
            cause = Some(error);
            false
        });

        let missing = Controller::ALL.into_iter().filter(|controller| root.folder(*controller).is_none());
        let missing: Vec<&str> = missing.map(Controller::name).collect();
        if !missing.is_empty() {
            let cause = cause.map_or("the agent's cgroup lacks those controllers".into(), |error| error.to_string());
            let remedy = if version == Version::V1 { V1_REMEDY } else { V2_REMEDY };
            tree.shortfall = Some(format!("{} limits are not enforced: {cause}. {remedy}", missing.join(", ")));
        }
        tree.root = Some(root).filter(|root| !root.folders.is_empty());
        tree
    }

    pub fn unavailable(cause: &str) -> CgroupTree {
        CgroupTree { shortfall: Some(format!("limits are not enforced: {cause}. {V1_REMEDY}")), ..Default::default() }
    }

    /// Whether limits on CPU and on memory both take effect.
    pub fn enforces_limits(&self) -> bool {
        let has = |controller| self.root.as_ref().is_some_and(|root| root.folder(controller).is_some());
        has(Controller::Cpu) && has(Controller::Memory)
    }

    /// Returns the cgroup that supervisors move to, unless they stay in the agent's.
    pub fn supervisors(&self) -> Option<Cgroup> {
        self.scope.as_ref().map(Scope::supervisors)
    }

    /// Returns `command`, changed so that it does not end with the agent's unit.
    pub fn apart_from_the_agent(&self, description: &str, command: &[OsString]) -> Vec<OsString> {
        [&self.scope.as_ref().map(|_| scope::in_a_scope(description)).unwrap_or_default(), command].concat()
    }

    /// Makes the scope and the root again if somebody has stopped that scope.
    pub fn renew(&mut self, name: &str) -> io::Result<()> {
        if self.scope.as_mut().is_some_and(Scope::has_ended) {
            let scope = Scope::obtain(name, self.root.as_slice())?;
            self.root = CgroupTree::below(scope.cgroup.clone(), name).root;
            self.scope = Some(scope);
        }
        Ok(())
    }

    /// Enables controllers for the children of `own`, and sets `own.controllers` to those. Even without any, cgroups
    /// still serve to find and kill a pod.
    fn obtain_controllers(&mut self, own: &mut Folder) -> io::Result<()> {
        own.controllers.clear();
        if own.path.ends_with(AGENT_LEAF) && own.path.with_file_name("cgroup.procs").exists() {
            own.path.pop();
        }
        let offered = listed(&own.path, "cgroup.controllers");
        if listed(&own.path, "cgroup.subtree_control") != offered {
            // Only the machine's root cgroup has no type, and only it may keep its processes.
            let inhabitants = processes_in(&own.path);
            if own.path.join("cgroup.type").exists() && !inhabitants.is_empty() {
                if inhabitants != [getpid()] {
                    let path = own.path.display();
                    return Err(io::Error::other(format!("the agent shares {path} with other processes")));
                }
                let leaf = own.path.join(AGENT_LEAF);
                create_folder(&leaf)?;
                self.stepped_out_of = Some(own.path.clone());
                write(&leaf, "cgroup.procs", 0)?;
            }
            hand_down(&own.path, '+', &offered)?;
        }
        own.controllers = offered;
        Ok(())
    }

    /// Undoes [`CgroupTree::claim`], unless pods remain.
    pub fn release(&self) -> io::Result<()> {
        if let Some(root) = &self.root {
            root.remove()?;
        }
        let Some(own) = &self.stepped_out_of else { return Ok(()) };
        let children = fs::read_dir(own)?.flatten().filter(|entry| entry.path().is_dir());
        // Taking the controllers back would lift the limits of any other cgroup here.
        if children.count() == 1 {
            hand_down(own, '-', &listed(own, "cgroup.subtree_control"))?;
            write(own, "cgroup.procs", 0)?;
            fs::remove_dir(own.join(AGENT_LEAF))?;
        }
        Ok(())
    }
}

fn listed(folder: &Path, file: &str) -> Vec<Controller> {
    let text = fs::read_to_string(folder.join(file)).unwrap_or_default();
    Controller::ALL.into_iter().filter(|each| text.split_whitespace().any(|name| name == each.name())).collect()
}
