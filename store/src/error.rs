//! Why a store cannot start, or had to stop.

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

/// An error that stops a store or keeps it from starting. Each prints as one line.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    #[error("the data folder {} is in use by another store; stop that one, or choose another folder with --data", .0.display())]
    FolderInUse(PathBuf),
    #[error("the address {0} is in use; stop what listens there, or choose another with --listen")]
    AddressInUse(SocketAddr),
    #[error("cannot listen on {0}: {1}; choose another address with --listen")]
    Listen(SocketAddr, io::Error),
    #[error("{} has data format {found}, and this release reads up to {supported}; it is untouched, so run a newer omega", folder.display())]
    NewerFormat { folder: PathBuf, found: u32, supported: u32 },
    #[error("the data folder {} is damaged: {problem}; if the cell has other members, replace this one with `omega member`, or else use `omega restore`", folder.display())]
    Damaged { folder: PathBuf, problem: String },
    #[error("cannot use {}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("{} holds something already, and is left as it is; name a new or empty folder", .0.display())]
    NotEmpty(PathBuf),
    #[error("cannot use the backup {}: {problem}; nothing was written", path.display())]
    BadBackup { path: PathBuf, problem: String },
    #[error("{0}")]
    Refused(String),
    #[error("the store stopped: {0}")]
    Failed(String),
}

impl StoreError {
    pub(crate) fn file(path: &Path) -> impl FnOnce(io::Error) -> StoreError {
        move |cause| StoreError::File { path: path.into(), cause }
    }

    pub(crate) fn failed(cause: impl ToString) -> StoreError {
        StoreError::Failed(cause.to_string())
    }
}
