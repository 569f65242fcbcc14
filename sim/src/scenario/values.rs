//! The numbers of a scenario: lengths of time, and amounts that may be drawn at random.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

/// The longest time is a hundred years, so that no sum of times overflows.
pub const MAX_SECONDS: f64 = 3_155_760_000.0;

/// Reads a number, or a length of time as seconds.
pub fn number(value: &Value) -> Option<f64> {
    let written = |text: &str| text.parse().ok().or_else(|| Some(humantime::parse_duration(text).ok()?.as_secs_f64()));
    value.as_f64().or_else(|| written(value.as_str()?)).filter(|number| (0.0..=MAX_SECONDS).contains(number))
}

pub fn duration(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds.min(MAX_SECONDS))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub struct Seconds(pub Duration);

impl TryFrom<Value> for Seconds {
    type Error = String;

    fn try_from(value: Value) -> Result<Seconds, String> {
        let problem = || format!("{value} is no length of time; write one of up to 100 years, like 0.5, 100ms or 6h");
        number(&value).map(|seconds| Seconds(duration(seconds))).ok_or_else(problem)
    }
}

/// An amount that is fixed or drawn from a distribution.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub enum Draw {
    Fixed(f64),
    /// An exponential distribution with this mean.
    Exponential(f64),
    Uniform(f64, f64),
}

impl TryFrom<Value> for Draw {
    type Error = String;

    fn try_from(value: Value) -> Result<Draw, String> {
        let draw = match value
            .as_object()
            .map(|map| Vec::from_iter(map.iter().map(|(key, it)| (key.as_str(), it))))
            .as_deref()
        {
            None => number(&value).map(Draw::Fixed),
            Some([("exponential", mean)]) => number(mean).map(Draw::Exponential),
            Some([("uniform", Value::Array(ends))]) if ends.len() == 2 => number(&ends[0])
                .zip(number(&ends[1]))
                .filter(|(low, high)| low <= high)
                .map(|it| Draw::Uniform(it.0, it.1)),
            Some(_) => None,
        };
        draw.ok_or_else(|| {
            format!("{value} is no amount; write one like 10, 30s, {{exponential: 30s}} or {{uniform: [1, 5]}}")
        })
    }
}

/// A run time that a job's user states.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub enum StatedTime {
    Seconds(Draw),
    /// A multiple of the job's true run time.
    Factor(Draw),
}

impl TryFrom<Value> for StatedTime {
    type Error = String;

    fn try_from(value: Value) -> Result<StatedTime, String> {
        match value.get("factor").filter(|_| value.as_object().is_some_and(|map| map.len() == 1)) {
            Some(factor) => Draw::try_from(factor.clone()).map(StatedTime::Factor),
            None => Draw::try_from(value).map(StatedTime::Seconds).map_err(|error| error + ", or {factor: 3}"),
        }
    }
}

impl StatedTime {
    /// Draws the time for a job that runs for `run_time`. A multiple of no run time is `None`.
    pub fn draw(self, stream: &mut Stream, run_time: Option<Duration>) -> Option<Duration> {
        match self {
            StatedTime::Seconds(seconds) => Some(duration(stream.draw(seconds))),
            StatedTime::Factor(factor) => Some(duration(stream.draw(factor) * run_time?.as_secs_f64())),
        }
    }
}

/// The random number generator SplitMix64. A scenario's jobs are defined in terms of it, so that other simulators can
/// draw the same jobs.
pub struct Stream(pub u64);

impl Stream {
    /// Returns a number from 0 up to but not including 1.
    fn uniform(&mut self) -> f64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ (mixed >> 31)) >> 11) as f64 / (1u64 << 53) as f64
    }

    /// Draws an amount. A fixed amount takes nothing from the stream.
    pub fn draw(&mut self, draw: Draw) -> f64 {
        match draw {
            Draw::Fixed(amount) => amount,
            Draw::Exponential(mean) => -mean * (1.0 - self.uniform()).ln(),
            Draw::Uniform(low, high) => low + (high - low) * self.uniform(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn draws_the_first_batch_job_of_the_reference_study() {
        let mut stream = Stream(2);
        let [gap, size, length] = [1.0, 10.0, 150.0].map(|mean| stream.draw(Draw::Exponential(mean)));
        assert_eq!(format!("{gap:.6} {} {length:.6}", size.ceil()), "0.894504 14 135.816745");
    }
}
