//! Pods' network namespaces, which the CNI plugins `bridge` and `host-local` wire up.
//!
//! Each is held by a mount in the agent's folder in `/run`. Invariant: a namespace or an address that no pod's record
//! names is removed when the next agent starts, so a crash at any step leaks nothing.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::net::Ipv4Addr;
use std::os::fd::AsFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use omega_api::network::{Cidr, SUBNET_PREFIX};
use rustix::mount::{UnmountFlags, mount_bind, unmount};
use rustix::process::Pid;
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space, unshare_unsafe};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use super::bridge::{self, Bridge};
use super::{BRIDGE, Segment};
use crate::files::{at, remove_tree};
use crate::tool;

const RUN_FOLDER: &str = "/run";
const PLUGIN_FOLDERS: [&str; 3] = ["/usr/lib/cni", "/opt/cni/bin", "/usr/libexec/cni"];
const NETWORK_NAME: &str = "omega";
const PREFIX: &str = "net-";
/// More calls of the plugins than this would only queue for the kernel's network lock.
const MAX_CALLS_AT_ONCE: u32 = 8;
/// What `statfs` gives for a namespace.
const NAMESPACE_FILE_SYSTEM: u32 = 0x6e73_6673;
/// The sysctls that containerd sets too: in a pod's own network, any user may listen on port 80, and ping.
const SETTINGS: [(&str, &str); 2] = [("ip_unprivileged_port_start", "0"), ("ping_group_range", "0 2147483647")];

/// One namespace on the bridge.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attachment {
    pub id: String,
    /// The bridge's end of its veth pair.
    pub link: String,
    pub address: Ipv4Addr,
    pub gateway: Ipv4Addr,
}

#[derive(Clone)]
pub struct Namespaces {
    /// The folder of the namespaces' mounts. Like the namespaces, it does not outlast a boot.
    pub(super) mounts: PathBuf,
    /// The data folder of `host-local`. It exists from when the agent first changes the host's network until that is
    /// undone.
    pub(super) data: PathBuf,
    agent_id: String,
    calls: Arc<Semaphore>,
}

pub fn find_plugins() -> Result<&'static Path, String> {
    let has_both = |folder: &&Path| ["bridge", "host-local"].iter().all(|plugin| folder.join(plugin).is_file());
    PLUGIN_FOLDERS.into_iter().map(Path::new).find(has_both).ok_or_else(|| {
        let folders = PLUGIN_FOLDERS.join(", ");
        format!(
            "the CNI plugins are in none of {folders}; install them, as with \
             `apt-get install containernetworking-plugins`"
        )
    })
}

/// Runs `work` on a new thread, since a thread that has changed its namespace must not be used again.
fn on_a_thread<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, work)?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// Does `work` in the namespace at `path`.
pub fn inside<T: Send>(path: &Path, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    on_a_thread(|| {
        move_into_link_name_space(File::open(path)?.as_fd(), Some(LinkNameSpaceType::Network))?;
        work()
    })
}

#[allow(unsafe_code)]
fn create(path: &Path) -> io::Result<()> {
    on_a_thread(|| {
        // SAFETY: only unsharing the table of descriptors could break anything, and this does not.
        unsafe { unshare_unsafe(UnshareFlags::NEWNET) }?;
        hold(Path::new("/proc/thread-self/ns/net"), path)?;
        for (name, value) in SETTINGS {
            drop(fs::write(Path::new("/proc/sys/net/ipv4").join(name), value));
        }
        bridge::ip("link set lo up").map(drop).map_err(io::Error::other)
    })
}

fn hold(namespace: &Path, path: &Path) -> io::Result<()> {
    File::create(path).and_then(|_| Ok(mount_bind(namespace, path)?)).map_err(at(path))
}

fn is_held(path: &Path) -> bool {
    rustix::fs::statfs(path).is_ok_and(|it| it.f_type as u32 == NAMESPACE_FILE_SYSTEM)
}

