//! A cell's objects, the transactions that change them, and the rules that every placement obeys.
//!
//! Invariant: nothing here does I/O, reads a clock, draws a random number or prefers one node to another. The store,
//! every mirror and every plan run this same code, so they cannot disagree about what is legal.
//!
//! Programs use these types through `omega-client`. What that crate does not re-export is internal.

mod apply;
mod body;
mod change;
mod children;
mod class;
mod draft;
mod fields;
mod ids;
mod labels;
pub mod limits;
mod node;
mod object;
mod pod;
mod quantity;
mod resources;
mod rules;
mod selector;
mod state;
mod taint;
mod transaction;
mod verdict;

pub use body::{Body, Digest};
pub use change::{Attempt, Change, Effect, Outcome, Record};
pub use children::{Children, Stage};
pub use class::{Class, ClassId, Pod};
pub use draft::{Draft, is_namespaced};
pub use fields::{Invalid, quoted};
pub use ids::{Author, Key, Name, Revision, Role, Stamp, Timestamp, Uid, kind};
pub use labels::Labels;
pub use node::{FAKE_ANNOTATION, Node, node_lease, node_named_by};
pub use object::{Marks, Object, ObjectParts, Owner, Placement, Spec, Status, Stop, StopReason};
pub use pod::{DEFAULT_SCHEDULER, Phase, Template, check_pod_spec};
pub use quantity::{format_quantity, parse_quantity};
pub use resources::Resources;
pub use rules::Misfit;
pub use selector::Selector;
pub use state::{CellState, Counters, UnknownObject};
pub use taint::{Taint, TaintEffect};
pub use transaction::{Expectation, Group, Operation, Round, Transaction};
pub use verdict::{Committed, Created, Placed, Refusal, Rule, Shortfall, Verdict, Winner};
