//! Hash maps and sets with a faster hasher than the standard one, for what a policy looks up for every node.
//!
//! Their order differs from run to run, so no decision may depend on it.

#[doc(no_inline)]
pub use foldhash::{HashMap, HashSet};
