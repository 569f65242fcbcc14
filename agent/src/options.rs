//! What the operator tells the agent.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::time::Duration;

use omega_core::Resources;

/// The term of a node's lease. It is short, because expiry only stops new placements; it evicts nothing.
pub const LEASE_TERM: Duration = Duration::from_secs(10);
/// A node's name is also the value of a label.
const MAX_NODE_NAME_BYTES: usize = 63;
/// This limit stops a fork bomb, and is enough for a server with many threads.
const DEFAULT_MAX_PROCESSES: u64 = 4096;
/// Where container runtimes look: the first is for files that an admin writes, and the second for those made at boot.
const DEFAULT_CDI_FOLDERS: [&str; 2] = ["/etc/cdi", "/var/run/cdi"];

/// Which network containers are on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodNetwork {
    /// Each pod has an address on a bridge. Where that cannot be, the agent says why, and such pods wait.
    Bridge,
    /// Pods share the node's network, which the agent leaves as it is.
    Host,
}

/// How to run an agent. Start from [`AgentOptions::new`], and set the fields that differ.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AgentOptions {
    /// The node's name. The default is the host name, made valid.
    pub node_name: String,
    /// Holds the pods' records and logs. It belongs to one agent, which finds its pods there after a restart.
    pub data_folder: PathBuf,
    /// The labels to set on the node at start-up, beside the standard ones.
    pub labels: BTreeMap<String, String>,
    /// Leave the pods running at shutdown, for the next agent to adopt.
    pub keep_pods: bool,
    /// Each amount that is not zero is offered to pods instead of what the machine has.
    pub allocatable: Resources,
    /// What is kept for the system. Pods are evicted when less memory or `ephemeral-storage` than this is left.
    /// Memory and `ephemeral-storage` have defaults.
    pub reserve: Resources,
    /// Which network containers are on. The default is `Host`, so that nothing changes a machine's network unasked.
    pub pod_network: PodNetwork,
    /// Where other nodes reach this one. The default is the address that the default route leaves from.
    pub address: Option<Ipv4Addr>,
    /// The program that runs containers: a path, or a name to look for.
    pub runc: PathBuf,
    /// The most processes and threads that one container may have.
    pub max_processes: u64,
    /// Run pods that have a limit on CPU or memory even if this machine cannot enforce it.
    pub allow_unenforced_limits: bool,
    /// The folders of Container Device Interface files, which list the GPUs. A later folder overrides an earlier one.
    pub cdi_folders: Vec<PathBuf>,
    /// A program and its first arguments. It must pass the arguments that follow to [`supervise`](crate::supervise).
    pub supervisor: Vec<OsString>,
    /// A program and its arguments that call [`serve_names`](crate::serve_names). The default is `omega serve-names`.
    pub name_server: Vec<OsString>,
}

impl AgentOptions {
    /// Returns the default options, given the two that have no default.
    pub fn new(data_folder: impl Into<PathBuf>, supervisor: Vec<OsString>) -> AgentOptions {
        AgentOptions {
            node_name: valid_name(&host_name()),
            data_folder: data_folder.into(),
            labels: BTreeMap::new(),
            keep_pods: false,
            allocatable: Resources::default(),
            reserve: Resources::default(),
            pod_network: PodNetwork::Host,
            address: None,
            runc: "runc".into(),
            max_processes: DEFAULT_MAX_PROCESSES,
            allow_unenforced_limits: false,
            cdi_folders: DEFAULT_CDI_FOLDERS.map(PathBuf::from).into(),
            supervisor,
            name_server: vec!["omega".into(), "serve-names".into()],
        }
    }
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Returns the nearest name to `host` that is valid both as a DNS name and as a label's value.
pub fn valid_name(host: &str) -> String {
    let valid = |each: char| if each.is_ascii_alphanumeric() || each == '.' { each.to_ascii_lowercase() } else { '-' };
    let name: String = host.chars().take(MAX_NODE_NAME_BYTES).map(valid).collect();
    let parts: Vec<&str> = name.split('.').map(|part| part.trim_matches('-')).filter(|part| !part.is_empty()).collect();
    if parts.is_empty() { "node".into() } else { parts.join(".") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_host_name_becomes_a_valid_node_name() {
        let long = format!("{}-b", "a".repeat(62));
        for (host, expected) in [
            ("Ann's_Laptop.local", "ann-s-laptop.local"),
            ("(none)", "none"),
            ("-a-..é.", "a"),
            ("", "node"),
            (&long, &long[..62]),
        ] {
            assert_eq!(valid_name(host), expected);
        }
    }
}
