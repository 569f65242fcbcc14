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
//! | Read a manifest | [`manifest`] |
//! | Read, watch and write a live cell | [`Client`], [`Mirror`], [`Group`], [`Journal`] |
//!
//! What these pages show keeps working in every later release.

#![warn(missing_docs)]

pub mod manifest;
pub mod policy;
pub mod testing;

#[doc(inline)]
pub use omega_api::Schedule;
#[doc(inline)]
pub use omega_core::{
    Activity, Admission, Author, Body, CellState, Children, Choice, Class, ClassId, Client, Committed, Comparison,
    Config, Controller, Counter, Created, DEFAULT_SCHEDULER, Delta, Digest, Domains, Draft, ESTIMATE_ANNOTATION, Edit,
    Entry, Error, FAKE_ANNOTATION, FAKE_DURATION_ANNOTATION, FALLBACK_SCORE, Fit, GANG_LABEL, Gang, Gauge, GpuRequest,
    Group, GroupEntry, Hold, HostPort, Invalid, Job, Journal, JournalQuery, JournalSpan, Key, Labels, Leadership,
    Lease, MAINTENANCE_ANNOTATION, MIN_RUN_TIME_ANNOTATION, MOVABLE_ANNOTATION, Mirror, Misfit, Monitor, Name, Node,
    NodePartition, Note, Object, OtherOwner, Owner, PREFERRED_TOPOLOGY_ANNOTATION, Pass, Pending, Phase, Placed,
    Placement, Plan, Pod, PodQueue, Preferences, Priority, QUEUE_LABEL, Query, QueueFault,
    REQUIRED_TOPOLOGY_ANNOTATION, Reach, Receipt, Refusal, Report, ResourceVersion, Resources, Result, Revision, Role,
    Round, Rule, Running, SIZE_ANNOTATION, Scheduler, SchedulerOptions, SchedulerStats, Selector, Shortfall, Stage,
    Stamp, Stats, Step, Stop, StopReason, SuccessorHold, Tail, Taint, TaintEffect, Template, Timestamp,
    TopologyRequest, Transaction, UNENFORCED_LIMITS_TAINT, Uid, Urgency, Use, Verdict, WHOLE_DEVICE,
    WORKLOAD_PRIORITY_LABEL, WhyNot, Window, Winner, collections, format_quantity, format_time, init_logging, is_gpu,
    is_namespaced, is_running, kind, limits, now, parse_quantity, run_controller, run_scheduler, run_scheduler_with,
    stop_signal,
};
#[doc(no_inline)]
pub use omega_core::{CancellationToken, clap};

#[cfg(doctest)]
#[doc = include_str!("../../docs/writing-a-scheduler.md")]
struct Guide;
