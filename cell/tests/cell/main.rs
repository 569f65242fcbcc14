//! The cell's rules and invariants, through its public API.

mod affinity;
mod bounds;
mod classes;
mod evictions;
mod first_rules;
mod fixture;
mod gangs;
mod gates;
mod groups;
mod history;
mod holds;
mod life;
mod limit_ranges;
mod loans;
mod objects;
mod options;
mod persistent_volumes;
mod priorities;
mod properties;
mod quotas;
mod rules;
mod successors;
mod timed_holds;
mod topology;
mod volumes;
// Included by path, so that these tests build without the client.
#[path = "../../../client-lib/core/src/testing/shorthand.rs"]
mod shorthand;
