//! The cell's one central piece: a Raft log of transactions, the state that they lead to, and their journal.
//!
//! Invariant: a transaction is acknowledged only after the log has synced it, and everything else on disk can be
//! rebuilt from the last flushed state and the log. The store holds no policy.

mod access;
mod archive;
mod backup;
mod clock;
mod command;
mod consensus;
mod costs;
mod credentials;
mod database;
mod error;
mod export;
mod folder;
mod format;
#[doc(hidden)]
pub mod fuzzing;
mod history;
mod hub;
mod journal;
mod kill_point;
mod leases;
mod machine;
mod maintenance;
mod member;
mod member_certificate;
mod memory;
mod metrics;
mod paging;
mod peers;
mod proposer;
mod raft;
mod replica;
mod rules;
mod scheduler_stats;
mod server;
mod sessions;
mod setup;
#[cfg(test)]
mod simulation;
mod space;
mod throttle;
mod usage_reports;

#[doc(hidden)]
pub use costs::costs_of_placements;
pub use error::StoreError;
pub use journal::Retention;
pub use member::{Store, StoreOptions};
pub use metrics::has_leader;
pub use setup::{NewFolder, Restored, RestoredCredential, check_backup, init, recover, restore};
