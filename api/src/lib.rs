//! What Kubernetes' kinds mean: a registry of them, a typed model with its defaults, manifests and their validation,
//! and how a file is applied.
//!
//! Invariant: it knows nothing of the store, and its only I/O is reading a manifest.

pub mod apply;
pub mod autoscaling;
pub mod host_access;
pub mod hostname;
pub mod job;
pub mod json;
pub mod kinds;
pub mod manifest;
pub mod model;
pub mod network;
pub mod reservation;
mod schedule;
pub mod text;
pub mod usage_curve;
pub mod weight;
pub mod workload;

pub use schedule::Schedule;
