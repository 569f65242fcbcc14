//! Models what generated pods use: a usual fraction of their requests, noise around it, and surges up to the full
//! request.

use std::time::Duration;

use omega_api::usage_curve::Use;
use omega_cell::Resources;
use serde::Deserialize;

use crate::scenario::values::{Draw, Seconds, Stream, duration};

/// A surge ends at least this long after the previous one, so that catching up with the clock terminates.
const SHORTEST_CYCLE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map with cpu and memory")]
pub struct Usage {
    /// The usual fraction of the CPU request. Like `memory`, it is drawn once for each pod.
    cpu: Draw,
    memory: Draw,
    /// At each reading, CPU usage is higher or lower by up to this fraction of itself.
    #[serde(default)]
    pub noise: f64,
    surges: Option<Surges>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map with gap and for")]
struct Surges {
    gap: Draw,
    #[serde(rename = "for")]
    length: Draw,
    /// How long usage takes to rise to the full request.
    #[serde(default)]
    ramp: Seconds,
}

/// The usage of one job's pods, which surge together.
pub struct Demand {
    usage: Usage,
    seed: u64,
    stream: Stream,
    /// The start and end of the present surge, or of the next.
    surge: (Duration, Duration),
}

impl Demand {
    pub fn new(usage: Usage, seed: u64, arrival: Duration) -> Demand {
        Demand { usage, seed, stream: Stream(seed), surge: (arrival, arrival) }
    }

    /// Returns how far usage has risen from its usual level to the full request, from 0 to 1.
    fn climb(&mut self, now: Duration) -> f64 {
        let Some(Surges { gap, length, ramp }) = self.usage.surges else { return 0.0 };
        while self.surge.1 <= now {
            let start = self.surge.1 + duration(self.stream.draw(gap));
            self.surge = (start, (start + duration(self.stream.draw(length))).max(self.surge.1 + SHORTEST_CYCLE));
        }
        let into_surge = now.checked_sub(self.surge.0);
        into_surge.map_or(0.0, |time| if time < ramp.0 { time.div_duration_f64(ramp.0) } else { 1.0 })
    }

    /// Returns one pod's usage. It depends on the pod's name and not on its uid, so every variant of a scenario sees
    /// the same usage.
    pub fn of(&mut self, pod: &str, requests: &Resources, now: Duration) -> Use {
        let seed = pod.bytes().fold(self.seed, |seed, byte| seed.wrapping_mul(0x100_0000_01b3) ^ u64::from(byte));
        let (mut own, climb) = (Stream(seed), self.climb(now));
        let [cpu, memory] = [self.usage.cpu, self.usage.memory].map(|part| own.draw(part));
        let wobble = Stream(seed ^ now.as_millis() as u64).draw(Draw::Uniform(-self.usage.noise, self.usage.noise));
        let amount = |part: f64, asked: u64| ((part + (1.0 - part).max(0.0) * climb) * asked as f64) as u64;
        Use::new(amount((cpu * (1.0 + wobble)).min(cpu.max(1.0)), requests.cpu), amount(memory, requests.memory))
    }
}
