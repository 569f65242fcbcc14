//! What a user is shown of **hidden** pods: those in the namespaces that the user may not read.
//!
//! The user gets **stand-ins**: pods with hidden names, each of which takes the room of all the hidden pods on one node
//! that the rules treat alike. They are ordinary objects, so the real rules, `why` and a dry run work on them
//! unchanged. Their number grows with the nodes, and not with the pods.
//!
//! Invariant: every name and label on a stand-in is one that the user can read elsewhere, or has written itself.

mod affinity;
mod queue;
mod stand_ins;
mod volumes;

pub use queue::{HiddenQueue, hidden_queues};
pub use stand_ins::StandIns;

use crate::{Key, Object};

/// On a stand-in: how many pods it stands for.
const PODS_ANNOTATION: &str = "omega/stands-for";

/// Returns how many pods `pod` stands for. That is one, unless it is a stand-in.
pub fn pods_behind(pod: &Object) -> u64 {
    let stated = pod.annotations().get(PODS_ANNOTATION).filter(|_| pod.key().is_hidden());
    stated.and_then(|count| count.parse().ok()).unwrap_or(1).max(1)
}

/// Returns the key that is shown in place of that of a hidden object of this kind.
pub fn hidden_key(kind: &str) -> Key {
    Key::new(kind, Key::HIDDEN, Key::HIDDEN)
}
