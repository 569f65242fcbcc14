//! When to ask a registry again.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use reqwest::Method;
use reqwest::header::{DATE, HeaderMap, RETRY_AFTER};
use tokio::time::Instant;

use crate::Login;
use crate::error::Failure;

const MAX_ATTEMPTS: u32 = 5;
const FIRST_DELAY: Duration = Duration::from_millis(200);
/// Rather than wait longer, a pull fails, so that the pod shows why it waits.
const MAX_DELAY: Duration = Duration::from_secs(5);
/// The length of Docker Hub's window. A larger number is more likely a mistake.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(6 * 3600);

/// Returns how long to wait after the last of `attempts` has failed, or `None` to give up.
pub fn delay(failure: &Failure, attempts: u32) -> Option<Duration> {
    let asked = match failure {
        Failure::RateLimited { retry_after, .. } | Failure::Unavailable { retry_after, .. } => *retry_after,
        Failure::Cut(_) => None,
        _ => return None,
    };
    let delay = asked.unwrap_or_default().max(FIRST_DELAY * 2u32.pow(attempts - 1));
    (attempts < MAX_ATTEMPTS && delay <= MAX_DELAY).then_some(delay)
}

/// Reads `Retry-After`, which is seconds or a date. A date is compared with the server's clock if that is known.
pub fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let date = |name| httpdate::parse_http_date(headers.get(name)?.to_str().ok()?).ok();
    let wait = match headers.get(RETRY_AFTER)?.to_str().ok()?.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => date(RETRY_AFTER)?.duration_since(date(DATE).unwrap_or(now)).unwrap_or_default(),
    };
    Some(wait.min(MAX_RETRY_AFTER))
}

/// The requests that one rate limit covers. Registries count each login apart, and Docker Hub does not count HEAD.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct LimitKey {
    pub server: String,
    pub login: Option<Login>,
    pub method: Method,
}

/// The 429s whose `Retry-After` has yet to pass, with their causes. All of a node's pulls share them.
#[derive(Default)]
pub struct RateLimits(Mutex<HashMap<LimitKey, (Instant, String)>>);

impl RateLimits {
    pub fn record(&self, key: &LimitKey, failure: &Failure) {
        if let Failure::RateLimited { cause, retry_after: Some(wait) } = failure {
            let (mut limits, now) = (self.0.lock(), Instant::now());
            limits.retain(|_, (until, _)| *until > now);
            limits.insert(key.clone(), (now + *wait, cause.clone()));
        }
    }

    /// Repeats the registry's 429 failure until its `Retry-After` has passed.
    pub fn check(&self, key: &LimitKey) -> Result<(), Failure> {
        let now = Instant::now();
        match self.0.lock().get(key).filter(|(until, _)| *until > now) {
            Some((until, cause)) => Err(Failure::RateLimited { cause: cause.clone(), retry_after: Some(*until - now) }),
            None => Ok(()),
        }
    }
}