fn entries(folder: &Path) -> impl Iterator<Item = (String, PathBuf)> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.path())))
}

impl Namespaces {
    pub fn of(agent_id: &str, data: PathBuf) -> Namespaces {
        let mounts = Path::new(RUN_FOLDER).join(format!("omega-{agent_id}"));
        Namespaces {
            mounts,
            data,
            agent_id: agent_id.into(),
            calls: Arc::new(Semaphore::new(MAX_CALLS_AT_ONCE as usize)),
        }
    }

    /// Returns the bridge that these namespaces are on.
    pub(super) fn bridge(&self) -> Bridge {
        Bridge::of(&self.agent_id, &self.mounts)
    }

    /// Makes the folders, and finds out whether this agent may make namespaces at all.
    pub(super) fn prepare(&self) -> io::Result<()> {
        for folder in [&self.data, &self.mounts] {
            DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(at(folder))?;
        }
        let trial = self.mounts.join(format!("{PREFIX}trial"));
        let outcome = create(&trial);
        unmount_namespace(&trial);
        outcome
    }

    pub fn path(&self, id: &str) -> PathBuf {
        self.mounts.join(format!("{PREFIX}{id}"))
    }

    pub async fn attach(self, segment: Segment) -> Result<Attachment, String> {
        self.in_turn(move |namespaces| namespaces.attach_now(&segment)).await
    }

    fn attach_now(&self, segment: &Segment) -> Result<Attachment, String> {
        let id = format!("{:016x}", fastrand::u64(..));
        self.add(&id, segment).inspect_err(|_| self.discard(&id))
    }

    /// Calls `work` with a namespace that exists only meanwhile. It blocks.
    pub(super) fn with_trial<T>(
        &self,
        segment: &Segment,
        work: impl FnOnce(&Attachment) -> Result<T, String>,
    ) -> Result<T, String> {
        let attachment = self.attach_now(segment)?;
        let outcome = work(&attachment);
        self.discard(&attachment.id);
        outcome
    }

    /// Removes a namespace and frees its address, in the background.
    pub fn detach(&self, Attachment { id, address, .. }: Attachment) {
        tokio::spawn(self.clone().in_turn(move |namespaces| {
            let ipam = json!({"subnet": Cidr::around(address, SUBNET_PREFIX)});
            if let Err(why) = namespaces.call("DEL", &id, ipam, 0) {
                tracing::debug!("a pod's link is left to go with its namespace: {why}");
            }
            namespaces.discard(&id);
            Ok(())
        }));
    }

