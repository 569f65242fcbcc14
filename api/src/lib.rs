//! What Kubernetes' kinds mean: their names, manifests, defaults and validation, and how a file is applied.
//!
//! Invariant: it knows nothing of the store, and its only I/O is reading a manifest.

pub mod apply;
pub mod autoscaling;
pub mod job;
pub mod json;
pub mod kinds;
pub mod manifest;
pub mod network;
pub mod reservation;
mod schedule;
pub mod status;
pub mod text;
pub mod usage_curve;
pub mod weight;
pub mod workload;

pub use schedule::Schedule;
