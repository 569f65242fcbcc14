//! Explains a cell to people: why a pod waits, what a write would lead to, and the text that shows objects.
//!
//! The command line and the console share it, so that both say the same. It writes nothing to the cell.

pub mod display;
pub mod dry_run;
pub mod kinds;
pub mod why;
