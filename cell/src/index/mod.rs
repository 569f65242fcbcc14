//! What the cell derives from its objects, so that no placement has to look at other pods.
//!
//! Invariant: every index is a function of the objects alone, whatever order they came in.

mod budgets;
mod class_index;
mod ledger;
mod quotas;
mod selector_index;
mod settings;
mod storage;
mod topology_counts;

pub(crate) use budgets::BudgetStatus;
pub(crate) use class_index::ClassIndex;
pub(crate) use ledger::{Ledger, edit, set};
pub(crate) use quotas::QuotaUsage;
pub use selector_index::{SelectorIndex, Slot};
pub(crate) use settings::{Setting, Settings};
pub(crate) use topology_counts::{Counts, PodsByDomain, TermId, TopologyCounts};
