//! Pulls from registries on loopback and from layouts, through the crate's public API.
//!
//! Unpacking needs root. Without it those tests say that they are skipped, or fail if `OMEGA_NO_SKIP` is set.

mod access;
mod cache;
mod escapes;
mod failures;
mod hosts;
mod layers;
mod logins;
mod pulls;
mod retries;
mod rig;
