//! When a container that has ended starts again. The figures are Kubernetes'.

use std::time::Duration;

use omega_api::model::RestartPolicy;

use crate::pod::Run;
use crate::time::Time;

const FIRST_BACK_OFF: Duration = Duration::from_secs(10);
pub const MAX_BACK_OFF: Duration = Duration::from_secs(300);
/// A run that lasts this long clears the back-off.
const HEALTHY_RUN: Duration = Duration::from_secs(600);

pub struct Restart {
    pub back_off: Duration,
    pub at: Time,
    pub streak: u32,
}

/// Returns the delay after this many failures in a row: none for zero, and then 10 s, 20 s, 40 s and so on.
pub fn back_off(failures: u32) -> Duration {
    match failures.checked_sub(1) {
        None => Duration::ZERO,
        Some(doublings) => FIRST_BACK_OFF.saturating_mul(2u32.saturating_pow(doublings)).min(MAX_BACK_OFF),
    }
}

/// Returns the restart that follows `run`, if the run has ended and `policy` asks for one. The first restart is
/// immediate.
pub fn next(policy: RestartPolicy, run: &Run) -> Option<Restart> {
    let exit = run.exit().filter(|exit| exit.leads_to_restart(policy))?;
    let streak = if exit.finished_at.since(exit.started_at) >= HEALTHY_RUN { 0 } else { run.streak };
    let back_off = back_off(streak);
    Some(Restart { back_off, at: exit.finished_at.after(back_off), streak: streak.saturating_add(1) })
}
