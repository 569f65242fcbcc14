//! Black-box tests: they reach Omega only through the `omega` binary, as its users do.
//!
//! A test that needs `../shared` or writable cgroups says that it is skipped where they are missing. With
//! `OMEGA_NO_SKIP` set, it fails instead.

mod apply;
mod bad_input;
mod bench;
mod demo;
mod durability;
mod examples;
mod field_reports;
mod harness;
mod host;
mod instances;
mod journal;
mod reading;
mod scheduling;
mod waiting;
