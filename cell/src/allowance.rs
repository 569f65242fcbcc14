//! How many evictions the disruption budgets allow.
