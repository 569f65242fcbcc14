//! What the cell derives from its objects, so that no placement has to look at other pods.
//!
//! Invariant: every index is a function of the objects alone, whatever order they came in.

mod budgets;
mod catalogue;
mod census;
mod ledger;
mod quotas;
mod settings;
mod shelf;
mod storage;

pub(crate) use budgets::Cover;
pub(crate) use catalogue::Catalogue;
pub(crate) use census::{Census, Counts, Residents, TermId};
pub(crate) use ledger::{Ledger, set};
pub(crate) use quotas::QuotaUsage;
pub(crate) use settings::{Setting, Settings};