    async fn in_turn<T: Send + 'static>(
        self,
        work: impl FnOnce(&Namespaces) -> Result<T, String> + Send + 'static,
    ) -> Result<T, String> {
        let turn = self.calls.clone().acquire_owned().await.map_err(|_| "the agent is ending")?;
        let task = spawn_blocking(move || {
            let _turn = turn;
            work(&self)
        });
        task.await.map_err(|error| error.to_string())?
    }

    /// Waits for the calls that are under way, and allows no more.
    pub(super) async fn close(&self) {
        let _all = self.calls.acquire_many(MAX_CALLS_AT_ONCE).await;
        self.calls.close();
    }

    fn add(&self, id: &str, Segment { subnet, mtu, .. }: &Segment) -> Result<Attachment, String> {
        // Without this check, the plugin would make a bridge that belongs to no agent.
        if !bridge::exists() {
            return Err(format!("the bridge {BRIDGE} has been removed"));
        }
        create(&self.path(id)).map_err(|error| format!("cannot make a network namespace: {error}"))?;
        let gateway = subnet.gateway();
        let ipam =
            json!({"subnet": subnet.subnet, "gateway": gateway, "routes": [{"dst": "0.0.0.0/0", "gw": gateway}]});
        let answer = self.call("ADD", id, ipam, *mtu)?;
        let read = |result: Value| {
            let address = result["ips"][0]["address"].as_str()?.split('/').next()?.parse().ok()?;
            let mut links = result["interfaces"].as_array()?.iter();
            let link = links.find(|it| it["name"] != BRIDGE && it["sandbox"].is_null())?["name"].as_str()?.into();
            Some(Attachment { id: id.into(), link, address, gateway })
        };
        serde_json::from_str(&answer).ok().and_then(read).ok_or_else(|| format!("the CNI plugin answered {answer:?}"))
    }

    fn call(&self, verb: &str, id: &str, mut ipam: Value, mtu: u32) -> Result<String, String> {
        (ipam["type"], ipam["dataDir"]) = ("host-local".into(), self.data.to_string_lossy().into());
        // With hairpins, a pod can be sent to itself by its own Service.
        let config = json!({
            "cniVersion": "0.4.0", "name": NETWORK_NAME, "type": "bridge",
            "bridge": BRIDGE, "hairpinMode": true, "mtu": mtu, "ipam": ipam,
        });
        let plugins = find_plugins()?;
        let mut command = Command::new(plugins.join("bridge"));
        command.env_clear().envs([("CNI_COMMAND", verb), ("CNI_CONTAINERID", id), ("CNI_IFNAME", "eth0")]);
        command.env("CNI_NETNS", self.path(id)).env("CNI_PATH", plugins);
        tool::run(&mut command, &config.to_string()).map_err(|why| format!("the CNI plugin {why}"))
    }

    /// Returns the holder's id and the file of each address in use. `host-local` keeps a file for each, which begins
    /// with that id.
    fn leases(&self) -> impl Iterator<Item = (String, PathBuf)> {
        let files = entries(&self.data.join(NETWORK_NAME)).filter(|(name, _)| name.parse::<Ipv4Addr>().is_ok());
        files.filter_map(|(_, path)| Some((fs::read_to_string(&path).ok()?.lines().take(1).collect(), path)))
    }

    /// Removes a namespace and frees its address. That needs no plugin, since a veth pair goes with its namespace.
    fn discard(&self, id: &str) {
        unmount_namespace(&self.path(id));
        self.leases().filter(|(holder, _)| holder == id).for_each(|(_, path)| drop(fs::remove_file(path)));
    }

    /// Takes the attachments that pods' records name, each with a process in it if there is one. Returns those that
    /// still work, and removes all else.
    pub fn adopt(&self, mut named: Vec<(Attachment, Option<Pid>)>) -> Vec<Attachment> {
        let ports = if named.is_empty() { None } else { bridge::ports().ok() };
        named.retain(|(attachment, process)| {
            // An agent with a mount namespace of its own, as under systemd, does not see the previous agent's mounts.
            let path = self.path(&attachment.id);
            let hold_again = |pid: Pid| hold(Path::new(&format!("/proc/{}/ns/net", pid.as_raw_pid())), &path).is_ok();
            ports.as_ref().is_none_or(|ports| ports.contains(&attachment.link))
                && (is_held(&path) || process.is_some_and(hold_again))
        });
        let is_kept = |id: &str| named.iter().any(|(attachment, _)| attachment.id == id);
        let strays = entries(&self.mounts).filter(|(name, _)| name.strip_prefix(PREFIX).is_some_and(|id| !is_kept(id)));
        strays.for_each(|(_, path)| unmount_namespace(&path));
        self.leases().filter(|(holder, _)| !is_kept(holder)).for_each(|(_, path)| drop(fs::remove_file(path)));
        named.into_iter().map(|(attachment, _)| attachment).collect()
    }

    pub(super) fn remove_all(&self) -> io::Result<()> {
        self.adopt(Vec::new());
        remove_tree(&self.mounts).and_then(|()| remove_tree(&self.data))
    }
}

/// Unmounts a namespace. Removing its file also removes the copies of the mount that supervisors have.
fn unmount_namespace(path: &Path) {
    while unmount(path, UnmountFlags::DETACH).is_ok() {}
    drop(fs::remove_file(path));
}
