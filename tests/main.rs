//! Black-box tests: they reach Omega as its users do, through the `omega` binary and, for schedulers, `omega-client`.
//!
//! A test that needs `../shared`, writable cgroups, namespaces or a tool says that it is skipped where they are missing. With
//! `OMEGA_NO_SKIP` set, it fails instead.

mod access;
mod apply;
mod autoscaling;
mod bad_input;
mod bench;
mod bulk;
mod chaos;
mod console;
mod containers;
mod demo;
mod diff;
mod drain;
mod dry_run;
mod durability;
mod editing;
mod examples;
mod exec;
mod faulty_schedulers;
mod field_reports;
mod full_disk;
mod gpus;
mod growth;
mod harness;
mod host;
mod instances;
mod journal;
mod limits;
mod metrics;
mod network;
mod node_loss;
mod operations;
mod ownership;
mod past;
mod policies;
mod queues;
mod reading;
mod reclamation;
mod registries;
mod rollout;
mod runtimes;
mod scheduling;
mod services;
mod sim;
mod store_faults;
mod teams;
mod terminal;
mod upgrade;
mod waiting;
mod why;
