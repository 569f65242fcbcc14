//! Holds back a pod's stop until its Services have stopped sending it traffic.

use std::time::Duration;

use crate::time::Time;

/// The time that other nodes get to see the same endpoint list as this node, and to rewrite their tables.
const SETTLING_TIME: Duration = Duration::from_secs(2);
/// The longest delay of a stop, which matters when the controllers or the store are unavailable.
const MAX_HOLD: Duration = Duration::from_secs(5);

/// Tracks whether a pod is still an endpoint of a Service, and so how long its stop has to wait.
#[derive(Clone, Debug, Default)]
pub struct Leaving {
    listing: Listing,
    /// When the agent first wanted to stop the pod.
    pub held_since: Option<Time>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Listing {
    #[default]
    Never,
    Now,
    Until(Time),
}

impl Leaving {
    pub fn note(&mut self, is_listed: bool, now: Time) {
        if is_listed {
            self.listing = Listing::Now;
        } else if self.listing == Listing::Now {
            self.listing = Listing::Until(now);
        }
    }

    /// Returns when the pod may be stopped, or `None` if it may be stopped now.
    pub fn held_until(&self, grace: Duration, now: Time) -> Option<Time> {
        let latest = self.held_since.unwrap_or(now).after(grace.min(MAX_HOLD));
        let until = match self.listing {
            Listing::Never => now,
            Listing::Now => latest,
            Listing::Until(left) => latest.min(left.after(SETTLING_TIME)),
        };
        (now < until).then_some(until)
    }
}
