//! The cell's rules and invariants, through its public API.

mod fixture;
mod groups;
mod history;
mod life;
mod properties;
mod rules;
// Included by path, so that these tests build without the client.
#[path = "../../../client-lib/src/testing/shorthand.rs"]
mod shorthand;
