//! Write schedulers and controllers for an Omega cell.
//!
//! A client keeps a private copy of the cell, decides on it without locks, and sends the decision as a transaction.
//! The store commits it if it is still legal, or says who got there first.
//!
//! A scheduler is one function. This one packs pods onto the fullest node, and loses a race on the way:
//!
//! ```
//! use omega_client::testing::TestCell;
//! use omega_client::{Plan, Scheduler};
//!
//! struct Fullest;
//!
//! impl Scheduler for Fullest {
//!     fn schedule(&mut self, plan: &mut Plan) {
//!         for pod in plan.ready() {
//!             let Some(best) = plan.feasible(&pod).min_by_key(|node| node.free().cpu) else { continue };
//!             plan.place(&pod, best.id()).expect("a feasible node");
//!         }
//!     }
//! }
//!
//! let mut cell = TestCell::new();
//! cell.add_scheduler("fullest", Fullest);
//! cell.add_node("small cpu=2").add_node("large cpu=8").add_pod("a cpu=1").force_conflict().settle();
//! assert_eq!(cell.node_of("a"), Some("large"));
//! ```
//!
//! `docs/writing-a-scheduler.md` in the repository goes from an empty folder to a scheduler in a live cell.
//!
//! | To | Start at |
//! |---|---|
//! | Write a scheduler | [`Scheduler`], [`Plan`], [`Node`], [`Pod`] |
//! | Build on the built-in ones | [`policy`] |
//! | Test it | [`testing::TestCell`], [`testing::ReadyCheck`] |
//! | Run it | [`run_scheduler`], or [`Client::start_scheduler`] inside a tokio program |
//! | Write a controller | [`Controller`], [`Pass`], [`run_controller`] |
//! | Read, watch and write a live cell | [`Client`], [`Mirror`], [`Group`], [`Journal`] |
//!
//! What these pages show keeps working in every later release. The crate exports more for Omega's own parts, and that may change.

#![warn(missing_docs)]

#[doc(hidden)]
pub mod apply;
#[doc(hidden)]
pub mod autoscaling;
mod claims;
mod client;
mod clock;
mod config;
mod controller;
#[doc(hidden)]
pub mod credentials;
#[doc(hidden)]
pub mod driving;
#[doc(hidden)]
pub mod dry_run;
mod election;
mod engine;
mod error;
mod exec;
mod feed;
mod forward;
#[doc(hidden)]
pub mod job;
mod journal;
mod lease;
mod link;
mod logs;
#[doc(hidden)]
pub mod manifest;
mod members;
mod metrics;
mod mirror;
mod monitor;
#[doc(hidden)]
pub mod network;
mod node_calls;
pub mod policy;
mod program;
mod query;
mod relay;
mod retry;
mod schedule;
mod scheduler;
mod session;
pub mod testing;
#[doc(hidden)]
pub mod usage;
mod view;
#[doc(hidden)]
pub mod why;
#[doc(hidden)]
pub mod words;
#[doc(hidden)]
pub mod workload;

#[doc(hidden)]
pub use claims::ClaimFate;
pub use client::Client;
pub use clock::now;
pub use config::Config;
pub use controller::{Controller, Pass, run_controller};
pub use election::Leadership;
pub use engine::Running;
pub use error::{Error, Result};
pub use journal::{Edit, Entry, GroupEntry, Journal, JournalQuery, JournalSpan, Step, Tail};
pub use lease::Lease;
pub use mirror::{Delta, Mirror};
pub use monitor::Monitor;
#[doc(inline)]
pub use omega_cell::{
    Author, Body, CellState, Children, Choice, Class, ClassId, Committed, Created, DEFAULT_SCHEDULER, Draft,
    FAKE_ANNOTATION, FAKE_DURATION_ANNOTATION, FALLBACK_SCORE, Fit, GANG_LABEL, Gang, GpuRequest, Group, Hold,
    HostPort, Invalid, Key, Labels, Misfit, Name, Node, Object, Owner, Phase, Placed, Placement, Pod, Preferences,
    Priority, Refusal, Resources, Revision, Role, Round, Rule, SIZE_ANNOTATION, Selector, Shortfall, Stage, Stamp,
    Stop, StopReason, Taint, TaintEffect, Template, Timestamp, Transaction, UNENFORCED_LIMITS_TAINT, Uid, Verdict,
    WHOLE_DEVICE, Winner, format_quantity, is_gpu, is_namespaced, kind, limits, parse_quantity,
};
#[doc(inline)]
pub use omega_wire::format_time;
pub use program::{init_logging, stop_signal};
pub use query::Query;
pub use schedule::Schedule;
pub use scheduler::{Comparison, Plan, Report, Scheduler, SchedulerOptions, run_scheduler};
pub use session::{Pending, Receipt};
#[doc(no_inline)]
pub use tokio_util::sync::CancellationToken;
pub use usage::curve::Use;

// For Omega's own parts.
#[doc(hidden)]
pub use {
    config::{POD_CONFIG_PATH, default_data_folder},
    exec::{ExecCall, ExecInput, ExecInputs, ExecOptions, ExecOutput, ExecOutputs, ExecSender, ExecWriter},
    forward::ForwardCall,
    logs::{LogCall, LogOptions, LogStream, LogWriter},
    members::StoreMember,
    node_calls::{NodeCall, NodeCalls},
    omega_cell::{Activity, SchedulerStats, Stats, Tally, node_lease},
    program::ServiceFlags,
    scheduler::{Instance, SchedulerFlags, Standing, is_running},
    usage::{ContainerUsage, NodeUsage},
    view::{object_to_json, refusal_to_json},
};

#[cfg(doctest)]
#[doc = include_str!("../../docs/writing-a-scheduler.md")]
struct Guide;
