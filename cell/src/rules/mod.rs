//! The rules of placement and eviction.
//!
//! Invariant: [`Fit`] is the only definition of "fits". Schedulers filter with it and the store commits with it, so a
//! refusal means a race and never a disagreement.

mod admission;
mod budget;
mod event;
mod eviction;
mod fit;
mod group;
mod guarantee;
mod held_room;
mod hold;
mod misfit;
mod moves;
mod neighbours;
mod placement;
mod queue;
mod quota;
mod quota_users;
mod rank;
mod topology;
mod usage;
mod volume;

pub(crate) use admission::LastDefaults;
pub use event::{Event, Events};
pub use fit::Fit;
pub use group::Gangs;
pub use misfit::Misfit;
pub use neighbours::Preferences;
pub use queue::QueueFault;
pub use quota_users::QuotaScope;

use crate::{Key, Object, Refusal, Rule, Stamp, Winner};

pub(crate) fn winner(stamp: &Stamp, object: &Object) -> Winner {
    Winner::new(stamp.clone(), object.key().clone())
}

pub(crate) fn refuse(rule: Rule, key: &Key, words: &str) -> Refusal {
    Refusal::new(rule, format!("{key} {words}")).about(key.clone())
}
