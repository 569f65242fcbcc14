//! What the `omega` command shares with the simulator's command line in an author's own program: printing, the times
//! that people type, and bad usage.

pub mod moment;
pub mod output;
pub mod usage;
