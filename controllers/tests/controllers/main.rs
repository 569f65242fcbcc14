//! The built-in controllers, in an in-memory cell with the built-in schedulers.

mod collector;
mod deployment;
mod fake_node;
mod fixture;
mod job;
mod priorities;
