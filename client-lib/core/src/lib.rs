//! A client's connection to the store, its mirror, the journal, the two runtimes and the test kit.
//!
//! Programs use it through `omega-client`, which names the part that keeps working in every later release. The rest is
//! for Omega's own crates.

#![warn(missing_docs)]

pub mod claims;
mod client;
mod clock;
pub mod collections;
mod config;
mod controller;
pub mod credentials;
mod election;
mod engine;
mod error;
pub mod exec;
mod feed;
pub mod forward;
mod journal;
mod lease;
mod link;
pub mod logs;
pub mod members;
mod metrics;
mod mirror;
mod monitor;
pub mod node_calls;
mod own_metrics;
mod pages;
pub mod policy;
mod program;
mod query;
mod relay;
mod retry;
pub mod runtime;
mod samples;
mod scheduler;
mod session;
pub mod shares;
pub mod testing;
pub mod usage;

#[doc(no_inline)]
pub use clap;
pub use client::Client;
pub use clock::now;
pub use config::{Config, POD_CONFIG_PATH, default_data_folder};
pub use controller::{Controller, Pass, run_controller};
pub use election::Leadership;
pub use engine::Running;
pub use error::{Error, Result};
pub use journal::{Edit, Entry, GroupEntry, Journal, JournalQuery, JournalSpan, Step, Tail};
pub use lease::{Lease, hold_node_lease};
pub use mirror::{Delta, Mirror, list_with_stand_ins, watch_node};
pub use monitor::Monitor;
pub use omega_api::usage_curve::Use;
#[doc(inline)]
pub use omega_cell::{
    Activity, Admission, Author, Body, CellState, Children, Choice, Class, ClassId, Committed, Created,
    DEFAULT_SCHEDULER, Digest, Draft, ESTIMATE_ANNOTATION, FAKE_ANNOTATION, FAKE_DURATION_ANNOTATION, FALLBACK_SCORE,
    Fit, GANG_LABEL, Gang, GpuRequest, Group, Hold, HostPort, Invalid, Key, Labels, MAINTENANCE_ANNOTATION,
    MIN_RUN_TIME_ANNOTATION, MOVABLE_ANNOTATION, Misfit, Name, Node, Object, OtherOwner, Owner,
    PREFERRED_TOPOLOGY_ANNOTATION, Phase, Placed, Placement, Pod, Preferences, Priority, QUEUE_LABEL, QueueFault,
    REQUIRED_TOPOLOGY_ANNOTATION, Refusal, ResourceVersion, Resources, Revision, Role, Round, Rule, SIZE_ANNOTATION,
    SchedulerStats, Selector, Shortfall, Stage, Stamp, Stats, Stop, StopReason, SuccessorHold, Taint, TaintEffect,
    Tally, Template, Timestamp, TopologyRequest, Transaction, UNENFORCED_LIMITS_TAINT, Uid, Verdict, WHOLE_DEVICE,
    WORKLOAD_PRIORITY_LABEL, Window, Winner, format_quantity, format_time, is_gpu, is_namespaced, kind, limits,
    node_lease, parse_duration, parse_quantity, parse_time,
};
pub use omega_cell::{DEFAULT_QUEUE, LocalQueueView, QueueView, SelectorIndex, Slot, names_a_gang};
pub use own_metrics::{Counter, Gauge};
pub use pages::Pages;
pub use program::{Program, ServiceFlags, init_logging, stop_signal};
pub use query::Query;
pub use scheduler::{
    Ahead, Comparison, Domains, Instance, Job, NodePartition, Note, Plan, PodQueue, Reach, Report, Scheduler,
    SchedulerFlags, SchedulerOptions, Standing, Urgency, WhyNot, ahead_of, is_running, list_schedulers, reported_stall,
    run_scheduler, run_scheduler_with, set_paused,
};
pub use session::{Pending, Receipt};
#[doc(no_inline)]
pub use tokio_util::sync::CancellationToken;
