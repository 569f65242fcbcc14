//! The cell's rules and invariants, through its public API.

mod affinity;
mod bounds;
mod evictions;
mod fixture;
mod gangs;
mod groups;
mod history;
mod holds;
mod life;
mod loans;
mod options;
mod priorities;
mod properties;
mod quotas;
mod rules;
mod volumes;
// Included by path, so that these tests build without the client.
#[path = "../../../client-lib/src/testing/shorthand.rs"]
mod shorthand;
