//! Runs a container's `postStart` hook and its probes, as Kubernetes documents them.

mod handler;

use std::future::pending;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};

pub use self::handler::perform;
#[cfg(test)]
pub use self::handler::{HealthReply, HealthRequest};
use crate::message::short;
use crate::run_folder::{Health, RunFolder};
use crate::time::Time;
use crate::workload::{Check, Checks};

impl Health {
    /// Returns the health of a container that has just begun to run.
    pub fn at_first(checks: &Checks) -> Health {
        let hooked = checks.post_start.is_none();
        let started = hooked && checks.startup.is_none();
        Health { hooked, started, ready: started && checks.readiness.is_none(), ..Health::default() }
    }
}

/// Keeps `health` up to date. It returns once a failed hook or probe requires a stop, with the probe's grace period if
/// that has one.
pub async fn follow(checks: &Checks, run: &RunFolder, since: Time, health: &watch::Sender<Health>) -> Option<Duration> {
    let prober = |check| Prober {
        check,
        run,
        due: Instant::now() + since.after(check.delay).since(Time::now()),
        streak: (true, 0),
    };
    let condemn = |what: &str, why: String| {
        health.send_modify(|it| {
            (it.condemned, it.ready, it.trouble) = (true, false, Some(short(&format!("{what} failed: {why}"))))
        });
    };
    let known = health.borrow().clone();
    if known.condemned {
        return None;
    }
    if let Some(hook) = checks.post_start.as_ref().filter(|_| !known.hooked) {
        if let Err(why) = perform(hook, run).await {
            condemn("the postStart hook", why);
            return None;
        }
        health.send_modify(|health| health.hooked = true);
    }
    if !known.started {
        if let Some(check) = &checks.startup
            && let Err(why) = prober(check).verdict().await
        {
            condemn("the startup probe", why);
            return check.grace;
        }
        health.send_modify(|health| (health.started, health.ready) = (true, checks.readiness.is_none()));
    }
    let liveness = async {
        let Some(mut prober) = checks.liveness.as_ref().map(prober) else { return pending().await };
        loop {
            if let Err(why) = prober.verdict().await {
                condemn("the liveness probe", why);
                return prober.check.grace;
            }
        }
    };
    let readiness = async {
        let Some(mut prober) = checks.readiness.as_ref().map(prober) else { return pending().await };
        loop {
            let trouble = prober.verdict().await.err().map(|why| short(&format!("the readiness probe failed: {why}")));
            // Only the first failure is reported, so that an unready pod's status is not written again and again.
            health.send_if_modified(|health| {
                let has_changed = health.ready != trouble.is_none() || health.trouble.is_some() != trouble.is_some();
                if has_changed {
                    (health.ready, health.trouble) = (trouble.is_none(), trouble);
                }
                has_changed
            });
        }
    };
    tokio::select! {
        grace = liveness => grace,
        never = readiness => never,
    }
}

struct Prober<'a> {
    check: &'a Check,
    run: &'a RunFolder,
    due: Instant,
    /// Whether the last probe passed, and how many in a row went that way.
    streak: (bool, u32),
}

impl Prober<'_> {
    /// Probes until the success threshold or the failure threshold is reached, and returns that outcome.
    async fn verdict(&mut self) -> Result<(), String> {
        loop {
            sleep_until(self.due).await;
            self.due = Instant::now() + self.check.period;
            let outcome = timeout(self.check.timeout, perform(&self.check.handler, self.run)).await;
            let outcome =
                outcome.unwrap_or_else(|_| Err(format!("no answer within {} s", self.check.timeout.as_secs())));
            let earlier = if self.streak.0 == outcome.is_ok() { self.streak.1 } else { 0 };
            self.streak = (outcome.is_ok(), earlier.saturating_add(1));
            if self.streak.1 >= if outcome.is_ok() { self.check.successes } else { self.check.failures } {
                return outcome;
            }
        }
    }
}
