//! The built-in controllers, in an in-memory cell with the built-in schedulers.

mod clock;
mod collector;
mod cron_job;
mod daemon_set;
mod deployment;
mod failures;
mod fake_node;
mod fixture;
mod horizontal;
mod job;
mod job_policies;
mod lending;
mod limits;
mod network;
mod node_loss;
mod ownership;
mod pressure;
mod priorities;
mod published;
mod replica_set;
mod rivals;
mod shrinking;
mod stateful_set;
mod vertical;
mod workflow;
