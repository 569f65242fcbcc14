//! The cell's one central piece: a Raft log of transactions, the state that they lead to, and their journal.
//!
//! Invariant: a transaction is acknowledged only after the log has synced it, and everything else on disk can be
//! rebuilt from the last flushed state and the log. The store holds no policy.

mod command;
mod credentials;
mod database;
mod error;
mod folder;
mod format;
mod hub;
mod journal;
mod leases;
mod machine;
mod member;
mod proposer;
mod raft;
mod replica;
mod server;
mod sessions;
mod standings;

pub use error::StoreError;
pub use journal::Retention;
pub use member::{Store, StoreOptions};
