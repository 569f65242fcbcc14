//! How many evictions the disruption budgets allow together.

use foldhash::HashMap;

use crate::{CellState, Key, Object, Phase};

/// Counts a series of evictions against the budgets, without changing the cell.
pub struct EvictionAllowance<'a> {
    cell: &'a CellState,
    /// For each budget, how many of its ready pods the series has evicted.
    evicted: HashMap<&'a Key, u64>,
}

impl<'a> EvictionAllowance<'a> {
    pub fn new(cell: &'a CellState) -> EvictionAllowance<'a> {
        EvictionAllowance { cell, evicted: HashMap::default() }
    }

    /// Returns the budgets that select a pod, in order. Ready pods with the same budgets are allowed to go alike.
    pub fn budgets_of(&self, pod: &Object) -> Vec<Key> {
        let covering = self.cell.ledger.budgets.covering(&pod.key().namespace, pod.labels());
        let mut budgets = Vec::from_iter(covering.map(|(key, _)| key.clone()));
        budgets.sort_unstable();
        budgets
    }

    /// Adds an active pod to the series if its budgets allow evicting it after the earlier ones, and returns whether
    /// they do.
    pub fn take(&mut self, pod: &'a Object) -> bool {
        let cell = self.cell;
        if pod.phase() == Phase::Pending || !cell.is_under_a_budget(pod) {
            return true;
        }
        if cell.check_budgets(pod).is_err() {
            return false;
        }
        if !pod.is_ready() {
            return true;
        }
        let budgets: Vec<&Key> =
            cell.ledger.budgets.covering(&pod.key().namespace, pod.labels()).map(|(key, _)| key).collect();
        let has_room = |budget: &&Key| {
            let evicted = self.evicted.get(budget).copied().unwrap_or(0);
            cell.budget_usage(budget).is_none_or(|(ready, needed, _)| ready.saturating_sub(evicted) > needed)
        };
        if !budgets.iter().all(has_room) {
            return false;
        }
        for budget in budgets {
            *self.evicted.entry(budget).or_default() += 1;
        }
        true
    }
}
