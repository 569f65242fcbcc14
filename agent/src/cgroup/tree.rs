//! The part of the cgroup hierarchy that one agent owns, and what it can enforce there.

use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::process::getpid;

use super::discover::{Ceiling, own_cgroup};
use super::{Cgroup, Controller, Folder, Version, create_folder, hand_down, processes_in, write};

/// On v2 a cgroup holds processes or hands controllers down, never both, so the agent steps into this leaf.
const AGENT_LEAF: &str = "omega-agent";
const V1_REMEDY: &str = "Run the agent as root, with /sys/fs/cgroup mounted read-write";
const V2_REMEDY: &str = "Give the agent a cgroup of its own: start it with `systemd-run --user --scope -p Delegate=yes \
                         omega ...` (as root, without --user), or from a unit with Delegate=yes";

#[derive(Debug, Default)]
pub struct CgroupTree {
    /// The parent of every pod's cgroup; `None` where cgroups cannot be written.
    pub root: Option<Cgroup>,
    /// What is not enforced, why, and the remedy; `None` when every limit is.
    pub shortfall: Option<String>,
    pub ceiling: Ceiling,
    /// The v2 cgroup that the agent left for its leaf.
    stepped_out_of: Option<PathBuf>,
}

impl CgroupTree {
    /// Creates the cgroup `name` below this process's own, with as many controllers as can be had.
    pub fn claim(name: &str) -> CgroupTree {
        let Some(mut own) = own_cgroup() else { return CgroupTree::unavailable("no cgroup filesystem is mounted") };
        let mut tree = CgroupTree { ceiling: Ceiling::above(&own), ..CgroupTree::default() };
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

    /// Leaves in `own` the controllers that its children get. With none, cgroups still serve to find and kill a pod.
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
        self.root.iter().try_for_each(Cgroup::remove)?;
        let Some(own) = &self.stepped_out_of else { return Ok(()) };
        let children = fs::read_dir(own)?.flatten().filter(|entry| entry.path().is_dir());
        // Taking the controllers back would lift the limits of any other cgroup here.
        if children.count() == 1 {
            // runc hands down more than the agent does.
            for controller in fs::read_to_string(own.join("cgroup.subtree_control"))?.split_whitespace() {
                write(own, "cgroup.subtree_control", format!("-{controller}"))?;
            }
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
