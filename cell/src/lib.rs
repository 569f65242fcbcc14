//! A cell's objects, the transactions that change them, and the rules that every placement obeys.
//!
//! Invariant: nothing here does I/O, reads a clock, draws a random number or prefers one node to another. The store,
//! every mirror and every plan run this same code, so they cannot disagree about what is legal.
//!
//! Programs use these types through `omega-client`. What that crate does not re-export is internal.

#[macro_use]
mod words;

mod affinity;
pub mod allowance;
mod apply;
mod body;
mod budget;
mod change;
mod children;
mod choice;
mod class;
mod cleanup;
pub mod clock;
mod devices;
mod draft;
mod effort;
mod fields;
mod gang;
mod hold_timers;
mod ids;
mod index;
mod labels;
mod limit_range;
pub mod limits;
mod lists;
mod loans;
mod maintenance;
mod marks;
mod node;
mod node_filter;
mod object;
mod pod;
mod pod_resources;
mod portion;
mod ports;
mod priority;
pub mod priority_limit;
mod quantity;
mod queue;
mod quota;
mod read;
mod readiness;
mod replicas;
mod resources;
mod rules;
mod rules_version;
mod run_time;
mod selector;
mod space;
mod state;
mod stats;
mod storage;
mod successor;
mod taint;
mod tally;
mod time_text;
mod topology;
mod transaction;
mod uses;
mod verdict;
pub mod visibility;
mod writer;

pub use body::{Body, Digest};
pub use change::{Attempt, Change, Effect, Outcome, Record};
pub use children::{Children, Stage};
pub use choice::{Choice, ChoiceOptions};
pub use class::{Class, ClassId, GangShape, Pod};
pub use cleanup::{Cleanup, OtherOwner};
pub use devices::{GpuRequest, WHOLE_DEVICE, is_gpu};
pub use draft::{Draft, is_namespaced};
pub use fields::{Invalid, quoted};
pub use gang::{GANG_LABEL, Gang, SIZE_ANNOTATION, names_a_gang};
pub use hold_timers::HoldTimers;
pub use ids::{
    Author, Key, Name, ResourceVersion, Revision, Role, Stamp, Timestamp, Uid, kind, leasing_scheduler,
    scheduler_lease, scheduler_writing,
};
pub use index::{SelectorIndex, Slot};
pub use labels::Labels;
pub use loans::{BORROW_LABEL, LENDABLE};
pub use maintenance::{MAINTENANCE_ANNOTATION, Window};
pub use marks::{Hold, Marks, Stop, StopReason, Timing};
pub use node::{FAKE_ANNOTATION, FAKE_DURATION_ANNOTATION, Node, node_lease, node_named_by};
pub use object::{Object, ObjectParts, Owner, Placement, Spec, Status};
pub use pod::{DEFAULT_SCHEDULER, Phase, Template, check_pod_spec};
pub use portion::Portion;
pub use ports::HostPort;
pub use priority::Priority;
pub use quantity::{format_quantity, parse_quantity};
pub use queue::{
    Admission, DEFAULT_QUEUE, FlavorUsage, LocalQueueView, MIN_RUN_TIME_ANNOTATION, QUEUE_LABEL, QueueView,
    WORKLOAD_PRIORITY_LABEL,
};
pub use resources::Resources;
pub use rules::{Event, Events, Fit, Gangs, Misfit, Preferences, QueueFault, QuotaScope};
pub use rules_version::RULES_VERSION;
pub use run_time::ESTIMATE_ANNOTATION;
pub use selector::Selector;
pub use space::Space;
pub use state::{CellState, Counters, UnknownObject};
pub use stats::{Activity, SchedulerStats, Stats};
pub use storage::VolumeSource;
pub use successor::{MOVABLE_ANNOTATION, SuccessorHold};
pub use taint::{Taint, TaintEffect, UNENFORCED_LIMITS_TAINT};
pub use tally::Tally;
pub use time_text::{format_time, parse_duration, parse_time};
pub use topology::{PREFERRED_TOPOLOGY_ANNOTATION, REQUIRED_TOPOLOGY_ANNOTATION, TopologyRequest};
pub use transaction::Waits;
pub use transaction::{Expectation, Group, Operation, Round, Transaction};
pub use verdict::{Committed, Created, Placed, Refusal, Rule, Shortfall, Verdict, Winner};
pub use writer::FALLBACK_SCORE;
