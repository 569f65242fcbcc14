//! What the cell derives from its objects, so that no placement has to look at other pods.
//!
//! Invariant: every index is a function of the objects alone, whatever order they came in.

mod budgets;
mod catalogue;
mod census;
mod ledger;
mod settings;
mod shelf;

pub(crate) use catalogue::Catalogue;
pub(crate) use census::{Census, Counts, Residents, TermId};
pub(crate) use ledger::Ledger;
pub(crate) use settings::{Setting, Settings};
