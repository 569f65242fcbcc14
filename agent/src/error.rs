//! Why an agent does not start, or gives up.

use std::io;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use omega_core::Invalid;

use crate::options::LEASE_TERM;

/// Why [`run`](crate::run) ended before it was told to. Each prints as one line.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AgentError {
    /// Another agent has locked the data folder.
    #[error("the data folder {} is in use by another agent; stop that one, or choose another folder", .0.display())]
    DataFolderInUse(PathBuf),
    /// The data folder cannot be read or written.
    #[error("cannot use the agent's data folder: {0}")]
    DataFolder(io::Error),
    /// The agent is a service of systemd, which has not given it a scope for its pods.
    #[error("systemd gives the agent no scope for its pods: {0}; see `journalctl --boot` for the cause")]
    NoScope(io::Error),
    /// The node's name or one of its labels is not valid.
    #[error("cannot register the node: {0}")]
    InvalidNode(Invalid),
    /// The address that the node is to have is not the machine's.
    #[error("{0} is not an address of this machine; give one that `ip address` shows")]
    ForeignAddress(Ipv4Addr),
    /// Some of what the agent made in the machine's network is still there.
    #[error("cannot remove the pods' network: {0}; mend that, and run `omega agent --remove-network` as root")]
    NetworkStays(String),
    /// The node of this name is fake.
    #[error("node {0} is a fake node; delete it, or choose another node name")]
    FakeNode(String),
    /// Another agent holds the lease of the node of this name.
    #[error(
        "node {node} is held by another agent; choose another node name, or stop that agent and wait up to {term} s",
        node = .0,
        term = LEASE_TERM.as_secs()
    )]
    NodeTaken(String),
    /// The store could not be reached at start-up, or turned the agent away.
    #[error(transparent)]
    Store(#[from] omega_core::Error),
}
