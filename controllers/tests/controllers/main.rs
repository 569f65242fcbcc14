//! The built-in controllers, in an in-memory cell with the built-in schedulers.

mod collector;
mod cron_job;
mod daemon_set;
mod deployment;
mod fake_node;
mod fixture;
mod horizontal;
mod job;
mod lending;
mod network;
mod node_loss;
mod pressure;
mod priorities;
mod published;
mod replica_set;
mod rivals;
mod stateful_set;
mod vertical;
mod workflow;
